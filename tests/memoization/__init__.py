"""Tests of memoization."""
