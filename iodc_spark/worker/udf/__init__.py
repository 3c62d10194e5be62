"""Runs Python UDFs: natively, with the interpreter for the rows that fall back."""
