"""The Parquet performance log, and the tuning states that are rebuilt from it."""
