"""The state that a worker process keeps from task to task in one run, for any kind of target."""

import math
import os
import socket
import time
import uuid
from collections import Counter
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
lazy import statistics

lazy import numpy as np

from iodc_spark.model.combination import BASELINE, Combination, SearchSpace, compute_digest
from iodc_spark.model.messages import (
    REQUEST_LEASE_SECONDS,
    BuildFailure,
    BuildUsage,
    Plan,
    Production,
    Report,
    TrialRequest,
    TrialResult,
    UdfProgress,
    Verdict,
)
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetKind
from iodc_spark.worker.tuning.host_markers import HostMarkers
from iodc_spark.worker.tuning.listener_client import ListenerClient
lazy from iodc_spark.toolchain.host import Host, get_current_host

COMPILE_PAYBACK_FACTOR = 10  # a stage's rows may be spread over this many hosts
_MAX_UNACKNOWLEDGED_COUNT = 16  # of trial results, and of build failures
_FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_DOUBLINGS = 9
_RETRY_COST_FACTOR = 200  # so that failed attempts take at most 0.5% of task time
_MAX_AUDIT_SPEEDUPS = 8
UNMEASURED_RELATIVE_ERROR = 0.1


class TaskInfo(NamedTuple):
    """Identifies a task within its job."""

    stage: int = 0
    partition: int | None = None  # None outside Spark
    attempt: int = 0
    stage_records: int = 0
    frozen: bool = False  # the setting was switched on after the operation was planned


@dataclass
class LoadedBuild:
    """A build that is ready to run in this process, with its measurements here."""

    combination: Combination
    binary: str
    usage: BuildUsage  # shared by all specializations of the combination
    lanes: int = field(default=1, kw_only=True)
    record_seconds: float = field(default=0.0, kw_only=True)
    audited_binding: str = field(default="", kw_only=True)
    audit_speedups: list[float] = field(default_factory=list, kw_only=True)
    _estimate: tuple[float, float] | None = field(default=None, init=False)

    def record_speedup(self, speedup: float) -> None:
        """Updates the estimated speedup with the result of an audit."""
        self.audit_speedups = speedups = [*self.audit_speedups, speedup][-_MAX_AUDIT_SPEEDUPS:]
        median, count = statistics.median(speedups), len(speedups)
        spread = statistics.stdev(speedups) if count > 2 else UNMEASURED_RELATIVE_ERROR * median
        self._estimate = median, spread / math.sqrt(count)

    def estimate_speedup(self, planned_speedup: float) -> tuple[float, float]:
        """Returns the speedup on recent records, and its standard error."""
        if not self.combination:
            return 1.0, 0.0
        return self._estimate or (planned_speedup, UNMEASURED_RELATIVE_ERROR * planned_speedup)


