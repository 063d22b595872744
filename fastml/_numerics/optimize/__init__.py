"""Losses, and the solvers that minimize them."""
