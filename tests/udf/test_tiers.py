"""The interpreter, native code and the audits between them, through `run` and `tune`."""

import re
import traceback

import numpy as np
import pyarrow as pa
import pytest
from pyspark.errors import PySparkRuntimeError

import iodc_spark as iodc
from iodc_spark.driver import local
from iodc_spark.errors import ResourceError
from iodc_spark.model.combination import compute_digest
from iodc_spark.worker import session as worker_session
from iodc_spark.worker import task
from iodc_spark.worker.udf import compilation
from tests.support import get_host, read_log_rows, write_promotion
from tests.udf.support import (
    count_fallbacks,
    get_summary,
    inject_mistranslation,
    interpreted_values,
    patch_generated_c,
    recorder,
    run_rows,
)

OFFSETS = {"value": 1}


def add_offset(x):
    if x is None:
        return None
    if x < 0:
        recorder.record(x)
        return handle_negative(x)
    return x + OFFSETS["value"]


class _Handler:
    """Opaque to the compiler, so that one build of `add_offset` serves every test."""

    function = abs

    def __getattribute__(self, name):
        return _Handler.function


_handler = _Handler()


def handle_negative(x):
    return _handler.function(x)


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setitem(OFFSETS, "value", 1)
    return iodc.udf(add_offset, "int")


def test_fallback_rows_run_once_in_order_and_are_merged(kernel):
    values = [-n if n % 1001 == 1000 else None if n % 10 == 3 else n for n in range(25_000)]
    negatives = [x for x in values if x and x < 0]
    assert run_rows(kernel, values) == [
        None if x is None else -x if x < 0 else x + 1 for x in values
    ]
    assert interpreted_values == negatives
    assert count_fallbacks(kernel) == {"unsupported": len(negatives)}
    (row,) = read_log_rows("runs")
    assert (row["records"], row["interpreted_records"]) == (25_000, len(negatives))
    assert row["saved_seconds"] == row["native_saved_seconds"] > 0


def test_the_first_exception_has_the_users_traceback(kernel, monkeypatch):
    monkeypatch.setattr(_Handler, "function", lambda x: {-1: 0}[x])
    with pytest.raises(KeyError, match="-2") as raised:
        run_rows(kernel, [1, -1, 2, -2, -3])
    assert "add_offset" in [frame.name for frame in traceback.extract_tb(raised.tb)]
    assert interpreted_values == [-1, -2]
    monkeypatch.setattr(_Handler, "function", lambda x: next(iter(())))
    with pytest.raises(PySparkRuntimeError, match="STOP_ITERATION_OCCURRED"):
        run_rows(kernel, [1, -1, 2])


def test_a_batch_in_doubt_is_converted_whole_at_sparks_boundaries(kernel, monkeypatch):
    monkeypatch.setattr(_Handler, "function", lambda x: {-1: "12"}[x])
    values = [None] * 9_999 + [-1] + [3] * 5
    assert run_rows(kernel, values)[9_998:10_001] == [None, 12, 4]
    assert interpreted_values == [-1]
    assert count_fallbacks(kernel) == {"unsupported": 1, "result": 9_999}
    local.close_runs()
    # The batch with "12" and 4 fails before a row of the next batch raises KeyError.
    with pytest.raises(pa.ArrowTypeError):
        run_rows(kernel, [-1] + [3] * 9_999 + [-2])


def test_a_changed_global_is_seen_by_the_next_run(kernel):
    assert run_rows(kernel, [1]) == [2]
    OFFSETS["value"] = 10
    assert run_rows(kernel, [1]) == [11]
    assert get_summary(kernel).interpreted_records == 0


def test_a_fallback_row_that_changes_captured_state_ends_native_code(kernel, monkeypatch):
    def increase_offset(x):
        OFFSETS["value"] += 1
        return 0

    monkeypatch.setattr(_Handler, "function", increase_offset)
    assert run_rows(kernel, [0, -1, 0, -1, 0]) == [1, 0, 2, 0, 3]
    assert run_rows(kernel, [0]) == [3]
    assert count_fallbacks(kernel) == {"mutation": 6}
    assert get_summary(kernel).records == 6


def test_a_row_that_would_change_a_captured_object_ends_native_code():
    seen = []

    def count_negatives(x):
        (seen if x < 0 else []).append(x)
        return len(seen)

    kernel = iodc.udf(count_negatives, "int")
    assert run_rows(kernel, [1, -1, 1, -1, 1]) == [0, 1, 1, 2, 2]
    assert get_summary(kernel).interpreted_records == 5


