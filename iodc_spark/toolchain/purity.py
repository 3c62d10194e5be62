"""Decides whether a kernel's results are known to depend on nothing but its arguments."""

from iodc_spark.model.kernel_spec import CSource
from iodc_spark.toolchain.reproducibility import may_have_side_effects, prints_diagnostics

# These have no effect outside the process, but can carry a value from one call to the next.
_STATEFUL_SYMBOLS = frozenset(("__errno_location", "strfry", "omp_get_thread_num"))


def is_known_pure(source: CSource) -> bool:
    """Returns whether a call may be replaced by the result of an earlier one."""
    has_state = source.has_statics or not _STATEFUL_SYMBOLS.isdisjoint(source.imports)
    return not (has_state or may_have_side_effects(source) or prints_diagnostics(source))
