"""A run: one target in one application. It connects a master to a store, safely across threads."""

import logging
import textwrap
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.model.combination import Combination
from iodc_spark.model.fallbacks import Fallback
from iodc_spark.model.log_schema import Event, EventRow, Origin, Row
from iodc_spark.model.messages import Plan, Report, RunRequest
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetInfo, TargetKind
from iodc_spark.system.logging_setup import logger, warn_once
from iodc_spark.system.users import get_user_name
from iodc_spark.tuning.budget import StageSize
from iodc_spark.tuning.master import UNREACHABLE_WARNING, Master
from iodc_spark.tuning.policy import KernelPolicy, ProgramPolicy, TuningPolicy

_WARNINGS = {
    Event.QUARANTINE.value: "{combination} will not be used; {detail}",
    Event.BASELINE_ONLY.value: "it runs on the baseline alone, because {detail}",
    Event.INTERPRETER_ONLY.value: "it runs in the interpreter alone, because {detail}",
    Event.FAMILY_DROPPED.value: "{detail} disagreed with the baseline, and will not be used. Look"
    " for an order of evaluation that C leaves open",
    Event.WARNING.value: "{detail}",
}
_runs_by_key: dict[str, list[TuningRun]] = defaultdict(list)


@dataclass(frozen=True)
class ApplicationInfo:
    """A Spark application or, with an empty `id`, a process without Spark."""

    id: str
    name: str
    get_stage_size: Callable[[int], StageSize] = lambda stage: StageSize()
    cancel_stage: Callable[[int, str], None] = lambda stage, reason: None
    user_name: str = ""  # if it is not the user of this process


@dataclass(frozen=True)
class RunSummary:
    """What a kernel has done in this process. `saved_seconds` is CPU time."""

    kernel: str
    production: dict[str, str]
    speedup: float = 1.0  # of the kernel, over the baseline
    trials: int = 0  # in all runs
    records: int = 0
    task_seconds: float = 0.0
    saved_seconds: float = 0.0
    tuning_seconds: float = 0.0
    noun: str = "kernel"
    interpreted_records: int = 0  # of a Python UDF
    fallbacks: tuple[tuple[Fallback, int], ...] = ()  # why, with counts, the most common first
    interpreter_speedup: float | None = None  # of its native rows, with tuning
    memoized_records: int = 0

    def __str__(self) -> str:
        speed, interpreted = f"{self.speedup:.2f}× with {Combination(self.production)}", ""
        if self.interpreter_speedup:
            speed = f"{self.interpreter_speedup:.1f}× over the interpreter ({speed})"
        elif self.interpreted_records:
            speed = "interpreted"
        if self.interpreted_records and self.fallbacks:
            reason = self.fallbacks[0][0]
            interpreted = f"; {self.interpreted_records:,} interpreted ({reason})"
        memoized = f"; {self.memoized_records:,} memoized" if self.memoized_records else ""
        return (
            f"{self.noun} {self.kernel}: {speed};"
            f" {self.records:,} records in {self.task_seconds:.1f} s of task time, about"
            f" {self.saved_seconds:.1f} s saved and {self.tuning_seconds:.1f} s spent on tuning"
            f"{interpreted}{memoized}"
        )


