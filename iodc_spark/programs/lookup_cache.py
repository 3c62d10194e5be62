"""Lets `iodc run` find a state directory without parsing TOML or probing compilers."""

import marshal
import os
import sys
lazy from collections.abc import Iterable, Sequence
lazy from contextlib import suppress
lazy from pathlib import Path

from iodc_spark.errors import IodcError
from iodc_spark.programs.source_files import get_stamp, list_source_files
from iodc_spark.programs.state_directory import StateDirectory
from iodc_spark.system.scratch import check_private_directory, iterate_scratch_candidates
lazy from iodc_spark.system.files import write_atomically
lazy from iodc_spark.toolchain.build_cache import find_scratch_directory

_VARIABLES = ("IODC_", "OMP_", "SPARK_", "XDG_STATE_HOME=", "HOME=", "PATH=", "CC=")
_HASH_MODULUS = (1 << 64) - 59  # a prime


class LookupCache:
    """The entry of one spec in one environment. It is valid until a reboot or a file changes."""

    def __init__(self, spec: str, store: str | None) -> None:
        self._spec = spec if os.path.isabs(spec) else os.path.join(os.getcwd(), spec)
        self._scratch_setting = os.environ.get("IODC_SCRATCH", "").strip()
        pairs = sorted(f"{name}={value}" for name, value in os.environ.items())
        locations = store, os.environ.get("IODC_STORE"), os.environ.get("IODC_SCRATCH")
        has_relative_path = any(
            location and not location.startswith("/") and ":/" not in location
            for location in locations
        )
        with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
            boot_id = file.read()
        self._key = [
            *(self._spec, store, sys.executable, os.getcwd() if has_relative_path else ""),
            *(boot_id, len(os.sched_getaffinity(0))),
            next(iterate_scratch_candidates(self._scratch_setting)),
            *(pair for pair in pairs if pair.startswith(_VARIABLES)),
        ]
        self._name = f"lookups/{int.from_bytes(ascii(self._key).encode()) % _HASH_MODULUS:016x}"
        self._watched: dict[str, list[int] | None] = {}

    def find_state_directory(self) -> StateDirectory | None:
        """Returns the cached state directory, if the entry is still valid."""
        try:
            key, directory, watched, sources, exclude, stamps = marshal.loads(self._read_entry())
            if (
                key == self._key
                and all(_try_get_stamp(path) == stamp for path, stamp in watched.items())
                and list_source_files(os.path.dirname(self._spec), sources, exclude) == stamps
            ):
                return StateDirectory(directory)
        except OSError, EOFError, ValueError, TypeError, IodcError:
            pass
        return None

    def watch_files(self, paths: Iterable[str | Path]) -> None:
        """Makes the entry depend on `paths`. Call it before reading them, to miss no change."""
        for path in (self._spec, __file__, *paths):
            self._watched.setdefault(str(path), _try_get_stamp(path))

    def write_entry(
        self,
        directory: StateDirectory,
        sources: Sequence[str],
        exclude: Sequence[str],
        stamps: dict[str, list[int]],
    ) -> None:
        """Saves the entry, if possible. `stamps` is the listing of the source files."""
        with suppress(OSError, IodcError):
            path = find_scratch_directory(self._scratch_setting) / self._name
            path.parent.mkdir(exist_ok=True)
            entry = self._key, directory.root, self._watched, [*sources], [*exclude], stamps
            write_atomically(path, marshal.dumps(entry))

    def _read_entry(self) -> bytes:
        """Reads the entry from the first private scratch directory that has one."""
        for scratch in iterate_scratch_candidates(self._scratch_setting):
            try:
                check_private_directory(scratch)
                with open(f"{scratch}/{self._name}", "rb", buffering=0) as file:
                    return file.read()
            except OSError:
                pass
        return b""


def _try_get_stamp(path: str | Path) -> list[int] | None:
    try:
        return get_stamp(os.stat(path))
    except OSError:
        return None
