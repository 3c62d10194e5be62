"""`iodc status` and `iodc explain`."""

import re

import pytest

from iodc_spark.model.combination import Combination
from tests.store.rows import make_event_row, make_run_row, make_trial_row, write_rows

NATIVE = {"target": "native"}
NATIVE_LANES = NATIVE | {"lanes": "16"}


def create_promotion_rows(choices, speedup, **columns):
    return make_trial_row(choices, speedup, **columns), make_event_row(
        "promotion", choices, value=speedup
    )


def test_status_shows_production_interval_and_net_savings(command, store_log):
    run_columns = {"saved_seconds": 30.0, "saved_error_seconds": 1.0, "tuning_seconds": 4.0}
    write_rows(
        store_log,
        *create_promotion_rows(NATIVE_LANES, 4.0, spread=1.25),
        make_run_row(NATIVE_LANES, **run_columns),
        make_run_row(NATIVE_LANES, run_id="2", **run_columns),
    )
    text = command("status").stdout
    assert "lanes=16 target=native   4.00× (3.20 to 5.00)" in text
    assert "52.0 s ± 3.9 s of CPU time saved in 2 runs, net of 8.0 s" in text
    (record,) = command.json("status")
    assert (record["combination"], record["net_saved_seconds"]) == (NATIVE_LANES, 52)


def test_interval_that_includes_1_is_not_significant(command, store_log):
    write_rows(
        store_log,
        *create_promotion_rows(NATIVE, 1.03, spread=1.1),
        make_run_row(kernel="g", kernel_key="bbbb"),
    )
    assert command("status").stdout.count("no clear difference") == 2


def test_drift_invalidates_the_trial_interval(command, store_log):
    write_rows(
        store_log, *create_promotion_rows(NATIVE, 4.0), make_event_row("drift", NATIVE, value=2.0)
    )
    assert "2.00× (no interval)" in command("status").stdout


def test_status_has_one_row_per_key_and_host_class(command, store_log):
    write_rows(
        store_log,
        make_run_row(),
        make_run_row(host_class="other"),
        make_run_row(kernel_key="bbbb2222", records=5),
    )
    write_rows(store_log, make_event_row("warning", host_class="", detail="before any task"))
    assert len(command.json("status")) == 3
    assert "bbbb2222   host1" in command("status").stdout
    assert [record["records"] for record in command.json("status", "bbbb")] == [5]
    assert "latest of 3" in command("explain", "f").stderr
    record = command.json("explain", "aaaa", "--host", "ot")
    assert (record["host_class"], record["warnings"]) == ("other", ["before any task"])


def test_contribution_compares_builds_that_differ_in_one_choice(command, store_log):
    write_rows(
        store_log,
        *create_promotion_rows(NATIVE, 1.5),
        make_trial_row({"lanes": "16"}, 2.0),
        *create_promotion_rows(NATIVE_LANES, 6.0),
    )
    gains = [
        (entry["choices"], entry["gain"]) for entry in command.json("explain", "f")["contributions"]
    ]
    assert gains == [({"lanes": "16"}, 4.0), (NATIVE, 3.0)]


def test_contribution_prefers_a_paired_timing_to_a_ratio_of_trials(command, store_log):
    write_rows(
        store_log,
        *create_promotion_rows(NATIVE, 2.0),
        *create_promotion_rows(NATIVE_LANES, 6.0, incumbent_id=Combination(NATIVE).id, gain=2.5),
    )
    assert command.json("explain", "f")["contributions"][0]["gain"] == 2.5


def test_choices_timed_only_together_share_one_contribution(command, store_log):
    write_rows(store_log, *create_promotion_rows(NATIVE_LANES, 6.0))
    (gain,) = command.json("explain", "f")["contributions"]
    assert (gain["choices"], gain["gain"]) == (NATIVE_LANES, 6.0)
    assert "only been timed together" in command("explain", "f").stdout


def test_explain_lists_rejections_and_the_vectorization_error(command, store_log):
    write_rows(
        store_log,
        make_trial_row(NATIVE_LANES, 1, verdict="no_lanes", detail="f.c:3: it has a goto"),
        make_trial_row(NATIVE, 3.0),
        make_event_row("quarantine", NATIVE, detail="mismatch: row 7 differs"),
        make_run_row(kernel_seconds=9.0),
    )
    text = command("explain", "f").stdout
    assert "quarantined   mismatch: row 7 differs" in text
    assert "Not applicable: f.c:3: it has a goto" in text
    assert "90% in the kernel and 10% in data transfer" in text


@pytest.mark.parametrize(
    ("create_rows", "expected_advice"),
    [
        (lambda: [make_run_row(kernel_seconds=9.0)], "not yet paid for a trial"),
        (
            lambda: [
                make_run_row(kernel_seconds=2.0),
                make_run_row(kernel_seconds=10.0, app_id=""),
            ],
            "only 20%",
        ),
        (lambda: [make_event_row("baseline_only", detail="it uses rand")], "because it uses rand"),
        (lambda: [make_event_row("pin")], "iodc unpin"),
        (
            lambda: [make_trial_row(NATIVE_LANES, 1, verdict="no_lanes", detail="f.c:3")],
            "Rewrite the line",
        ),
        (lambda: create_promotion_rows(NATIVE_LANES, 2.0), "the search continues"),
        (lambda: [make_trial_row({"level": str(n)}, 1.0) for n in range(20)], "last 20 trials"),
    ],
)
def test_next_step_depends_on_the_tuning_state(command, store_log, create_rows, expected_advice):
    write_rows(store_log, *create_rows())
    assert expected_advice in command.json("explain", "f")["next_step"]


