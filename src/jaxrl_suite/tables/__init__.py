"""What reading any table that a user brings has in common: its encoding, and its numbers."""
