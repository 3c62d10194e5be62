"""Search strategies, which propose the next combination to try."""
