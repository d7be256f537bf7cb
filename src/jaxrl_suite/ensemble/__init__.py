"""Probabilistic ensembles of dynamics models: the model, its data and its training."""

KIND = "ensemble"
"""The `kind` in the description of its weights, which tells them without importing a trainer."""
