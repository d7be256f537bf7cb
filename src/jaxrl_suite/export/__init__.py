"""A policy for programs that have neither JAX nor this package: one graph, and its writers."""
