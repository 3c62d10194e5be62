"""Times builds in lanes against the baseline, without a search."""

import math
import time

import click
import pyarrow as pa

import iodc_spark as iodc
from benchmarks.libm.cases import CASES
from benchmarks.options import add_list_option
from benchmarks.tables import format_markdown_table
from iodc_spark.model.settings import read_settings
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary
from iodc_spark.worker.udf.native_function import create_native_function

_LANE_COUNTS = ("16", "32", "64")
_ROUND_COUNT = 15


@click.command(help=__doc__)
@add_list_option("--cases", "names", list(CASES), CASES)
def main(names):
    host = get_current_host(read_settings())
    headings = ["Case", "Baseline, ns per row", *(f"{count} lanes" for count in _LANE_COUNTS)]
    rows = [[name, *_measure_case(host, *CASES[name]())] for name in names]
    click.echo(f"{host.description}\n\n{format_markdown_table(headings, rows)}")


def _create_batch(kernel, table):
    """Returns the specification of a kernel or a Python function, and its input."""
    columns = [column.combine_chunks() for column in table.columns]
    if isinstance(kernel, iodc.Kernel):
        return kernel.spec, InputBatch(kernel.spec.layout, columns, table.column_names)
    result_field = pa.field("result", pa.float64())
    function = create_native_function("udf", kernel, list(table.schema), result_field, key="key")
    return function.spec, function.create_batch(columns)


def _measure_case(host, kernel, table):
    """Returns the baseline's time and each build's speedup, from their best thread CPU times."""
    spec, batch = _create_batch(kernel, table)
    builder = KernelBuilder(host, spec.source, spec.layout)
    compiler = min(host.compilers.values(), key=lambda compiler: compiler.is_gcc).name
    builds = [{}] + [
        {"compiler": compiler, "target": "native", "lanes": count}
        for count in _LANE_COUNTS
        if count in builder.space.parameters["lanes"]
    ]
    libraries = [
        KernelLibrary(host, builder.build_library(builder.space.normalize_choices(choices)).path)
        for choices in builds
    ]
    # Each build keeps its frame, so that only the first round faults in the output's pages.
    frames = [CallFrame(spec, batch.inputs, batch.row_count) for _ in libraries]
    best_seconds = [math.inf] * len(libraries)
    for _ in range(_ROUND_COUNT):
        for index, (library, frame) in enumerate(zip(libraries, frames, strict=True)):
            start = time.thread_time()
            outcome = library.call_entry(frame.c_frame, 0, batch.row_count)
            best_seconds[index] = min(best_seconds[index], time.thread_time() - start)
            assert outcome.status == DONE, outcome
    buffers = (frame.take_results()[1].values() for frame in frames)
    outputs = {tuple(buffer.values.tobytes() for buffer in each) for each in buffers}
    assert len(outputs) == 1, "a build's results differ from the baseline's"
    speedups = [f"{best_seconds[0] / seconds:.1f}×" for seconds in best_seconds[1:]]
    padding = [""] * (len(_LANE_COUNTS) - len(speedups))
    return [f"{1e9 * best_seconds[0] / batch.row_count:,.1f}", *speedups, *padding]


if __name__ == "__main__":
    main(prog_name="scripts/benchmark libm")
