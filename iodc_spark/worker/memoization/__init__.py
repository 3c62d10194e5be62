"""Computes a pure function once for each distinct row, while that is faster."""
