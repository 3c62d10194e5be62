"""What the log and the `iodc` command say of UDFs that the hook found."""

import time
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.model.combination import BASELINE
from iodc_spark.model.messages import TrialResult, Verdict
from iodc_spark.model.settings import read_settings
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
from tests.hook.support import assert_same_as_stock, collect_rows, count_records, list_reasons
from tests.support import read_log_rows


def create_slow_udf(use_arrow, multiplier):
    """Returns a UDF of about 100 µs a row. Each `multiplier` gives another function."""
    namespace = {}
    source = f"def mix(x):\n for _ in range(2000): x = (x * {multiplier} + 1) % 9973\n return x"
    exec(source, namespace)
    return F.udf(namespace["mix"], "long", useArrow=use_arrow)


def test_a_job_compiles_its_heavy_udf_and_the_next_starts_native(spark, tmp_path, use_arrow):
    mix, negate = create_slow_udf(use_arrow, 31), F.udf(lambda x: -x, "long", useArrow=use_arrow)

    def create_query():
        return spark.range(0, 40_000, 1, 1).select(F.sum(negate("id")), F.sum(mix("id")))

    first_rows = collect_rows(spark, create_query, "true")
    counts = count_records()
    assert 0 < counts["mix"][0] < counts["mix"][1] == 40_000
    assert counts["<lambda>"] == (0, 40_000)
    assert collect_rows(spark, create_query, "true", store=tmp_path / "next") == first_rows
    rows = read_log_rows("runs", tmp_path / "next", kernel="mix")
    assert sum(row["records"] - row["interpreted_records"] for row in rows) == 40_000


def test_log_mode_says_what_would_compile(spark, command):
    mix = create_slow_udf(True, 37)
    collect_rows(
        spark, lambda: spark.range(0, 6000, 1, 1).select(mix("id")), "log", opening_percent=100
    )
    collect_rows(
        spark, lambda: spark.range(0, 9000, 1, 1).select(mix("id")), "log", opening_percent=100
    )
    assert count_records() == {"mix": (0, 15_000)}
    assert "it would compile" in command("status").stdout
    assert "Set spark.iodc.udfs to `true`" in command("explain", "mix").stdout


def test_every_kind_of_udf_is_ranked_by_its_cpu_time(spark, command, tmp_path):
    def consume_cpu_time(seconds):
        deadline = time.thread_time() + seconds
        while time.thread_time() < deadline:
            pass

    @F.pandas_udf("long")
    def add_one(ids: pd.Series) -> pd.Series:
        consume_cpu_time(0.6)
        return ids + 1

    @F.pandas_udf("long")
    def copy_series(ids: pd.Series) -> pd.Series:
        return ids

    @F.arrow_udf("long")
    def copy_array(ids: pa.Array) -> pa.Array:
        return ids

    def take_first(key, group):
        return group.head(1)

    @F.udtf(returnType="copy long")
    class Repeat:
        def eval(self, number):
            yield from [(number,)] * 2

    rows, double = spark.range(0, 50, 1, 1), iodc.udf(lambda x: 2 * x, "long")
    queries = [
        lambda: rows.select(copy_series("id"), add_one("id")),
        lambda: rows.select(copy_array("id")),
        lambda: rows.groupBy(F.col("id") % 2).applyInPandas(take_first, "id long").orderBy("id"),
        lambda: Repeat(F.lit(3)),
    ]
    for create_query in queries:
        assert_same_as_stock(spark, create_query)
    collect_rows(spark, lambda: rows.select(double("id")), "eager")
    counts = {name: count for name, (_, count) in count_records().items()}
    assert counts.keys() == {
        "add_one",
        "copy_series",
        "copy_array",
        "take_first",
        "Repeat",
        "<lambda>",
    }
    assert counts["add_one"] == counts["copy_array"] == counts["<lambda>"] == 50
    records = {record["kernel"]: record for record in command.json("status")}
    assert list(records).index("add_one") < list(records).index("copy_series")
    assert records["add_one"]["cpu_seconds"] > 0.55 > records["copy_series"]["cpu_seconds"]
    assert records["add_one"]["obstacle"] == "not compiled: it is a pandas UDF"
    assert "test_log.py:" in records["Repeat"]["location"]
    command("report", "-o", tmp_path / "report.html")
    assert "it is an Arrow UDF" in (tmp_path / "report.html").read_text()


