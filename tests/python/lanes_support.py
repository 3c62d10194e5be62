"""Runs a Python function on Arrow columns in a chosen build with lanes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.model.kernel_spec import PYTHON_UNIT
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary
from iodc_spark.worker.udf.native_function import create_native_function
from tests.support import get_host

# The scalar loop counts its rows in a field that only a multithreaded build uses.
_ROW_START = b"py_begin_row(cx);"
_COUNTED_ROW_START = _ROW_START + b" frame->threads++;"


class Outcome(NamedTuple):
    results: pa.Array
    statuses: np.ndarray
    scalar_row_count: int  # the rows that ran, or ran again, in the scalar loop


def translate_for_columns(function, columns, result_type):
    fields = [pa.field("column", column.type) for column in columns]
    return create_native_function(
        "udf", function, fields, pa.field("result", result_type), key="key"
    )


def choose_lanes(lane_count=16, bit_count=32, family="clang", target="native"):
    """Returns the choices for `run_build`. A missing `family` is replaced by the baseline's."""
    compilers = get_host().compilers
    compiler = next((name for name in compilers if name.startswith(family)), next(iter(compilers)))
    lanes = {"lanes": str(lane_count), "lanes:integers": str(bit_count)}
    return {"compiler": compiler, "target": target, **lanes}


def run_build(native, columns, choices, rows_per_step=0):
    """Returns the `Outcome` of the `NativeFunction` `native`. Empty `choices` are the baseline."""
    source = native.spec.source
    assert _ROW_START in source.files[PYTHON_UNIT]
    text = source.files[PYTHON_UNIT].replace(_ROW_START, _COUNTED_ROW_START)
    builder = KernelBuilder(
        get_host(), replace(source, files={PYTHON_UNIT: text}), native.spec.layout
    )
    build = builder.build_library(builder.space.normalize_choices(choices))
    assert not any("record by record" in note for note in build.notes), build.notes
    batch = native.create_batch(columns)
    frame = CallFrame(native.spec, batch.inputs, batch.row_count)
    library = KernelLibrary(builder.host, build.path)
    outcome = library.call_entry(frame.c_frame, 0, batch.row_count, rows_per_step=rows_per_step)
    assert outcome.status == DONE, str(outcome)
    scalar_row_count = frame.c_frame.threads
    results, statuses = native.read_results(batch, frame)
    results.validate(full=True)
    return Outcome(results, statuses, scalar_row_count)


def run_in_lanes(function, columns, result_type, choices=None):
    """Returns the `Outcome` of a build with lanes, or None if `function` has no lanes form."""
    native, choices = (
        translate_for_columns(function, columns, result_type),
        choices or choose_lanes(),
    )
    if (form := native.spec.source.lanes_form) is None:
        return None
    try:
        form.emit_source(int(choices["lanes:integers"]))
    except VectorizationError:
        return None
    return run_build(native, columns, choices)
