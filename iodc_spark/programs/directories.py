"""Temporary directories for users' data, which even a killed process does not leave behind."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# `read` returns when the owner dies and its end of the pipe closes. A program that is dying with
# the owner may still add a file, which fails the first `rm`.
_CLEANER = 'read _; rm -rf -- "$0"* || { sleep 1; chmod -R u+rwX -- "$0"*; rm -rf -- "$0"*; }'


class PrivateDirectories:
    """Creates directories in `parent`. One process removes them all if this process dies."""

    def __init__(self, parent: Path) -> None:
        self._parent, self._prefix = parent.resolve(), f"work-{os.urandom(8).hex()}-"
        self._cleaner: subprocess.Popen[bytes] | None = None

    @contextmanager
    def create_directory(self) -> Iterator[Path]:
        """Yields a directory that is removed when the block ends."""
        if not self._parent.is_dir():
            self._parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._cleaner is None or self._cleaner.poll() is not None:
            self.close()
            self._cleaner = subprocess.Popen(
                ["/bin/sh", "-c", _CLEANER, self._parent / self._prefix],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # so that it survives a signal to the owner's process group
            )
        with tempfile.TemporaryDirectory(prefix=self._prefix, dir=self._parent) as directory:
            yield Path(directory)

    def close(self) -> None:
        """Ends the cleaner process."""
        cleaner, self._cleaner = self._cleaner, None
        if cleaner:
            with cleaner:
                cleaner.kill()


@contextmanager
def create_private_directory(parent: Path) -> Iterator[Path]:
    """Yields a directory that is removed when the block ends, or when this process dies."""
    with closing(PrivateDirectories(parent)) as directories, directories.create_directory() as path:
        yield path
