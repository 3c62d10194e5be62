import copy
import shutil
import tempfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.driver.tuning_run import get_runs
from iodc_spark.model.log_schema import RunRow
from iodc_spark.store import snapshot
from iodc_spark.store.compaction import compact_log
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.schema import convert_to_table
from iodc_spark.store.snapshot import SNAPSHOT_DIRECTORY, StoreState
from iodc_spark.tuning.state import TuningState
from tests.store.rows import make_event_row, make_run_row, make_trial_row, write_rows
from tests.support import create_c_kernel, get_host

CHOICES = st.sampled_from([{}, {"lanes": "8"}, {"lanes": "16"}, {"target": "native"}])
EVENT_KINDS = "promotion demotion quarantine drift backoff baseline_only pin unpin forget".split()  # noqa: SIM905
KEYS = st.sampled_from(["aaaa", "bbbb"])
SPEEDUPS = st.floats(0.5, 9)
ROWS = st.one_of(
    st.builds(
        make_run_row, CHOICES, kernel_key=KEYS, run_id=KEYS, allowance_seconds=st.floats(-2, 2)
    ),
    st.builds(make_trial_row, CHOICES, SPEEDUPS, kernel_key=KEYS, passed=st.booleans()),
    st.builds(
        make_event_row, st.sampled_from(EVENT_KINDS), CHOICES, kernel_key=KEYS, value=SPEEDUPS
    ),
)
STEPS = st.lists(ROWS, min_size=1, max_size=4) | st.sampled_from(["snapshot", "compact", "delete"])


@pytest.fixture
def log(store):
    return ParquetLog(str(store))


def get_record_count(log):
    return StoreState(log).get_tuning_states()[0].recent_runs["run-1"][0]


@settings(max_examples=15)
@given(st.lists(STEPS, min_size=3, max_size=10))
def test_the_restored_state_equals_the_live_state_after_snapshots_and_compactions(steps):
    live_states = {}
    with tempfile.TemporaryDirectory() as directory:
        log = ParquetLog(directory)
        for step in steps:
            if step == "snapshot":
                StoreState(log).save_snapshot()
            elif step == "compact":
                compact_log(log)
            elif step == "delete":
                shutil.rmtree(f"{directory}/{SNAPSHOT_DIRECTORY}", ignore_errors=True)
            else:
                write_rows(log, *step)
                for row in step:
                    live_states.setdefault(row.kernel_key, TuningState()).apply_row(
                        copy.deepcopy(row)
                    )
            assert {
                state.kernel_key: state for state in StoreState(log).get_tuning_states()
            } == live_states


def test_the_restored_state_equals_the_live_state_of_a_real_run(log):
    kernel = create_c_kernel(
        "float f(float x) { for (int i = 0; i < 99; i++) x = x * x - 1; return x; }"
    )
    kernel.tune(pa.table({"x": [0.5] * 5000}), "x", trials=2)
    with get_runs(kernel.spec.key)[-1] as master:
        live_state = master.run_states[get_host().id].study.state
    assert live_state.trial_count == 2
    assert StoreState(log).get_tuning_states() == [live_state]


def test_files_that_a_snapshot_covers_are_not_read(log, monkeypatch):
    write_rows(log, make_run_row())
    StoreState(log).save_snapshot()
    write_rows(log, make_run_row())
    loaded_names, read_file = [], log.read_file
    monkeypatch.setattr(log, "read_file", lambda name: loaded_names.append(name) or read_file(name))
    assert get_record_count(log) == 200
    assert [name.partition("/")[0] for name in loaded_names] == [SNAPSHOT_DIRECTORY, "runs"]


def test_old_dates_are_covered_without_being_listed_even_once_compacted(log):
    for name in "ab":
        log.publish_file(
            f"runs/date=2020-01-01/{name}.parquet", convert_to_table(RunRow, [make_run_row()])
        )
    StoreState(log).save_snapshot()
    write_rows(log, make_run_row())
    assert get_record_count(log) == 300
    compact_log(log)
    assert get_record_count(log) == 300


def test_a_corrupt_snapshot_is_ignored(log, store):
    write_rows(log, make_run_row())
    StoreState(log).save_snapshot()
    next((store / SNAPSHOT_DIRECTORY).iterdir()).write_bytes(b"PAR1")
    assert get_record_count(log) == 100


def test_a_snapshot_with_another_schema_is_ignored(log, monkeypatch):
    write_rows(log, make_run_row())
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "_SCHEMA_ID", "other")
        state = StoreState(log)
        state.get_tuning_states()[0].recent_runs.clear()
        state.save_snapshot()
    assert get_record_count(log) == 100


def test_a_temporarily_unreadable_file_counts_once(log, store):
    log.publish_file("runs/date=2020-01-01/a.parquet", convert_to_table(RunRow, [make_run_row()]))
    write_rows(log, make_run_row())
    file = store / "runs/date=2020-01-01/a.parquet"
    content = file.read_bytes()
    file.write_bytes(b"")
    StoreState(log).save_snapshot()
    assert get_record_count(log) == 100
    file.write_bytes(content)
    StoreState(log).save_snapshot()
    assert get_record_count(log) == 200


def test_only_two_snapshots_are_kept(log, store):
    for _ in range(5):
        write_rows(log, make_run_row())
        StoreState(log).save_snapshot()
    assert len(list((store / SNAPSHOT_DIRECTORY).iterdir())) == 2


def test_a_snapshot_is_due_after_many_rows_even_in_one_file(log):
    write_rows(log, *(make_run_row() for _ in range(1000)))
    state = StoreState(log)
    assert state.is_snapshot_due
    state.save_snapshot()
    assert not StoreState(log).is_snapshot_due


def test_a_malformed_row_does_not_affect_other_rows(log):
    write_rows(
        log,
        make_event_row("space", detail="{"),
        make_event_row("of a later release"),
        make_run_row(),
    )
    assert get_record_count(log) == 100
