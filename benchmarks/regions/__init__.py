"""Measures piecewise tuning and codelet replay, on kernels with several regions."""
