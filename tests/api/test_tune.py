"""`tune`, then `run`, with real compilers."""

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.driver import local
from tests.support import JOBS, create_c_kernel, make_list_array, read_log_rows, write_promotion


def test_a_winner_is_stored_and_used_by_a_later_process():
    rng = np.random.default_rng(1)
    centres = rng.random((64, 16), np.float32)
    kernel = iodc.kernel(JOBS / "kmeans.c", "nearest").bind(centres=centres, k=64)
    train, test = (
        pa.table({"x": make_list_array(rng.random((20_000, 16), np.float32))}) for _ in range(2)
    )
    expected = kernel.run(test, "x")

    summary = kernel.tune(train, "x", trials=3)
    assert summary.production
    assert len(read_log_rows("trials")) == 3
    local.close_runs()

    assert kernel.bind(centres=centres).run(test, "x").equals(expected)
    last_run = read_log_rows("runs")[-1]
    assert (dict(last_run["combination"]), last_run["records"]) == (summary.production, 20_000)
    assert last_run["audits"] >= 1


def test_the_log_distinguishes_tune_from_run_in_one_process():
    kernel, table = (
        create_c_kernel("int f(int x) { return x % 11; }"),
        pa.table({"x": np.arange(700)}),
    )
    kernel.run(table, "x")
    kernel.tune(table, "x", trials=1)
    kernel.run(table, "x")
    local.close_runs()
    run_rows = read_log_rows("runs", origin="run")
    assert sum(row["records"] for row in run_rows) == 1400
    assert [row["origin"] for row in read_log_rows("trials")] == ["tune"]
    tuning_seconds = sum(row["tuning_seconds"] for row in read_log_rows("runs", origin="tune"))
    assert tuning_seconds >= read_log_rows("trials")[0]["cost_seconds"]
    assert {row["origin"] for row in read_log_rows("events")} <= {"run", "tune"}


def test_the_log_holds_no_record_and_no_constant(store):
    kernel = create_c_kernel("int f(const char *s, int64_t key) { return s[0] ^ key; }").bind(
        key=918273645
    )
    kernel.tune(pa.table({"s": ["confidential"] * 500}), "s", trials=2)
    text = str([iodc.read_log(table).to_pylist() for table in ("runs", "trials", "events")])
    assert "s[0] ^ key" in text
    assert "confidential" not in text
    assert "918273645" not in text


def test_tunables_satisfy_their_constraints():
    text = """
        int f(int x) {
            _Static_assert(ROUNDS % STEP == 0, "a constraint was ignored");
            for (int i = 0; i < ROUNDS; i += STEP) __asm__ volatile("");
            return x;
        }"""
    tunables = {"ROUNDS": [3000, 30, 35], "STEP": [1, 2]}
    kernel = create_c_kernel(
        text, tunables=tunables, constraints=lambda ROUNDS, STEP: ROUNDS % STEP == 0
    )
    summary = kernel.tune(pa.table({"x": np.arange(3000)}), "x", trials=12)  # allows for noise
    assert summary.production["tunable.ROUNDS"] in ("30", "35")
    assert not [trial for trial in read_log_rows("trials") if "constraint" in trial["detail"]]


def test_the_random_strategy_changes_only_the_baseline_compilers_flags(monkeypatch):
    monkeypatch.setenv("IODC_STRATEGY", "random")
    create_c_kernel("int f(int x) { return x % 7; }").tune(
        pa.table({"x": np.arange(999)}), "x", trials=3
    )
    for trial in read_log_rows("trials"):
        parameters = set(dict(trial["combination"]))
        assert len(parameters) > 20
        assert all(
            parameter.startswith("gcc:") or parameter in ("level", "target")
            for parameter in parameters
        )


