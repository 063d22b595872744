"""Predictions from the nearest training rows."""
