"""File counters, Prometheus counters and hardware counters."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.colocation import perf_counters, service_metrics
from iodc_spark.colocation.perf_counters import InstructionsPerCycle, PerfEvent
from iodc_spark.colocation.service_metrics import FileCounter, PrometheusCounter
from iodc_spark.errors import ColocationError
from tests.support import wait_until

METRICS_RESPONSE = b"""# TYPE served_total counter
served_total{code="200",path="/a b,}"} 10
  served_total{code="200",path="/c"} 5e0 1700000000000
\tserved_total{code="500",path="/c"}\t1 \r
served_total_bytes 1000
broken NaN
"""
# Software events, which need no hardware counters.
PAGE_FAULTS, TASK_CLOCK = PerfEvent(1, 2), PerfEvent(1, 1)


@pytest.fixture(autouse=True)
def shorten_startup_timeout(monkeypatch):
    monkeypatch.setattr(service_metrics, "_STARTUP_TIMEOUT_SECONDS", 0.02)


@pytest.fixture(scope="module")
def server_url():
    class MetricsHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path.startswith("/metrics") else 404)
            self.end_headers()
            self.wfile.write(METRICS_RESPONSE)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), MetricsHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("7", 7), (" 7.5\n", 7.5), ("served 12\n", 12), ("1\n" * 999 + "2\n", 2), ("3\0\0", 3)],
)
def test_file_counter_reads_the_last_token(tmp_path, text, expected):
    (tmp_path / "count").write_text(text)
    assert FileCounter(tmp_path / "count").read() == expected


@given(st.binary(max_size=300) | st.sampled_from([b"nan", b"inf", b"1e999", b""]))
def test_any_file_content_gives_a_finite_value_or_an_error(tmp_path, content):
    (tmp_path / "count").write_bytes(content)
    metric = FileCounter(tmp_path / "count")
    value = metric.read()
    assert metric.last_error if value is None else abs(value) < float("inf")


def test_unreadable_file_is_rejected_with_the_cause(tmp_path):
    (tmp_path / "text").write_text("secret")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("none", "No such file"), ("text", "end with a number"), ("pipe", "seek")):
        with pytest.raises(ColocationError, match=f"{name} cannot be read: .*{cause}"):
            FileCounter(tmp_path / name).wait_until_readable()


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("served_total", 16), ('served_total{code="200"}', 15), ('served_total{path="/a b,}"}', 10)],
)
def test_selector_sums_matching_series_without_a_proxy(server_url, monkeypatch, selector, expected):
    monkeypatch.setenv("http_proxy", f"{server_url}/proxy")
    monkeypatch.setenv("no_proxy", "")
    assert PrometheusCounter(f"{server_url}/metrics", selector).read() == expected


@pytest.mark.parametrize(
    ("path", "selector", "message"),
    [
        ("/metrics?token=secret", "served", "no such series"),
        ("/metrics", "broken", "its value is nan"),
        ("/other", "served_total", "404"),
        ("/metrics", "served_total{", "is not a metric"),
        ("/metrics", "", "is not a metric"),
    ],
)
def test_unreadable_counter_is_rejected_with_the_cause(server_url, path, selector, message):
    with pytest.raises(ColocationError, match=message) as exc_info:
        PrometheusCounter(server_url + path, selector).wait_until_readable()
    assert "secret" not in str(exc_info.value)


def test_non_http_url_is_rejected(tmp_path):
    with pytest.raises(ColocationError, match="must start with http"):
        PrometheusCounter(f"file://{tmp_path}", "served_total")


def test_hardware_counters_increase_or_report_the_cause():
    try:
        metric = InstructionsPerCycle(os.getpid())
    except ColocationError as error:
        assert "--progress or --url" in str(error)
        assert "no hardware counters" in str(error) or "CAP_PERFMON" in str(error)
    else:
        first_value = metric.read()
        assert wait_until(lambda: metric.read() > first_value)


def test_perf_counters_include_threads_that_start_later(process_tracker):
    script = """
import sys, threading
print(flush=True), sys.stdin.readline()
(thread := threading.Thread(target=lambda: [bytearray(5000) for _ in range(2000)])).start()
thread.join(), print(flush=True), sys.stdin.readline()
"""
    child = process_tracker.start_process(
        sys.executable, "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    child.stdout.readline()
    try:
        metric = InstructionsPerCycle(child.pid, numerator=PAGE_FAULTS, denominator=TASK_CLOCK)
    except ColocationError as error:
        pytest.skip(str(error))
    child.stdin.write(b"\n")
    child.stdout.readline()
    assert metric.read() > 0
    assert perf_counters._read_event_count(metric._descriptor_pairs[0][0]) > 1000


def test_flux_accepts_a_prometheus_counter(process_tracker, server_url):
    url = f"{server_url}/metrics"
    arguments = "--url", url, "--metric", "served_total", "--patience", 0.1
    controller = process_tracker.start_iodc("flux", *arguments, "sleep", 0.6)
    assert f"served_total at {url} has not changed" in controller.communicate()[1]
    assert controller.returncode == 0
