"""Datasets of network checkpoints in G.pt's LMDB format. Only `networks` needs JAX."""
