"""Task metrics for a shared host: they pause for flux, and record co-runners for DMI.

A task uses this class only with the `flux` or `dmi` setting, so other tasks have no overhead.
"""

import math
import os
import signal
import time
from contextlib import suppress

from iodc_spark.model.log_schema import CoRunCounter
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.colocation.corunners import CoRunnerRegistry
from iodc_spark.worker.colocation.pause_file import read_remaining_pause
from iodc_spark.worker.kernel_session import KernelSession, LoadedKernel
from iodc_spark.worker.task_metrics import SUB_BATCH_SECONDS, TaskMetrics

# This bounds the latency of a pause, which the controller has to wait for.
_THROTTLED_SUB_BATCH_SECONDS = 0.005
_POLL_SECONDS = 0.004
# A replay reports a hang after about 3 s without a response from the build.
_MAX_SUBPROCESS_PAUSE_SECONDS = 2.0
_MAX_CORUNNER_SETS = 32  # limits the size of a task's report


class ColocatedTaskMetrics(TaskMetrics[LoadedKernel]):
    """Waits between sub-batches while flux pauses, and tallies throughput by set of co-runners."""

    def __init__(self, session: KernelSession, loaded: LoadedKernel) -> None:
        super().__init__(session, loaded)
        settings, scratch = session.settings, session.host.cache.scratch_directory
        self._pause_file_path = settings.flux_gate if settings.flux else None
        self._registry = (
            CoRunnerRegistry(scratch, session.name, session.key) if settings.dmi else None
        )
        self._paused_seconds = subprocess_runner.throttle.paused_seconds

    def install_pause_hook(self) -> None:
        """Makes this thread's compiler and replay subprocesses pause too, until `close`."""
        subprocess_runner.throttle.pause_process_group = (
            self._pause_subprocess if self._pause_file_path else None
        )

    def close(self) -> None:
        subprocess_runner.throttle.pause_process_group = None
        if self._registry:
            self._registry.release_lease()

    def take_elapsed_seconds(self) -> float:
        """Returns the elapsed time without pauses, which are recorded as `paused_seconds`."""
        paused_seconds = subprocess_runner.throttle.paused_seconds - self._paused_seconds
        self._paused_seconds += paused_seconds
        self.loaded.usage.paused_seconds += paused_seconds
        return super().take_elapsed_seconds() - paused_seconds

    def choose_row_count(self, seconds: float = 0.0) -> int:
        """Waits for any pause to end, then returns the row count of the next sub-batch."""
        if self._pause_file_path and self._wait_for_resume(self._pause_file_path):
            seconds = _THROTTLED_SUB_BATCH_SECONDS
        row_count = super().choose_row_count(seconds or SUB_BATCH_SECONDS)
        if self._registry:
            self._registry.renew_lease(row_count * self.loaded.record_seconds)
        return row_count

    def record_rows(
        self, loaded: LoadedKernel, row_count: int, seconds: float, cpu_seconds: float
    ) -> None:
        usage = loaded.usage
        if self._registry and usage.records:  # a build's first sub-batch includes its page faults
            corunners, known_sets = self._registry.corunners, usage.corun_records.by_corunners
            if corunners in known_sets or len(known_sets) < _MAX_CORUNNER_SETS:
                usage.corun_records += CoRunCounter({corunners: float(row_count)})
                usage.corun_seconds += CoRunCounter({corunners: seconds})
        super().record_rows(loaded, row_count, seconds, cpu_seconds)

    def _wait_for_resume(self, path: str, timeout: float = math.inf) -> bool:
        """Sleeps until the current pause ends. Returns whether the host has a controller."""
        if remaining_seconds := read_remaining_pause(path):
            start = time.perf_counter()
            while remaining_seconds and time.perf_counter() - start < timeout:
                time.sleep(min(remaining_seconds, _POLL_SECONDS))
                remaining_seconds = read_remaining_pause(path)
            subprocess_runner.throttle.paused_seconds += time.perf_counter() - start
        return remaining_seconds is not None

    def _pause_subprocess(self, supervisor_pid: int) -> None:
        """Stops the process group that `supervisor_pid` leads, until the current pause ends."""
        if self._pause_file_path and read_remaining_pause(self._pause_file_path):
            try:
                os.killpg(supervisor_pid, signal.SIGSTOP)
                # The supervisor must keep running, to kill its group if this worker dies.
                os.kill(supervisor_pid, signal.SIGCONT)
                self._wait_for_resume(self._pause_file_path, _MAX_SUBPROCESS_PAUSE_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(supervisor_pid, signal.SIGCONT)
