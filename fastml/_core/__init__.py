"""The compiled loops, which check shapes and types but no values, and the threads that run them."""
