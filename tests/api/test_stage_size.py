"""The size estimate of a running stage."""

import threading

from pyspark.sql import functions as F

from iodc_spark.spark.stage_size import estimate_stage_size
from tests.support import create_c_kernel, wait_until


def test_the_driver_estimates_the_input_rows_of_a_running_udf(spark, tmp_path):
    release_path = tmp_path / "release"
    blocking_kernel = create_c_kernel("""
        #include <unistd.h>
        int64_t f(int64_t x, const char *release_path) {
            while (access(release_path, F_OK)) usleep(10000);
            return x;
        }""").bind(release_path=str(release_path))
    query = (
        spark.range(0, 777, 1, 3)
        .select(blocking_kernel(F.col("id") + 1).alias("y"))
        .agg(F.sum("y"))
    )
    thread = threading.Thread(target=query.collect)
    thread.start()
    try:
        stage_ids = wait_until(spark.sparkContext.statusTracker().getActiveStageIds)
        assert wait_until(
            lambda: estimate_stage_size(spark, stage_ids[0]) == (3, 777), timeout_seconds=5
        )
    finally:
        release_path.touch()
        thread.join()
