"""`Program.map`, on real Spark."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import iodc_spark as iodc
from iodc_spark.model.settings import read_settings
from iodc_spark.spark.application import end_application
from iodc_spark.toolchain.build_cache import find_scratch_directory
from tests.programs.support import FILE_ARGV, create_deployer, write_spec
from tests.support import read_log_rows, require_cpu_features, wait_until, write_promotion


@pytest.fixture
def spark(spark):
    yield spark
    end_application(spark)


def create_dataframe(spark, texts, partition_count=2):
    rows = spark.sparkContext.parallelize(list(enumerate(texts)), partition_count)
    return spark.createDataFrame(rows, "id long, text string")


def collect_outputs(mapped_df, name="mirror"):
    return [None if row[name] is None else bytes(row[name]).decode() for row in mapped_df.collect()]


@pytest.mark.parametrize("argv", [["{program}"], FILE_ARGV])
def test_each_row_gets_its_output(spark, tmp_path, argv):
    program = iodc.Program(write_spec(tmp_path, run=argv))
    df = create_dataframe(spark, ["abc", None, "", "de"])
    mapped_df = program.map(df, df.text.cast("binary"), into="text")
    assert mapped_df.dtypes == [("id", "bigint"), ("text", "binary")]
    assert collect_outputs(mapped_df, "text") == ["cba", None, "", "ed"]
    end_application(spark)
    assert sum(row["records"] for row in read_log_rows("runs", kernel="mirror")) == 3
    assert {row["origin"] for row in read_log_rows("runs")} == {"job"}


def test_errors_report_the_invalid_column_or_failing_row(spark, spec_path):
    program, df = iodc.Program(spec_path), create_dataframe(spark, ["a", "exit"], 1)
    with pytest.raises(iodc.ColumnError, match="`id` is bigint"):
        program.map(df, "id")
    with pytest.raises(Exception, match="exit status 3 on row 1 of partition 0: bad input"):
        program.map(df, "text").collect()


def test_a_cancelled_job_leaves_no_row_on_disk_and_no_program_running(spark, tmp_path):
    program = iodc.Program(write_spec(tmp_path, run=FILE_ARGV, name="cancelled"))
    mapped_df = program.map(create_dataframe(spark, ["wait with a private row"], 1), "text")
    scratch = find_scratch_directory(read_settings().scratch)

    def find_row_files():
        return list(scratch.glob("work-*/**/input"))

    def find_programs():
        return [p for p in psutil.process_iter(["name", "exe"]) if p.info["exe"] == executable]

    executable = create_deployer(tmp_path / "spec.toml").builder.baseline.path
    with ThreadPoolExecutor() as pool:
        job = pool.submit(mapped_df.collect)
        try:
            assert wait_until(find_programs, 60)
            assert [path.read_text() for path in find_row_files()] == ["wait with a private row"]
        finally:
            spark.sparkContext.cancelAllJobs()
        assert "cancel" in str(job.exception())
    assert wait_until(lambda: not find_programs() and not find_row_files(), 60)


@require_cpu_features("avx2", "bmi2", "fma")
@pytest.mark.parametrize("texts", [["wrong", "wrong"], ["a", "b", "crash", "d"]])
def test_a_faulty_winner_changes_no_row(spark, spec_path, store, texts):
    write_promotion(store, create_deployer(spec_path).program, {"target": "avx2"})
    mapped_df = iodc.Program(spec_path).map(create_dataframe(spark, texts, 1), "text", keep=[])
    assert collect_outputs(mapped_df) == [text[::-1] for text in texts]
    end_application(spark)
    assert read_log_rows("events", kind="quarantine")


@require_cpu_features("avx2", "bmi2", "fma")
@pytest.mark.slow
def test_a_job_tunes_the_program_as_it_runs(spark, spec_path):
    spark.conf.set("spark.iodc.opening_percent", "100")
    texts = [f"row {index}" for index in range(1500)]
    assert collect_outputs(iodc.Program(spec_path).map(create_dataframe(spark, texts), "text")) == [
        t[::-1] for t in texts
    ]
    end_application(spark)
    assert read_log_rows("events", kind="promotion")
    assert sum(row["records"] for row in read_log_rows("runs") if row["combination"]) > 0
