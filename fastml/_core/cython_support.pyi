"""Cython's own support code, which the other compiled modules share."""
