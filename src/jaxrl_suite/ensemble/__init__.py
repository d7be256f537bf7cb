"""Probabilistic ensembles of dynamics models: the model, its data and its training."""
