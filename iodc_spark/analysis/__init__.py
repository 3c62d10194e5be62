"""Queries over the log: summaries, attribution of speedups, and build reproduction.

Functions return data and raise `IodcError`; none prints. Start with `log_view.read_log_view`.
"""
