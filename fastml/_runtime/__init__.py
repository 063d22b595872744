"""The process: threads, memory, workers and warnings."""
