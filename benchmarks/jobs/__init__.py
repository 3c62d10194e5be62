"""Times whole Spark jobs with tuning on and off, on both data paths, and on Numba and MLlib."""
