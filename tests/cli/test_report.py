import json
import os
import re
import shutil
import subprocess
from datetime import timedelta
from html.parser import HTMLParser

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from iodc_spark.analysis.totals import add_derived_columns
from iodc_spark.model.log_schema import RunRow
from iodc_spark.report.charts import GREEN, RED, CumulativeSeries
from iodc_spark.store.schema import convert_to_table
from tests.store.rows import START_TIME, make_event_row, make_run_row, make_trial_row, write_rows
from tests.support import read_log_rows

MARKUP = "</pre></title>\"'><script>alert(1)</script><img src=x>{{ 7 * 7 }}"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def write_report(command, tmp_path):
    def run_report_command(*argv):
        command("report", *argv, "-o", tmp_path / "report.html")
        return tmp_path / "report.html"

    return run_report_command


def test_report_has_totals_charts_candidates_source_and_no_external_links(
    write_report, released_store
):
    page = ParsedPage(write_report())
    assert "saved, net 9.7 s" in (normalized_text := " ".join(page.text.split()))
    assert "Ahead-of-time tuning 19.5 s" in normalized_text
    for text in ("Without overhead", "With overhead", "Promotion", "team=growth"):
        assert text in page.text
    assert "9.54 to 11.29" in page.text
    assert "if (distance < least) {" in page.text
    assert "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_net_loss_is_not_styled_as_a_gain(write_report, store_log):
    choices = {"target": "native"}
    write_rows(
        store_log,
        make_trial_row(choices, 1.03, spread=1.1),
        make_event_row("promotion", choices, value=1.03),
    )
    write_rows(store_log, make_run_row(choices, tuning_seconds=3.0, kernel_seconds=9.0))
    body = write_report().read_text().partition("<body>")[2]
    assert '<dd class="bad">-3.0 s</dd>' in body
    assert RED in body
    assert "no clear gain" in body
    for text in (GREEN, "good", ">tuned<", "Keep running it"):
        assert text not in body


def test_totals_cover_only_production_and_share_one_unit(write_report, store_log):
    write_rows(
        store_log,
        make_run_row(origin="tune", run_id="tune", task_seconds=1.0, tuning_seconds=300.0),
    )
    assert "Ahead-of-time tuning 5.0 min" in " ".join(ParsedPage(write_report()).text.split())
    write_rows(
        store_log,
        make_run_row(origin="job", saved_seconds=42.0, tuning_seconds=3.0, tags={"a": "b"}),
    )
    text = " ".join(ParsedPage(write_report()).text.split())
    assert "CPU time saved, net 0.65 min" in text
    assert "Task speedup 4.00×" in text
    assert "Ahead-of-time tuning 5.0 min" in text
    assert not re.search(r"\d s\b|seconds of", text)


def test_single_kernel_report_excludes_other_kernels(write_report, released_store):
    text = ParsedPage(write_report("roll")).text
    assert "rand() % sides" in text
    assert "nearest" not in text


def test_names_tags_and_source_are_escaped(write_report, store_log, released_store):
    definition = json.loads(read_log_rows("events", kind="kernel", kernel="roll")[0]["detail"])
    definition["source"]["files"], definition["signature"] = {MARKUP: MARKUP}, MARKUP
    choices = {MARKUP: MARKUP}
    rows = [
        make_event_row("kernel", detail=json.dumps(definition)),
        make_trial_row(choices, 2.0),
        make_trial_row({"a": MARKUP}, 1, verdict=MARKUP, detail=MARKUP),
        make_event_row("promotion", choices, detail=MARKUP, value=2.0),
        make_event_row("warning", detail=MARKUP),
        make_run_row(choices, tags=choices),
    ]
    identity_columns = dict.fromkeys(("kernel", "kernel_key", "host_class"), MARKUP)
    write_rows(store_log, *(msgspec.structs.replace(row, **identity_columns) for row in rows))
    page = ParsedPage(write_report(MARKUP))
    assert not page.tags & {"script", "img"}
    assert page.text.count(MARKUP) >= 8


def test_unbounded_intervals_and_empty_runs_render_without_nan(write_report, store_log):
    write_rows(
        store_log, make_trial_row({"a": "b"}, 2.0, speedup_low=0.0, speedup_high=float("inf"))
    )
    write_rows(store_log, make_run_row(records=0, task_seconds=0.0))
    assert not re.search(r"\bnan\b", write_report().read_text())


def test_series_is_downsampled_and_preserves_totals():
    runs = convert_to_table(RunRow, [make_run_row(saved_seconds=3.0)]).take(np.zeros(100_000, int))
    times = np.datetime64("2026-03-02", "us") + np.arange(100_000) * np.timedelta64(1, "m")
    runs = runs.set_column(1, "time", pa.array(times, runs["time"].type))
    series = CumulativeSeries.from_runs(add_derived_columns(runs), START_TIME - timedelta(1))
    assert len(series.days) <= 302
    assert (series.saved_seconds[0], series.saved_seconds[-1], series.task_seconds[-1]) == (
        0,
        300_000,
        1_000_000,
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="requires Chromium")
def test_chromium_loads_report_without_console_messages_or_requests(
    write_report, released_store, tmp_path
):
    disabled_features = "background-networking", "component-update", "sync", "quic", "gpu"
    argv = [
        "chromium",
        "--headless",
        "--no-first-run",
        *(f"--disable-{name}" for name in disabled_features),
    ]
    argv += ["--no-sandbox"] if os.geteuid() == 0 else []
    argv += [f"--user-data-dir={tmp_path}/profile", f"--log-net-log={tmp_path}/net.json"]
    argv += ["--enable-logging=stderr", "--dump-dom", write_report().as_uri()]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "Cumulative speedup" in process.stdout
    assert "CONSOLE" not in process.stderr
    # Requests made by the browser itself have no page as their initiator.
    initiators = re.findall(r'"initiator":"([^"]*)"', (tmp_path / "net.json").read_text())
    assert not {"null", "file://"} & set(initiators)
