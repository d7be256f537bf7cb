"""The boundary between trainers and environments."""
