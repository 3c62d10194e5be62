"""Decodes Parquet columns that are lists of 32-bit or 64-bit numbers.

pyarrow expands the repetition and definition levels of every element, which is most of its time
for such a column. `native/parquet_lists.c` converts whole runs of levels instead.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from iodc_spark.spark.coalesce import BATCH_BYTES
from iodc_spark.spark.parquet import pages
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.pages import CorruptPageError, Page
lazy from iodc_spark.spark.parquet.list_library import ffi, load_list_library

_ELEMENT_TYPES = {
    "INT32": pa.int32(),
    "INT64": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
}
_ENCODINGS = frozenset(("PLAIN", "PLAIN_DICTIONARY", "RLE", "RLE_DICTIONARY"))
# Each chunk and each page has a fixed cost in Python, so pyarrow is faster for smaller ones.
_MIN_CHUNK_VALUES, _MIN_PAGE_VALUES = 1 << 16, 1 << 13
_MAX_ELEMENT_COUNT = (1 << 31) - 1  # Arrow's offsets have 32 bits
_MAX_INDEX_BITS = 32
# The results of `iodc_decode_lists`, as in `native/parquet_lists.h`.
_ROWS_COMPLETE, _PAGE_CONSUMED, _ELEMENTS_FULL = range(3)
_CORRUPTION_CAUSES = {
    3: "a page has invalid repetition levels",
    4: "a page has invalid definition levels",
    5: "a page has invalid dictionary indexes",
    6: "a page has fewer values than its levels define",
}


def open_list_decoder(
    source: ParquetSource, groups: Sequence[int], leaves: Sequence[int]
) -> ListDecoder | None:
    """Returns a decoder of the column with `leaves` in `groups`, or None to leave it to pyarrow."""
    leaf = leaves[0]
    column = source.metadata.schema[leaf]
    if len(leaves) > 1 or column.max_repetition_level != 1:
        return None
    field = source.schema.field(source.leaf_paths[leaf][0])
    is_supported = (
        pa.types.is_list(field.type)
        and field.type.value_type == _ELEMENT_TYPES.get(column.physical_type)
        and column.max_definition_level == field.nullable + 1 + field.type.value_field.nullable
        and all(_is_supported_chunk(source, source.get_chunk(group, leaf)) for group in groups)
    )
    if not is_supported or load_list_library() is None:
        return None
    return ListDecoder(source, groups, leaf, field)


def _is_supported_chunk(source: ParquetSource, chunk: pq.ColumnChunkMetaData) -> bool:
    if (
        chunk.num_values < _MIN_CHUNK_VALUES
        or chunk.compression not in pages.CODECS
        or not _ENCODINGS.issuperset(chunk.encodings)
    ):
        return False
    header = pages.peek_header(source.stream, chunk.data_page_offset)
    return header is not None and header.has_rle_levels and header.value_count >= _MIN_PAGE_VALUES


class ListDecoder:
    """Reads the rows of one list column, from consecutive row groups."""

    def __init__(
        self, source: ParquetSource, groups: Sequence[int], leaf: int, field: pa.Field
    ) -> None:
        self._field = field
        self._chunks = ((group, _ChunkDecoder(source, group, leaf, field)) for group in groups)
        self._group, self._chunk = next(self._chunks)
        value_count = sum(source.get_chunk(group, leaf).num_values for group in groups)
        row_count = sum(source.metadata.row_group(group).num_rows for group in groups)
        self._mean_length = value_count / row_count

    def read_rows(self, row_count: int) -> pa.ListArray:
        """Returns the next `row_count` rows, which must remain according to the footer."""
        builder = _ListBuilder(self._field.type, row_count, int(row_count * self._mean_length))
        try:
            while missing_rows := row_count - builder.batch.row_count:
                if not self._chunk.remaining_rows:
                    self._group, self._chunk = next(self._chunks)
                self._chunk.append_rows(builder, min(missing_rows, self._chunk.remaining_rows))
        except CorruptPageError as error:
            raise CorruptPageError(
                f"column `{self._field.name}` is corrupt in row group {self._group}: {error}."
            ) from None
        return builder.build_array()


class _ChunkDecoder:
    """Passes the pages of one column chunk to the C decoder, and checks the footer's counts."""

    def __init__(self, source: ParquetSource, group: int, leaf: int, field: pa.Field) -> None:
        chunk = source.get_chunk(group, leaf)
        self.remaining_rows: int = source.metadata.row_group(group).num_rows
        self._unread_values: int = chunk.num_values
        self._pages = pages.read_pages(source.stream, chunk)
        self._library: Any = load_list_library()
        self._state = state = ffi.new("iodc_list_chunk *")
        state.value_bytes = field.type.value_type.byte_width
        state.empty_level = int(field.nullable)
        state.value_level = state.empty_level + 1 + field.type.value_field.nullable
        # These keep alive the memory that `_state` points to.
        self._dictionary: Any = None
        self._sections: list[Any] = []

    def append_rows(self, builder: _ListBuilder, row_count: int) -> None:
        """Appends the next `row_count` rows, at most `remaining_rows`, to `builder`."""
        batch = builder.batch
        batch.row_capacity = batch.row_count + row_count
        self.remaining_rows -= row_count
        while (status := self._library.iodc_decode_lists(self._state, batch)) != _ROWS_COMPLETE:
            if status == _ELEMENTS_FULL:
                builder.grow_elements()
            elif status != _PAGE_CONSUMED:
                raise CorruptPageError(_CORRUPTION_CAUSES[status])
            elif self._unread_values:
                self._load_page(next(self._pages))
            elif self.remaining_rows or batch.row_count < batch.row_capacity:
                raise CorruptPageError("the pages have fewer rows than the footer gives")
            else:
                return
        if not self.remaining_rows:
            raise CorruptPageError("the pages have more rows than the footer gives")

    def _load_page(self, page: Page) -> None:
        if page.header.page_type == pages.DICTIONARY_PAGE:
            self._load_dictionary(page)
            return
        header, state, values, index_bits = page.header, self._state, page.values, 0
        if header.value_count > self._unread_values:
            raise CorruptPageError("the pages have more values than the footer gives")
        is_dictionary_encoded = header.encoding in (pages.PLAIN_DICTIONARY, pages.RLE_DICTIONARY)
        if not header.has_rle_levels or not (
            is_dictionary_encoded or header.encoding == pages.PLAIN
        ):
            raise CorruptPageError("a page has an encoding that the footer does not list")
        if is_dictionary_encoded and values:
            index_bits, values = values[0], values[1:]
        if index_bits > _MAX_INDEX_BITS:
            raise CorruptPageError(f"a page has dictionary indexes of {index_bits} bits")
        sections = page.repetition_levels, page.definition_levels, values
        self._sections = [ffi.from_buffer("uint8_t[]", section) for section in sections]
        bit_widths = 1, state.value_level.bit_length(), index_bits
        state.repetition_levels, state.definition_levels, state.values = (
            ffi.new("iodc_section *", (data, len(data), bit_width))[0]
            for data, bit_width in zip(self._sections, bit_widths, strict=True)
        )
        state.level_count, state.is_dictionary_encoded = header.value_count, is_dictionary_encoded
        self._unread_values -= header.value_count

    def _load_dictionary(self, page: Page) -> None:
        if self._dictionary is not None:
            raise CorruptPageError("there are two dictionary pages")
        if page.header.encoding not in (pages.PLAIN, pages.PLAIN_DICTIONARY):
            raise CorruptPageError("the dictionary page is not plain-encoded")
        if page.header.value_count * self._state.value_bytes > len(page.values):
            raise CorruptPageError("the dictionary page has fewer entries than its header gives")
        self._state.dictionary = self._dictionary = ffi.from_buffer("uint8_t[]", page.values)
        self._state.dictionary_length = page.header.value_count


