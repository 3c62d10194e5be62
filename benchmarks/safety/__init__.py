"""Measures the overhead of tuning, and its behavior under noise and at scale."""
