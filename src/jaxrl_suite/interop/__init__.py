"""Other programs' files: recognising, reading and writing them."""
