"""Atomic file replacement and advisory file locks."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replaces `path` with `data`, so that a reader sees all of the old content or of the new."""
    temporary = path.with_name(f".iodc-{os.urandom(6).hex()}")
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def try_lock(descriptor: int, blocking: bool = False) -> bool:
    """Takes an exclusive `flock`. Returns False if it is held elsewhere and `blocking` is false."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


@contextmanager
def lock_file(path: Path, blocking: bool = True) -> Iterator[int | None]:
    """Yields the descriptor that holds a lock on `path`, or None if `try_lock` fails.

    The operating system releases the lock when its process dies.
    """
    with path.open("a") as file:
        yield file.fileno() if try_lock(file.fileno(), blocking) else None
