"""The analysis, the report and the overrides, used from Python without the command."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from iodc_spark.analysis import advice, attribution
from iodc_spark.analysis.build_reproduction import reproduce_build
from iodc_spark.analysis.log_view import LogView, find_tuning_states, read_log_view
from iodc_spark.driver import overrides
from iodc_spark.errors import StoreError
from iodc_spark.model.combination import Combination
from iodc_spark.model.settings import read_settings
from iodc_spark.report.html import render_report
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.host import get_current_host
from tests.docs.runner import run_page
from tests.store.rows import FORMAT1_STORE, make_event_row, make_run_row, make_trial_row, write_rows
from tests.support import ROOT, create_c_kernel, read_log_rows

NATIVE, WRONG = {"target": "native"}, {"level": "O2"}
NATIVE_LANES = NATIVE | {"lanes": "16"}


@pytest.fixture
def tuned_log(store):
    log = ParquetLog(str(store))
    write_rows(
        log,
        make_trial_row(NATIVE, 1.5),
        make_trial_row(NATIVE_LANES, 6.0),
        make_trial_row(WRONG, 9.0),
    )
    write_rows(log, make_event_row("quarantine", WRONG, detail="mismatch"))
    write_rows(log, make_event_row("promotion", NATIVE_LANES, value=6.0))
    write_rows(
        log, make_run_row(NATIVE_LANES, kernel_seconds=8.0, saved_seconds=30.0, tuning_seconds=2.0)
    )
    return log


@pytest.mark.parametrize(
    "module",
    ["analysis.log_view", "analysis.advice", "analysis.build_reproduction", "report.html"],
)
def test_module_imports_no_command_line_code(module):
    script = f"import json, sys, iodc_spark.{module}; print(json.dumps(list(sys.modules)))"
    imported = set(json.loads(subprocess.check_output([sys.executable, "-c", script])))
    assert f"iodc_spark.{module}" in imported
    assert not imported & {"click", "rich", "iodc_spark.cli"}


def test_results_are_returned_as_data_and_nothing_is_printed(tuned_log, capsys):
    view = LogView(tuned_log)
    (summary,) = view.summaries
    assert (summary.status, dict(summary.production)) == ("tuned", NATIVE_LANES)
    assert (summary.speedup.value, summary.totals.net_seconds) == (6, 28)
    assert attribution.compute_contributions(summary) == [
        attribution.Contribution({"lanes": "16"}, 4.0, {"lanes": "default"}),
        attribution.Contribution(NATIVE, 1.5, {"target": "default"}),
    ]
    assert attribution.list_rejections(summary) == [
        attribution.RejectedCandidate(Combination(WRONG).id, WRONG, "quarantined", "mismatch")
    ]
    assert attribution.compute_kernel_share(summary) == 0.8
    assert advice.describe_lanes(summary) == "In use: 16 records run at once."
    assert "6.00×" in render_report(view)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("filters", "expected_message"),
    [
        ({"kernel": "g"}, "has no kernel or program g. There are: f"),
        ({"host": "z"}, "There are: host1"),
    ],
)
def test_unmatched_filter_raises_store_error(tuned_log, filters, expected_message):
    with pytest.raises(StoreError, match=expected_message):
        LogView(tuned_log, **filters)


def test_empty_store_raises_only_for_a_named_kernel():
    assert read_log_view().summaries == []
    with pytest.raises(StoreError, match="no runs yet"):
        read_log_view(kernel="f")


def test_view_includes_runs_of_this_process_and_reproduces_their_build():
    create_c_kernel("int32_t f(int32_t x) { return x + 1; }").run(pa.table({"x": [1, 2, 3]}), "x")
    (summary,) = read_log_view().summaries
    assert summary.totals.records == 3
    reproduction = reproduce_build(summary, get_current_host(read_settings()))
    assert reproduction.build.binary in summary.runs["binary"].to_pylist()
    assert reproduction.caveats == []


def test_reproduction_without_logged_source_raises_store_error(tuned_log):
    with pytest.raises(StoreError, match="does not hold"):
        reproduce_build(LogView(tuned_log).summaries[0], get_current_host(read_settings()))


def test_overrides_change_the_summary(tuned_log):
    def get_status():
        (summary,) = LogView(tuned_log).summaries
        return summary.status, dict(summary.production)

    overrides.pin_combination(tuned_log, find_tuning_states(tuned_log), Combination(NATIVE).id)
    assert get_status() == ("pinned", NATIVE)
    assert len(overrides.remove_pins(tuned_log, find_tuning_states(tuned_log))) == 1
    assert get_status() == ("tuned", NATIVE)
    overrides.forget_tuning(tuned_log, find_tuning_states(tuned_log))
    assert get_status() == ("not tried yet", {})


def test_rejected_pin_logs_no_event(tuned_log):
    with pytest.raises(StoreError, match="may not run"):
        overrides.pin_combination(tuned_log, find_tuning_states(tuned_log), Combination(WRONG).id)
    assert read_log_rows("events", kind="pin") == []


def test_documented_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT1_STORE, "store")
    run_page(ROOT / "docs" / "command.md", {})
    assert "nearest tuned" in capsys.readouterr().out
    assert "nearest" in Path("report.html").read_text()
