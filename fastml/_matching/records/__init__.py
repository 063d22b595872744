"""Matching records: the same thing in two tables, or twice in one."""
