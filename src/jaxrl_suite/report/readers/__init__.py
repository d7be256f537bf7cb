"""Reading logs: ours and those of other programs."""