class _ListBuilder:
    """Owns the buffers that `batch`, an `iodc_list_batch`, points to.

    Plain values are copied too, because they follow the levels at an unaligned address.
    """

    def __init__(self, list_type: pa.ListType, row_count: int, expected_elements: int) -> None:
        self._type, self._value_bytes = list_type, list_type.value_type.byte_width
        self.batch = ffi.new("iodc_list_batch *")
        # Arrow's pool reuses memory, and new NumPy arrays of this size would cause page faults.
        self._offsets = pa.allocate_buffer(4 * (row_count + 1))
        self._elements = pa.allocate_buffer(0, resizable=True)
        self._row_validity = _extend_bitmap(bytearray(), row_count)
        self._element_validity = bytearray()
        self.batch.offsets = ffi.cast("int32_t *", self._offsets.address)
        self.batch.row_validity = ffi.from_buffer("uint8_t[]", self._row_validity)
        capacity = min(expected_elements, BATCH_BYTES // self._value_bytes)
        # The margin avoids a reallocation for most batches of ragged rows.
        self._reserve_elements(capacity + capacity // 8 + 1)

    def grow_elements(self) -> None:
        """Doubles the capacity for elements."""
        if self.batch.element_capacity == _MAX_ELEMENT_COUNT:
            raise ValueError(f"a batch of lists has over {_MAX_ELEMENT_COUNT} elements.")
        self._reserve_elements(min(2 * self.batch.element_capacity, _MAX_ELEMENT_COUNT))

    def _reserve_elements(self, capacity: int) -> None:
        self._elements.resize(capacity * self._value_bytes)
        self._element_validity = _extend_bitmap(self._element_validity, capacity)
        self.batch.element_capacity = capacity
        self.batch.elements = ffi.cast("uint8_t *", self._elements.address)
        self.batch.element_validity = ffi.from_buffer("uint8_t[]", self._element_validity)

    def build_array(self) -> pa.ListArray:
        """Returns the appended rows, without a copy."""
        batch = self.batch
        batch.offsets[batch.row_count] = batch.element_count
        elements = pa.Array.from_buffers(
            self._type.value_type,
            batch.element_count,
            [
                _wrap_bitmap(self._element_validity, batch.element_count, batch.null_element_count),
                self._elements.slice(0, batch.element_count * self._value_bytes),
            ],
            batch.null_element_count,
        )
        validity = _wrap_bitmap(self._row_validity, batch.row_count, batch.null_row_count)
        return pa.Array.from_buffers(
            self._type,
            batch.row_count,
            [validity, self._offsets],
            batch.null_row_count,
            children=[elements],
        )


def _extend_bitmap(bitmap: bytearray, bit_count: int) -> bytearray:
    """Returns a copy of `bitmap` with `bit_count` bits, of which the new ones are set."""
    return bitmap.ljust((bit_count + 7) // 8, b"\xff")


def _wrap_bitmap(bitmap: bytearray, bit_count: int, null_count: int) -> pa.Buffer | None:
    return pa.py_buffer(bitmap).slice(0, (bit_count + 7) // 8) if null_count else None
