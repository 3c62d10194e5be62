"""Scans and packs under Spark Connect, whose client has no JVM to inspect."""

import subprocess
import sys
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults.test_deployments import find_free_port, is_port_open, start_spark_class
from tests.support import wait_until

SCRIPT = """
import sys
from pyspark.sql import SparkSession
import iodc_spark as iodc

spark = SparkSession.builder.remote(sys.argv[2]).getOrCreate()
kernel = iodc.kernel(source="void f(long x, float *wide) { wide[999] = x; }", function="f")
kernel = kernel.bind(wide=iodc.Out(1000))
scan = iodc.scan_parquet(spark, sys.argv[1])
with iodc.pack(scan) as packed:
    for source in (scan, packed):
        rows = kernel.map(source, "id", into="wide").selectExpr("length", "wide[999]").collect()
        assert sorted(rows) == [(5, 1), (5, 2)], rows
assert scan.filter("id > 1 and length = 5").to_df().collect() == [(2, 5)]
spark.sql(f"create table sales (id bigint) using parquet location '{sys.argv[1]}/length=5'")
assert iodc.scan_parquet(spark, "sales").where("id = 1").to_df().collect() == [(1,)]
try:
    scan.filter("absent > 1")
except iodc.ColumnError as error:
    assert "`absent`" in str(error)
else:
    sys.exit("filter accepted an unknown column")
spark.stop()
"""


@pytest.mark.slow
def test_map_reads_a_scan_and_a_pack_over_spark_connect(tmp_path):
    (tmp_path / "t/length=5").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "t/length=5/f.parquet")
    port = find_free_port()
    settings = {
        "connect.grpc.binding.port": port,
        "connect.grpc.binding.address": "127.0.0.1",
        "ui.enabled": "false",
        "sql.warehouse.dir": tmp_path / "warehouse",
    }
    options = [f"--conf=spark.{name}={value}" for name, value in settings.items()]
    server = "--class=org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"
    with ExitStack() as stack:
        start_spark_class(stack, "deploy.SparkSubmit", "--master=local[2]", *options, *server)
        assert wait_until(lambda: is_port_open(port), 120)
        command = [sys.executable, "-c", SCRIPT, tmp_path / "t", f"sc://127.0.0.1:{port}"]
        subprocess.run(command, check=True, timeout=150)
