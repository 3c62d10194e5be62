"""Reads a queue file, and runs and times groups of its jobs."""

import hashlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from iodc_spark.colocation.batch_workload import SignalForwarder, to_exit_status
from iodc_spark.colocation.measurements import JOB_TAG
from iodc_spark.errors import ColocationError, LaunchError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.toml_files import read_toml

_JOB_NAME = re.compile(r"\w[\w.+-]{0,63}")


class _QueueFile(msgspec.Struct, forbid_unknown_fields=True):
    jobs: dict[str, str | list[str]]


@dataclass(frozen=True)
class QueuedJob:
    """A command of a queue file, with its working directory."""

    name: str
    argv: list[str]
    directory: Path

    @property
    def executable(self) -> str | None:
        program = self.argv[0]
        return shutil.which(self.directory / program if "/" in program else program)

    @cached_property
    def key(self) -> str:
        """A hash of `argv` and the executable. Only runs with equal keys are compared."""
        executable_hash = ""
        with suppress(OSError), Path(self.executable or "").open("rb") as file:
            executable_hash = hashlib.file_digest(file, "sha256").hexdigest()
        return compute_digest(self.argv, executable_hash)


class JobResult(NamedTuple):
    """The outcome of one run of a queued job."""

    job: QueuedJob
    exit_status: int
    seconds: float
    shared_seconds: float  # `seconds`, weighted by the fraction of co-runners still running


def read_queue(path: Path) -> dict[str, QueuedJob]:
    """Returns the jobs of the TOML file at `path`, by name."""
    try:
        document = read_toml(path)
    except ValueError as error:
        raise ColocationError(f"{path} is not a queue: {error}") from None
    try:
        if not (commands := msgspec.convert(document, _QueueFile).jobs):
            raise ValueError("it has no jobs")
        directory = path.absolute().parent
        return {name: _parse_job(name, command, directory) for name, command in commands.items()}
    except ValueError as error:
        raise ColocationError(
            f'{path} is not a queue: {error}. It needs [jobs], then lines of NAME = "COMMAND".'
        ) from None


def _parse_job(name: str, command: str | list[str], directory: Path) -> QueuedJob:
    if not _JOB_NAME.fullmatch(name):
        raise ValueError(f"the name {name[:80]!r} must be 1 to 64 letters, digits or _.+-")
    argv = shlex.split(command) if isinstance(command, str) else command
    if not argv or "\0" in "".join(argv):
        raise ValueError(f"the command of {name} is empty or contains a NUL character")
    return QueuedJob(name, argv, directory)


class JobGroupRunner(SignalForwarder):
    """Runs one group of jobs at a time."""

    was_suspended = False  # during the last group, which invalidates its times

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Forwards termination signals to the running jobs, and records SIGCONT."""
        previous = signal.signal(signal.SIGCONT, lambda *_: setattr(self, "was_suspended", True))
        try:
            with super().handle_signals():
                yield
        finally:
            signal.signal(signal.SIGCONT, previous)

    def run_group(self, jobs: Sequence[QueuedJob]) -> list[JobResult]:
        """Starts `jobs` concurrently, and waits for all of them."""
        self.was_suspended = False
        with ThreadPoolExecutor(len(jobs)) as pool:
            statuses, durations = zip(*pool.map(self._run_job, jobs), strict=True)
        return [
            JobResult(job, status, seconds, _compute_shared_seconds(seconds, durations))
            for job, status, seconds in zip(jobs, statuses, durations, strict=True)
        ]

    def _run_job(self, job: QueuedJob) -> tuple[int, float]:
        """Returns the exit status and the wall time of `job`."""
        tags = f"{os.environ.get('IODC_TAGS', '')},{JOB_TAG}={job.name}".lstrip(",")
        start = time.monotonic()
        try:
            child = subprocess.Popen(
                job.argv,
                cwd=job.directory,
                env=os.environ | {"IODC_TAGS": tags},
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            return LaunchError(job.argv[0], error).exit_status, 0.0
        self.add_child(child)
        return to_exit_status(child.wait()), time.monotonic() - start


def _compute_shared_seconds(seconds: float, durations: Sequence[float]) -> float:
    """Returns a job's mean overlap with its co-runners. `durations` includes its own `seconds`."""
    total_overlap = sum(min(seconds, duration) for duration in durations) - seconds
    return total_overlap / max(len(durations) - 1, 1)
