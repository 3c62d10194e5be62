"""Random filters on random partitioned tables give the rows for which Spark's value is true."""

import os
import random

import pyarrow.parquet as pq
import pytest

import iodc_spark as iodc
from tests.data_path.helpers import is_read_by_pyarrow, read_ids
from tests.data_path.random_filters import create_condition, write_random_table

LONG_SEED_COUNT = int(os.environ.get("IODC_TEST_FILTER_SEEDS", "3"))


@pytest.mark.parametrize(
    "seed, filter_count",
    [
        (0, 30),
        *(pytest.param(seed + 1, 100, marks=pytest.mark.slow) for seed in range(LONG_SEED_COUNT)),
    ],
)
def test_random_filters_match_spark(spark, tmp_path, seed, filter_count):
    rng, directory = random.Random(seed), tmp_path / "t"
    spark.conf.set("spark.sql.ansi.enabled", seed % 2 == 0)
    spark.conf.set("spark.sql.session.timeZone", rng.choice(["UTC", "America/Los_Angeles"]))
    write_random_table(rng, directory)
    if seed % 3 == 2:  # Spark's writer has other encodings and statistics
        spark.conf.set("spark.sql.parquet.writeLegacyFormat", rng.random() < 0.5)
        writer = spark.read.parquet(str(directory)).write.partitionBy("part", "region")
        directory = tmp_path / "rewritten"
        writer.option("parquet.block.row.count.limit", 5).parquet(str(directory))
        assert (
            max(pq.read_metadata(path).num_row_groups for path in directory.rglob("*.parquet")) > 1
        )
    conditions = [create_condition(rng) for _ in range(filter_count)]
    # A projection evaluates every condition in one job, and does not depend on Spark's pushdown.
    results = spark.read.parquet(str(directory)).selectExpr("id", *conditions).collect()
    scan = iodc.scan_parquet(spark, directory, partitions=rng.randint(1, 5))
    fallback_count = 0
    for index, condition in enumerate(conditions, 1):
        filtered = scan.filter(condition)
        if is_read_by_pyarrow(filtered):
            ids = read_ids(filtered)
        else:
            fallback_count += 1
            ids = sorted(row.id for row in filtered.to_df().select("id").collect())
        assert ids == sorted(row.id for row in results if row[index]), condition
    assert fallback_count <= filter_count // 8
