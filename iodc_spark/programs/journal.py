"""The file to which production runs append their times, for the background tuner."""

import fcntl
import os

from iodc_spark.system.records import Record

_TOTAL_WIDTH = 21
_MAX_BYTES = 8 << 20
_CHOICE_SEPARATOR = "\x1f"


class JournalEntry(Record):
    """One production run."""

    def __init__(
        self,
        choices: dict[str, str],
        binary: str,
        speedup: float,
        seconds: float,
        input_bytes: int,
        overhead_seconds: float,
        is_randomized: bool,
        fault: str,
        cpu_seconds: float = 0.0,
    ) -> None:
        self.choices, self.binary, self.speedup = choices, binary, speedup
        self.seconds, self.input_bytes = seconds, input_bytes
        self.overhead_seconds = overhead_seconds
        self.is_randomized = is_randomized  # its build was drawn at random
        self.fault = fault
        self.cpu_seconds = cpu_seconds  # differs from `seconds` only with OpenMP; 0 if not known


class Journal:
    """One thread's handle on a journal, which it keeps open between runs.

    A line has tab-separated fields, with times in integer nanoseconds. It ends with the total
    running time, so that no run reads the whole journal.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def append_entry(self, entry: JournalEntry) -> tuple[float, bool]:
        """Returns the total running time in seconds, and whether `entry` filled the journal."""
        choices = _CHOICE_SEPARATOR.join([*entry.choices, *entry.choices.values()])
        total = nanoseconds = int(entry.seconds * 1e9)
        descriptor, size = self._acquire_lock()
        try:
            previous_total = os.pread(descriptor, _TOTAL_WIDTH - 1, max(size - _TOTAL_WIDTH, 0))
            total += int(previous_total) if previous_total.isdigit() else 0
            line = (
                f"\t{choices}\t{entry.binary}\t{int(entry.speedup * 1e9)}\t{nanoseconds}"
                f"\t{entry.input_bytes}\t{int(entry.overhead_seconds * 1e9)}"
                f"\t{int(entry.is_randomized)}\t{entry.fault}\t{int(entry.cpu_seconds * 1e9)}"
                f"\t{str(total).zfill(_TOTAL_WIDTH - 1)}\n"
            ).encode()
            if size < 2 * _MAX_BYTES:
                os.write(descriptor, line)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        return total / 1e9, size <= _MAX_BYTES < size + len(line)

    def take_entries(self) -> list[JournalEntry]:
        """Returns the entries, and deletes the file."""
        descriptor, size = self._acquire_lock()
        try:
            lines = os.pread(descriptor, size, 0).split(b"\n")
            os.unlink(self._path)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork in another thread may hold a copy
        return [entry for entry in map(_parse_line, lines) if entry]

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _acquire_lock(self) -> tuple[int, int]:
        """Locks the file, and returns its descriptor and its size."""
        while True:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                if (status := os.fstat(self._descriptor)).st_nlink:  # or the tuner has taken it
                    return self._descriptor, status.st_size
            except BaseException:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
                raise
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self.close()


def _parse_line(line: bytes) -> JournalEntry | None:
    """Returns None for a line that a full disk cut short, since its field count is wrong."""
    try:
        _, choices, binary, speedup, seconds, size, overhead, is_randomized, fault, cpu, _ = (
            line.decode().split("\t")
        )
        words = choices.split(_CHOICE_SEPARATOR) if choices else []
        return JournalEntry(
            dict(zip(words[: len(words) // 2], words[len(words) // 2 :], strict=True)),
            binary,
            int(speedup) / 1e9,
            int(seconds) / 1e9,
            int(size),
            int(overhead) / 1e9,
            is_randomized == "1",
            fault,
            int(cpu) / 1e9,
        )
    except ValueError:
        return None
