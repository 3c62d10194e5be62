"""Final selection in `tune`: evaluation across data sets, and minimization."""
