"""Saved models: one file of arrays and JSON."""
