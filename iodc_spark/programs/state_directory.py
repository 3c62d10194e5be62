"""A program's private directory on this host, shared by its runs and its background tuner.

Runs read `deployment`, add to `journal` and `pool`, and start the tuner when `schedule` says so.
Nothing that a run does here waits for the tuner. Every change that a run must notice updates the
directory's modification time, so that one `stat` validates a `StateSnapshot`.
"""

import marshal
import os
import sys
import time
lazy import zlib
lazy from contextlib import AbstractContextManager, closing, suppress
lazy from pathlib import Path

from iodc_spark.programs.invocation import Invocation
from iodc_spark.programs.journal import Journal
from iodc_spark.programs.journal import JournalEntry as JournalEntry
from iodc_spark.system.records import Record
lazy from iodc_spark.programs.program_input import ProgramInput as ProgramInput
lazy from iodc_spark.system.files import lock_file, write_atomically

POOL_SIZE = 3  # the IODC paper's D
LOCK_DESCRIPTOR = 3  # by which the background tuner inherits its lock
_RETRY_SECONDS = 600


class DeployedBuild(Record):
    """An installed executable that production runs may use."""

    def __init__(
        self,
        path: str,
        choices: dict[str, str],
        binary: str,
        speedup: float,
        environment: dict[str, str],
    ) -> None:
        self.path, self.choices, self.binary = path, choices, binary
        self.speedup, self.environment = float(speedup), environment

    @property
    def crash_marker(self) -> Path:
        """A file that exists once the build has crashed on this host."""
        return Path(self._get_marker_path())

    @property
    def is_usable(self) -> bool:
        return os.access(self.path, os.X_OK) and not os.access(self._get_marker_path(), os.F_OK)

    def _get_marker_path(self) -> str:
        return f"{os.path.dirname(self.path)}.crashed"


class DeploymentState(Record):
    """All that a production run needs, so that it reads no spec and no store."""

    def __init__(
        self,
        invocation: Invocation,
        launcher_path: str,
        builds: list[DeployedBuild],
        is_threaded: bool,
        is_journaling: bool,
        max_input_bytes: int,
    ) -> None:
        self.invocation, self.launcher_path = invocation, launcher_path
        self.builds = builds  # the baseline, production, and any challenger
        self.is_threaded, self.is_journaling = is_threaded, is_journaling
        self.max_input_bytes = max_input_bytes  # 0 if no input is to be saved


def find_state_directories(scratch: Path, key: str = "") -> list[StateDirectory]:
    """Returns the state directories of the program with `key`, or of all programs."""
    paths = (scratch / "programs").glob("*/setup")
    return [StateDirectory(path.parent) for path in paths if path.parent.name.startswith(key)]


