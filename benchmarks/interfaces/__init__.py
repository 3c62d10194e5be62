"""Measures the overhead of each way to call a kernel, against a no-op counterpart."""
