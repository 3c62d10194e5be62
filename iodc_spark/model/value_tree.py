"""A C kernel's arguments and results as trees, and the flat slots that hold their data.

Each number in a tree has a slot of its own: a scalar, or an array if it is inside any array. An
array inside another also has a slot of lengths. So a call frame has no pointers in its data, and
sampling, replay and the vectorizer need to know nothing of structs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from iodc_spark.model.layout import (
    INT128,
    STRINGS,
    Parameter,
    Role,
)


class ValueKind(Enum):
    NUMBER = "number"
    ARRAY = "array"  # including text, whose item is `char`
    STRUCT = "struct"
    STRINGS = "strings"


class Part(Enum):
    """What a slot holds of a value. The value of each member is a suffix of the slot's name."""

    VALUES = ""
    HIGH_BITS = "_high"  # of an __int128
    LENGTHS = "_lengths"
    IS_NULL_POINTER = "_missing"
    SCRATCH = "_scratch"
    CAPACITY = "_capacity"


@dataclass(frozen=True, eq=False)
class Value:
    """A parameter, a struct's member or an array's item, with its companions.

    Attributes:
        label: its name in messages, such as `items.price`.
        path: a C identifier that no other value of the kernel has.
        depth: the number of arrays that contain it.
        is_direct: whether it is a parameter that takes a slot's data as it is.
        children: an array's item, or a struct's members.
    """

    parameter: Parameter
    kind: ValueKind
    role: Role
    label: str
    path: str
    depth: int = 0
    is_direct: bool = False
    children: tuple[Value, ...] = ()
    length: Parameter | None = None
    null: Value | None = None
    nulls: Value | None = None
    scale: Value | None = None

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def item(self) -> Value:
        return self.children[0]

    @property
    def companions(self) -> list[Value]:
        return [each for each in (self.null, self.nulls, self.scale) if each]

    @property
    def is_result(self) -> bool:
        return self.role in (Role.OUTPUT, Role.STATE)

    @property
    def is_text(self) -> bool:
        return self.kind is ValueKind.ARRAY and self.parameter.element == "char"

    @property
    def is_nul_terminated(self) -> bool:
        return self.is_text and not self.length

    @property
    def is_growing(self) -> bool:
        return bool(self.length and self.length.pointer)

    @property
    def is_zero_copy(self) -> bool:
        """Whether it is an input array that points into its item's slot."""
        parameter = self.parameter
        is_array = self.kind in (ValueKind.ARRAY, ValueKind.STRINGS) and not self.is_result
        return is_array and parameter.pointer and parameter.const and parameter.is_plain

    @cached_property
    def parts(self) -> dict[Part, str]:
        """The element type of each of its own slots that has one element for each value."""
        parameter, parts = self.parameter, {}
        if self.kind is ValueKind.STRINGS:
            return {Part.VALUES: STRINGS}
        if self.kind is ValueKind.NUMBER:
            if parameter.element == INT128:
                return {Part.VALUES: "uint64_t", Part.HIGH_BITS: "int64_t"}
            return {Part.VALUES: parameter.element}
        if self.kind is ValueKind.ARRAY and self.depth:
            parts[Part.LENGTHS] = "int64_t"
        is_borrowed = self.is_result and parameter.pointer and not parameter.extent
        if is_borrowed and not self.length and not self.is_direct:
            parts[Part.IS_NULL_POINTER] = "bool"
        return parts

    def get_slot_name(self, part: Part = Part.VALUES) -> str:
        return self.path + part.value

    @property
    def first_slot_name(self) -> str:
        """Of an item: the name of the slot whose length is the number of items in a row."""
        if self.kind is ValueKind.STRUCT:
            return self.children[0].first_slot_name
        return self.get_slot_name(next(iter(self.parts)))

    def walk_nodes(self) -> Iterator[Value]:
        """Yields this value, its descendants and all their companions."""
        yield self
        for node in (*self.children, *self.companions):
            yield from node.walk_nodes()
