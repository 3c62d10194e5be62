"""Compiler discovery, compiler options, kernel builders and the build cache."""
