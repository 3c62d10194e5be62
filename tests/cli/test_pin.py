"""`iodc pin`, `unpin` and `forget`."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from iodc_spark.driver import local
from iodc_spark.model.combination import Combination
from tests.store.rows import make_event_row, make_run_row, make_trial_row, write_rows
from tests.support import create_c_kernel, read_log_rows, write_promotion

FAST, SLOW, WRONG, BROKEN = ({"lanes": count} for count in ("8", "16", "32", "64"))


@pytest.fixture
def tuned_kernel(store_log):
    write_rows(
        store_log,
        make_trial_row(SLOW, 2.0),
        make_trial_row(FAST, 4.0),
        make_event_row("promotion", FAST, value=4.0),
        make_run_row(FAST),
    )
    write_rows(
        store_log,
        make_trial_row(WRONG, 9.0),
        make_event_row("quarantine", WRONG, detail="mismatch"),
    )
    write_rows(store_log, make_trial_row(BROKEN, 1, verdict="rejected"))


def get_status(command):
    (record,) = command.json("status")
    return record["state"], record["combination"]


def test_pin_overrides_promotions_until_unpin(command, store_log, tuned_kernel):
    command("pin", "f", Combination(SLOW).id[:6])
    write_rows(store_log, make_event_row("promotion", FAST, time=datetime.now(UTC)))
    assert get_status(command) == ("pinned", SLOW)
    command("unpin", "f")
    assert get_status(command) == ("tuned", SLOW)
    assert "not pinned" in command("unpin", "f").stdout
    command("pin", "f")
    assert get_status(command) == ("pinned", SLOW)


@pytest.mark.parametrize(
    ("id_prefix", "expected_message"),
    [
        (Combination(WRONG).id, "may not run"),
        (Combination(BROKEN).id, "has been timed"),
        ("lanes=8", "has been timed"),
        ("", "Give a longer prefix"),
    ],
)
def test_pin_rejects_quarantined_untimed_and_ambiguous_ids(
    command, tuned_kernel, id_prefix, expected_message
):
    assert expected_message in command("pin", "f", id_prefix, status=1).stderr
    assert get_status(command) == ("tuned", FAST)


def test_pin_applies_despite_clock_skew(command, store_log):
    write_rows(
        store_log, make_event_row("promotion", FAST, time=datetime.now(UTC) + timedelta(hours=1))
    )
    command("pin", "f", "baseline")
    assert get_status(command) == ("pinned", {})


def test_forget_prompts_and_preserves_run_totals(command, tuned_kernel):
    command("forget", "f", stdin="n\n", status=1)
    assert get_status(command) == ("tuned", FAST)
    command("forget", "f", stdin="y\n")
    record = command.json("explain", "f")
    assert (record["state"], record["candidates"], record["rejected"]) == ("not tried yet", [], [])
    assert record["records"] == 100


def test_next_application_uses_the_pinned_build(command, store):
    kernel, table = (
        create_c_kernel("int32_t f(int32_t x) { return x + 1; }"),
        pa.table({"x": [1, 2]}),
    )
    write_promotion(store, kernel, {"level": "O2"})
    command("pin", "f", "baseline")
    assert kernel.tune(table, "x", trials=3).trials == 0
    local.close_runs()
    assert {row["combination_id"] for row in read_log_rows("runs") if row["records"]} == {
        "baseline"
    }
