"""Matching one thing with another: queries with documents, records, and pairs."""