def test_the_store_gets_no_source_literal_or_value(spark, store, command):
    customers = {"Zebedee Quux": 1}

    def salt_name(name):
        if name.endswith("7"):
            print("pepper-41", getattr(name, "sesame", None))
        return "tarragon-93" + name + str(customers.get(name, 86753091))

    def read_file(name):
        with Path("/dev/null").open() as oregano:
            return oregano.read() + "cinnamon-12"

    rows = spark.range(0, 20, 1, 1).selectExpr("concat('Xanthippe', id) as name")
    assert_same_as_stock(
        spark, lambda: rows.select(F.udf(salt_name)("name"), F.udf(read_file)("name"))
    )
    assert count_records() == {"salt_name": (18, 20), "read_file": (0, 20)}
    text = str([read_log_rows(table) for table in ("runs", "trials", "events")])
    for secret in [
        "Zebedee",
        "pepper",
        "sesame",
        "tarragon",
        "86753091",
        "cinnamon",
        "oregano",
        "Xanthippe",
    ]:
        assert secret not in text
    assert "test_log.py:" in command("explain", "read_file").stdout


def test_a_compilers_message_is_withheld():
    spec = UdfSpec("f", abs, "key", None, location="job.py:1")
    session = UdfSession("run", spec, "bigint", read_settings(), ListenerClient(None))
    message = 'job.py:2:7: error: expected ";" before "tarragon"'
    session.record_trial(
        TrialResult("1", "1", {}, {}, Verdict.REJECTED, "tarragon", notes=[message])
    )
    session.schedule_retry(BASELINE, Verdict.RESOURCE, message, 0.0)
    report = session.create_report(TaskInfo(), 0, False, "")
    assert len(report.trials) == len(report.build_failures) == 1
    assert "tarragon" not in repr(report)


@pytest.mark.parametrize(
    "name",
    ["legacy.execution.pythonUDF.pandas.conversion.enabled", "execution.arrow.useLargeVarTypes"],
)
def test_sparks_conversion_settings_apply(spark, name):
    rows = spark.range(0, 8, 1, 4).selectExpr("nullif(id, 2) as id")
    enclose = F.udf(lambda x: f"<{x}>")
    for value in ("false", "true"):
        spark.conf.set(f"spark.sql.{name}", value)
        assert_same_as_stock(spark, lambda: rows.select(enclose("id")))
    assert count_records() == {"<lambda>": (8 if "legacy" in name else 16, 16)}
    assert "legacy" not in name or name in list_reasons("<lambda>")


def test_the_setting_applies_to_existing_udfs_streams_and_can_be_disabled(spark, tmp_path):
    shout = F.udf(lambda word: word.upper())
    spark.createDataFrame([("a",), ("b",)], "word string").write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema("word string").parquet(str(tmp_path / "in"))
    rows = spark.read.parquet(str(tmp_path / "in"))
    assert_same_as_stock(spark, lambda: rows.select(shout("word")), enabled="false")
    assert not count_records()
    spark.conf.set("spark.iodc.udfs", "eager")
    writer = stream.select(shout("word")).writeStream.format("memory").queryName("shouted")
    writer.option("checkpointLocation", str(tmp_path / "log")).trigger(
        availableNow=True
    ).start().awaitTermination()
    assert sorted(spark.table("shouted").collect()) == [("A",), ("B",)]
    collect_rows(spark, lambda: rows.select(shout("word")), "eager")
    assert count_records() == {"<lambda>": (4, 4)}
