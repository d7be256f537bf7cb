"""Evolution strategies: a Gaussian over a policy's weights, trained on costs alone."""
