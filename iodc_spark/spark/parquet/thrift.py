"""Reads Thrift's compact protocol, in which Parquet stores its footer and its page headers."""

from collections.abc import Iterator

# The protocol's type codes.
_TRUE, _FALSE, _BYTE, _I16, I32, _I64, _BINARY, _STRUCT = 1, 2, 3, 4, 5, 6, 8, 12


class ThriftReader:
    """Finds the boundaries of values in the compact protocol. Raises IndexError past the end."""

    def __init__(self, data: bytes) -> None:
        self._data, self.offset = data, 0

    def iterate_fields(self) -> Iterator[tuple[int, int]]:
        """Yields each field's ID and type code. The caller consumes the value."""
        field_id = 0
        while header := self._read_byte():
            field_id = field_id + (header >> 4) if header >> 4 else self.read_varint() >> 1
            yield field_id, header & 15

    def read_struct(self) -> dict[int, tuple[int, bytes]]:
        """Returns the type code and the encoded value of each field, by ID."""
        fields = {}
        for field_id, type_code in self.iterate_fields():
            start = self.offset
            self.skip_value(type_code)
            fields[field_id] = type_code, self._data[start : self.offset]
        return fields

    def read_integers(self) -> dict[tuple[int, ...], int]:
        """Returns the 32-bit integers and booleans of a struct, by their paths of field IDs."""
        integers: dict[tuple[int, ...], int] = {}
        for field_id, type_code in self.iterate_fields():
            if type_code == I32:
                zigzag = self.read_varint()
                integers[field_id,] = (zigzag >> 1) ^ -(zigzag & 1)
            elif type_code in (_TRUE, _FALSE):
                integers[field_id,] = type_code == _TRUE
            elif type_code == _STRUCT:
                for path, value in self.read_integers().items():
                    integers[field_id, *path] = value
            else:
                self.skip_value(type_code)
        return integers

    def read_list_header(self) -> tuple[int, int]:
        """Returns a list's length and the type code of its elements."""
        length, type_code = divmod(self._read_byte(), 16)
        return self.read_varint() if length == 15 else length, type_code

    def skip_value(self, type_code: int) -> None:
        """Skips one value. Supports the types in a schema and in a page header."""
        if type_code in (_I16, I32, _I64):
            self.read_varint()
        elif type_code == _BINARY:
            length = self.read_varint()
            self.offset += length
        elif type_code == _STRUCT:
            self.read_struct()
        elif type_code == _BYTE:
            self.offset += 1
        elif type_code not in (_TRUE, _FALSE):
            raise ValueError(f"the Parquet metadata has a field of Thrift type {type_code}.")

    def _read_byte(self) -> int:
        self.offset += 1
        return self._data[self.offset - 1]

    def read_varint(self) -> int:
        value = shift = 0
        while (byte := self._read_byte()) & 128:
            value |= (byte & 127) << shift
            shift += 7
        return value | byte << shift
