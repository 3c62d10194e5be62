"""The type of a column as a tree, and the Arrow buffers that hold its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple


class ColumnKind(Enum):
    """The Arrow types that Spark uses, without their widths."""

    NULL = "null"
    BOOLEAN = "boolean"
    INTEGER = "integer"
    FLOAT = "float"
    DECIMAL = "decimal"  # 128 bits
    STRING = "string"
    BINARY = "binary"
    DATE = "date"  # days
    TIMESTAMP = "timestamp"  # microseconds, in UTC
    TIMESTAMP_NTZ = "timestamp_ntz"  # microseconds
    TIME = "time"  # nanoseconds
    DURATION = "duration"  # microseconds
    LIST = "list"
    MAP = "map"  # its child is the struct of a key and a value
    STRUCT = "struct"
    VECTOR = "vector"  # MLlib's: a struct of `type`, `size`, `indices` and `values`


class BufferRole(Enum):
    """What a buffer holds for each element of its node."""

    VALIDITY = "validity"
    OFFSETS = "offsets"  # into the node's bytes, or into its child
    VALUES = "values"
    BYTES = "bytes"  # of strings


class ColumnBuffer(NamedTuple):
    """One buffer of one node of a column."""

    name: str
    role: BufferRole
    element: str  # a key of `layout.DTYPES`; Arrow stores a `bool` as one bit
    width: int = 1  # the number of elements in one value


@dataclass(frozen=True)
class ColumnType:
    """A node of a column's type. `path` is a C identifier that no other node of a kernel has."""

    kind: ColumnKind
    path: str
    element: str = ""  # the C type of its values, or of its offsets if it has any
    is_nullable: bool = True
    children: tuple[ColumnType, ...] = ()
    field_name: str = ""
    precision: int = 0
    scale: int = 0
    is_strict: bool = False  # of a result: a value that needs any coercion or rounding falls back

    @property
    def is_bytes(self) -> bool:
        return self.kind in (ColumnKind.STRING, ColumnKind.BINARY)

    @property
    def has_offsets(self) -> bool:
        return self.is_bytes or self.kind in (ColumnKind.LIST, ColumnKind.MAP)

    @cached_property
    def buffers(self) -> dict[BufferRole, ColumnBuffer]:
        """This node's own buffers, in Arrow's order. Arrow may omit the validity."""
        shapes = {BufferRole.VALIDITY: ("bool", 1)}
        if self.element:
            role = BufferRole.OFFSETS if self.has_offsets else BufferRole.VALUES
            shapes[role] = self.element, 2 if self.kind is ColumnKind.DECIMAL else 1
        if self.is_bytes:
            shapes[BufferRole.BYTES] = "uint8_t", 1
        return {
            role: ColumnBuffer(f"{self.path}_{role.value}", role, *shape)
            for role, shape in shapes.items()
        }

    def walk_nodes(self) -> Iterator[ColumnType]:
        """Yields this node and its descendants, in preorder."""
        yield self
        for child in self.children:
            yield from child.walk_nodes()

    def list_buffers(self) -> list[ColumnBuffer]:
        """Returns the buffers of the whole tree, in preorder."""
        return [buffer for node in self.walk_nodes() for buffer in node.buffers.values()]
