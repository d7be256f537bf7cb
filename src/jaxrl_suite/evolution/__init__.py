"""Evolution strategies: a Gaussian over a policy's weights, trained on costs alone."""

KIND = "evolution"
"""The `kind` in the description of its weights, which tells them without importing a trainer."""
