"""Compares native results with the interpreter's. Only rows that ran natively are run again.

Such rows have no side effects. A description of a difference is logged, so it has no value in it.
"""

import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from iodc_spark.errors import ResourceError
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.arrow.arrays import take_rows
from iodc_spark.worker.call_frame import CallFrame, create_initial_states
from iodc_spark.worker.map import slice_columns
from iodc_spark.worker.native import DONE, TIMED_OUT, KernelLibrary
from iodc_spark.worker.udf.interpreter import Interpreter
from iodc_spark.worker.udf.runner import clear_fallbacks
lazy from iodc_spark.worker.udf.edge_records import create_edge_records
lazy from iodc_spark.worker.udf.native_function import NativeFunction

# An edge value may be a loop bound, so each tier has a timeout for each edge record.
_NATIVE_ROW_TIMEOUT_SECONDS, _INTERPRETER_ROW_TIMEOUT_SECONDS = 0.002, 0.02
_EDGE_SECONDS, _EDGE_TIMEOUT_SECONDS = 0.1, 3.0
_EDGE_SEED_ROWS = 64
_STATE_AUDIT_TIMEOUT_SECONDS = 5.0


class AuditOutcome(NamedTuple):
    """The number of rows that were compared, the interpreter's CPU time, and what differed."""

    row_count: int
    seconds: float = 0.0
    difference: str = ""


def find_fallback_indexes(statuses: Array) -> Array:
    """Returns the indexes of the rows that did not end in a value or a null."""
    return (statuses.view(np.uint32) > RowStatus.NULL.value).nonzero()[0]


def audit_results(
    interpreter: Interpreter, columns: Sequence[pa.Array], actual: pa.Array
) -> AuditOutcome:
    """Checks `actual`, the native results of `columns`."""
    start = time.thread_time()
    try:
        values = interpreter.conversions.read_columns(columns)
        call_start = time.thread_time()
        results = interpreter.evaluate_values(values)
        call_seconds = time.thread_time() - call_start
        expected = interpreter.try_create_array(interpreter.convert_results(results))
    except Exception as error:
        return _describe_exception(error)
    # Spark's pickled path would not have made these conversions.
    seconds = call_seconds if interpreter.conversions.is_strict else time.thread_time() - start
    is_equal = expected is not None and _are_arrays_equal(expected, actual)
    return AuditOutcome(len(actual), seconds, "" if is_equal else "a row had another result")


def audit_states(
    interpreter: Interpreter,
    native: NativeFunction,
    library: KernelLibrary,
    columns: Sequence[pa.Array],
    timeout_seconds: float = _STATE_AUDIT_TIMEOUT_SECONDS,
) -> AuditOutcome:
    """Folds `columns` into new states in both tiers, leaving out the rows that fall back."""
    expected, actual = (create_initial_states(native.spec) for _ in range(2))
    batch = native.create_batch(columns)
    frame = CallFrame(native.spec, batch.inputs, batch.row_count, actual)
    begin, native_indexes = 0, list[int]()
    while begin < batch.row_count:
        clear_fallbacks(frame, begin, batch.row_count)
        outcome = library.call_entry(
            frame.c_frame, begin, batch.row_count, timeout_seconds=timeout_seconds
        )
        if outcome.status != DONE:
            return AuditOutcome(0, 0.0, "" if outcome.status == TIMED_OUT else f"it {outcome}")
        fallback_indexes = find_fallback_indexes(native.read_results(batch, frame)[1][begin:])
        end = begin + int(fallback_indexes[0]) if len(fallback_indexes) else batch.row_count
        native_indexes += range(begin, end)
        begin = end + 1
    native_rows, start = take_rows(columns, np.array(native_indexes, np.int64)), time.thread_time()
    try:
        interpreter.reduce_rows(native_rows, expected, None)
    except Exception as error:
        return _describe_exception(error)
    seconds = time.thread_time() - start
    return AuditOutcome(len(native_indexes), seconds, _find_state_difference(expected, actual))


