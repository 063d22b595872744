"""Learners of a metric that differs from query to query."""
