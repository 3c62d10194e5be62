"""Tests of the Arrow inputs and outputs of compiled Python functions."""
