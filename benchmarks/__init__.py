"""Benchmarks, run with `scripts/benchmark NAME`."""
