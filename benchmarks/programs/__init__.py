"""Tunes open-source programs, both offline and online."""

import os

# NumPy's threads keep spinning after they have generated an input, which would count as CPU time.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
