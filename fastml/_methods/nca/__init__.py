"""NCA: the estimator, and its stochastic descent."""
