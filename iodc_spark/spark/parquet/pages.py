"""Reads the pages of a column chunk: parses headers, verifies checksums and decompresses."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng  # its CRC is several times faster than zlib's

from iodc_spark.spark.parquet.thrift import ThriftReader

# Pages stream through a buffer of this size for each column, however large a row group is.
BUFFER_BYTES = 1 << 20
# `pyarrow.Codec` does not return the decompressed size. Only for these can it be verified.
CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
# The values of PageType and Encoding in parquet.thrift.
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
# A header's statistics have up to four values, which are numbers in the pages that are read here.
_MAX_HEADER_BYTES = 1 << 10
_LEVEL_LENGTH_BYTES = 4


class CorruptPageError(ValueError):
    """The pages of a column chunk contradict the format or the footer."""


class PageHeader(NamedTuple):
    """The fields of a PageHeader that decoding needs."""

    page_type: int
    header_bytes: int
    uncompressed_bytes: int
    compressed_bytes: int
    checksum: int | None
    value_count: int = 0  # including nulls and empty lists
    encoding: int = PLAIN
    has_rle_levels: bool = True
    level_bytes: tuple[int, int] = (0, 0)  # of a v2 page's repetition and definition levels
    is_compressed: bool = True


class Page(NamedTuple):
    """A decompressed page. A dictionary page has no levels."""

    header: PageHeader
    repetition_levels: memoryview
    definition_levels: memoryview
    values: memoryview


def _parse_header(data: bytes) -> PageHeader:
    """Parses the header at the start of `data`. The numbers are field IDs in parquet.thrift."""
    thrift = ThriftReader(data)
    try:
        fields = thrift.read_integers()
        common = fields[1,], thrift.offset, fields[2,], fields[3,], fields.get((4,))
        if fields[1,] == DATA_PAGE:
            has_rle_levels = fields[5, 3] == fields[5, 4] == RLE
            header = PageHeader(*common, fields[5, 1], fields[5, 2], has_rle_levels)
        elif fields[1,] == DATA_PAGE_V2:
            level_bytes, is_compressed = (fields[8, 6], fields[8, 5]), bool(fields.get((8, 7), 1))
            header = PageHeader(
                *common, fields[8, 1], fields[8, 4], True, level_bytes, is_compressed
            )
        elif fields[1,] == DICTIONARY_PAGE:
            header = PageHeader(*common, fields[7, 1], fields[7, 2])
        else:
            header = PageHeader(*common)
    except LookupError, ValueError, RecursionError:
        raise CorruptPageError("a page header cannot be parsed") from None
    sizes = header.uncompressed_bytes, header.compressed_bytes, header.value_count
    if not all(0 <= size < 1 << 31 for size in (*sizes, *header.level_bytes)):
        raise CorruptPageError("a page header has a size that is out of range")
    return header


def peek_header(stream: pa.NativeFile, offset: int) -> PageHeader | None:
    """Returns the page header at `offset`, or None if it is corrupt, for pyarrow to report."""
    try:
        return _parse_header(stream.read_at(_MAX_HEADER_BYTES, offset))
    except CorruptPageError:
        return None


def read_pages(stream: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """Yields the dictionary and data pages of a chunk that has both kinds of levels.

    The chunk's codec must be in `CODECS`. Raises `CorruptPageError` after the last page.
    """
    # Some writers give a dictionary offset of 0, or none, and point at that page as the first.
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    if not 0 <= start <= start + chunk.total_compressed_size <= stream.size():
        raise CorruptPageError("the column chunk is outside the file")
    reader = _BufferedRange(stream, start, chunk.total_compressed_size)
    codec = None if chunk.compression == "UNCOMPRESSED" else pa.Codec(chunk.compression)
    while header_data := bytes(reader.peek_bytes(_MAX_HEADER_BYTES)):
        header = _parse_header(header_data)
        body = reader.read_bytes(header.header_bytes + header.compressed_bytes)
        if header.page_type in (DATA_PAGE, DATA_PAGE_V2, DICTIONARY_PAGE):
            yield _open_page(header, body[header.header_bytes :], codec)
    raise CorruptPageError("the pages have fewer values than the footer gives")


def _open_page(header: PageHeader, body: memoryview, codec: pa.Codec | None) -> Page:
    if header.checksum is not None and zlib_ng.crc32(body) != header.checksum & 0xFFFFFFFF:
        raise CorruptPageError("a page does not match its CRC checksum")
    # The levels of a v2 page precede the compressed part, and those of a v1 page are inside it.
    repetition_levels, body = _split_bytes(body, header.level_bytes[0])
    definition_levels, body = _split_bytes(body, header.level_bytes[1])
    size = header.uncompressed_bytes - sum(header.level_bytes)
    if codec and header.is_compressed:
        body = _decompress_body(body, size, codec)
    if header.page_type == DATA_PAGE:
        repetition_levels, body = _split_levels(body)
        definition_levels, body = _split_levels(body)
    return Page(header, repetition_levels, definition_levels, body)


def _decompress_body(body: memoryview, size: int, codec: pa.Codec) -> memoryview:
    """Returns `body` decompressed. It must have `size` bytes, or some would be uninitialized."""
    if not size:  # a v2 page of nulls, whose body may be empty instead of a compressed stream
        return body[:0]
    # Arrow verifies the size for Zstandard. A Snappy stream starts with it, in up to 5 bytes.
    if size < 0 or (
        codec.name == "snappy" and ThriftReader(bytes(body[:5]) + b"\0").read_varint() != size
    ):
        raise CorruptPageError("a page's decompressed size differs from that in its header")
    try:
        return memoryview(codec.decompress(body, size)).cast("B")
    except (OSError, pa.ArrowInvalid) as error:
        raise CorruptPageError(f"a page cannot be decompressed: {error}".rstrip(".")) from None


def _split_levels(body: memoryview) -> tuple[memoryview, memoryview]:
    length, body = _split_bytes(body, _LEVEL_LENGTH_BYTES)
    return _split_bytes(body, int.from_bytes(length, "little"))


def _split_bytes(body: memoryview, size: int) -> tuple[memoryview, memoryview]:
    if size > len(body):
        raise CorruptPageError("a page's levels are longer than the page")
    return body[:size], body[size:]


class _BufferedRange:
    """Reads a byte range sequentially, and returns views of its buffer instead of copies."""

    def __init__(self, stream: pa.NativeFile, start: int, size: int) -> None:
        self._stream, self._unread_bytes = stream.get_stream(start, size), size
        self._buffered = memoryview(b"")

    def peek_bytes(self, size: int) -> memoryview:
        """Returns the next `size` bytes, or all that remain, without consuming them."""
        buffered_bytes = len(self._buffered)
        if buffered_bytes < size and self._unread_bytes:
            # Including the next header saves a read, and a copy of the page that follows it.
            capacity = max(size + _MAX_HEADER_BYTES, BUFFER_BYTES)
            read_bytes = min(capacity - buffered_bytes, self._unread_bytes)
            buffer = memoryview(pa.allocate_buffer(buffered_bytes + read_bytes)).cast("B")
            buffer[:buffered_bytes] = self._buffered
            if self._stream.readinto(buffer[buffered_bytes:]) != read_bytes:
                raise CorruptPageError("the file ends inside the column chunk")
            self._buffered, self._unread_bytes = buffer, self._unread_bytes - read_bytes
        return self._buffered[:size]

    def read_bytes(self, size: int) -> memoryview:
        """Consumes and returns the next `size` bytes."""
        if size > len(self._buffered) + self._unread_bytes:
            raise CorruptPageError("a page ends after its column chunk")
        data = self.peek_bytes(size)
        self._buffered = self._buffered[size:]
        return data
