"""Reduces the cost of the garbage collection that PySpark's worker runs after each task."""

import gc
import sys

_frozen_module_count = 0


def freeze_after_imports(should_collect: bool = True) -> None:
    """Freezes all live objects if modules were imported since the last call. Call between tasks."""
    global _frozen_module_count
    if _frozen_module_count != len(sys.modules):
        _frozen_module_count = len(sys.modules)
        # A collection traverses every object that pyarrow and pandas define, unless it is frozen.
        # Objects that are allocated later are still collected.
        if should_collect:
            gc.collect()
        gc.freeze()
