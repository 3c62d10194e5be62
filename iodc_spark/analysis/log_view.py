"""Loads the log into memory, and selects kernels by name, key and host class."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from iodc_spark.analysis.kernel_summary import KernelSummary
from iodc_spark.analysis.totals import add_derived_columns
from iodc_spark.errors import StoreError
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.log_schema import INTERPRETER_HOST_CLASS, TABLES
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.snapshot import StoreState
from iodc_spark.tuning.state import TuningState
lazy from iodc_spark.api.log import open_current_log

_MIN_KEY_PREFIX_LENGTH = 4
_MAX_LISTED_NAMES = 10


class LogView:
    """The log's tables in memory, with a summary of each match of `find_tuning_states`."""

    def __init__(self, log: ParquetLog, kernel: str | None = None, host: str | None = None) -> None:
        self.log = log
        self.summaries = [
            KernelSummary(state, partial(self.select_rows, states=[state]))
            for state in find_tuning_states(log, kernel, host)
        ]
        # Rows from before a function was compiled have no host class, so they go with its latest.
        self._latest_classes = {
            state.kernel_key: state.host_class
            for state in reversed([summary.tuning_state for summary in self.summaries])
        }
        self.tables = {name: log.read_table(name) for name in TABLES}
        self.tables["runs"] = add_derived_columns(self.tables["runs"])
        self._row_indices = {name: _index_rows(table) for name, table in self.tables.items()}

    def select_rows(self, table_name: str, states: Sequence[TuningState] | None = None) -> pa.Table:
        """Returns the rows of `states` in time order; by default, those of all the summaries.

        Includes rows with no host class: warnings that were logged before any task reported.
        """
        if states is None:
            states = [summary.tuning_state for summary in self.summaries]
        keys = {(state.kernel_key, host) for state in states for host in (state.host_class, "")}
        keys |= {
            (key, INTERPRETER_HOST_CLASS)
            for key, host in keys
            if self._latest_classes.get(key) == host
        }
        row_indices = self._row_indices[table_name]
        groups = [np.empty(0, np.int64), *(row_indices[key] for key in keys if key in row_indices)]
        return self.tables[table_name].take(np.sort(np.concatenate(groups)))


def read_log_view(
    store: str | os.PathLike[str] | None = None, kernel: str | None = None, host: str | None = None
) -> LogView:
    """Returns a view of `store`, after flushing this process's and this host's pending rows.

    `store` defaults to the `store` setting. See `find_tuning_states` for `kernel` and `host`.
    """
    return LogView(open_current_log(store), kernel, host)


def find_tuning_states(
    log: ParquetLog, kernel: str | None = None, host: str | None = None
) -> list[TuningState]:
    """Returns the tuning state of each matching kernel and host class, latest first.

    `kernel` is a name or a prefix of a key, and `host` is a prefix of a host class. Raises
    `StoreError` if `kernel` matches nothing, or if `host` excludes every match.
    """
    store_state = StoreState(log)
    if store_state.is_snapshot_due:
        store_state.save_snapshot()
    states = [state for state in store_state.get_tuning_states() if state.host_class]
    compiled_keys = {
        each.kernel_key for each in states if each.host_class != INTERPRETER_HOST_CLASS
    }
    states = [
        state
        for state in states
        if state.host_class != INTERPRETER_HOST_CLASS or state.kernel_key not in compiled_keys
    ]
    if kernel is not None:
        if not states:
            raise StoreError(describe_empty_store(log))
        matches = [state for state in states if state.kernel == kernel]
        if not matches and len(kernel) >= _MIN_KEY_PREFIX_LENGTH:
            matches = [state for state in states if state.kernel_key.startswith(kernel)]
        if not matches:
            names = _format_names(state.kernel for state in states)
            raise StoreError(
                f"The store {log.name} has no kernel or program {kernel}. There are: {names}."
            )
        states = matches
    matches = [state for state in states if state.host_class.startswith(host or "")]
    if states and not matches:
        names = _format_names(state.host_class for state in states)
        raise StoreError(f"No host class starts with {host}. There are: {names}.")
    return matches


def describe_empty_store(log: ParquetLog) -> str:
    """Returns the message for a store with no runs."""
    return (
        f"The store {log.name} has no runs yet.\n"
        "Try `iodc demo`, run a job with spark.iodc.udfs=true or with iodc.kernel, or run a program"
        " with `iodc run`. If your jobs set spark.iodc.store, give the same --store here."
    )


def _format_names(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MAX_LISTED_NAMES] + ["..."] * (len(distinct) > _MAX_LISTED_NAMES))


def _index_rows(table: pa.Table) -> dict[tuple[str, str], Array]:
    """Returns the row indices of each (kernel key, host class) in `table`."""
    key_columns = ["kernel_key", "host_class"]
    indexed = table.select(key_columns).append_column("index", pa.array(np.arange(len(table))))
    groups = indexed.group_by(key_columns).aggregate([("index", "list")])
    keys = zip(*(groups[name].to_pylist() for name in key_columns), strict=True)
    return {
        key: indices.values.to_numpy()
        for key, indices in zip(keys, groups["index_list"], strict=True)
    }
