"""What joins runs and algorithms: training, opening and evaluating a run."""
