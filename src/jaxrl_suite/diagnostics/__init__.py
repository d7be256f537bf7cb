"""Statistics, log rows and the console."""
