"""Stops and resumes whole process trees, tracking descendants as they start and exit."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

from iodc_spark.colocation.watchdog import Watchdog
from iodc_spark.errors import ColocationError
from iodc_spark.system.logging_setup import warn_once

_STOPPED_STATUSES = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
_MAX_STOP_PASSES = 8  # a process can fork between a scan and its SIGSTOP


class ProcessTrees:
    """The processes `root_pids` and their descendants.

    If `include_new_children`, every later child of this process is a root too.
    """

    def __init__(
        self, root_pids: Iterable[int], include_new_children: bool, service_pid: int | None = None
    ) -> None:
        # Parents precede their children.
        self._members = {pid: _get_root_process(pid, service_pid) for pid in root_pids}
        self._subreaper_pid = os.getpid() if include_new_children else None
        self._stopped: list[psutil.Process] = []
        self._watchdog = Watchdog()
        self._known_pids = set(psutil.pids())
        self._add_descendants(self._known_pids, None)

    def refresh_members(self) -> list[psutil.Process]:
        """Adds new descendants, drops those that have exited, and returns the members."""
        self._scan_new_processes()
        self._members = {
            pid: process for pid, process in self._members.items() if not _has_exited(process)
        }
        return list(self._members.values())

    def reap_orphans(self, excluded_pid: int) -> None:
        """Reaps exited children, except `excluded_pid`, whose status its `Popen` must collect."""
        with suppress(ChildProcessError):
            while result := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if result.si_pid == excluded_pid:
                    break
                os.waitpid(result.si_pid, 0)

    def pause_work(self, timeout: float) -> None:
        """Stops every member. The watchdog resumes them after `timeout` seconds."""
        # Parents stop first and resume last. If a parent exited while its child was stopped, the
        # child's process group could be orphaned, and the kernel would send it SIGHUP.
        pending = list(self._members.values())
        for _ in range(_MAX_STOP_PASSES):
            # A process that something else has stopped must not be resumed by this one.
            running = [process for process in pending if not _is_stopped(process)]
            self._stopped += running
            self._update_watchdog(timeout)
            for process in running:
                try:
                    process.suspend()
                except psutil.NoSuchProcess:
                    pass
                except psutil.AccessDenied:
                    warn_once("A batch process has changed to another user, and cannot be paused.")
            if not (pending := self._scan_new_processes()):
                break

    def resume_work(self) -> None:
        """Resumes the processes that `pause_work` stopped."""
        if self._stopped:
            for process in reversed(self._stopped):
                with suppress(psutil.Error):
                    process.resume()
            self._stopped = []
            self._update_watchdog(0)

    def close(self) -> None:
        self.resume_work()
        self._watchdog.close()

    def _update_watchdog(self, timeout: float) -> None:
        """Sends the stopped PIDs to the watchdog, restarting it if it has been killed."""
        while not self._watchdog.watch_processes([p.pid for p in self._stopped], timeout):
            self._watchdog.close()
            self._watchdog = Watchdog()
            self._known_pids.add(self._watchdog.pid)

    def _scan_new_processes(self) -> list[psutil.Process]:
        """Adds and returns new members. It reads only new PIDs, as all would take too long."""
        previous_pids, self._known_pids = self._known_pids, set(psutil.pids())
        return self._add_descendants(self._known_pids - previous_pids, self._subreaper_pid)

    def _add_descendants(self, pids: set[int], subreaper_pid: int | None) -> list[psutil.Process]:
        """Adds and returns those of `pids` that descend from a member or from `subreaper_pid`."""
        children: dict[int, list[psutil.Process]] = {}
        for pid in pids - self._members.keys():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                children.setdefault(process.ppid(), []).append(process)
        parent_pids = [pid for pid in children if pid in self._members or pid == subreaper_pid]
        added = [child for pid in parent_pids for child in children.pop(pid)]
        for process in added:  # breadth-first: the list grows during the loop
            added.extend(children.pop(process.pid, []))
            self._members[process.pid] = process
        return added


def _get_root_process(pid: int, service_pid: int | None) -> psutil.Process:
    """Returns process `pid` if it can be signaled and contains neither us nor the service."""
    try:
        process = psutil.Process(pid)
        os.kill(pid, 0)
        for protected, label in ((os.getpid(), "this command"), (service_pid, "the service")):
            if protected and (pid == protected or process in psutil.Process(protected).parents()):
                raise ColocationError(f"Process {pid} is not batch work: {label} runs inside it.")
    except psutil.NoSuchProcess, ProcessLookupError:
        raise ColocationError(f"There is no process {pid}.") from None
    except PermissionError:
        raise ColocationError(f"Process {pid} cannot be paused: another user owns it.") from None
    return process


def _is_stopped(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() in _STOPPED_STATUSES
    return False


def _has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A process whose main thread has exited has zombie status while its other threads run.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return is_zombie or not process.is_running()
    return True
