"""The worker's side of co-location: pausing, and recording co-running kernels."""
