"""Losses, solvers, and judging by held-out rows."""
