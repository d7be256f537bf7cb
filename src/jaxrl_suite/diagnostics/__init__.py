"""Statistics, log rows, and where they go. The runner and `Logger` share all of it."""
