"""PAC-Bayes bounds on the cost of a finite set of policies, in NumPy and float64."""
