"""The DMI table, the co-scheduler, and the placement of jobs beside services."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.colocation import measurements, placement
from iodc_spark.colocation.dmi import CoRunSample, DmiTable
from iodc_spark.colocation.scheduler import (
    compute_total_dmi,
    explore_schedule,
    find_best_schedule,
    find_worst_schedule,
)
from iodc_spark.model.log_schema import CoRunCounter
from tests.colocation.sharing_rows import make_curve_row, make_run_rows, make_score_row
from tests.store.rows import make_event_row, make_run_row, write_rows


def make_dmi_table(dmi_by_group):
    return DmiTable(
        CoRunSample(group, job, dmi, 1) for group, dmi in dmi_by_group.items() for job in group
    )


def generate_partitions(jobs, group_sizes):
    if not jobs:
        yield ()
    for size in set(group_sizes):
        remaining_sizes = list(group_sizes)
        remaining_sizes.remove(size)
        for corunners in itertools.combinations(jobs[1:], size - 1):
            remaining_jobs = [job for job in jobs[1:] if job not in corunners]
            for other_groups in generate_partitions(remaining_jobs, remaining_sizes):
                yield ((jobs[0], *corunners), *other_groups)


def load_measurements(log):
    tables = {name: log.read_table(name) for name in measurements.TABLE_NAMES}
    return measurements.HostMeasurements(tables, "host1")


def load_dmi_entries(log):
    return load_measurements(log).dmi_table.entries


@settings(max_examples=30)
@given(st.integers(1, 8), st.integers(2, 4), st.floats(0, 1), st.randoms(use_true_random=False))
def test_best_and_worst_match_exhaustive_search(job_count, group_size, measured_fraction, rng):
    jobs, group_count = list("abcdefgh"[:job_count]), math.ceil(job_count / group_size)
    group_sizes = [len(jobs[start::group_count]) for start in range(group_count)]
    schedules = list(generate_partitions(jobs, group_sizes))
    groups = sorted({group for schedule in schedules for group in schedule if len(group) > 1})
    table = make_dmi_table(
        {group: rng.uniform(0.3, 1) for group in groups if rng.random() <= measured_fraction}
    )
    totals = [compute_total_dmi(table, s) for s in schedules if all(map(table.is_measured, s))]
    best = find_best_schedule(table, jobs, group_size)
    worst = find_worst_schedule(table, jobs, group_size)
    assert best in schedules
    assert explore_schedule(table, best) in schedules
    assert bool(worst) == bool(totals)
    if totals:
        assert compute_total_dmi(table, best) == pytest.approx(max(totals), abs=1e-5)
        assert compute_total_dmi(table, worst) == pytest.approx(min(totals), abs=1e-5)


@pytest.mark.parametrize("group_size", [2, 3])
def test_exploring_two_groups_per_run_finds_a_near_optimal_schedule(group_size):
    rng, jobs, samples = random.Random(1), list("abcdef"), []
    sensitivity, pressure = ({job: rng.random() for job in jobs} for _ in range(2))

    def compute_speed(job, group):
        return 1 / (1 + sum(sensitivity[job] * pressure[other] for other in group if other != job))

    def compute_true_total(schedule):
        return sum(compute_speed(job, group) / group_size for group in schedule for job in group)

    for _ in range(15):
        best = find_best_schedule(table := DmiTable(samples), jobs, group_size)
        explored = explore_schedule(table, best)
        assert len(set(explored) - set(best)) <= 2
        samples += [CoRunSample(g, job, compute_speed(job, g), 1) for g in explored for job in g]
    schedules = generate_partitions(jobs, [group_size] * (6 // group_size))
    best = find_best_schedule(DmiTable(samples), jobs, group_size)
    assert compute_true_total(best) > 0.99 * max(map(compute_true_total, schedules))


def test_larger_groups_are_estimated_from_pairs():
    table = make_dmi_table({("a", "b"): 0.5, ("a", "c"): 1, ("b", "c"): 1})
    assert table.get_dmi(("a", "b", "c")) == pytest.approx((0.5 + 0.5 + 1) / 3)


def test_speed_counts_only_the_overlap_of_jobs_with_different_durations(store_log):
    write_rows(
        store_log, *make_run_rows(a=0.1), *make_run_rows(b=0.5), *make_run_rows(a=0.2, b=0.55)
    )
    assert load_dmi_entries(store_log)["a", "b"].speeds == pytest.approx({"a": 0.5, "b": 0.75})


def test_speedup_from_tuning_is_not_attributed_to_corunners(store_log):
    write_rows(store_log, *make_run_rows(a=0.4), *make_run_rows(b=0.2))
    write_rows(store_log, make_event_row("promotion", {"lanes": "8"}, tags={"job": "a"}))
    write_rows(store_log, *make_run_rows(a=0.2, b=0.2))
    assert load_dmi_entries(store_log) == {}
    write_rows(store_log, *make_run_rows(a=0.1))
    assert load_dmi_entries(store_log)["a", "b"].speeds == pytest.approx({"a": 0.5, "b": 1})


def test_two_coruns_faster_than_the_solo_run_trigger_a_new_solo_run(store_log):
    def needs_solo_run():
        return load_measurements(store_log).job_history.needs_solo_run("a")

    write_rows(
        store_log, *make_run_rows(a=0.4), *make_run_rows(b=0.2), *make_run_rows(a=0.2, b=0.2)
    )
    assert not needs_solo_run()
    write_rows(store_log, *make_run_rows(a=0.2, b=0.2))
    assert needs_solo_run()
    assert load_dmi_entries(store_log)["a", "b"].dmi == 1
    write_rows(store_log, *make_run_rows(a=0.1))
    assert not needs_solo_run()


def test_kernel_speed_is_relative_to_the_solo_speed_of_the_same_build(store_log):
    def make_row(kernel, choices, run_id, solo=0, **corun_seconds):
        seconds = {"": solo} | {f"{name}@aaaa1111": time for name, time in corun_seconds.items()}
        records = {corunners: 100.0 for corunners, time in seconds.items() if time}
        columns = {"corun_records": records, "corun_seconds": seconds}
        return make_run_row(choices, kernel=kernel, run_id=run_id, **columns)

    tuned = {"lanes": "8"}
    write_rows(store_log, make_row("f", None, "1", solo=8), make_row("f", tuned, "1", solo=1))
    write_rows(store_log, make_row("f", tuned, "2", g=2), make_row("g", None, "3", solo=9))
    write_rows(store_log, make_row("g", None, "4", solo=4, f=5), make_run_row())
    (entry,) = load_dmi_entries(store_log).values()
    assert entry.speeds == pytest.approx({"f@aaaa1111": 0.5, "g@aaaa1111": 0.8})


@given(*[st.dictionaries(st.sampled_from("abc"), st.integers(1, 9).map(float))] * 2)
def test_tally_subtraction_inverts_addition(first, second):
    assert CoRunCounter(first) + CoRunCounter(second) - CoRunCounter(second) == CoRunCounter(first)


def test_high_pressure_job_is_placed_beside_the_insensitive_service():
    rows = [
        make_curve_row("sensitive", [0.5] * 3),  # superseded by the next row
        make_curve_row("sensitive", [0.97, 0.6, 0.2]),
        make_curve_row("insensitive", [0.99, 0.97, 0.9]),
        make_curve_row("malformed", [0.9]),
        make_score_row("high-pressure", 32),
        make_score_row("low-pressure", 2),
        make_score_row("four-threads", 2, bubble_threads=4),
    ]
    assert placement.assign_jobs(placement.predict_pairings(rows, 0.95)) == [
        ("insensitive", "high-pressure", 0.9, pytest.approx(0.5), True),
        ("sensitive", "low-pressure", 0.97, 1, False),
    ]
