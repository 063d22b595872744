"""Exact distances and neighbours."""
