"""A differential fuzzer: generated functions run natively and in CPython on the same rows."""
