"""Divides a table's files into input splits, using only the file sizes.

The files are treated as one byte sequence, which is divided into equal splits. Each task converts
its boundaries to row indexes from the footers. Adjacent tasks compute the same index for a shared
boundary, so each row is read exactly once.
"""

import pickle
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pyarrow import fs

from iodc_spark.store.log import open_location

# Opening a file costs about as much as reading this many bytes.
_OPEN_COST_BYTES = 64 << 10
# A boundary moves by up to this fraction of a split to align with a row group.
_MAX_BOUNDARY_SHIFT = 1 / 32


class ListedFile(NamedTuple):
    """A listed file: its escaped URI, its size in bytes, and its partition values."""

    uri: str
    size: int
    partition_values: tuple[Any, ...]


class FileRange(NamedTuple):
    """The part of a file that is in one split. All three numbers are fractions of the file."""

    file: ListedFile
    start: float
    end: float
    max_shift: float

    def get_row_range(self, group_offsets: Sequence[int]) -> range:
        """Returns the rows. `group_offsets` has each group's first row, then the row count."""
        return range(
            self._find_boundary_row(self.start, group_offsets),
            self._find_boundary_row(self.end, group_offsets),
        )

    def _find_boundary_row(self, fraction: float, group_offsets: Sequence[int]) -> int:
        row_index = round(fraction * group_offsets[-1])
        nearest = min(group_offsets, key=lambda offset: abs(offset - row_index))
        return (
            nearest if abs(nearest - row_index) <= self.max_shift * group_offsets[-1] else row_index
        )


def create_splits(files: Sequence[ListedFile], split_count: int) -> list[bytes]:
    """Returns `split_count` serialized lists of file ranges, of equal total size.

    Every task receives all splits, so they are compressed, and a task decodes only its own.
    """
    total_bytes = sum(file.size + _OPEN_COST_BYTES for file in files)
    splits: list[list[FileRange]] = [[] for _ in range(split_count)]
    offset = 0  # in units of 1 / split_count bytes, so that a split is `total_bytes` units long
    for file in files:
        length = (file.size + _OPEN_COST_BYTES) * split_count
        for index in range(offset // total_bytes, (offset + length - 1) // total_bytes + 1):
            start = max(index * total_bytes - offset, 0)
            end = min((index + 1) * total_bytes - offset, length)
            splits[index].append(
                FileRange(
                    file, start / length, end / length, _MAX_BOUNDARY_SHIFT * total_bytes / length
                )
            )
        offset += length
    return [zlib.compress(pickle.dumps(split), 1) for split in splits]


def decode_split(split: bytes) -> list[FileRange]:
    """Returns the file ranges of one element of the result of `create_splits`."""
    file_ranges: list[FileRange] = pickle.loads(zlib.decompress(split))
    return file_ranges


def resolve_uri(uri: str) -> tuple[fs.FileSystem, str]:
    """Returns the file system and the path of `uri`, which is percent-encoded as Spark lists it."""
    parts = urlsplit(uri)
    filesystem, root = _open_root(f"{parts.scheme}://{parts.netloc}/")
    return filesystem, root.rstrip("/") + unquote(parts.path)


@lru_cache(16)
def _open_root(uri: str) -> tuple[fs.FileSystem, str]:
    return open_location(uri)
