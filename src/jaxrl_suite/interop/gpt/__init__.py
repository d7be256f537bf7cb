"""Checkpoint datasets in G.pt's layout, from and to runs of PPO."""
