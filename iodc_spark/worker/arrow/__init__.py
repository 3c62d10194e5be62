"""Conversion between Arrow arrays and the buffers that native code uses."""