class WorkerSession:
    """The latest plan, the running totals, and the results that the master has not yet seen."""

    kind: TargetKind

    def __init__(
        self,
        run_id: str,
        settings: Settings,
        client: ListenerClient,
        *,
        name: str,
        key: str,
        host_class: str,
        space: SearchSpace,
    ) -> None:
        self.run_id, self.settings, self.client, self.name = run_id, settings, client, name
        self.key, self.host_class = key, host_class
        self.set_space(space)
        # An executor forks all its workers from one daemon.
        self.executor = compute_digest(socket.gethostname(), os.getppid())
        self.plan = Plan(version=-1, poll_seconds=settings.poll_interval)
        self.production, self.winner = Production(), BASELINE
        self.usage: dict[Combination, BuildUsage] = {}
        self.quarantined: set[Combination] = set()
        self.failure_counts: Counter[Combination] = Counter()  # of transient faults
        self.retry_times: dict[Combination, float] = {}
        self.forgone_record_count = 0  # the baseline's, as of the last `add_forgone_seconds`
        self.record_seconds = 0.0  # on the baseline
        self.baseline_compile_seconds = self.audit_seconds = self.task_seconds = 0.0
        self.closed_task_count = 0
        self.origin = ""
        self.mismatch_time = 0.0  # when the current task reported a failed audit
        self.last_response_time = self.last_report_time = -math.inf
        self.is_run_open, self._counted_run_id = False, ""
        self._sender_id, self._sequence = uuid.uuid4().hex, 0
        self._request: tuple[TrialRequest, float] | None = None  # with the end of its lease
        self._completed_request_ids: set[str] = set()
        self._trials: list[TrialResult] = []
        self._failures: list[BuildFailure] = []

    @cached_property
    def host(self) -> Host:
        return get_current_host(self.settings)

    @cached_property
    def markers(self) -> HostMarkers:
        return HostMarkers(self.host.cache.scratch_directory, self.key, self.host.id)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng()

    @property
    def needs_first_plan(self) -> bool:
        """Whether only the master can name the build that the first rows should run on."""
        return self.client.is_only_channel and not self.is_run_open and bool(self.space.parameters)

    @property
    def has_unacknowledged_results(self) -> bool:
        return bool(self._trials or self._failures)

    def set_space(self, space: SearchSpace) -> None:
        """Sets the search space, which reports include until the master has it."""
        self.space, self._space_id = space, space.id if self.settings.enabled else ""

    def get_usage(self, combination: Combination, binary: str) -> BuildUsage:
        """Returns the running totals of `combination`, which start at its first use."""
        return self.usage.setdefault(combination, BuildUsage(dict(combination), binary))

    def apply_plan(self, plan: Plan, from_listener: bool = False) -> None:
        """Applies `plan` if its version is higher.

        If `from_listener`, an equal version is accepted too, for its current `poll_seconds`.
        """
        if plan.version > self.plan.version or (
            from_listener and plan.version == self.plan.version
        ):
            self.plan = plan
            self.production = plan.productions.get(self.host_class) or Production()
            self.winner = Combination(self.production.choices)

    def process_responses(self) -> None:
        """Applies the listener's responses, and drops the results that they acknowledge."""
        while self.client.responses:
            report, plan, self.last_response_time = self.client.responses.popleft()
            self.is_run_open = plan.version >= 0
            if not self.is_run_open:
                continue
            if self._counted_run_id not in ("", plan.run_id):  # a new master counts from 0
                self.plan = Plan(version=-1)
            self._counted_run_id = plan.run_id
            self.apply_plan(plan, from_listener=True)
            self._trials = [trial for trial in self._trials if trial not in report.trials]
            self._failures = [each for each in self._failures if each not in report.build_failures]
            if plan.trial_request:
                self._request = plan.trial_request, self.last_response_time + REQUEST_LEASE_SECONDS

    def get_trial_request(self, partition: int) -> TrialRequest | None:
        """Returns the listener's request or, if it is unreachable, the partition's own."""
        if self._request and time.monotonic() < self._request[1]:
            return self._request[0]
        self._request = None
        for request in self.production.preassigned_trials[partition : partition + 1]:
            if self.client.failure_count and request.id not in self._completed_request_ids:
                return request
        return None

    def claim_request(self, request: TrialRequest) -> bool:
        """Returns whether to run `request`. A preassigned one runs in only one stage on a host."""
        if request not in self.production.preassigned_trials:
            return True
        self._completed_request_ids.add(request.id)
        created: list[Path] = []
        self.host.cache.get_or_create(compute_digest("order", request.id), created.append)
        return bool(created)

    def record_trial(self, trial: TrialResult) -> None:
        """Queues a trial's result for the master."""
        self._request, self.last_report_time = None, -math.inf
        self._completed_request_ids.add(trial.request_id)
        self._trials = [*self._trials, trial][-_MAX_UNACKNOWLEDGED_COUNT:]

    def record_failure(self, combination: Combination, verdict: Verdict, reason: str) -> None:
        """Stops using a build, and queues the reason for the master."""
        self.quarantined.add(combination)
        self._queue_failure(combination, verdict, reason)

    def schedule_retry(
        self, combination: Combination, verdict: Verdict, reason: str, cost_seconds: float
    ) -> None:
        """Stops using a build until a backoff has passed. `cost_seconds` is what the fault cost."""
        doublings = min(self.failure_counts[combination], _MAX_RETRY_DOUBLINGS)
        # The first retry is prompt whatever the fault cost, since most faults are brief.
        cost_delay = _RETRY_COST_FACTOR * cost_seconds if doublings else cost_seconds
        delay = max(_FIRST_RETRY_SECONDS * 2**doublings, cost_delay)
        self.failure_counts[combination] += 1
        self.retry_times[combination] = time.monotonic() + delay
        self._queue_failure(combination, verdict, reason)

    def create_report(
        self, task: TaskInfo, open_record_count: int, is_ready: bool, request_id: str
    ) -> Report:
        """Returns the running totals. `request_id` names a trial that is about to start."""
        self._sequence += 1
        is_space_new = bool(self.space.parameters) and self.production.space_id != self._space_id
        is_unreachable = self.client.failure_count > 1 or self.last_response_time < 0
        return Report(
            run=self.run_id,
            sender=self._sender_id,
            sequence=self._sequence,
            host_class=self.host_class,
            executor=self.executor,
            stage=task.stage,
            stage_records=task.stage_records,
            current_task_records=open_record_count,
            finished_task_count=self.closed_task_count,
            accepts_trial=is_ready and self._request is None,
            active_request_id=request_id,
            is_retry=task.attempt > 0,
            usage=[copy(usage) for usage in self.usage.values()],
            trials=self._trials,
            build_failures=self._failures,
            space=self.space if is_space_new else None,
            host=self.host.description if is_space_new else "",
            listener_error=self.client.error if is_unreachable else "",
            baseline_compile_seconds=self.baseline_compile_seconds if is_space_new else 0.0,
            origin=self.origin,
            udf=self.create_udf_progress(),
            counted_run_id=self._counted_run_id,
        )

    def create_udf_progress(self) -> UdfProgress | None:
        """Returns the part of a report that only a Python UDF has."""
        return None

    def _queue_failure(self, combination: Combination, verdict: Verdict, reason: str) -> None:
        self.last_report_time = -math.inf
        failure = BuildFailure(uuid.uuid4().hex, dict(combination), verdict, reason)
        self._failures = [*self._failures, failure][-_MAX_UNACKNOWLEDGED_COUNT:]