class StateDirectory:
    """The files of one program, under one set of settings, on one host."""

    def __init__(self, path: str | Path) -> None:
        self.root = root = os.fspath(path)  # a run uses strings, since `pathlib` is slow to import
        self.temporary_root = f"{root}/tmp"
        self._pool, self._notices = f"{root}/pool", f"{root}/notices"
        self._journal, self._deployment = f"{root}/journal", f"{root}/deployment.marshal"
        self._sample_request = f"{root}/sample-request"

    @property
    def path(self) -> Path:
        return Path(self.root)

    @property
    def pool(self) -> Path:
        return Path(self._pool)

    @property
    def temporary(self) -> Path:
        return Path(self.temporary_root)

    def create_directories(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for directory in (self.pool, self.temporary, Path(self._notices), self.path / "bin"):
            directory.mkdir(mode=0o700, exist_ok=True)

    def read_state(self) -> DeploymentState | None:
        """Returns the published state, or None if the program has to be set up."""
        try:
            with open(self._deployment, "rb", buffering=0) as file:
                invocation, launcher_path, builds, *rest = marshal.loads(file.read())
            state = DeploymentState(
                Invocation(*invocation), launcher_path, [DeployedBuild(*b) for b in builds], *rest
            )
        except OSError, EOFError, ValueError, TypeError:
            return None
        is_installed = os.access(state.builds[0].path, os.X_OK) and os.access(
            launcher_path, os.X_OK
        )
        return state if is_installed else None

    def write_state(self, state: DeploymentState) -> None:
        builds = [[*vars(build).values()] for build in state.builds]
        fields = vars(state) | {"invocation": state.invocation.arguments, "builds": builds}
        write_atomically(Path(self._deployment), marshal.dumps([*fields.values()]))

    def mark_crashed(self, build: DeployedBuild) -> None:
        """Stops all runs on this host from using `build`."""
        build.crash_marker.touch()
        os.utime(self.root)

    def expire_state(self) -> None:
        """Makes the next run read the store again, and stops a running tuner from publishing."""
        write_atomically(self.path / "expired", os.urandom(8))
        Path(self._deployment).unlink(missing_ok=True)

    def read_generation(self) -> bytes:
        """Returns a value that changes with each `expire_state`."""
        with suppress(FileNotFoundError):
            return (self.path / "expired").read_bytes()
        return b""

    def open_journal(self) -> Journal:
        return Journal(self._journal)

    def append_entry(self, entry: JournalEntry) -> None:
        """Appends `entry` to the journal, and starts the tuner if it is due."""
        with closing(self.open_journal()) as journal:
            self.record_run(journal, entry, self.read_schedule())

    def record_run(
        self, journal: Journal, entry: JournalEntry, schedule: tuple[float, float]
    ) -> None:
        """Does `append_entry` with an open `journal` and an earlier result of `read_schedule`."""
        total_seconds, has_filled = journal.append_entry(entry)
        if (
            entry.fault
            or has_filled
            or (_is_due(schedule, total_seconds) and _is_due(self.read_schedule(), total_seconds))
        ):
            self._start_tuner(total_seconds)

    def take_journal(self) -> list[JournalEntry]:
        """Returns the entries of the journal, and deletes it."""
        with closing(self.open_journal()) as journal:
            return journal.take_entries()

    @property
    def has_pending_runs(self) -> bool:
        return os.path.exists(self._journal)

    def schedule_tuner(self, run_seconds: float, wall_seconds: float) -> None:
        """Makes the tuner due after `run_seconds` in the journal, or `wall_seconds` from now."""
        write_atomically(
            self.path / "schedule", f"{run_seconds} {time.time() + wall_seconds}".encode()
        )

    def advance_schedule(self, run_seconds: float) -> None:
        """Accounts for `run_seconds` that were taken from the journal without any tuning."""
        seconds, deadline = self.read_schedule()
        self.schedule_tuner(seconds - run_seconds, deadline - time.time())

    def list_inputs(self) -> list[ProgramInput]:
        """Returns the inputs in the pool, the newest first."""
        return [ProgramInput(self.pool / name, *name.split("~")[1:]) for name in self._list_pool()]

    def list_input_sizes(self) -> list[int]:
        """Returns the size in bytes of each input in the pool."""
        sizes = []
        for name in self._list_pool():
            try:
                sizes.append(os.stat(f"{self._pool}/{name}").st_size)
            except FileNotFoundError:  # another run has replaced it
                pass
        return sizes

    def add_input(self, path: str | Path, input_suffix: str, output_suffix: str) -> None:
        """Moves the file at `path` into the pool, replacing the oldest input."""
        name = f"{time.time_ns():020d}{os.urandom(4).hex()}~{input_suffix}~{output_suffix}"
        os.replace(path, f"{self._pool}/{name}")
        self.trim_pool(POOL_SIZE)

    def trim_pool(self, max_count: int) -> None:
        """Deletes all but the newest `max_count` inputs."""
        names = self._list_pool()
        for name in names[max_count:]:
            _try_unlink(f"{self._pool}/{name}")
        if names:
            os.utime(self.root)

    def request_sample(self) -> None:
        """Asks the next run, in any process, to add its input to the pool."""
        os.close(os.open(self._sample_request, os.O_WRONLY | os.O_CREAT, 0o600))

    @property
    def has_sample_request(self) -> bool:
        return os.access(self._sample_request, os.F_OK)

    def take_sample_request(self) -> bool:
        """Returns True to one caller for each request."""
        return _try_unlink(self._sample_request)

    def add_notice(self, text: str) -> None:
        """Saves a warning for one later run to print, since the tuner has no terminal."""
        name = f"{zlib.crc32(text.encode()):08x}"
        if not os.path.exists(f"{self._notices}/{name}.printed"):
            write_atomically(Path(self._notices, f"{name}.new"), text.encode())
            os.utime(self.root)

    def take_notices(self) -> list[str]:
        """Returns the warnings that no run has printed yet."""
        texts = []
        try:
            for name in os.listdir(self._notices):
                if name.endswith(".new"):
                    path = Path(self._notices, name)
                    texts.append(path.rename(path.with_suffix(".printed")).read_text("utf-8"))
        except OSError:
            pass
        return texts

    def acquire_lock(
        self, name: str = "tuner", blocking: bool = False
    ) -> AbstractContextManager[int | None]:
        """Returns a context that yields the lock's descriptor, or None if it is held elsewhere."""
        return lock_file(self.path / f"{name}.lock", blocking)

    def read_schedule(self) -> tuple[float, float]:
        """Returns the running time in the journal, and the Unix time, at which the tuner is due."""
        try:
            with open(f"{self.root}/schedule", "rb", buffering=0) as file:
                seconds, deadline = file.read().split()
            return float(seconds), float(deadline)
        except OSError, ValueError:
            return 0.0, 0.0

    def _list_pool(self) -> list[str]:
        try:
            names = os.listdir(self._pool)
        except OSError:
            return []
        return sorted((name for name in names if name[0].isdigit()), reverse=True)

    def _start_tuner(self, total_seconds: float) -> None:
        """Starts the background tuner, unless one is running."""
        with self.acquire_lock() as descriptor:
            if descriptor is None:
                return
            # If the tuner dies, it is restarted with exponential backoff.
            self.schedule_tuner(2 * total_seconds + 60, _RETRY_SECONDS)
            log_arguments = (
                str(self.path / "tuner.log"),
                os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
                0o600,
            )
            actions = [
                (os.POSIX_SPAWN_DUP2, descriptor, LOCK_DESCRIPTOR),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, *log_arguments),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ]
            tuner_argv = [sys.executable, "-P", "-m", "iodc_spark.programs", str(self.path)]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            # The shell ends at once, so the tuner is not the caller's child.
            command = ["/bin/sh", "-c", '"$@" &', "sh", *tuner_argv]
            shell = os.posix_spawn(
                command[0], command, environment, file_actions=actions, setpgroup=0
            )
            os.waitpid(shell, 0)


def _is_due(schedule: tuple[float, float], total_seconds: float) -> bool:
    return total_seconds >= schedule[0] or time.time() > schedule[1]


def _try_unlink(path: str) -> bool:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True