def test_native_code_is_suspended_above_the_fallback_threshold(kernel):
    for _ in range(3):
        assert run_rows(kernel, [-1] * 1000) == [1] * 1000
    assert count_fallbacks(kernel) == {"unsupported": 1000, "suspended": 2000}
    assert run_rows(kernel, [1] * 30_000) == [2] * 30_000
    assert get_summary(kernel).interpreted_records == 13_000


def test_patterns_from_a_column_become_native():
    kernel = iodc.udf(lambda pattern, text: bool(re.search(pattern, text)), "boolean")
    for _ in range(2):
        assert run_rows(kernel, ["a+", "^b"] * 1000, ["caa"] * 2000) == [True, False] * 1000
    assert count_fallbacks(kernel) == {"pattern": 2000}


def test_a_function_that_cannot_be_compiled_is_interpreted_with_a_reason():
    def record_value(x):
        return recorder.record(x)

    kernel, line = iodc.udf(record_value), record_value.__code__.co_firstlineno + 1
    assert re.search(rf"not compiled: .*test_tiers.py:{line}\)", repr(kernel))
    assert run_rows(kernel, [1, 2]) == [None, None]
    assert interpreted_values == [1, 2]
    assert count_fallbacks(kernel) == {"not_compiled": 2}
    assert f"test_tiers.py:{line})" in repr(kernel)
    assert kernel.tune({"x": [1]}, "x").trials == 0
    assert interpreted_values == [1, 2]


@pytest.mark.parametrize(
    "target", [(compilation, "create_native_function"), (worker_session, "get_current_host")]
)
def test_a_failure_of_the_compiler_or_the_host_leaves_the_interpreter(kernel, monkeypatch, target):
    def raise_error(*arguments, **options):
        raise ResourceError("no compiler")

    monkeypatch.setattr(*target, raise_error)
    assert run_rows(kernel, [1, -2]) == [2, 2]


def test_a_mistranslation_is_found_on_edge_records_and_remembered(monkeypatch):
    inject_mistranslation(monkeypatch, lambda x: 101 if x else 102)
    kernel = iodc.udf(lambda x: 101, "int")
    assert run_rows(kernel, [5, 6]) == [101, 101]
    (event,) = read_log_rows("events", kind="interpreter_only")
    assert "on an edge record" in event["detail"]
    local.close_runs()
    monkeypatch.setattr(compilation, "create_native_function", None)
    assert run_rows(kernel, [5, 0]) == [101, 101]
    assert count_fallbacks(kernel) == {"fault": 2}


@pytest.mark.parametrize("has_released_rows", [False, True])
def test_a_mistranslation_is_found_before_a_task_releases_a_row(monkeypatch, has_released_rows):
    monkeypatch.setattr(compilation, "audit_edge_records", lambda *arguments: "")
    inject_mistranslation(
        monkeypatch, (lambda x: -0.0 if x else 0.0) if has_released_rows else lambda x: -0.0
    )
    kernel = iodc.udf(lambda x: 0.0, "double")
    if has_released_rows:
        assert run_rows(kernel, [0]) == [0.0]
        with pytest.raises(iodc.WrongResultError, match="disagreed with the interpreter"):
            run_rows(kernel, [1])
    assert repr(run_rows(kernel, [1])) == "[0.0]"
    assert len(read_log_rows("events", kind="interpreter_only")) == 1


def test_an_edge_value_may_be_a_loop_bound():
    def count_up(n):
        for _ in range(n or 0):
            pass
        return n

    kernel = iodc.udf(count_up, "long")
    assert run_rows(kernel, [3, 4]) == [3, 4]
    assert get_summary(kernel).interpreted_records == 0


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("__builtin_trap();", "crashed"), ("for (volatile int i = 1; i;);", "timed out")],
)
def test_a_native_fault_ends_in_the_interpreter(kernel, monkeypatch, statement, reason):
    monkeypatch.setattr(compilation, "audit_edge_records", lambda *arguments: "")
    monkeypatch.setattr(task, "_HANG_SECONDS", 0.2)
    patch_generated_c(monkeypatch, statement)
    assert run_rows(kernel, [1, -2]) == [2, 2]
    assert interpreted_values == [-2]
    assert reason in read_log_rows("events", kind="interpreter_only")[0]["detail"]
    assert (get_summary(kernel).records, get_summary(kernel).interpreted_records) == (2, 2)


