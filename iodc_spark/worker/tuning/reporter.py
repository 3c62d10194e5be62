"""A task's exchanges with the master: its opening, periodic and closing reports."""

import os
import time

from iodc_spark.errors import WrongResultError
from iodc_spark.model.messages import Report
from iodc_spark.worker.session import LoadedBuild, TaskInfo, WorkerSession
from iodc_spark.worker.task_metrics import TaskMetrics

_FIRST_RESPONSE_TIMEOUT_SECONDS = 0.05
_FINAL_RESPONSE_TIMEOUT_SECONDS = 2.0
_BUSY_POLL_SECONDS = 2.0  # only the limit on the rate of reports gives a longer interval


class TaskReporter[L: LoadedBuild]:
    """Sends reports and applies plans. It raises `WrongResultError` if the stage has failed."""

    def __init__(self, session: WorkerSession, task: TaskInfo, metrics: TaskMetrics[L]) -> None:
        self._session, self._task, self._metrics = session, task, metrics
        self._runs_trials = False

    def start_task(self) -> None:
        """Contacts the master, if that is due, before the first row."""
        session = self._session
        # A task shorter than the poll interval makes no other report, so this one may ask for work.
        is_ready = self._runs_trials and session.record_seconds > 0
        with self._metrics:
            if self._task.attempt:
                self._synchronize_plan()
            elif (
                self._report_if_due(is_ready)
                and (session.winner or session.needs_first_plan)
                and not session.client.failure_count
            ):
                # The task came with no plan, or with one whose build may now be quarantined.
                session.client.wait_for_response(_FIRST_RESPONSE_TIMEOUT_SECONDS)

    def finish_task(self, succeeded: bool) -> Report:
        """Returns the task's closing report, and sends it if the accumulator cannot."""
        session = self._session
        if succeeded and session.mismatch_time:
            with self._metrics:  # other tasks may have released rows, and not yet have reported it
                delay = min(2 * session.plan.poll_seconds, _FINAL_RESPONSE_TIMEOUT_SECONDS)
                time.sleep(max(session.mismatch_time + delay - time.monotonic(), 0))
                self._synchronize_plan()
        session.mismatch_time = 0.0
        self._metrics.record_task_time()
        if succeeded:
            self._process_responses()
        session.closed_task_count += 1
        self._metrics.record_count = 0
        report = self._create_report()
        # Spark sends accumulator updates only from tasks that succeed.
        if not succeeded or session.has_unacknowledged_results:
            session.client.post_report(report)
        elif session.client.is_only_channel:
            self._post_closing_report(report)
        if not succeeded and session.has_unacknowledged_results:  # Spark will end this process
            session.client.wait_for_response(_FINAL_RESPONSE_TIMEOUT_SECONDS)
        return report

    def poll_master(self) -> None:
        """Applies any new plan, and reports if that is due, without asking for a trial."""
        with self._metrics:
            self._process_responses()
            self._report_if_due(is_ready=False)

    def await_plan(self) -> None:
        """Reports now, and waits briefly for the plan of a host class that is new to the task."""
        with self._metrics:
            if not self._session.client.failure_count:
                self._session.client.post_report(self._create_report())
                self._session.client.wait_for_response(_FIRST_RESPONSE_TIMEOUT_SECONDS)
            self._process_responses()

    def report_mismatch(self) -> bool:
        """Tells the master, which knows of every task's rows, and returns whether it responded."""
        has_response = self._synchronize_plan()
        if has_response and self._task.partition is not None:
            self._session.mismatch_time = time.monotonic()
        return has_response

    def _post_closing_report(self, report: Report) -> None:
        """Replaces the accumulator. A busy master gets the totals from a later report."""
        session, is_last_task = self._session, not os.environ.get("SPARK_REUSE_WORKER")
        poll_seconds, now = session.plan.poll_seconds, time.monotonic()
        is_due = poll_seconds < _BUSY_POLL_SECONDS or now > session.last_report_time + poll_seconds
        if is_due or is_last_task:
            session.last_report_time = now
            session.client.post_report(report)
        if is_last_task:
            session.client.wait_for_response(_FIRST_RESPONSE_TIMEOUT_SECONDS)

    def _process_responses(self) -> None:
        self._session.process_responses()
        if message := self._session.plan.stage_failures.get(self._task.stage):
            raise WrongResultError(message)

    def _create_report(self, is_ready: bool = False, request_id: str = "") -> Report:
        record_count = self._metrics.record_count
        return self._session.create_report(self._task, record_count, is_ready, request_id)

    def _report_if_due(self, is_ready: bool) -> bool:
        """Returns whether a report was sent. `is_ready` asks for a trial."""
        session, now = self._session, time.monotonic()
        if now - session.last_report_time < session.plan.poll_seconds or session.client.is_busy:
            return False
        session.last_report_time = now
        session.client.post_report(self._create_report(is_ready))
        return True

    def _synchronize_plan(self) -> bool:
        """Reports now and waits. Returns whether the master responded."""
        self._session.client.post_report(self._create_report(), is_urgent=True)
        has_response = self._session.client.wait_for_response()
        self._process_responses()
        return has_response and self._session.is_run_open
