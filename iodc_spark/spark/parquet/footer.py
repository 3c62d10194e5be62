"""Opens a Parquet file with an edited footer, so that pyarrow decodes the values that Spark does.

- INT96 columns are declared as 12-byte binaries, which have the same encodings. pyarrow's own
  conversion reads the day and the nanoseconds as unsigned, and Spark writes them signed.
- The stored Arrow schema is hidden. Spark ignores it, and its dictionary types would make the
  decoded size of a batch unpredictable.
"""

from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from iodc_spark.spark.parquet.pages import BUFFER_BYTES, DICTIONARY_PAGE, peek_header
from iodc_spark.spark.parquet.thrift import I32, ThriftReader

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8
_FIRST_READ_BYTES = 64 << 10

# Field IDs in parquet.thrift: FileMetaData.schema, then SchemaElement's type and type_length.
_SCHEMA_ID, _TYPE_ID, _TYPE_LENGTH_ID = 2, 1, 2
# Zigzag encodings of INT96, and of FIXED_LEN_BYTE_ARRAY and its length.
_INT96 = b"\x06"
_FIXED_12_BYTES = {_TYPE_ID: (I32, b"\x0e"), _TYPE_LENGTH_ID: (I32, b"\x18")}


class ParquetSource:
    """An open Parquet file. `int96_leaves` has the indexes of the leaves stored as INT96."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self.stream = stream
        try:
            footer, self.int96_leaves = _redeclare_int96(_read_footer(stream))
        except IndexError, RecursionError:
            raise ValueError("the schema in the Parquet footer is corrupt.") from None
        # Key-value metadata follows the schema and the row groups, so this is the last match.
        footer = b"\x0cARROW:hidden".join(footer.rsplit(b"\x0cARROW:schema", 1))
        trailer = len(footer).to_bytes(4, "little") + _MAGIC
        self.metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer + trailer))
        self.reader = self.open_reader()
        self.leaf_paths: list[list[str]] = self.reader.column_paths
        self._valid_chunks: set[tuple[int, int]] = set()

    @cached_property
    def schema(self) -> pa.Schema:
        """The types that pyarrow decodes the columns to."""
        return self.reader.schema_arrow

    def open_reader(self, dictionary_leaves: list[int] | None = None) -> pq.ParquetReader:
        """Returns a reader that verifies checksums, and keeps `dictionary_leaves` encoded."""
        reader = pq.ParquetReader()
        reader.open(
            self.stream,
            metadata=self.metadata,
            read_dictionary=dictionary_leaves,
            buffer_size=BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        return reader

    def get_chunk(self, group: int, leaf: int) -> pq.ColumnChunkMetaData:
        """Returns a column chunk's metadata. Raises `OSError` if it is invalid."""
        if (group, leaf) not in self._valid_chunks:
            # For invalid metadata, such as an unknown codec, pyarrow's accessors abort the process
            # but its reader raises an error. A batch of 0 rows reads no page.
            next(self.reader.iter_batches(0, [group], [leaf], use_threads=False), None)
            self._valid_chunks.add((group, leaf))
        return self.metadata.row_group(group).column(leaf)

    def find_leaves(self, column_name: str) -> list[int]:
        """Returns the leaf indexes of a top-level column. pyarrow would split a name at dots."""
        return [leaf for leaf, path in enumerate(self.leaf_paths) if path[0] == column_name]

    def count_dictionary_entries(self, chunk: pq.ColumnChunkMetaData) -> int:
        """Reads the count from the dictionary page's header. Returns 0 if it is not found."""
        if not chunk.has_dictionary_page:
            return 0
        header = peek_header(self.stream, chunk.dictionary_page_offset)
        return header.value_count if header and header.page_type == DICTIONARY_PAGE else 0


def _read_footer(stream: pa.NativeFile) -> bytes:
    """Returns the Thrift-encoded file metadata. Raises `ValueError` if there is none."""
    file_size = stream.size()
    tail: bytes = stream.read_at(
        min(file_size, _FIRST_READ_BYTES), max(file_size - _FIRST_READ_BYTES, 0)
    )
    footer_bytes = int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
    if not tail.endswith(_MAGIC) or footer_bytes > file_size:
        raise ValueError(
            "no Parquet footer and magic bytes at the end: the file is corrupt or encrypted."
        )
    if footer_bytes > len(tail):
        tail = stream.read_at(footer_bytes, file_size - footer_bytes)
    return tail[-footer_bytes:-_TRAILER_BYTES]


def _redeclare_int96(footer: bytes) -> tuple[bytes, set[int]]:
    """Returns the edited footer and the indexes of the INT96 leaves. Parses only the schema."""
    thrift = ThriftReader(footer)
    for field_id, type_code in thrift.iterate_fields():
        if field_id == _SCHEMA_ID:
            break
        thrift.skip_value(type_code)
    element_count, _ = thrift.read_list_header()
    parts, int96_leaves, leaf_count = [footer[: thrift.offset]], set(), 0
    for _ in range(element_count):
        start, fields = thrift.offset, thrift.read_struct()
        if fields.get(_TYPE_ID) == (I32, _INT96):
            int96_leaves.add(leaf_count)
            parts.append(_encode_struct(fields | _FIXED_12_BYTES))
        else:
            parts.append(footer[start : thrift.offset])
        leaf_count += _TYPE_ID in fields
    return b"".join([*parts, footer[thrift.offset :]]), int96_leaves


def _encode_struct(fields: dict[int, tuple[int, bytes]]) -> bytes:
    """Encodes a SchemaElement. Its field IDs are below 16, so each header is one byte."""
    encoded, previous_id = bytearray(), 0
    for field_id, (type_code, value) in sorted(fields.items()):
        encoded += bytes([(field_id - previous_id) << 4 | type_code]) + value
        previous_id = field_id
    return bytes(encoded) + b"\0"
