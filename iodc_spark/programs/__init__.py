"""Whole programs. `launcher` and what it imports are on the path of every run, so stay light."""