class TuningRun:
    """`with run as master:` locks the master, and on exit queues the rows that it logged."""

    def __init__(
        self,
        target: TargetInfo,
        policy: TuningPolicy,
        settings: Settings,
        writer: StoreWriter,
        application: ApplicationInfo,
        is_budgeted: bool = True,
    ) -> None:
        """If not `is_budgeted`, the user asks for each trial, and the savings do not pay for it."""
        self.id, self.settings, self.writer = uuid.uuid4().hex[:16], settings, writer
        self._target, self._application = target, application
        self._lock, self.report_time = threading.RLock(), 0.0
        self._cancelled_stages: set[int] = set()
        self._printed_warnings: set[str] = set()
        self._deferred_reports: dict[str, Report] = {}
        shared_columns = {
            "run_id": self.id,
            "app_id": application.id,
            "app_name": application.name,
            "user_name": application.user_name or get_user_name(),
            "origin": (Origin.JOB if application.id else Origin.RUN).value,
            "tags": settings.tags,
            "kernel": target.name,
            "kernel_key": target.key,
        }
        self._master = Master(
            shared_columns,
            settings,
            writer.read_states(target.key),
            time.time,
            np.random.default_rng(),
            policy=policy,
            get_stage_size=application.get_stage_size,
            kernel_detail=target.source_json,
            source_lines=target.source_lines,
            is_budgeted=is_budgeted,
            baseline_only_reason=target.baseline_only_reason,
        )
        stored_reasons = [
            each.study.state.baseline_only_reason for each in self._master.run_states.values()
        ]
        for reason in filter(None, [target.baseline_only_reason, *stored_reasons]):
            self._print_warning(Event.BASELINE_ONLY, reason)
        writer.add_source(self)

    def __enter__(self) -> Master:
        self._lock.acquire()
        try:
            while self._deferred_reports:
                self._master.accept_report(self._deferred_reports.popitem()[1])
        except BaseException:
            self._lock.release()
            raise
        return self._master

    def __exit__(self, *error: object) -> None:
        try:
            rows, self._master.outbox = self._master.outbox, []
            for row in rows:
                self._print_event(row)
            self.writer.add_rows(rows)
        finally:
            self._lock.release()

    def create_opening_plan(self, expected_records: int, receives_reports: bool) -> Plan:
        """Returns the plan that tasks start with. It has trials only if `receives_reports`."""
        with self as master:
            master.work_estimator.expected_records = expected_records
            try:
                return master.create_opening_plan(receives_reports)
            except Exception as error:  # caused by the store's content; a job needs no plan
                master.log_warning(f"what is known of it cannot be used ({error!r})")
                return Plan()

    def exchange_report(self, report: Report) -> Plan:
        """Passes a running task's report to the master, and returns the response."""
        self.report_time = time.monotonic()
        with self as master:
            return master.exchange_report(report)

    def accept_report(self, report: Report) -> None:
        """Passes on a report that gets no response, and cancels stages that had wrong rows."""
        with self as master:
            master.accept_report(report)
            failures = {
                stage: message
                for stage, message in master.stage_failures.items()
                if stage not in self._cancelled_stages
            }
            self._cancelled_stages |= set(failures)
        for stage, message in failures.items():
            self._application.cancel_stage(stage, message)

    def report_once(self, host_class: str, **fields: Any) -> None:
        """Reports work done outside any task. A new sender id makes all of its totals count."""
        self.accept_report(Report(self.id, uuid.uuid4().hex, 1, host_class, "", **fields))

    def defer_report(self, report: Report) -> None:
        """Keeps a report until the master is next needed, unless a later one replaces it."""
        self._deferred_reports[report.sender] = report

    def flush(self, is_closing: bool = False) -> None:
        """Logs the work done since the last flush, and prints a job's summary at its end."""
        with self as master:
            master.flush(is_closing)
        if is_closing and self._application.id:
            for summary in self.get_summaries():
                if summary.interpreter_speedup or not self._target.is_discovered:
                    logger.info("%s", summary)

    def log_warning(self, detail: str, is_printed: bool = False) -> None:
        """Logs a warning about the whole run, and prints it unless it already `is_printed`."""
        with self as master:
            if is_printed:
                self._printed_warnings.add(detail)
            master.log_warning(detail)

    def get_summaries(self, host_class: str | None = None) -> list[RunSummary]:
        """Returns a summary for each host class that has run records, or only for `host_class`."""
        with self as master:
            pairs = [(each.study.state, each.account) for each in master.run_states.values()]
            return [
                RunSummary(
                    self._target.name,
                    state.production,
                    state.speedup,
                    state.trial_count,
                    account.record_count,
                    account.task_seconds,
                    account.saved_cpu_seconds,
                    account.spent_seconds,
                    self._target.kind.value,
                    account.interpreted_record_count,
                    tuple(master.run_states[state.host_class].fallbacks.most_common()),
                    account.interpreter_speedup,
                    account.memoized_record_count,
                )
                for state, account in pairs
                if account.record_count and host_class in (None, state.host_class)
            ]

    def _print_event(self, row: Row) -> None:
        """Prints the log rows that a user should see as they happen."""
        if not isinstance(row, EventRow):
            return
        combination, target = Combination(row.combination), self._target
        if row.kind == Event.PROMOTION:
            level = logging.INFO if self._application.id else logging.DEBUG
            message = "%s %s: now %.2f× with %s"
            logger.log(level, message, target.kind, target.name, row.value, combination)
        elif row.kind == Event.WRONG_RESULT:
            logger.error(row.detail)
        elif row.kind == Event.WARNING and target.is_discovered:
            if row.detail.startswith(UNREACHABLE_WARNING):  # the job's owner can act on no other
                warn_once(row.detail)
        elif row.kind in _WARNINGS and row.detail not in self._printed_warnings:
            self._print_warning(row.kind, row.detail, combination)

    def _print_warning(
        self, kind: str, detail: str, combination: Combination | None = None
    ) -> None:
        short_name = textwrap.shorten(str(combination), 160)  # a random search sets every flag
        text = _WARNINGS[kind].format(detail=detail, combination=short_name)
        warn_once(f"{self._target.kind} {self._target.name}: {text}")


