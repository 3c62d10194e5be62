"""Gives new entries of a POSIX store the owner and mode of its root, regardless of the umask."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def create_file(root: Path, path: Path) -> None:
    """Creates an empty file below `root`, and any missing parent directories."""
    root.mkdir(parents=True, exist_ok=True)
    root_status = root.stat()
    mode = stat.S_IMODE(root_status.st_mode)
    for relative_path in reversed(path.relative_to(root).parents[:-1]):
        with suppress(FileExistsError):
            (root / relative_path).mkdir()
            _set_owner_and_mode(root / relative_path, root_status, mode)
    path.touch(exist_ok=False)
    _set_owner_and_mode(path, root_status, mode & 0o666)


def _set_owner_and_mode(path: Path, root_status: os.stat_result, mode: int) -> None:
    # Through a descriptor, since another user of the store could replace the path with a link.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        with suppress(OSError):  # only the superuser can set the owner, and only a member the group
            owner = root_status.st_uid if os.geteuid() == 0 else -1
            os.fchown(descriptor, owner, root_status.st_gid)
        with suppress(OSError):  # some mounts, such as FAT and SMB, have fixed modes
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)
