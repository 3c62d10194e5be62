"""Kernels and Python functions that spend their time in libm."""
