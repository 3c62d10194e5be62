"""Code generation: pure functions from C source text to generated C text."""
