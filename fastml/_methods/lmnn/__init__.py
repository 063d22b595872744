"""LMNN: the estimator, its rounds of descent, and its impostors."""