def test_slow_rows_are_not_taken_for_a_hang(monkeypatch):
    def hash_repeatedly(n):
        state = 1
        for _ in range(n or 0):
            state = state * 48271 % 2147483647
        return state

    monkeypatch.setattr(task, "_HANG_SECONDS", 0.005)
    kernel, values = iodc.udf(hash_repeatedly, "long"), [0] * 1000 + [20_000] * 2000
    assert run_rows(kernel, values) == [1] * 1000 + [hash_repeatedly(20_000)] * 2000
    assert 0 < count_fallbacks(kernel)["timeout"] < 2000
    assert not read_log_rows("events", kind="interpreter_only")


def fold_value(x, state):
    state[1] += 1
    if x < 0:
        recorder.record(x)
    state[0] = state[0] * 0.5 + x


@pytest.mark.parametrize("period", [2, 2500])
def test_a_reduce_resumes_after_each_fallback_row(period):
    values = [-n if n % period == 1 else n for n in range(20_000)]
    kernel, expected = iodc.udf(fold_value).bind(state=iodc.State(2)), np.zeros(2)
    assert len(states := run_rows(kernel, values)) == 1
    assert interpreted_values == [x for x in values if x < 0]
    for x in values:
        fold_value(x, expected)
    assert states[0]["state"] == expected.tolist()
    assert get_summary(kernel).records == 20_000
    if period == 2:
        assert count_fallbacks(kernel)["suspended"] > 15_000
    else:
        assert count_fallbacks(kernel) == {"unsupported": 8}


def test_a_mistranslated_reduce_is_interpreted(monkeypatch):
    monkeypatch.setattr(compilation, "audit_edge_records", lambda *arguments: "")
    inject_mistranslation(monkeypatch, lambda x, state: None)
    assert run_rows(iodc.udf(fold_value).bind(state=iodc.State(2)), [2, 3]) == [
        {"state": [4.0, 2.0]}
    ]


def test_tune_runs_trials_and_no_fallback_row(kernel):
    table = {"x": [-1, *range(5000)]}
    assert kernel.tune(table, "x", trials=1).trials == 1
    assert not interpreted_values
    assert kernel.run(table, "x").to_pylist() == [1, *range(1, 5001)]


def test_a_stored_winner_runs_maps_and_reduces(kernel, store):
    values = [-n if n % 2500 == 1 else n for n in range(10_000)]
    reducer = iodc.udf(fold_value).bind(state=iodc.State(2))
    host_class = compute_digest(get_host().id, "bigint")[:12]
    for each in (kernel, reducer):
        winner = write_promotion(store, each, {"level": "O1"}, host_class=host_class)
    expected = np.zeros(2)
    for x in values:
        fold_value(x, expected)
    assert run_rows(kernel, values) == [-x if x < 0 else x + 1 for x in values]
    assert run_rows(reducer, values) == [{"state": expected.tolist()}]
    rows = read_log_rows("runs", combination_id=winner.id)
    assert [(row["records"], row["interpreted_records"]) for row in rows] == [(10_000, 4)] * 2


def test_commands_describe_a_python_function(kernel, command, tmp_path):
    run_rows(kernel, [*range(9), -1])
    run_rows(iodc.udf(id, "long"), ["a"])
    local.close_runs()
    line = add_offset.__code__.co_firstlineno + 4
    explanation = command.json("explain", "add_offset")["python"]
    assert (explanation["input_types"], explanation["native_share"]) == ("bigint", 0.9)
    (fallback,) = explanation["fallbacks"]
    assert (fallback["line"], fallback["source"]) == (line, "recorder.record(x)")
    text = command("explain", "add_offset").stdout
    assert "90.0% of 10 rows ran natively" in text
    assert "recorder.record(x)" in text
    assert "not compiled" in command("explain", "id").stdout
    assert {row["state"] for row in command.json("status")} == {"compiled", "interpreted"}
    assert "over the interpreter" in command("status").stdout
    assert "Python function" in command("explain", "add_offset", "--code", status=1).output
    command("report", "--output", tmp_path / "report.html")
    assert "def handle_negative" in (tmp_path / "report.html").read_text()
    for name in ("add_offset", "id"):
        command("pin", name, "baseline")
        command("forget", name, "--yes")
