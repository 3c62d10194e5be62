"""The policy of `iodc colocate`: which jobs to schedule, what to run next, and what to log."""

from collections.abc import Callable, Sequence, Set
from contextlib import closing
from pathlib import Path

from iodc_spark.colocation import measurements, placement, scheduler
from iodc_spark.colocation.dmi import JobGroup
from iodc_spark.colocation.job_queue import JobGroupRunner, JobResult, read_queue
from iodc_spark.colocation.log import SharingLogWriter
from iodc_spark.errors import ColocationError
from iodc_spark.model.log_schema import SharingKind
from iodc_spark.model.settings import Settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.host import get_current_host


class ColocationPlanner:
    """Plans for the jobs of the file at `queue_path`, or without one, for all jobs in the store.

    `job_names`, if not empty, selects a subset. The measurements are those of the latest host class
    that starts with `host_prefix`. For a queue with no prefix, they are those of this host's class.
    """

    def __init__(
        self,
        settings: Settings,
        queue_path: Path | None,
        job_names: Sequence[str],
        group_size: int,
        explore: bool,
        host_prefix: str | None,
    ) -> None:
        self._settings, self._group_size, self._explore = settings, group_size, explore
        self._queue = read_queue(queue_path) if queue_path else {}
        _check_job_count(set(job_names) or self._queue.keys())
        self.log = ParquetLog(settings.store_location)
        tables = {name: self.log.read_table(name) for name in measurements.TABLE_NAMES}
        host_classes = measurements.list_host_classes(tables)
        host_class = next((name for name in host_classes if name.startswith(host_prefix or "")), "")
        if host_prefix and not host_class:
            raise ColocationError(
                f"Nothing has been measured on a host class that starts with {host_prefix}."
            )
        if queue_path and not host_prefix:
            host_class = get_current_host(settings).id
        job_keys = {name: job.key for name, job in self._queue.items()}
        self.measurements = measurements.HostMeasurements(tables, host_class, job_keys)
        schedulable_jobs = list(self._queue) or self.measurements.jobs
        scored_jobs = [row.job for row in self.measurements.bubble_rows if row.job]
        known_jobs = schedulable_jobs if queue_path else [*schedulable_jobs, *scored_jobs]
        self._selected_jobs = _select_jobs(job_names, known_jobs)
        self._jobs = [job for job in schedulable_jobs if job in self._selected_jobs]
        _check_job_count(set(self._jobs))

    def plan_schedules(self) -> dict[str, scheduler.Schedule]:
        """Returns the `best`, `worst` and `next` schedules, omitting any that does not exist."""
        if not self._jobs:
            return {}
        table = self.measurements.dmi_table
        schedules = {
            "best": scheduler.find_best_schedule(table, self._jobs, self._group_size),
            "worst": scheduler.find_worst_schedule(table, self._jobs, self._group_size),
            "next": self._plan_next_run(),
        }
        return {name: schedule for name, schedule in schedules.items() if schedule}

    def plan_placement(self, target_qos: float) -> list[placement.Pairing]:
        """Returns the best assignment of the selected jobs to services."""
        pairings = placement.predict_pairings(self.measurements.bubble_rows, target_qos)
        return placement.assign_jobs([pair for pair in pairings if pair.job in self._selected_jobs])

    def run_queue(
        self, on_start: Callable[[JobGroup], None], on_result: Callable[[JobResult], None]
    ) -> int:
        """Runs the `next` schedule, and logs the times of each group that ran without a failure.

        Returns the exit status of the first job that failed, or else 128 + N after signal N.
        """
        for name in self._jobs:
            if not (job := self._queue[name]).executable:
                raise ColocationError(f"Job {name} cannot be run: no program {job.argv[0]}.")
        runner, exit_status = JobGroupRunner(), 0
        writer = SharingLogWriter(self._settings, "colocate", self.measurements.host_class)
        with closing(writer), runner.handle_signals():
            for group in self._plan_next_run():
                if runner.last_signal:
                    break
                on_start(group)
                results = runner.run_group([self._queue[name] for name in group])
                for result in results:
                    on_result(result)
                    exit_status = exit_status or result.exit_status
                has_failure = any(result.exit_status for result in results)
                if not (has_failure or runner.was_suspended or runner.last_signal):
                    _log_results(writer, results)
        return exit_status or (runner.last_signal and 128 + runner.last_signal)

    def _plan_next_run(self) -> scheduler.Schedule:
        """Returns solo runs for programs with no valid solo time, then groups of the other jobs."""
        history, table = self.measurements.job_history, self.measurements.dmi_table
        solo_groups = [
            (job,) for job in self._jobs if job in history.job_keys and history.needs_solo_run(job)
        ]
        if not (other_jobs := [job for job in self._jobs if (job,) not in solo_groups]):
            return tuple(solo_groups)
        groups = scheduler.find_best_schedule(table, other_jobs, self._group_size)
        if self._explore and all(map(table.is_measured, groups)):
            groups = scheduler.explore_schedule(table, groups)
        return (*solo_groups, *groups)


def _select_jobs(names: Sequence[str], known_jobs: Sequence[str]) -> set[str]:
    """Returns the jobs that `names` match, or all if it is empty. `f` matches each `f@KEY`."""
    selected = set() if names else set(known_jobs)
    for name in names:
        if not (matches := {job for job in known_jobs if name in (job, job.rpartition("@")[0])}):
            examples = ", ".join(sorted(set(known_jobs))[:10]) or "none"
            raise ColocationError(f"There is no job {name}. Known jobs: {examples}.")
        selected |= matches
    return selected


def _check_job_count(jobs: Set[str]) -> None:
    if len(jobs) > scheduler.MAX_JOB_COUNT:
        raise ColocationError(
            f"A schedule has at most {scheduler.MAX_JOB_COUNT} jobs, but there are {len(jobs)}."
            " Select fewer with --job."
        )


def _log_results(writer: SharingLogWriter, results: Sequence[JobResult]) -> None:
    for job, _, seconds, shared_seconds in results:
        writer.add_row(
            SharingKind.RUN,
            job=job.name,
            job_key=job.key,
            seconds=seconds,
            shared_seconds=shared_seconds,
            company={other.job.name: other.job.key for other in results if other.job is not job},
        )
    writer.flush()
