"""PLML: the estimator, and its two stages."""
