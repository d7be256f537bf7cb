"""Reading and writing demonstrations."""
