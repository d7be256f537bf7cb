"""Simulators that are not written in JAX, stepped as one batch by worker processes.

`names`, `config` and `pool` are for trainers. The workers import the rest, so it loads neither JAX
nor, outside type checking, anything slow that it can do without.
"""
