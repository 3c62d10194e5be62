"""The public API: kernels, programs, parameter bindings and the log."""
