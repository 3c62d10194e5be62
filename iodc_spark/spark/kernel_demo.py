"""The job of `iodc demo --language c`: a pendulum, released from each point of a square grid."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

PICTURE_COLUMNS, PICTURE_ROWS = 72, 36
_HALF_WIDTH = 2.0
_TASKS_PER_CORE = 8


@dataclass(frozen=True)
class DemoResult:
    """The duration and the output of one run of the demo job."""

    seconds: float
    row_count: int
    checksum: int  # covers every output bit
    picture: list[int]  # the index of the final magnet at evenly spaced points, in row-major order


def run_pendulum_job(
    spark: SparkSession,
    side_length: int,
    apply: Callable[..., DataFrame],
    progress: Callable[[float], None],
) -> DemoResult:
    """Runs the job on a grid of `side_length` by `side_length` points.

    `apply` is the kernel's `map` method. `progress` receives the completed fraction.
    """
    start_time = time.perf_counter()
    task_count = _TASKS_PER_CORE * spark.sparkContext.defaultParallelism
    row, column = F.expr(f"id div {side_length}"), F.col("id") % side_length
    points = spark.range(side_length * side_length, numPartitions=task_count).select(
        "id",
        ((2 * column / side_length - 1) * _HALF_WIDTH).alias("x"),
        ((1 - 2 * row / side_length) * _HALF_WIDTH).alias("y"),
    )
    is_in_picture = row.isin(_get_spaced_indexes(PICTURE_ROWS, side_length)) & column.isin(
        _get_spaced_indexes(PICTURE_COLUMNS, side_length)
    )
    totals = apply(points, "x", "y", into="end", keep=["id"]).agg(
        F.count("*"),
        F.bit_xor(F.xxhash64("id", "end")),
        F.sort_array(F.collect_list(F.when(is_in_picture, F.struct("id", "end.result")))),
    )
    tracker = spark.sparkContext.statusTracker()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(totals.collect)
        try:
            while not wait([future], timeout=0.25).done:
                for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())):
                    progress(
                        stage.numCompletedTasks / task_count if stage.numTasks == task_count else 1
                    )
        except KeyboardInterrupt:
            spark.sparkContext.cancelAllJobs()
            raise
    row_count, checksum, picture = future.result()[0]
    return DemoResult(
        time.perf_counter() - start_time, row_count, checksum, [magnet for _, magnet in picture]
    )


def _get_spaced_indexes(count: int, side_length: int) -> list[int]:
    """Returns the centers of `count` equal intervals of `range(side_length)`."""
    return [(2 * index + 1) * side_length // (2 * count) for index in range(count)]