class RunRegistry:
    """The runs of one application: one for each target and settings, with shared store writers."""

    def __init__(self, application: ApplicationInfo) -> None:
        self._application, self._lock = application, threading.Lock()
        self._writers: dict[str, StoreWriter] = {}
        self._runs: dict[tuple[str, str], TuningRun] = {}

    def get_run(
        self,
        key: str,
        describe_target: Callable[[], TargetInfo],
        policy: TuningPolicy,
        settings: Settings,
    ) -> TuningRun:
        """Returns the run of the target with `key`, which starts on first use."""
        with self._lock:
            if (settings.id, key) not in self._runs:
                _runs_by_key[key].append(self._start_run(describe_target(), policy, settings))
            return self._runs[settings.id, key]

    def get_requested_run(self, request: RunRequest, settings: Settings) -> TuningRun:
        """The same for a worker's request. This process has no `Kernel` that could list it."""
        is_program = request.kind is TargetKind.PROGRAM
        policy = ProgramPolicy(request.build_seconds) if is_program else KernelPolicy()
        with self._lock:
            run = self._runs.get((settings.id, request.key))
            return run or self._start_run(request.create_target(), policy, settings)

    def list_runs(self) -> list[TuningRun]:
        with self._lock:
            return list(self._runs.values())

    def flush(self, key: str | None = None) -> None:
        """Writes the queued rows; with `key`, only if that target has a run."""
        with self._lock:
            runs = [run for (_, each), run in self._runs.items() if key in (None, each)]
        for writer in dict.fromkeys(run.writer for run in runs):
            writer.flush()

    def _start_run(self, target: TargetInfo, policy: TuningPolicy, settings: Settings) -> TuningRun:
        if settings.id not in self._writers:
            self._writers[settings.id] = StoreWriter(settings)
        writer, application = self._writers[settings.id], self._application
        run = TuningRun(target, policy, settings, writer, application, bool(application.id))
        self._runs[settings.id, target.key] = run
        return run

    def close(self) -> None:
        """Ends every run. A later `get_run` reads the store again."""
        with self._lock:
            for writer in self._writers.values():
                writer.close()
            self._writers.clear()
            self._runs.clear()


def get_runs(kernel_key: str) -> list[TuningRun]:
    """Returns this process's runs of a kernel."""
    return _runs_by_key.get(kernel_key, [])
