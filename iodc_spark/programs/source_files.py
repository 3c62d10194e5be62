"""The files that a spec's `sources` name."""

import os
from stat import S_ISDIR, S_ISREG
lazy import glob
lazy from collections.abc import Iterator, Sequence
lazy from fnmatch import fnmatchcase

from iodc_spark.errors import ProgramError

MAX_FILE_COUNT = 20_000
_WILDCARDS = frozenset("*?[")
_IGNORED_NAMES = {".git", ".hg", ".svn", "__pycache__"}


def list_source_files(
    directory: str, sources: Sequence[str], exclude: Sequence[str]
) -> dict[str, list[int]]:
    """Returns the stamp of each source file, by its path from `directory`."""
    stamps: dict[str, list[int]] = {}
    visit_count = 0

    def visit_path(name: str) -> Iterator[tuple[str, list[int]]]:
        nonlocal visit_count
        if (visit_count := visit_count + 1) > MAX_FILE_COUNT:
            raise ProgramError(f"`sources` names over {MAX_FILE_COUNT:,} files. Narrow it.")
        base = name.rpartition("/")[2]
        if base in _IGNORED_NAMES or any(
            _matches_pattern(n, p) for p in exclude for n in (name, base)
        ):
            return
        try:
            status = os.stat(path := f"{directory}/{name}")
        except FileNotFoundError:  # a dangling link
            return
        if S_ISREG(status.st_mode):
            yield name, get_stamp(status)
        elif S_ISDIR(status.st_mode):
            for child in sorted(os.listdir(path)):
                yield from visit_path(child if name == "." else f"{name}/{child}")

    for pattern in sources:
        names = _expand_pattern(directory, pattern)
        files = [file for name in sorted(names) for file in visit_path(os.path.normpath(name))]
        if not files:
            raise ProgramError(f"`sources` names {pattern!r}, but {directory} has no such file.")
        stamps.update(files)
    return stamps


def _expand_pattern(directory: str, pattern: str) -> list[str]:
    """Returns the paths from `directory` that the glob `pattern` names."""
    if os.path.lexists(f"{directory}/{pattern}"):
        return [pattern]
    parent, base = os.path.split(pattern)
    if not (_is_suffix_pattern(base) and _WILDCARDS.isdisjoint(parent)):
        return glob.glob(pattern, root_dir=directory, recursive=True)
    path = os.path.join(directory, parent)
    names = os.listdir(path) if os.path.isdir(path) else []
    return [os.path.join(parent, n) for n in names if n[0] != "." and _matches_pattern(n, base)]


def _is_suffix_pattern(pattern: str) -> bool:
    """Returns whether `pattern` has the form `*.c`, which is matched without `glob` or `fnmatch`.

    They import `re`, which would slow down every `iodc run`.
    """
    return pattern.startswith("*") and _WILDCARDS.isdisjoint(pattern[1:])


def _matches_pattern(name: str, pattern: str) -> bool:
    if _WILDCARDS.isdisjoint(pattern):
        return name == pattern
    return name.endswith(pattern[1:]) if _is_suffix_pattern(pattern) else fnmatchcase(name, pattern)


def get_stamp(status: os.stat_result) -> list[int]:
    """Returns the parts of a file's status that change when the file does."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
