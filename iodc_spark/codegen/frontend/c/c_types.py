"""C types, with the layout and conversion rules of the LP64 targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from iodc_spark.codegen import ir


class UnsupportedConstructError(Exception):
    """A construct cannot be lowered. The handler adds the source location."""


@dataclass(frozen=True)
class VoidType:
    """`void`. GNU C gives it size 1 for pointer arithmetic."""

    size: int = 1


@dataclass(frozen=True)
class PointerType:
    """A pointer to `pointee`."""

    pointee: CType
    size: int = 8


@dataclass(frozen=True)
class ArrayType:
    """An array. `count` is None if it is incomplete, or has the variable length `dynamic_count`."""

    element: CType
    count: int | None
    dynamic_count: ir.Expr | None = None

    @property
    def size(self) -> int:
        if self.count is None:
            raise UnsupportedConstructError("the size of this array is not a constant")
        return self.count * self.element.size


@dataclass(eq=False)
class RecordType:
    """A struct or union. Each member is its name (None if anonymous), byte offset and type."""

    is_union: bool = False
    members: list[tuple[str | None, int, CType]] = field(default_factory=list)
    is_complete: bool = False
    _unpadded_size: int = 0

    @property
    def size(self) -> int:
        if not self.is_complete:
            raise UnsupportedConstructError("the layout of this struct is not known")
        return _round_up(self._unpadded_size, _get_alignment(self))

    def add_member(self, name: str | None, c_type: CType) -> None:
        """Appends a member at the next aligned offset, or at offset 0 in a union."""
        offset = 0 if self.is_union else _round_up(self._unpadded_size, _get_alignment(c_type))
        self.members.append((name, offset, c_type))
        self._unpadded_size = max(self._unpadded_size, offset + c_type.size)

    def find_member(self, name: str) -> tuple[int, CType] | None:
        """Returns the offset and type of the member `name`, which may be in an anonymous member."""
        for member_name, offset, c_type in self.members:
            if member_name == name:
                return offset, c_type
            if (
                member_name is None
                and isinstance(c_type, RecordType)
                and (nested := c_type.find_member(name))
            ):
                return offset + nested[0], nested[1]
        return None


@dataclass(frozen=True)
class FunctionType:
    """A function, or a pointer that is known to point to the function `name`."""

    name: str = ""
    size: int = 1


CType = ir.ScalarType | VoidType | PointerType | ArrayType | RecordType | FunctionType
VOID = VoidType()
VOID_POINTER = PointerType(VOID)
# By the name that `Slot.element` and `Signature.returns` use.
ELEMENT_TYPES = {
    "bool": ir.BOOL,
    "char": ir.I8,
    **{
        scalar.c_name: scalar
        for scalar in (*ir.SIGNED.values(), *ir.UNSIGNED.values(), ir.F32, ir.F64)
    },
}
_INTEGER_KEYWORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_KEYWORD_TYPES: dict[str, CType] = {
    "void": VOID, "float": ir.F32, "double": ir.F64, "_Bool": ir.BOOL, "bool": ir.BOOL,
}  # fmt: skip


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _get_alignment(c_type: CType) -> int:
    if isinstance(c_type, RecordType):
        return max((_get_alignment(member) for _, _, member in c_type.members), default=1)
    return _get_alignment(c_type.element) if isinstance(c_type, ArrayType) else c_type.size


def get_min_scalar_size(c_type: CType) -> int:
    """Returns the size in bytes of the smallest scalar in `c_type`."""
    if isinstance(c_type, RecordType):
        return min((get_min_scalar_size(member) for _, _, member in c_type.members), default=1)
    return get_min_scalar_size(c_type.element) if isinstance(c_type, ArrayType) else c_type.size


def get_scalar_type(c_type: CType) -> ir.ScalarType:
    """Returns the IR type of a number or pointer. Any other type is an error."""
    if isinstance(c_type, PointerType):
        return ir.POINTER
    if not isinstance(c_type, ir.ScalarType):
        raise UnsupportedConstructError("a number or a pointer was expected here")
    reject_long_double(c_type)
    return c_type


def reject_long_double(c_type: CType) -> None:
    """Raises if `c_type`, which an object or an IR variable is to have, is `long double`."""
    if c_type is ir.LONG_DOUBLE:
        raise UnsupportedConstructError("a `long double` variable has no vector form")


def get_layout_key(c_type: CType) -> object:
    """Returns a key that is equal for compatible types which two files declare separately."""
    if isinstance(c_type, ArrayType):
        return c_type.count, get_layout_key(c_type.element)
    if isinstance(c_type, RecordType):
        return c_type.size, [(start, get_layout_key(member)) for _, start, member in c_type.members]
    return PointerType if isinstance(c_type, PointerType) else c_type


def inherit_count(c_type: CType, definition_type: CType) -> CType:
    """Returns `c_type`, with the length of `definition_type` if both are arrays."""
    if isinstance(c_type, ArrayType) and isinstance(definition_type, ArrayType):
        return ArrayType(c_type.element, definition_type.count)
    return c_type


def iterate_scalars(c_type: CType, offset: int = 0) -> Iterator[tuple[int, ir.ScalarType]]:
    """Yields the offset and type of scalars that cover every byte of `c_type`.

    Unions and padding are covered by unsigned integers.
    """
    if isinstance(c_type, RecordType) and c_type.is_union:
        step = get_min_scalar_size(c_type)
        yield from ((offset + start, ir.UNSIGNED[step]) for start in range(0, c_type.size, step))
    elif isinstance(c_type, RecordType):
        end = 0
        for _, start, member in c_type.members:
            yield from _cover_padding(offset + end, offset + start)
            yield from iterate_scalars(member, offset + start)
            end = start + member.size
        yield from _cover_padding(offset + end, offset + c_type.size)
    elif isinstance(c_type, ArrayType):
        for start in range(0, c_type.size, c_type.element.size or 1):
            yield from iterate_scalars(c_type.element, offset + start)
    else:
        yield offset, ir.U8 if c_type is ir.BOOL else get_scalar_type(c_type)


def _cover_padding(start: int, end: int) -> Iterator[tuple[int, ir.ScalarType]]:
    while start < end:
        size = next(size for size in (4, 2, 1) if start % size == 0 and start + size <= end)
        yield start, ir.UNSIGNED[size]
        start += size


def has_pointers(c_type: CType) -> bool:
    """Returns whether `c_type` is or may contain a pointer."""
    if isinstance(c_type, RecordType):
        return not c_type.is_complete or any(has_pointers(member[2]) for member in c_type.members)
    if isinstance(c_type, ArrayType):
        return has_pointers(c_type.element)
    return isinstance(c_type, PointerType)


def get_member_name(index: int) -> str:
    """Returns the name that `format_declaration` gives the member at `index`."""
    return f"iodc_member{index}"


def format_declaration(c_type: CType, declarator: str) -> str:
    """Returns C that declares `declarator` with the layout of `c_type`. Pointers are integers."""
    if isinstance(c_type, ArrayType):
        return format_declaration(c_type.element, f"{declarator}[{c_type.count}]")
    if isinstance(c_type, RecordType):
        members = "".join(
            f"{format_declaration(member, get_member_name(index))}; "
            for index, (_, _, member) in enumerate(c_type.members)
        )
        return f"{'union' if c_type.is_union else 'struct'} {{ {members}}} {declarator}"
    return f"{get_scalar_type(c_type).c_name} {declarator}"


def parse_basic_type(specifiers: list[str]) -> CType | None:
    """Returns the type that the keywords `specifiers` name, or None for a typedef name."""
    if len(specifiers) == 1 and specifiers[0] in _KEYWORD_TYPES:
        return _KEYWORD_TYPES[specifiers[0]]
    if set(specifiers) <= _INTEGER_KEYWORDS:
        sizes = {"char": 1, "short": 2, "long": 8}
        size = next((size for keyword, size in sizes.items() if keyword in specifiers), 4)
        return (ir.UNSIGNED if "unsigned" in specifiers else ir.SIGNED)[size]
    if sorted(specifiers) == ["double", "long"]:
        return ir.LONG_DOUBLE
    if len(specifiers) > 1 or "int128" in specifiers[0]:
        raise UnsupportedConstructError(f"`{' '.join(specifiers)}` has no vector form")
    return None


def promote_integer(scalar: ir.ScalarType) -> ir.ScalarType:
    """Returns the type of `scalar` after C's integer promotions."""
    return ir.I32 if scalar.size < 4 else scalar


def get_common_type(left: ir.ScalarType, right: ir.ScalarType) -> ir.ScalarType:
    """Returns the result type of C's usual arithmetic conversions."""
    return max(promote_integer(left), promote_integer(right), key=_get_conversion_rank)


def _get_conversion_rank(scalar: ir.ScalarType) -> tuple[bool, int, bool]:
    return scalar.is_float, scalar.size, not scalar.is_signed
