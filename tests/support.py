"""Helpers that several test modules share."""

import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.log_schema import Event, EventRow
from iodc_spark.model.settings import read_settings
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.outputs import to_result_arrays
from iodc_spark.worker.call_frame import CallFrame, create_initial_states
from iodc_spark.worker.native import DONE, KernelLibrary
from iodc_spark.worker.reduce import to_state_arrays
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.specialization import SpecializationTracker

ROOT = Path(__file__).parent.parent
JOBS = ROOT / "jobs"


def require_cpu_features(*features):
    """Returns a marker that skips a test unless the CPU has all of `features`."""
    cpu_info = Path("/proc/cpuinfo").read_text().split()
    return pytest.mark.skipif(not set(features) <= set(cpu_info), reason=f"needs {features}")


def get_host():
    """Returns this host, as the current settings describe it."""
    return get_current_host(read_settings())


def create_c_kernel(text, function="f", **options):
    """Returns a kernel for the C source `text`, with the common headers included."""
    headers = "#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>\n#include <iodc.h>\n"
    return iodc.kernel(source=f"{headers}#line 1\n{text}", function=function, **options)


def make_list_array(matrix):
    """Returns an Arrow list array with one list for each row of a 2-D NumPy array."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1]).cast(
        pa.list_(pa.from_numpy_dtype(matrix.dtype))
    )


def create_kernel_target(
    kernel, table, columns, record_seconds=1e-6
) -> tuple[KernelTarget, InputBatch]:
    """Returns a tuning target for `kernel`, and the batch of `columns` that it runs on."""
    spec, settings = kernel.spec, read_settings()
    batch = InputBatch(spec.layout, [table[name].combine_chunks() for name in columns], columns)
    builder = KernelBuilder(get_current_host(settings), spec.source, spec.layout)
    specialization = SpecializationTracker().observe_batch(spec, batch)
    rng = np.random.default_rng(0)
    return KernelTarget(builder, spec, settings, batch, specialization, record_seconds, rng), batch


def run_build(kernel, table, columns, choices, groups=None, timings=None):
    """Returns the results of the build for `choices`, with no audit or baseline fallback.

    `groups` holds each row's state index, for a keyed reduce. The call's CPU seconds are
    appended to `timings`.
    """
    spec = kernel.spec
    target, batch = create_kernel_target(kernel, table, columns)
    parameters = KernelBuilder(get_host(), spec.source, spec.layout).space.parameters
    # A combination omits each parameter that has its default, which is its first value.
    overrides = {
        name: value for name, value in choices.items() if [value] != parameters.get(name, [])[:1]
    }
    library = KernelLibrary(
        get_host(), target.build_combination(Combination(overrides)).path, spec.source.has_statics
    )
    states = create_initial_states(spec, None if groups is None else int(groups.max()) + 1)
    frame = CallFrame(spec, batch.inputs, batch.row_count, states, groups)
    outcome = library.call_entry(frame.c_frame, 0, batch.row_count)
    assert outcome.status == DONE, f"the kernel call failed: {outcome} {outcome.message}"
    if timings is not None:
        timings.append(outcome.seconds)
    if spec.layout.is_reduction:
        return pa.table(to_state_arrays(spec, states), list(states))
    return pa.concat_arrays(to_result_arrays(spec, frame.take_results(), batch.valid_mask))


def write_promotion(store, kernel, choices, speedup=2.0, host_class=None):
    """Logs a promotion of `choices`, as an earlier run would, and returns the combination."""
    combination = Combination(choices)
    row = EventRow(
        id=uuid.uuid4().hex,
        time=datetime.now(UTC),
        kernel=kernel.name,
        kernel_key=kernel.key if isinstance(kernel, ProgramSource) else kernel.spec.key,
        host_class=host_class or get_host().id,
        combination_id=combination.id,
        combination=dict(combination),
        kind=Event.PROMOTION.value,
        value=speedup,
    )
    ParquetLog(str(store)).append_rows(EventRow, [row])
    return combination


def read_log_rows(table, store=None, **column_values):
    """Returns the rows of the log table `table` that match all of `column_values`."""
    rows = iodc.read_log(table, store).to_pylist()
    return [row for row in rows if all(row[name] == value for name, value in column_values.items())]


def wait_until(condition, timeout_seconds=20):
    """Polls `condition` until it is truthy or the timeout expires; returns its last result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result
