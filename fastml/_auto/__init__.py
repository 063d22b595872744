"""The default learner and its recipe."""
