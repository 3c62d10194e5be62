"""The built-in and library functions that compile. `registry` describes the form of an entry."""
