"""Compares tuned kernels with GCC, flag searches and Numba, on one core and without Spark."""
