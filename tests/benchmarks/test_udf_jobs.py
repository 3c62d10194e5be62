"""The jobs of `scripts/benchmark udf-jobs`, at a small scale."""

import subprocess
import sys

import pytest
from pyspark.sql import functions as F

from benchmarks.udf_jobs.null_udfs import create_null_udf
from tests.support import ROOT


@pytest.mark.parametrize("use_arrow", [True, False])
def test_a_null_udf_repeats_the_first_results(spark, use_arrow):
    negate = create_null_udf(lambda number: -number, "long", useArrow=use_arrow)
    rows = spark.range(0, 1200, 1, 1).select(negate(F.col("id"))).collect()
    assert [row[0] for row in rows] == [-(number % 500) for number in range(1200)]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_section_runs(tmp_path):
    names = "--only=text_features", "--only=get_domain", "--only=tiny_tasks"
    options = "--scale=0.01", "--rounds=1", f"--results={tmp_path}"
    command = [sys.executable, "-m", "benchmarks.udf_jobs", *names, *options]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    for text in (
        "| text_features | 15,000 |",
        "| get_domain |",
        "| tiny_tasks |",
        "the hook takes",
    ):
        assert text in output
