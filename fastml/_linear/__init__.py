"""Learners of one linear map, for the distance |L (x - y)|."""
