"""Sparse compositional metric learning: its bases, its loss and its estimator."""
