"""Benchmarks: `bench.speed` for time and memory, `bench.tables` for accuracy."""
