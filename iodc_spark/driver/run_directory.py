"""Routes workers' reports to their runs, and opens the runs that workers ask for."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress

import msgspec

from iodc_spark.driver.tuning_run import TuningRun
from iodc_spark.model.messages import Plan, Report, RunRequest
from iodc_spark.system.logging_setup import logger, warn_once
from iodc_spark.tuning.reports import ReportTracker

# Opening a run reads the store. The listener waits only this long, and the accumulator not at all,
# since it would block Spark's scheduler.
_OPEN_WAIT_SECONDS = 0.03
_MIN_LIMITED_POLL_SECONDS = 0.25


class RunDirectory:
    """The runs of a master, by the names that reports have. It is safe across threads."""

    def __init__(self, open_run: Callable[[RunRequest], TuningRun]) -> None:
        self._open_run, self._lock = open_run, threading.RLock()
        self._runs: dict[str, TuningRun] = {}
        # For each run that is being opened, the latest report of each sender.
        self._pending_reports: dict[str, dict[str, Report]] = {}
        self._polls = ReportTracker(_MIN_LIMITED_POLL_SECONDS)
        self._opener = futures.ThreadPoolExecutor(1, "iodc-run-opener")

    def add_run(self, run: TuningRun) -> bool:
        """Lists `run` under its own id. Returns whether it is new."""
        with self._lock:
            is_new, self._runs[run.id] = run.id not in self._runs, run
            return is_new

    def list_runs(self) -> list[TuningRun]:
        """Returns the open runs, the latest last."""
        with self._lock:
            return list(dict.fromkeys(self._runs.values()))

    def remove_runs(self, runs: list[TuningRun]) -> None:
        """Forgets `runs`. A worker that still reports to one will have it opened again."""
        with self._lock:
            self._runs = {name: run for name, run in self._runs.items() if run not in runs}

    def exchange_report(self, report: Report) -> Plan:
        """Returns the response to a report that the listener received."""
        if report.run_request and (opening := self._start_opening(report.run, report.run_request)):
            with suppress(TimeoutError):
                opening.result(_OPEN_WAIT_SECONDS)
        if run := self._find_run_or_queue(report):
            plan = run.exchange_report(report)
            # A task reports for each of its UDFs, so the limit on the rate covers all runs.
            self._polls.record_poll(report.sender, time.monotonic())
            poll_seconds = self._polls.poll_seconds
            is_limited = poll_seconds > max(plan.poll_seconds, _MIN_LIMITED_POLL_SECONDS)
            return msgspec.structs.replace(plan, poll_seconds=poll_seconds) if is_limited else plan
        return Plan(version=-1, is_run_unknown=report.run not in self._pending_reports)

    def accept_report(self, report: Report) -> None:
        """Passes on a report that gets no response."""
        with self._lock:
            if report.run_request:
                self._start_opening(report.run, report.run_request)
            run = self._find_run_or_queue(report)
        if run:
            run.accept_report(report)

    def wait_until_open(self) -> None:
        """Returns when every run that has been requested is open, and has its reports."""
        with suppress(RuntimeError):  # the interpreter is exiting, and has waited already
            self._opener.submit(int).result()

    def _find_run_or_queue(self, report: Report) -> TuningRun | None:
        with self._lock:
            if (reports := self._pending_reports.get(report.run)) is not None:
                earlier = reports.get(report.sender, report)
                reports[report.sender] = max(report, earlier, key=lambda each: each.sequence)
            return self._runs.get(report.run)

    def _start_opening(self, name: str, request: RunRequest) -> futures.Future[None] | None:
        with self._lock:
            if name in self._runs or name in self._pending_reports:
                return None
            self._pending_reports[name] = {}
            return self._opener.submit(self._open_and_deliver, name, request)

    def _open_and_deliver(self, name: str, request: RunRequest) -> None:
        try:
            run = self._open_run(request)
            with self._lock:
                self._runs[name] = run
                reports = self._pending_reports.pop(name)
            for report in reports.values():
                run.accept_report(report)
        except Exception as error:
            logger.debug("run fault", exc_info=True)
            warn_once(f"A job's run could not be opened, so it is not tuned or logged: {error}")
            with self._lock:
                self._pending_reports.pop(name, None)
