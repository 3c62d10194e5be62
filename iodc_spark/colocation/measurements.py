"""Loads a store's co-location measurements, and extracts DMI samples from its co-runs."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.colocation.dmi import CoRunSample, DmiTable, make_group
from iodc_spark.colocation.log import select_rows
from iodc_spark.model.log_schema import (
    CoRunCounter,
    Event,
    EventRow,
    Row,
    RunRow,
    SharingKind,
    SharingRow,
)
from iodc_spark.store.schema import convert_to_rows
from iodc_spark.worker.colocation.corunners import format_corunner_name

TABLE_NAMES = "sharing", "runs", "events"
JOB_TAG = "job"  # tags the log rows of every target that a queued job tunes
_BUILD_CHANGE_EVENTS = (Event.PROMOTION, Event.DEMOTION, Event.QUARANTINE, Event.PIN, Event.FORGET)
_SOLO_RUN_INTERVAL = 10  # in runs
_STALE_SOLO_RATIO = 0.9
_MIN_KERNEL_SECONDS = 0.2
_MAX_RUN_SECONDS = 1e9
_NO_CORUNNERS = ""


def list_host_classes(tables: Mapping[str, pa.Table]) -> list[str]:
    """Returns the host classes that have measurements, the most recently measured first."""
    rows: list[Row] = [
        *select_rows(tables["sharing"], SharingKind.CURVE, SharingKind.SCORE, SharingKind.RUN),
        *_select_dmi_runs(tables["runs"]),
    ]
    rows.sort(key=lambda row: row.time, reverse=True)
    return list(dict.fromkeys(row.host_class for row in rows))


class HostMeasurements:
    """The curves, scores and co-runs of `host_class`. `job_keys` are those of the current queue."""

    def __init__(
        self,
        tables: Mapping[str, pa.Table],
        host_class: str,
        job_keys: Mapping[str, str] | None = None,
    ) -> None:
        self.host_class = host_class
        sharing, runs, events = (
            tables[name].filter(pc.field("host_class") == host_class) for name in TABLE_NAMES
        )
        self.bubble_rows = select_rows(sharing, SharingKind.CURVE, SharingKind.SCORE)
        self.job_history = JobRunHistory(
            select_rows(sharing, SharingKind.RUN), job_keys or {}, events
        )
        kernel_runs = _select_dmi_runs(runs)
        kernels = {format_corunner_name(row.kernel, row.kernel_key) for row in kernel_runs}
        self.jobs = sorted({*self.job_history.job_keys, *kernels})
        self.dmi_table = DmiTable(
            [*self.job_history.extract_samples(), *_extract_kernel_samples(kernel_runs)]
        )


class JobRunHistory:
    """The valid runs of queued jobs, each with the index of the build that it used.

    A run is dropped if its job or a co-runner has since changed its key, or if its build changed
    during the run. A job that is not in `current_keys` has the key of its latest run.
    """

    def __init__(
        self, runs: Sequence[SharingRow], current_keys: Mapping[str, str], events: pa.Table
    ) -> None:
        self.job_keys = {run.job: run.job_key for run in runs} | dict(current_keys)
        self._build_changes = _find_build_changes(events)
        self._runs: dict[str, list[tuple[int, SharingRow]]] = defaultdict(list)
        for run in runs:
            group_keys = (run.company | {run.job: run.job_key}).items()
            if group_keys <= self.job_keys.items() and 0 < run.seconds < _MAX_RUN_SECONDS:
                changes = self._build_changes[run.job]
                build_index = bisect_right(changes, run.time)
                if build_index == bisect_right(changes, run.time - timedelta(seconds=run.seconds)):
                    self._runs[run.job].append((build_index, run))

    def needs_solo_run(self, job: str) -> bool:
        """Returns whether `job` lacks a recent, still valid solo time for its current build."""
        current_index = len(self._build_changes[job])
        recent_runs = [
            run for index, run in self._runs[job][-_SOLO_RUN_INTERVAL:] if index == current_index
        ]
        if not (solo_runs := [run for run in recent_runs if not run.company]):
            return True
        # Co-runners cannot speed a job up, so faster co-runs mean that the host or input changed.
        threshold_seconds = _STALE_SOLO_RATIO * solo_runs[-1].seconds
        return all(run.seconds < threshold_seconds for run in recent_runs[-2:])

    def extract_samples(self) -> Iterator[CoRunSample]:
        """Yields a sample for each co-run whose build also has a solo run."""
        for job, runs in self._runs.items():
            all_solo_runs = [(index, run) for index, run in runs if not run.company]
            for build_index, run in runs:
                solo_runs = [solo for index, solo in all_solo_runs if index == build_index]
                if solo_runs and run.company.keys() - {job} and 0 < run.shared_seconds < math.inf:
                    yield _make_sample(run, solo_runs)


def _make_sample(run: SharingRow, solo_runs: list[SharingRow]) -> CoRunSample:
    # Hosts and inputs drift, so the solo time is interpolated between the adjacent solo runs.
    solo_seconds = np.interp(
        run.time.timestamp(),
        [solo.time.timestamp() for solo in solo_runs],
        [solo.seconds for solo in solo_runs],
    )
    # The whole delay arose during the overlap, so a short overlap magnifies any timing error.
    speed = 1 - (run.seconds - float(solo_seconds)) / run.shared_seconds
    weight = max(min(run.shared_seconds / run.seconds, 1) ** 2, 1e-9)
    return CoRunSample(make_group([run.job, *run.company]), run.job, speed, weight)


def _find_build_changes(events: pa.Table) -> dict[str, list[datetime]]:
    """Returns, for each job, the times at which a target that it tunes changed its build.

    A speedup from tuning must not be attributed to the job's co-runners.
    """
    is_build_change = pc.field("kind").isin([kind.value for kind in _BUILD_CHANGE_EVENTS])
    rows = convert_to_rows(EventRow, events.filter(is_build_change))
    jobs_by_kernel = defaultdict(set)
    for row in rows:
        if JOB_TAG in row.tags:
            jobs_by_kernel[row.kernel_key].add(row.tags[JOB_TAG])
    change_times = defaultdict(list)
    for row in rows:
        for job in jobs_by_kernel[row.kernel_key]:
            change_times[job].append(row.time)
    return change_times


def _select_dmi_runs(runs: pa.Table) -> list[RunRow]:
    """Returns the rows of `runs` that were logged with the `dmi` setting."""
    column = runs["corun_records"]
    lengths = pc.list_value_length(column.cast(pa.list_(column.type.field(0))))
    return convert_to_rows(RunRow, runs.filter(pc.greater(lengths, 0)))


def _extract_kernel_samples(rows: Sequence[RunRow]) -> Iterator[CoRunSample]:
    """Yields each build's throughput with co-runners, relative to its solo throughput.

    The solo throughput is that of the same run if it has one, and otherwise that of all runs.
    """
    # Records and seconds, by job, combination id and run id. The run id None is the sum of all.
    totals: dict[tuple[str, str, str | None], tuple[CoRunCounter, CoRunCounter]] = {}
    for row in rows:
        for run_id in (row.run_id, None):
            key = format_corunner_name(row.kernel, row.kernel_key), row.combination_id, run_id
            records, seconds = totals.get(key, (CoRunCounter(), CoRunCounter()))
            totals[key] = (
                records + CoRunCounter(row.corun_records),
                seconds + CoRunCounter(row.corun_seconds),
            )
    for (job, combination_id, run_id), (records, seconds) in totals.items():
        solo_rate = _compute_rate(records, seconds, _NO_CORUNNERS) or _compute_rate(
            *totals[job, combination_id, None], _NO_CORUNNERS
        )
        for corunners, weight in seconds.by_corunners.items():
            group = make_group([job, *filter(None, corunners.split(","))])
            rate = _compute_rate(records, seconds, corunners)
            if run_id is not None and solo_rate and rate and len(group) > 1:
                yield CoRunSample(group, job, rate / solo_rate, weight)


def _compute_rate(records: CoRunCounter, seconds: CoRunCounter, corunners: str) -> float:
    """Returns the records per second beside `corunners`, or 0 without enough valid data."""
    count, duration = (tally.by_corunners.get(corunners, 0.0) for tally in (records, seconds))
    if _MIN_KERNEL_SECONDS <= duration < math.inf and 0 < count < math.inf:
        return count / duration
    return 0
