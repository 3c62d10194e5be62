"""The locations that the per-user scratch directory may have."""

import os
lazy from collections.abc import Iterator


def iterate_scratch_candidates(setting: str) -> Iterator[str]:
    """Yields absolute paths, the preferred first. A `setting` that is not empty gives only one."""
    if setting:
        parents = [os.path.expanduser(setting)]
    else:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        parents = [cache, os.environ.get("TMPDIR") or "/tmp", ""]
    for parent in parents:
        root = "" if os.path.isabs(parent) else os.getcwd()
        yield os.path.join(root, parent, f"iodc-{os.getuid()}")


def check_private_directory(directory: str) -> None:
    """Raises `OSError` unless only this user has access to `directory`."""
    status = os.lstat(directory)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise OSError("it is a symbolic link, or open to other users")