def test_an_impure_kernel_stays_on_the_baseline_with_a_warning(caplog):
    kernel = create_c_kernel("#include <stdlib.h>\nint f(int x) { return rand() + x; }")
    assert kernel.tune(pa.table({"x": [1, 2]}), "x", trials=3).production == {}
    assert "it uses rand" in caplog.text
    assert not read_log_rows("trials")
    assert len(read_log_rows("events", kind="baseline_only")) == 1


def test_disabled_tuning_does_not_create_the_store(monkeypatch, store):
    monkeypatch.setenv("IODC_ENABLED", "FALSE")
    kernel, table = create_c_kernel("int f(int x) { return x + 1; }"), pa.table({"x": [1]})
    assert kernel.tune(table, "x") is None
    assert kernel.run(table, "x").to_pylist() == [2]
    local.close_runs()
    assert not store.exists()


def test_tune_requires_a_row_without_nulls():
    with pytest.raises(iodc.ColumnError, match="no row without a null"):
        create_c_kernel("int f(int x) { return x; }").tune(pa.table({"x": [None]}), "x")


# Each loop is cheap under one value of MODE, and the input selects which loop runs.
INPUT_DEPENDENT_SOURCE = """
    int f(int x) {
        int rounds = x ? (MODE == 1 ? 100 : MODE == 2 ? 1500 : 3000)
                       : (MODE == 1 ? 6000 : MODE == 2 ? 1500 : 3000);
        for (volatile int i = 0; i < rounds; i++) continue;
        return x + UNUSED * 0;
    }"""


def test_a_list_of_tables_gets_a_winner_that_slows_none_of_them(store):
    tunables = {"MODE": [0, 1, 2], "UNUSED": [0, 1]}
    kernel = create_c_kernel(INPUT_DEPENDENT_SOURCE, tunables=tunables)
    ones, zeros = (pa.table({"x": np.full(2000, value)}) for value in (1, 0))
    write_promotion(store, kernel, {"tunable.MODE": "1"})  # 30× on ones, and 0.5× on zeros

    tuned = kernel.tune([ones, ones, zeros], "x", trials=0, criterion="mean-speedup")
    selection = tuned.selection
    speedups = selection.speedups[selection.combinations.index({"tunable.MODE": "1"})]
    assert speedups[0] > 1 > speedups[2]
    assert tuned.production == {}

    tuned = kernel.tune([ones, zeros], "x", trials=3, prune=False)
    selection = tuned.selection
    assert tuned.production == selection.combinations[selection.chosen]
    assert selection.matrix[selection.chosen].min() >= 0.98
    assert "Data sets needed" in str(tuned)
    assert len(read_log_rows("events", kind="data_sets")) == 2


def test_pruning_drops_choices_that_give_no_speedup(store):
    kernel = create_c_kernel(INPUT_DEPENDENT_SOURCE, tunables={"MODE": [0, 1, 2], "UNUSED": [0, 1]})
    write_promotion(store, kernel, {"tunable.MODE": "1", "tunable.UNUSED": "1"})
    tuned = kernel.tune(pa.table({"x": np.ones(2000, int)}), "x", trials=0, prune=True)
    assert tuned.production == {"tunable.MODE": "1"}
    assert tuned.pruning.dropped == ["tunable.UNUSED=1"]
    assert [contribution.choice for contribution in tuned.pruning.kept] == ["tunable.MODE=1"]
    assert len(read_log_rows("events", kind="pruning")) == 1


def test_an_invalid_table_list_or_criterion_is_rejected():
    kernel, table = create_c_kernel("int f(int x) { return x; }"), pa.table({"x": [1]})
    with pytest.raises(iodc.ColumnError, match="1 to 1000 tables, not 0"):
        kernel.tune([], "x")
    with pytest.raises(iodc.ColumnError, match="in table 1"):
        kernel.tune([table, table.slice(0, 0)], "x")
    with pytest.raises(iodc.SettingError, match=r"'best'.*min-fraction"):
        kernel.tune([table], "x", criterion="best")
