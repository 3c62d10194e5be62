"""A winner reaches running tasks, later applications and later micro-batches."""

import threading
import time

import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark.application import end_application
from tests.faults.drivers import (
    assert_correct_sum,
    map_range,
    override_settings,
    sum_results,
)
from tests.faults.kernels import (
    LARGE_BUDGET,
    NATIVE,
    count_records,
    count_tuned_records,
    create_kernel,
    get_expected_sum,
    read_event_details,
)
from tests.support import create_c_kernel, read_log_rows, write_promotion


def test_a_promotion_reaches_a_running_task_and_the_next_application_starts_on_it(spark):
    tunable_kernel, row_count = create_kernel(spin_count=300_000, tuned_spin_count=3000), 100_000
    with override_settings(spark, **LARGE_BUDGET):
        assert_correct_sum(spark, tunable_kernel, row_count, partition_count=1)
        # One task, with no retry: it began on the baseline and ended on a winner.
        assert 0 < count_records(combination_id="baseline") < row_count == count_records()
        end_application(spark)
    first_run_id = read_log_rows("runs")[0]["run_id"]
    winner = read_log_rows("events", kind="promotion")[-1]["combination_id"]

    with override_settings(spark, frozen=True):
        assert_correct_sum(spark, tunable_kernel, 5000)
    later_rows = [
        row for row in read_log_rows("runs") if row["run_id"] != first_run_id and row["records"]
    ]
    assert {row["combination_id"] for row in later_rows} == {winner}
    assert all(row["run_id"] == first_run_id for row in read_log_rows("trials"))


def test_a_winner_is_demoted_when_it_is_slower_on_new_data(spark, store):
    data_dependent_kernel = create_kernel(
        spin_count=40_000, tuned_spin_count="x < 30000 ? 10000 : 120000"
    )
    winner = write_promotion(store, data_dependent_kernel, NATIVE, speedup=4.0)
    with override_settings(spark, frozen=True):
        assert_correct_sum(spark, data_dependent_kernel, 90_000, partition_count=1)
    assert "in audits" in read_event_details("demotion")
    assert count_records(combination_id=winner.id) >= 30_000
    assert count_records(combination_id="baseline") > 0


@pytest.mark.slow
def test_without_a_listener_tuning_continues_across_runs(spark):
    tunable_kernel = create_kernel(spin_count=100_000, tuned_spin_count=3000)
    with override_settings(spark, listener_port="none", **LARGE_BUDGET):
        for _ in range(4):
            assert_correct_sum(spark, tunable_kernel, 8000)
            end_application(spark)
    assert read_log_rows("events", kind="promotion")
    assert count_records(combination_id="baseline") < count_records() == 4 * 8000


def test_tasks_of_one_sub_batch_still_run_trials(spark):
    kernel = create_kernel(spin_count=15_000)
    with override_settings(spark, **LARGE_BUDGET):
        df = map_range(spark, kernel.expect(10**9), 8000, partition_count=8)
        for _ in range(30):
            assert sum_results(df) == get_expected_sum(8000)
            if read_log_rows("trials"):
                break
    assert read_log_rows("trials")


def test_disabling_applies_to_an_existing_dataframe(spark, store):
    wrong_kernel = create_kernel(tuned_code="return 0;")
    write_promotion(store, wrong_kernel, NATIVE)
    df = map_range(spark, wrong_kernel, 1000)
    with override_settings(spark, enabled="FALSE"):
        assert sum_results(df) == get_expected_sum(1000)
    assert not read_log_rows("runs")
    assert not read_event_details("quarantine")


def test_nothing_is_written_to_the_store_when_disabled(spark, store):
    with override_settings(spark, enabled=False, **LARGE_BUDGET):
        assert_correct_sum(spark, create_kernel(), 1000)
    end_application(spark)
    assert not store.exists()


def test_freezing_applies_to_an_existing_dataframe(spark):
    with override_settings(spark, **LARGE_BUDGET):
        df = map_range(spark, create_kernel(spin_count=100_000, tuned_spin_count=3000), 20_000)
    with override_settings(spark, frozen=True):
        assert sum_results(df) == get_expected_sum(20_000)
    assert count_records() == 20_000
    assert not read_log_rows("trials")


def test_no_budget_means_no_trials_and_tags_reach_the_log(spark):
    with override_settings(
        spark, opening_percent=0, reinvest_percent="0%", tags="team=ads, env=prod"
    ):
        tunable_kernel = create_kernel(spin_count=100_000, tuned_spin_count=3000).expect(10**9)
        assert_correct_sum(spark, tunable_kernel, 20_000)
    assert not read_log_rows("trials")
    assert {tuple(row["tags"]) for row in read_log_rows("runs")} == {
        (("team", "ads"), ("env", "prod"))
    }


@pytest.mark.slow
def test_a_stream_tunes_across_micro_batches(spark, tmp_path):
    tunable_kernel = create_kernel(spin_count=200_000, tuned_spin_count=3000)
    stream = spark.readStream.format("rate-micro-batch").option("rowsPerBatch", 2000).load()
    mismatch_counts, stopping, idle = [], threading.Event(), threading.Event()

    def check_batch(batch, _):
        if stopping.is_set():
            idle.set()
            return
        mismatch_counts.append(batch.filter(F.col("y") != 2 * F.col("value") + 1).count())

    with override_settings(spark, **LARGE_BUDGET):
        writer = tunable_kernel.map(stream, "value", into="y").writeStream.foreachBatch(check_batch)
        query = writer.option("checkpointLocation", str(tmp_path / "checkpoint")).start()
        try:
            deadline = time.monotonic() + 90
            while not count_tuned_records() and time.monotonic() < deadline:
                query.awaitTermination(1)
            stopping.set()
            idle.wait(30)  # Stopping the query during a job makes Spark log errors.
        finally:
            query.stop()
    assert len(mismatch_counts) > 1
    assert not any(mismatch_counts)
    assert count_tuned_records()
    assert len({row["run_id"] for row in read_log_rows("runs")}) == 1


def test_a_reduce_on_a_stream_points_to_foreach_batch(spark):
    sum_kernel = create_c_kernel("void f(int64_t x, int64_t *sum) { *sum += x; }").bind(
        sum=iodc.State()
    )
    with pytest.raises(iodc.ColumnError, match="foreachBatch"):
        sum_kernel.reduce(spark.readStream.format("rate").load(), "value")