def audit_edge_records(
    interpreter: Interpreter,
    native: NativeFunction,
    library: KernelLibrary,
    columns: Sequence[pa.Array],
    rng: np.random.Generator,
) -> str:
    """Returns how the tiers differ on edge records derived from `columns`, or "" if they do not."""
    row_count = len(columns[0])
    seeds = take_rows(
        columns, rng.choice(row_count, min(row_count, _EDGE_SEED_ROWS), replace=False)
    )
    records = create_edge_records(seeds, native.literals, rng)
    # A forked process has a main thread for the timer, and can be killed if a row ignores that.
    audit_rows = partial(_audit_edge_rows, interpreter, native, library, records, rng)
    try:
        difference = subprocess_runner.run_forked(audit_rows, timeout=_EDGE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired, ResourceError:
        return ""
    return difference and f"on an edge record, {difference}"


class _RowTimeout(BaseException):
    """Interrupts the interpreter on an edge record."""


def _audit_edge_rows(
    interpreter: Interpreter,
    native: NativeFunction,
    library: KernelLibrary,
    records: Sequence[pa.Array],
    rng: np.random.Generator,
) -> str:
    """Runs in a forked process. Audits rows one at a time, in random order, for a limited time."""
    timeout_count = 0

    def interrupt_row(*details: object) -> NoReturn:
        nonlocal timeout_count
        timeout_count += 1
        raise _RowTimeout

    warnings.simplefilter("ignore")
    sys.unraisablehook = lambda _: None  # a finalizer drops the timeout, but the timer repeats
    signal.signal(signal.SIGALRM, interrupt_row)
    deadline = time.thread_time() + _EDGE_SECONDS
    for index in rng.permutation(len(records[0])).tolist():
        if time.thread_time() > deadline:
            break
        row, earlier_count = slice_columns(records, index, index + 1), timeout_count
        try:
            signal.setitimer(signal.ITIMER_REAL, *[_INTERPRETER_ROW_TIMEOUT_SECONDS] * 2)
            difference = _audit_edge_row(interpreter, native, library, row)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except _RowTimeout:
            signal.setitimer(signal.ITIMER_REAL, 0)
            continue
        if difference and timeout_count == earlier_count:  # else the function caught the timeout
            return difference
    return ""


def _audit_edge_row(
    interpreter: Interpreter,
    native: NativeFunction,
    library: KernelLibrary,
    row: Sequence[pa.Array],
) -> str:
    timeout = _NATIVE_ROW_TIMEOUT_SECONDS
    if native.spec.layout.is_reduction:
        return audit_states(interpreter, native, library, row, timeout).difference
    batch = native.create_batch(row)
    frame = CallFrame(native.spec, batch.inputs, 1)
    outcome = library.call_entry(frame.c_frame, 0, 1, timeout_seconds=timeout)
    if outcome.status != DONE:
        return "" if outcome.status == TIMED_OUT else f"it {outcome}"
    actual, statuses = native.read_results(batch, frame)
    if len(find_fallback_indexes(statuses)):
        return ""
    return audit_results(interpreter, row, actual).difference


def _describe_exception(error: Exception) -> AuditOutcome:
    if isinstance(error, MemoryError | RecursionError):  # these depend on more than the row
        return AuditOutcome(0)
    return AuditOutcome(0, 0.0, f"the interpreter raised {type(error).__name__}")


def _are_arrays_equal(expected: pa.Array, actual: pa.Array) -> bool:
    """Compares bit for bit, except that any NaN equals any other."""
    if not _has_floats(expected.type):
        return bool(expected.equals(actual))
    return repr(expected.to_pylist()) == repr(actual.to_pylist())


def _has_floats(arrow_type: pa.DataType) -> bool:
    children = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return pa.types.is_floating(arrow_type) or any(map(_has_floats, children))


def _find_state_difference(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> str:
    for name, left in expected.items():
        right, bits = actual[name], f"u{left.itemsize}"
        if ((left.view(bits) != right.view(bits)) & ((left == left) | (right == right))).any():
            return f"state `{name}` had another value"
    return ""
