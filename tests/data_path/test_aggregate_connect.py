"""Aggregates and `map` under Spark Connect, whose client can register no function builder."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.faults.test_deployments import find_free_port, is_port_open, start_spark_class
from tests.support import wait_until

SCRIPT = """
import sys
from pyspark.sql import SparkSession, Window, functions as F
import iodc_spark as iodc
from iodc_spark.spark.aggregate import _has_short_frame

spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
total = iodc.kernel(source="void f(long x, long *sum) { *sum += x; }", function="f")
total = total.bind(sum=iodc.State())
frame, ordered = spark.range(0, 4, 1, 1), Window.orderBy("id")
assert frame.agg(total(frame.id), F.count("*")).collect() == [(6, 4)]
sliding = ordered.rowsBetween(-1, 0)
assert _has_short_frame(F.sum("id").over(sliding))
rows = frame.select(total("id").over(ordered), total("id").over(sliding)).collect()
assert rows == [(0, 0), (1, 1), (3, 3), (6, 5)], rows

total.register(spark, "total")
rows = spark.sql("select total(id) from range(4) group by id % 2").collect()
assert sorted(rows) == [(2,), (4,)], rows
assert spark.sql("select total(id) over () from range(3)").collect() == [(3,)] * 3
assert spark.sql("select total(id) from range(4) where id * id = 3").collect() == []

wide = iodc.kernel(source="void f(long x, float *wide) { wide[999] = x; }", function="f")
assert wide.bind(wide=iodc.Out(1000)).map(frame, "id").where("f[999] = id").count() == 4
spark.stop()
"""


@pytest.mark.slow
def test_aggregates_and_map_run_over_spark_connect():
    port = find_free_port()
    options = [
        "--master=local[2]",
        f"--conf=spark.connect.grpc.binding.port={port}",
        "--conf=spark.connect.grpc.binding.address=127.0.0.1",
        "--conf=spark.ui.enabled=false",
        "--class=org.apache.spark.sql.connect.service.SparkConnectServer",
    ]
    with ExitStack() as stack:
        start_spark_class(stack, "deploy.SparkSubmit", *options, "spark-internal")
        assert wait_until(lambda: is_port_open(port), 120)
        command = [sys.executable, "-c", SCRIPT, f"sc://127.0.0.1:{port}"]
        assert subprocess.run(command, timeout=150).returncode == 0
