"""The values of a lanes form. Each consists of atoms, which are C scalars with known ranges."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.model.kernel_spec import PYTHON_LANES_CAPACITY

if TYPE_CHECKING:
    from iodc_spark.codegen.frontend.python.lanes.descriptions import Table
    from iodc_spark.codegen.frontend.python.lanes.memory import Heap, Site

Interval = tuple[int, int]  # both bounds are inclusive

INT32, INT64 = (-(2**31), 2**31 - 1), (-(2**63), 2**63 - 1)
INTEGER_TYPES = {
    "int32_t": INT32,
    "uint32_t": (0, 2**32 - 1),
    "int64_t": INT64,
    "uint64_t": (0, 2**64 - 1),
}
# The sum or the difference of two such integers almost always fits in 32 bits.
NARROW = (1 - 2**30, 2**30 - 1)
CAPACITY = PYTHON_LANES_CAPACITY
MAX_CODE_POINT = 0x10FFFF

BYTES, DICT, LIST, TUPLE = map(vt.get_mask, ("bytes", "dict", "list", "tuple"))
INTEGERS = vt.BOOL | vt.INT | vt.BIGINT
NUMBERS, TEXTS = INTEGERS | vt.FLOAT, vt.STR | BYTES


class UnmodeledError(Exception):
    """The current operation has no lanes form, so a record that reaches it is rerun."""


class Atom(NamedTuple):
    """A C expression without loads. An integer's exact value is from `low` to `high`."""

    text: str
    c_type: str
    low: int = 0
    high: int = 0
    is_wide: bool = False  # it is meant to be large, as a hash is, and so is never narrowed

    @property
    def is_integer(self) -> bool:
        return self.c_type in INTEGER_TYPES or self.c_type == "bool"

    @property
    def constant(self) -> int | None:
        return self.low if self.is_integer and self.low == self.high else None

    @property
    def bounds(self) -> Interval:
        return self.low, self.high

    def is_within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def format_as(self, c_type: str) -> str:
        return self.text if c_type == self.c_type else f"({c_type}){self.text}"


def choose_integer_type(low: int, high: int) -> str:
    """Returns the narrowest C type that holds every integer from `low` to `high`."""
    for c_type, (minimum, maximum) in INTEGER_TYPES.items():
        if minimum <= low and high <= maximum:
            return c_type
    raise UnmodeledError


def create_constant(number: int) -> Atom:
    if type(number) is bool:
        return Atom(str(number).lower(), "bool", int(number), int(number))
    c_type, is_wide = choose_integer_type(number, number), abs(number) > NARROW[1]
    text = f"({c_type}){number % 2**64:#x}ul" if is_wide else str(number)
    return Atom(f"({text})" if number < 0 or is_wide else text, c_type, number, number, is_wide)


def create_condition(text: str) -> Atom:
    return Atom(text, "bool", 0, 1)


ZERO, ONE, FALSE, TRUE = map(create_constant, (0, 1, False, True))


@dataclass(frozen=True, slots=True)
class Value:
    """A Python object of one of the kinds in `mask`.

    Attributes:
        parts: By name. `tag` is needed if there are several kinds. A number has `integer` or
            `real`, and `real` is valid for ints too if it may be a float. A one-character string
            may have `char`. Any other sequence has `start` and `size`, or `fields`.
        memory: What `start` indexes.
        sites: Where the elements may have been allocated.
        owner: The site whose latest list this is known to be. Only such a list can be resized.
        is_view: Whether `start` may be inside an allocation.
        names: The names of the `fields` of a row or a dict, if they are known.
        literal: The string that this is, if the function's code has it.
    """

    mask: int
    parts: Mapping[str, Atom] = field(default_factory=dict)
    fields: tuple[Value, ...] | None = None
    memory: Heap | Table | None = None
    sites: frozenset[Site] = frozenset()
    owner: Site | None = None
    is_view: bool = False
    names: tuple[str, ...] | None = None
    literal: str | None = None

    def __getitem__(self, name: str) -> Atom:
        if name not in self.parts:
            raise UnmodeledError
        return self.parts[name]

    @property
    def tag(self) -> Atom:
        is_known = self.mask.bit_count() == 1
        return create_constant(self.mask.bit_length() - 1) if is_known else self["tag"]

    def is_only(self, mask: int) -> bool:
        return not self.mask & ~mask

    def narrow_kinds(self, mask: int) -> Value:
        """Returns this value where its kind is known to be in `mask`."""
        if self.is_only(mask):
            return self
        if not (mask := mask & self.mask):
            raise UnmodeledError
        if not mask & ~(NUMBERS | vt.NONE | vt.UNBOUND):
            kinds = {"tag": mask, "integer": INTEGERS, "real": vt.FLOAT}
            return Value(mask, {k: v for k, v in self.parts.items() if kinds.get(k, 0) & mask})
        return replace(self, mask=mask)

    def replace_parts(self, **parts: Atom) -> Value:
        return replace(self, parts={**self.parts, **parts})

    def walk_values(self) -> Iterator[Value]:
        """Yields this value and its fields, at any depth."""
        yield self
        for each in self.fields or ():
            yield from each.walk_values()


NONE = Value(vt.NONE)


def create_int(atom: Atom) -> Value:
    """Returns an int, even if `atom` is a condition."""
    if atom.high <= INT64[1]:
        return Value(vt.INT, {"integer": atom})
    tag = f"((int64_t){atom.text} < 0 ? PY_BIGINT : PY_INT)"
    tag_atom = Atom(tag, "int32_t", vt.TAGS["int"], vt.TAGS["bigint"])
    return Value(vt.INT | vt.BIGINT, {"integer": atom, "tag": tag_atom})


def create_bool(atom: Atom) -> Value:
    return Value(vt.BOOL, {"integer": atom})


def create_float(text: str) -> Value:
    return Value(vt.FLOAT, {"real": Atom(text, "double")})


def create_char(atom: Atom) -> Value:
    return Value(vt.STR, {"char": atom})
