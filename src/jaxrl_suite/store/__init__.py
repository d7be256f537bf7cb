"""The run folder: its record, lock, table and checkpoints."""
