"""Rows for tests of the store and of its readers."""

import itertools
from datetime import UTC, datetime, timedelta
from pathlib import Path

from iodc_spark.model.combination import Combination
from iodc_spark.model.log_schema import TABLES, EventRow, RunRow, TrialRow

# Written by release 0.1.0, from real runs. It must stay readable, so never regenerate it.
FORMAT1_STORE = Path(__file__).parent / "format1"
START_TIME = datetime(2026, 3, 1, tzinfo=UTC)
_row_numbers = itertools.count()


def make_row(row_type, choices=None, **columns):
    """Returns a row whose time is one second after that of the previous row."""
    number, combination = next(_row_numbers), Combination(choices)
    defaults = {
        "id": f"row-{number:08d}",
        "time": START_TIME + timedelta(seconds=number),
        "run_id": "run-1",
        "app_id": "app-1",
        "kernel": "f",
        "kernel_key": "aaaa1111",
        "host_class": "host1",
        "combination_id": combination.id,
        "combination": dict(combination),
    }
    return row_type(**defaults | columns)


def make_run_row(choices=None, **columns):
    return make_row(RunRow, choices, **{"records": 100, "task_seconds": 10.0} | columns)


def make_trial_row(choices, speedup, spread=1.05, **columns):
    timings = {
        "speedup": speedup,
        "speedup_low": speedup / spread,
        "speedup_high": speedup * spread,
    }
    return make_row(TrialRow, choices, **{"verdict": "timed", **timings} | columns)


def make_event_row(kind, choices=None, **columns):
    return make_row(EventRow, choices, kind=kind, **columns)


def write_rows(log, *rows):
    for row_type in TABLES.values():
        if table_rows := [row for row in rows if isinstance(row, row_type)]:
            log.append_rows(row_type, table_rows)
