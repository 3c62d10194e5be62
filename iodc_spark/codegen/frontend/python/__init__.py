"""The Python front end: translates a function's bytecode to C with CPython's results."""
