"""Reading and writing files, within limits and without losing any."""
