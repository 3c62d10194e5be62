"""Times one UDF in PySpark's loop, natively and in Numba, in this process."""

import math
import random
import time
from dataclasses import dataclass

import pyarrow as pa

import iodc_spark as iodc
from benchmarks.kernels.iodc_runner import use_store
from benchmarks.kernels.measure import TIMING_SEED, TUNING_SEED
from benchmarks.udfs import pyspark_loop
from benchmarks.udfs.cases import BATCH_ROW_COUNT
from iodc_spark.driver import local
lazy from benchmarks.udfs import numba_ports

_PROBE_ROW_COUNT = 200


@dataclass(frozen=True)
class Measurement:
    """The results for one UDF. A variant is `pyspark`, `baseline`, `tuned` or `numba`."""

    name: str
    group: str
    row_nanoseconds: dict[str, float]  # by variant, in its fastest round
    mismatches: list[str]  # the variants whose output differs from PySpark's
    native_share: float  # of the rows, in the variant with the lowest
    compile_seconds: float
    combination: dict[str, str]  # of the tuned build


def load_compiler(store):
    """Pays what a process pays only once: the compiler's imports and the runtime library."""
    with use_store(store):
        iodc.udf(lambda text: text).run({"text": ["a"]}, "text")


def measure_case(case, directory, trial_count, round_count, round_seconds, clock):
    """Returns the `Measurement` of `case`, with new stores in `directory`.

    PySpark's loop runs as many rows as take `round_seconds`. The other variants run the same rows,
    and the rest of the last batch. There is no tuned variant if `trial_count` is 0.
    """
    pyspark_row_count = _choose_row_count(case, round_seconds)
    batch_count = math.ceil(pyspark_row_count / BATCH_ROW_COUNT)
    table = case.generate_table(TIMING_SEED, batch_count * BATCH_ROW_COUNT)
    stores, combination = {"baseline": directory / "baseline"}, {}
    start = time.perf_counter()
    create_native_runner(case, table.slice(0, 1), stores["baseline"])()
    compile_seconds = time.perf_counter() - start
    if trial_count:
        stores["tuned"] = directory / "tuned"
        combination = _tune_case(case, trial_count, stores["tuned"])
    earlier_counts = {variant: count_records(store) for variant, store in stores.items()}

    runners = {"pyspark": pyspark_loop.create_runner(case, table.slice(0, pyspark_row_count))}
    runners |= {name: create_native_runner(case, table, store) for name, store in stores.items()}
    if case.group == "loops" and case.name in numba_ports.PORTS:
        runners["numba"] = numba_ports.create_runner(case, table)
    mismatches = _find_mismatches(runners)
    row_nanoseconds = {
        variant: 1e9 * seconds / (pyspark_row_count if variant == "pyspark" else len(table))
        for variant, seconds in _time_interleaved(runners, round_count, clock).items()
    }
    native_share = min(_get_native_share(stores[name], earlier_counts[name]) for name in stores)
    return Measurement(
        case.name,
        case.group,
        row_nanoseconds,
        mismatches,
        native_share,
        compile_seconds,
        combination,
    )


def create_native_runner(case, table, store):
    """Returns a function that runs the best build in `store` on `table`."""
    kernel = case.create_kernel()

    def run_kernel():
        return kernel.run(table, *table.column_names)

    return use_store(store)(run_kernel)


def is_output_equal(actual, expected):
    """Returns whether `actual` starts with the chunked array `expected`. NaN equals NaN."""
    actual = pa.chunked_array(actual.slice(0, len(expected)))
    return actual.type == expected.type and (
        actual.equals(expected) or repr(actual.to_pylist()) == repr(expected.to_pylist())
    )


def count_records(store):
    """Ends the open runs. Returns the log's totals of `records` and `interpreted_records`."""
    local.close_runs()
    runs = iodc.read_log("runs", store)
    return [sum(runs[name].to_pylist()) for name in ("records", "interpreted_records")]


def _get_native_share(store, earlier_counts):
    record_count, interpreted_count = count_records(store)
    return 1 - (interpreted_count - earlier_counts[1]) / (record_count - earlier_counts[0])


def _choose_row_count(case, seconds):
    """Returns the number of rows on which PySpark's loop takes about `seconds`."""
    probe = pyspark_loop.create_runner(case, case.generate_table(TIMING_SEED, _PROBE_ROW_COUNT))
    probe_seconds = _time_interleaved({"probe": probe}, 3, time.perf_counter)["probe"]
    return math.ceil(_PROBE_ROW_COUNT * seconds / probe_seconds)


def _tune_case(case, trial_count, store):
    """Tunes on rows that are never timed, and returns the winning combination."""
    table = case.generate_table(TUNING_SEED, BATCH_ROW_COUNT)
    with use_store(store):
        summary = case.create_kernel().tune(table, *table.column_names, trials=trial_count)
    return dict(summary.production) if summary else {}


def _find_mismatches(runners):
    """Returns the variants whose output is not PySpark's. These untimed calls also compile."""
    outputs = {variant: runner() for variant, runner in runners.items()}
    expected = outputs.pop("pyspark")
    return [
        variant
        for variant, output in outputs.items()
        if not (numba_ports.is_output_close if variant == "numba" else is_output_equal)(
            output, expected
        )
    ]


def _time_interleaved(runners, round_count, clock):
    """Returns each runner's seconds in its fastest round. Each round has a random order."""
    rng, seconds = random.Random(0), dict.fromkeys(runners, math.inf)
    for _ in range(round_count):
        for variant in rng.sample(list(runners), len(runners)):
            start = clock()
            runners[variant]()
            seconds[variant] = min(seconds[variant], clock() - start)
    return seconds
