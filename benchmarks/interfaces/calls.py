"""Times Column, SQL, `map`, `reduce` and `run`, each against a no-op counterpart."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from benchmarks.interfaces.harness import (
    CORE_COUNT,
    MIX_ROUNDS_BY_COST,
    format_milliseconds,
    get_kernel,
    print_table,
    time_interleaved,
    write_to_noop,
)
from iodc_spark.model.settings import Settings
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.tuning.listener_client import ListenerClient

_EXPRESSIONS_BY_SHAPE = {
    "scalar": "id",
    "array": "array(float(id), float(1), float(2), float(3))",
    "string": "string(id + 100000000)",
    "decimal": "cast(if(id % 3 = 0, null, id) as decimal(14,2))",
    "structs": "array(named_struct('id', id, 'price', 1d), named_struct('id', id, 'price', 2d))",
}
_KEY_COUNT = 1000
_SAMPLE_ROW_COUNT = 200_000
# Each interface's counterpart, and the form of the kernel that it calls.
_INTERFACES = {
    "Column": ("udf", "map"),
    "SQL": ("udf", "map"),
    "map": ("map", "map"),
    "reduce": ("reduce", "fold"),
    "keyed reduce": ("keyed", "fold"),
    "run": ("run", "map"),
}


def measure_calls(spark, row_counts, round_count):
    """Times every interface and prints a table. `row_counts` maps a column shape to its size."""
    table_rows, spark_ratios = [], []
    for shape, row_count in row_counts.items():
        # Compiles the kernels, and warms up the JVM.
        time_interleaved(_create_actions(spark, shape, min(row_count, _SAMPLE_ROW_COUNT)), 1)
        times = time_interleaved(_create_actions(spark, shape, row_count), round_count)
        for interface, (counterpart, form) in _INTERFACES.items():
            uses_spark = interface != "run"
            cells = [shape, f"{row_count:,}", interface, format_milliseconds(times[counterpart])]
            for cost in MIX_ROUNDS_BY_COST:
                core_count = CORE_COUNT if uses_spark else 1
                kernel_seconds = _time_record(shape, form, cost) * row_count / core_count
                seconds = times[interface, cost]
                ratio = seconds / (times[counterpart] + kernel_seconds)
                cells += [*map(format_milliseconds, (kernel_seconds, seconds)), f"{ratio:.2f}"]
                if uses_spark:
                    spark_ratios.append(ratio)
            table_rows.append(cells)
    headings = ["Column", "Rows", "Interface", "Counterpart"]
    for cost in MIX_ROUNDS_BY_COST:
        headings += [f"{cost.title()} kernel", "Measured", "Ratio"]
    print_table(
        "Interfaces",
        f"Milliseconds, planning included; best of {round_count}. A ratio is the measured time over"
        " that of the counterpart plus the kernel. On Spark, the ratios' geometric mean is"
        f" {geometric_mean(spark_ratios):.2f} and the highest is {max(spark_ratios):.2f}.",
        headings,
        table_rows,
    )


def _create_actions(spark, shape, row_count):
    """Returns the functions to time, keyed by a counterpart's name or by (interface, cost)."""
    frame = spark.range(0, row_count, 1, CORE_COUNT).selectExpr(
        f"{_EXPRESSIONS_BY_SHAPE[shape]} as x", f"id % {_KEY_COUNT} as k"
    )
    frame.createOrReplaceTempView("records")
    table = _create_table(shape, row_count)
    plans = {
        "udf": lambda: frame.select(F.arrow_udf(_pass_arrays, frame.schema["x"].dataType)("x")),
        "map": lambda: frame.select("x").mapInArrow(_pass_batches, frame.select("x").schema),
        "reduce": lambda: _plan_noop_reduce(frame, []),
        "keyed": lambda: _plan_noop_reduce(frame, ["k"]),
    }
    # Without Spark, the counterpart only writes a result of the input's size.
    actions = {"run": partial(np.ones, table.nbytes, np.uint8)}
    for cost in MIX_ROUNDS_BY_COST:
        map_kernel, fold_kernel = get_kernel(shape, "map", cost), get_kernel(shape, "fold", cost)
        map_kernel.register(spark, cost)
        actions["run", cost] = partial(map_kernel.run, table, "x")
        plans |= {
            ("Column", cost): lambda kernel=map_kernel: frame.select(kernel("x")),
            ("SQL", cost): partial(spark.sql, f"select {cost}(x) from records"),
            ("map", cost): partial(map_kernel.map, frame, "x", keep=[]),
            ("reduce", cost): partial(fold_kernel.reduce, frame, "x"),
            ("keyed reduce", cost): partial(fold_kernel.reduce, frame, "x", by="k"),
        }
    # Sorted by counterpart, so that each runs right before the interfaces compared with it.
    names = sorted(
        plans, key=lambda name: _INTERFACES[name[0]][0] if isinstance(name, tuple) else name
    )
    return actions | {name: lambda plan=plans[name]: write_to_noop(plan()) for name in names}


def _pass_arrays(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
    yield from batches


def _pass_batches(batches):
    yield from batches


def _plan_noop_reduce(frame, keys):
    """Returns a plan that reads the columns and shuffles as many partial states as a reduce."""
    state_count, key_schema = (_KEY_COUNT, "k long, ") if keys else (1, "")

    def fold_partition(batches):
        for _ in batches:
            pass
        key_columns = {key: np.arange(state_count) for key in keys}
        yield pa.record_batch(key_columns | {"s": [bytes(16)] * state_count})

    def merge_states(batches):
        for batch in batches:
            yield batch.select(keys).append_column("sum", pa.array(np.zeros(len(batch), np.int64)))

    partials = frame.select("x", *keys).mapInArrow(fold_partition, f"{key_schema}s binary")
    grouped = partials.groupBy(*keys).agg(F.expr("sort_array(collect_list(s)) as states"))
    return grouped.mapInArrow(merge_states, f"{key_schema}sum long")


def _create_table(shape, row_count):
    """Returns the rows of `_EXPRESSIONS_BY_SHAPE[shape]` as an Arrow table, without Spark."""
    ids = np.arange(row_count)
    if shape == "array":
        values = np.tile(np.arange(4, dtype=np.float32), row_count)
        values[::4] = ids
        return pa.table({"x": pa.ListArray.from_arrays(np.arange(row_count + 1) * 4, values)})
    if shape == "decimal":
        column = pa.array(ids, mask=ids % 3 == 0).cast(pa.decimal128(38, 2))
        return pa.table({"x": column.cast(pa.decimal128(14, 2))})
    if shape == "structs":
        fields = [np.repeat(ids, 2), np.tile([1.0, 2.0], row_count)]
        items = pa.StructArray.from_arrays(fields, ["id", "price"])
        return pa.table({"x": pa.ListArray.from_arrays(np.arange(row_count + 1) * 2, items)})
    return pa.table({"x": ids if shape == "scalar" else pa.array(ids + 10**8).cast(pa.string())})


def _time_record(shape, form, cost):
    """Returns the seconds per record of the baseline's native loop alone, on prepared buffers."""
    spec = get_kernel(shape, form, cost).spec
    library = (
        KernelSession("", spec, Settings(enabled=False), ListenerClient(None))
        .load_baseline(spec)
        .library
    )
    batch = InputBatch(spec.layout, [_create_table(shape, _SAMPLE_ROW_COUNT)["x"].chunk(0)], ["x"])
    frame = CallFrame(spec, batch.inputs, batch.row_count)
    return (
        min(library.call_entry(frame.c_frame, 0, batch.row_count).seconds for _ in range(3))
        / batch.row_count
    )