def test_net_savings_exclude_ahead_of_time_tuning(command, store_log):
    tuning = {"app_id": "", "task_seconds": 0.5, "tuning_seconds": 40.0}
    job = {"saved_seconds": 30.0, "tuning_seconds": 2.0}
    write_rows(
        store_log,
        make_run_row(origin="tune", run_id="t", **tuning),
        make_run_row(run_id="no origin", **tuning),
    )
    write_rows(
        store_log,
        *create_promotion_rows(NATIVE_LANES, 4.0),
        make_run_row(NATIVE_LANES, origin="job", **job),
    )
    text = command("status").stdout
    assert "28.0 s ± 0.00 s of CPU time saved in 1 run, net of 2.0 s" in text
    assert "Ahead-of-time tuning took 80.0 s" in text
    assert "3.33× so far" in command("explain", "f").stdout
    (record,) = command.json("status")
    assert (record["net_saved_seconds"], record["ahead_of_time_seconds"]) == (28, 80)


def test_program_runs_without_an_origin_count_as_production(command, store_log):
    run_columns = {"app_id": "", "saved_seconds": 9.0, "tuning_seconds": 1.0}
    write_rows(
        store_log,
        make_run_row(**run_columns, overhead_seconds=1.0),
        make_run_row(**run_columns, allowance_seconds=-0.5),
    )
    (record,) = command.json("status")
    assert (record["net_saved_seconds"], record["ahead_of_time_seconds"]) == (16, 0)


def test_savings_are_cpu_time_and_the_speedup_is_of_task_time(command, store_log):
    run_columns = {"kernel_seconds": 10.0, "kernel_cpu_seconds": 2.5, "saved_seconds": 2.5}
    write_rows(store_log, make_run_row(**run_columns, tuning_seconds=2.5, tuning_cpu_seconds=0.5))
    assert "2.0 s ± 0.00 s of CPU time saved" in command("status").stdout
    assert "1.60× so far" in command("explain", "f").stdout


def test_durations_share_one_unit(command, store_log):
    write_rows(
        store_log, make_run_row(saved_seconds=600.0, saved_error_seconds=15.0, tuning_seconds=12.0)
    )
    write_rows(store_log, make_run_row(kernel="g", kernel_key="bbbb", saved_seconds=30.0))
    text = command("status").stdout
    assert "10.3 min ± 0.49 min of CPU time saved in 1 run, net of 0.20 min" in text
    assert "0.50 min" in text


@pytest.mark.parametrize(
    "create_rows",
    [
        lambda: create_promotion_rows(NATIVE, 1.03, spread=1.1),
        lambda: [*create_promotion_rows(NATIVE, 2.0), make_event_row("drift", NATIVE, value=0.9)],
        lambda: [make_trial_row(NATIVE, 0.8)],
    ],
)
def test_status_is_not_tuned_without_a_significant_gain(command, store_log, create_rows):
    write_rows(store_log, *create_rows())
    record = command.json("explain", "f")
    assert record["state"] in ("no clear gain", "no winner yet")
    assert record["next_step"].startswith("No build is clearly faster")


def test_explain_mentions_compile_timeout_after_timeouts(command, store_log):
    timeout = {"verdict": "timeout", "detail": "the compiler did not finish in time"}
    write_rows(
        store_log,
        *(make_trial_row({"lanes": str(2**n)}, 1, **timeout) for n in range(6)),
        *create_promotion_rows(NATIVE, 2.0),
    )
    expected_advice = "6 builds did not compile in time: raise spark.iodc.compile_timeout"
    assert expected_advice in command("explain", "f").stdout


@pytest.mark.parametrize("format_", ["table", "json", "csv"])
def test_explain_replaces_generated_identifiers(command, store_log, format_):
    notes = "f.c:3: `iodc_square` is called lane by lane\nf.c:4: `iodc_fminf` and `iodc_get` too"
    detail = "iodc_unit0__mix is undefined in `iodc_batch`"
    write_rows(
        store_log,
        make_event_row("lanes", detail=notes),
        *create_promotion_rows(NATIVE_LANES, 2.0),
        make_event_row("warning", detail=detail),
    )
    write_rows(store_log, make_trial_row(NATIVE, 1, verdict="rejected", detail=detail))
    text = command("explain", "f", "--format", format_).stdout
    assert "mix is undefined in generated code" in text
    assert set(re.findall(r"iodc_\w+", text)) <= {"iodc_get"}
    assert format_ == "csv" or ("`pow` is called" in text and "`fminf` and `iodc_get`" in text)


def test_explain_reads_a_released_store(command, released_store):
    text = command("explain", "nearest").stdout
    assert "int32_t nearest(const float *x" in text
    assert "the same machine code as 01735d4f86e3" in text
    assert "In use: 32 records run at once" in text
