"""Times compiled Python UDFs against PySpark's own loop and Numba."""
