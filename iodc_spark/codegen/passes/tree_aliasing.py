"""Proves that the statements among decision trees do not write to the trees' features."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.passes.memory_layout import MemoryLayout

# `codegen/trees` emits a call of this, with a pointer that is written through and one to features.
DISJOINTNESS_CHECK = "iodc_scalar_require_disjoint"


def resolve_disjointness_checks(body: ir.Body, memory: MemoryLayout) -> None:
    """Removes each call of `DISJOINTNESS_CHECK`. Its pointers must be in different alias sets."""
    remaining = []
    for statement in body:
        for nested_body in ir.get_bodies(statement):
            resolve_disjointness_checks(nested_body, memory)
        if not isinstance(statement, ir.Call) or statement.function != DISJOINTNESS_CHECK:
            remaining.append(statement)
        elif len(set(map(memory.get_alias_set, statement.args))) == 1:
            raise VectorizationError(
                f"{statement.location}: a decision tree may write to the features of the next"
            )
    body[:] = remaining
