"""What reading any file that a user brings has in common: limits, packing, encoding, numbers."""
