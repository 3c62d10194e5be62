"""Detects Delta, Hudi and Iceberg tables, whose directories a scan must not read as Parquet."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress

from pyarrow import fs

from iodc_spark.errors import ColumnError
from iodc_spark.spark.parquet.splits import ListedFile, resolve_uri
from iodc_spark.store.log import IO_ERRORS

_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
# A directory named `metadata` indicates Iceberg only if it contains such a file.
_ICEBERG_FILE_PATTERN = re.compile(
    r"version-hint\.text|(v\d+|\d+-[-\w]+)(\.gz)?\.metadata\.json(\.gz)?"
)


def reject_table_formats(files: Sequence[ListedFile]) -> None:
    """Raises `ColumnError` if one of `files` is inside a Delta, Hudi or Iceberg table.

    The directory of such a table also contains deleted and uncommitted files.
    """
    roots = {re.sub(r"(/[^/]+=[^/]*)*/[^/]*$", "/", file.uri) for file in files}
    directories = {root[: slash.end()] for root in roots for slash in re.finditer("/", root)}
    for directory, marker in itertools.product(sorted(directories), _TABLE_FORMATS):
        if not directory.endswith((":/", "://")) and _has_marker(directory, marker):
            raise ColumnError(
                f"scan_parquet: {directory} has {marker}, so it is a table in the"
                f" {_TABLE_FORMATS[marker]} format, whose log determines which files are valid.\n"
                "Read it with that format's Spark source, and pass the DataFrame."
            )


def _has_marker(directory: str, marker: str) -> bool:
    """Returns whether `directory` contains the metadata directory `marker` of a table format."""
    with suppress(*IO_ERRORS):  # a directory above the table may be unreadable
        filesystem, path = resolve_uri(directory + marker)
        if _TABLE_FORMATS[marker] != "Iceberg":
            return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)
        entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return any(_ICEBERG_FILE_PATTERN.fullmatch(entry.base_name) for entry in entries)
    return False
