"""The per-user scratch directory, and the content-addressed cache of builds in it."""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import shutil
lazy import tempfile

from iodc_spark.errors import CompileError, ResourceError
from iodc_spark.system.files import lock_file
from iodc_spark.system.scratch import check_private_directory, iterate_scratch_candidates
lazy from iodc_spark.system import subprocess_runner

# An entry used this recently is never evicted, since another process may be about to load it.
_IN_USE_SECONDS = 60
_ABANDONED_SECONDS = 3600
_FILE_LIST = ".manifest"  # an entry's file names, since a temporary-file cleaner may delete some
_MAX_CREATE_ATTEMPTS = 3
_LOCK_POLL_SECONDS = 0.005


def find_scratch_directory(setting: str) -> Path:
    """Returns the first candidate directory that is private to this user and can load code.

    `setting` is the `scratch` setting. If it is not empty, it is the only candidate.
    """
    failures = []
    for directory in map(Path, iterate_scratch_candidates(setting)):
        try:
            _check_scratch_directory(directory)
        except OSError as error:
            failures.append(f"{directory} ({error.strerror or error})")
        else:
            return directory
    raise ResourceError(
        f"No scratch directory is usable for builds: {', '.join(failures)}. Set spark.iodc.scratch"
        " (or IODC_SCRATCH) to a writable directory that is not mounted noexec."
    )


def _check_scratch_directory(directory: Path) -> None:
    """Creates `directory`. Raises `OSError` unless it is private and allows executable mappings."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_private_directory(str(directory))
    path = directory / f"probe-{os.urandom(8).hex()}"
    with path.open("x+b", buffering=0) as file:
        path.unlink()
        file.write(b"\0")
        mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()


class BuildCache:
    """Directories named by a hash of their inputs. Each is published atomically."""

    def __init__(self, scratch_directory: Path, capacity_bytes: int) -> None:
        self.scratch_directory, self.capacity_bytes = scratch_directory, capacity_bytes
        self.root = scratch_directory / "builds"

    def get_or_create(self, key: str, populate: Callable[[Path], object]) -> Path:
        """Returns the directory of the entry `key`.

        On a miss, one process calls `populate` on an empty directory while the others wait.
        """
        entry = self.root / key
        attempt_count = 0
        while not _touch_if_complete(entry):
            if attempt_count == _MAX_CREATE_ATTEMPTS:
                raise ResourceError(
                    f"The scratch directory {self.scratch_directory} was deleted or could not be"
                    f" written during each of {attempt_count} attempts at a build."
                )
            with self.acquire_lock(key, blocking=False) as is_locked:
                if is_locked:
                    attempt_count += 1
                    if not _touch_if_complete(entry):
                        self._publish_entry(entry, populate)
                    self._get_lock_path(key).unlink(missing_ok=True)
                    continue
            # The wait for another process's build counts toward a trial's cost.
            subprocess_runner.check_reservation()
            time.sleep(_LOCK_POLL_SECONDS)
        return entry

    def _publish_entry(self, entry: Path, populate: Callable[[Path], object]) -> None:
        """Creates `entry`, unless the scratch directory is deleted in the meantime."""
        with self.create_work_directory() as work_directory:
            staging_directory = work_directory / "entry"
            try:
                staging_directory.mkdir()
                populate(staging_directory)
                names = [
                    bytes(path.relative_to(staging_directory))
                    for path in staging_directory.rglob("*")
                ]
                (staging_directory / _FILE_LIST).write_bytes(b"\0".join(names))
                _sync_libraries(staging_directory)
                self.root.mkdir(exist_ok=True)
            except CompileError, OSError:
                if staging_directory.exists():
                    raise
                return
            with suppress(OSError):  # only if another process published it first
                if entry.exists() and not _touch_if_complete(entry):
                    entry.rename(work_directory / "incomplete")
                staging_directory.rename(entry)
        with suppress(FileNotFoundError):
            self.evict_entries(self.capacity_bytes)

    @contextmanager
    def create_work_directory(self) -> Iterator[Path]:
        """Yields a temporary directory. If this process is killed, `evict_entries` removes it."""
        self.scratch_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="work-", dir=self.scratch_directory) as directory:
            yield Path(directory)

    @contextmanager
    def acquire_lock(self, name: str, blocking: bool = True) -> Iterator[bool]:
        """Yields whether the host-wide lock `name` was acquired. Process exit releases it."""
        self.scratch_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_file(self._get_lock_path(name), blocking) as descriptor:
            yield descriptor is not None

    def list_entries(self) -> list[tuple[float, int, Path]]:
        """Returns each entry's time of last use, size in bytes and path, least recent first."""
        entries = []
        for entry in self.root.glob("*"):
            with suppress(FileNotFoundError):
                size = sum(path.stat().st_size for path in entry.rglob("*"))
                entries.append((entry.stat().st_mtime, size, entry))
        return sorted(entries)

    def evict_entries(self, capacity_bytes: int, min_age_seconds: float = _IN_USE_SECONDS) -> None:
        """Evicts least recently used entries down to `capacity_bytes`.

        It also removes abandoned work directories. It runs at most once in `min_age_seconds`,
        and keeps the entries that were used within that time.
        """
        timestamp_file, now = self.scratch_directory / "trimmed", time.time()
        with suppress(FileNotFoundError):
            if now - timestamp_file.stat().st_mtime < min_age_seconds:
                return
        timestamp_file.touch()
        entries = self.list_entries()
        excess_bytes = sum(size for _, size, _ in entries) - capacity_bytes
        for last_use_time, size, entry in entries:
            if excess_bytes > 0 and now - last_use_time >= min_age_seconds:
                excess_bytes -= size
                with self.create_work_directory() as work_directory, suppress(FileNotFoundError):
                    entry.rename(work_directory / "entry")  # an atomic removal
        for work_directory in self.scratch_directory.glob("work-*"):
            with suppress(FileNotFoundError):
                if now - work_directory.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(work_directory, ignore_errors=True)

    def _get_lock_path(self, name: str) -> Path:
        return self.scratch_directory / f"{name}.lock"


def _touch_if_complete(entry: Path) -> bool:
    """Marks an entry as used, and returns whether it still has all of its files."""
    try:
        os.utime(entry)
        names = (entry / _FILE_LIST).read_bytes().split(b"\0")
    except FileNotFoundError:
        return False
    prefix = bytes(entry) + b"/"
    return all(os.path.lexists(prefix + name) for name in names)


def _sync_libraries(directory: Path) -> None:
    # Without this, a power failure can leave a published entry whose library is empty.
    for path in directory.glob("*.so"):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
