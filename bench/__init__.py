"""The benchmarks. docs/benchmarks.md lists their commands."""
