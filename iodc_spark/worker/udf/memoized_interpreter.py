"""Memoizes a function that stays in the interpreter, if it is proved to be pure."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from iodc_spark.codegen.frontend.python.purity import prove_purity
from iodc_spark.codegen.frontend.python.snapshot import Snapshot
from iodc_spark.errors import ResourceError
from iodc_spark.worker.memoization.memoizer import PureFunction, RowIndexes
from iodc_spark.worker.memoization.stores import ObjectStore
from iodc_spark.worker.session import COMPILE_PAYBACK_FACTOR
from iodc_spark.worker.task_metrics import record_memoized_rows
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.tiers import TierSelector


class MemoizedInterpreter:
    """One task's use of the cache."""

    def __init__(self, tiers: TierSelector, spec: UdfSpec) -> None:
        self._tiers, self._spec = tiers, spec
        if tiers.state.is_pure is None:
            tiers.state.is_pure = spec.is_deterministic and self._snapshot is not None

    @cached_property
    def _snapshot(self) -> Snapshot | None:
        """What this task's copy of the function depends on."""
        return prove_purity(self._spec.function, self._spec.bound.values())

    def _get_scope(self) -> Hashable:
        snapshot = self._snapshot
        return None if snapshot is None or snapshot.has_changed() else snapshot

    def evaluate_rows(
        self, columns: Sequence[pa.Array], evaluate_indexes: Callable[[RowIndexes], list[Any]]
    ) -> list[Any]:
        """Returns the results of `columns`. `evaluate_indexes` calls the function on some rows."""
        session, state = self._tiers.session, self._tiers.state
        try:
            memoizer = session.get_memoizer((state, "interpreter")) if state.is_pure else None
        except ResourceError:  # the host cannot build the hash table
            memoizer, state.is_pure = None, False
        if memoizer is None:
            return evaluate_indexes(range(len(columns[0])))
        function = PureFunction(
            lambda _, indexes: evaluate_indexes(indexes),
            ObjectStore,
            time.thread_time,
            partial(record_memoized_rows, session.interpreter.usage),
            self._get_scope,
            build=None,
            expected_row_count=self._tiers.scope.info.stage_records / COMPILE_PAYBACK_FACTOR,
            overhead_timer=self._tiers.scope.metrics,
        )
        return [*chunk for chunk in memoizer.map_rows(function, columns)]
