"""Control with a model: MPPI, and policies that choose when to observe."""
