"""Lowers bytecode to an untyped control-flow graph. `context` describes how."""
