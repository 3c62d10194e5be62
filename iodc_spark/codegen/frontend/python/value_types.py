"""The type lattice: a set of kinds, with what is known of the contents of containers."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, reduce
from typing import Any, NamedTuple

# The class of each kind, in the order of `py_tag` in `native/include/iodc_python.h`.
KINDS = {
    "None": "types.NoneType",
    "bool": "builtins.bool",
    "int": "builtins.int",
    "float": "builtins.float",
    "unbound": "",
    "date": "datetime.date",
    "datetime": "datetime.datetime",
    "time": "datetime.time",
    "timedelta": "datetime.timedelta",
    "timezone": "datetime.timezone",
    "np_bool": "numpy.bool",
    "np_int32": "numpy.int32",
    "np_int64": "numpy.int64",
    "np_float32": "numpy.float32",
    "np_float64": "numpy.float64",
    "type": "builtins.type",
    "str": "builtins.str",
    "bytes": "builtins.bytes",
    "bigint": "builtins.int",
    "decimal": "decimal.Decimal",
    "pattern": "re.Pattern",
    "uuid": "uuid.UUID",
    "tuple": "builtins.tuple",
    "row": "pyspark.sql.types.Row",
    "namedtuple": "builtins.tuple",
    "iterator": "",
    "list": "builtins.list",
    "dict": "builtins.dict",
    "defaultdict": "collections.defaultdict",
    "counter": "collections.Counter",
    "ordereddict": "collections.OrderedDict",
    "dict_keys": "_collections_abc.dict_keys",
    "dict_values": "_collections_abc.dict_values",
    "dict_items": "_collections_abc.dict_items",
    "set": "builtins.set",
    "frozenset": "builtins.frozenset",
    "match": "re.Match",
    "hash": "_hashlib.HASH",
    "ndarray": "numpy.ndarray",
    "dense_vector": "pyspark.ml.linalg.DenseVector",
    "sparse_vector": "pyspark.ml.linalg.SparseVector",
    "exception": "builtins.BaseException",
    "method": "",
    # These exist only unboxed, and have no tag.
    "char": "builtins.str",  # one code point
    "uint": "builtins.int",  # from 0 to 2**64 - 1
    "wide": "builtins.int",  # an intermediate result in 128 bits
}
TAGS = {name: tag for tag, name in enumerate(KINDS)}
# In the order of `py_exception_class`, from 1.
EXCEPTION_CLASSES = {
    "PY_TYPE_ERROR": "builtins.TypeError",
    "PY_VALUE_ERROR": "builtins.ValueError",
    "PY_INDEX_ERROR": "builtins.IndexError",
    "PY_KEY_ERROR": "builtins.KeyError",
    "PY_ATTRIBUTE_ERROR": "builtins.AttributeError",
    "PY_ZERO_DIVISION_ERROR": "builtins.ZeroDivisionError",
    "PY_OVERFLOW_ERROR": "builtins.OverflowError",
    "PY_STOP_ITERATION": "builtins.StopIteration",
    "PY_UNBOUND_LOCAL_ERROR": "builtins.UnboundLocalError",
    "PY_UNICODE_DECODE_ERROR": "builtins.UnicodeDecodeError",
    "PY_UNICODE_ENCODE_ERROR": "builtins.UnicodeEncodeError",
    "PY_JSON_DECODE_ERROR": "json.JSONDecodeError",
    "PY_BINASCII_ERROR": "binascii.Error",
    "PY_INVALID_OPERATION": "decimal.InvalidOperation",
    "PY_DIVISION_BY_ZERO": "decimal.DivisionByZero",
}


@cache
def get_mask(names: str) -> int:
    """Returns the bit mask of the kinds in `names`, which are separated by spaces."""
    return sum(1 << TAGS[name] for name in set(names.split()))


def list_kinds(mask: int) -> list[str]:
    return [name for name, tag in TAGS.items() if mask >> tag & 1]


NONE, BOOL, INT, FLOAT, UNBOUND = map(get_mask, ("None", "bool", "int", "float", "unbound"))
STR, CHAR, BIGINT, UINT = map(get_mask, ("str", "char", "bigint", "uint"))
TUPLES = get_mask("tuple row namedtuple")
MAPPINGS = get_mask("dict defaultdict counter ordereddict")
SETS, VIEWS = get_mask("set frozenset"), get_mask("dict_keys dict_values dict_items")
CONTAINERS = TUPLES | MAPPINGS | SETS | VIEWS | get_mask("list iterator")
MUTABLE = MAPPINGS | get_mask("list set ndarray dense_vector sparse_vector hash")
OBJECTS = (1 << len(KINDS)) - 1 & ~get_mask("unbound iterator method char uint wide")


def find_loaded_object(path: str) -> Any:
    """Returns the object with the dotted name `path`, or None if its module is not imported."""
    module_name, attributes = path, list[str]()
    while module_name and module_name not in sys.modules:
        module_name, _, attribute = module_name.rpartition(".")
        attributes.insert(0, attribute)
    if not module_name or not attributes:
        return None
    # `getattr` on a package such as NumPy could import a submodule.
    root = vars(sys.modules[module_name]).get(attributes[0])
    return reduce(lambda parent, name: getattr(parent, name, None), attributes[1:], root)


def find_kind_class(kind: str) -> Any:
    """Returns the class of `kind`, or None if no such object can exist in this process."""
    return find_loaded_object(KINDS[kind])


class Representation(Enum):
    """How generated code holds a value. Each value is a C type."""

    BOOL = "bool"
    INT = "int64_t"
    UINT = "uint64_t"
    WIDE = "py_wide"
    FLOAT = "double"
    CHAR = "int32_t"
    SCALAR = "py_scalar"  # a union of None, bool, int and float, which stays in registers
    BOXED = "py_value"


_UNBOXED = {
    BOOL: Representation.BOOL,
    INT: Representation.INT,
    UINT: Representation.UINT,
    get_mask("wide"): Representation.WIDE,
    FLOAT: Representation.FLOAT,
    CHAR: Representation.CHAR,
}


class Type(NamedTuple):
    """The kinds that a value may have. A container's contents are in the `cells` of its kind."""

    mask: int = 0
    cells: frozenset[Cell] = frozenset()

    def join_type(self, other: Type) -> Type:
        """Returns the least type that includes both."""
        if not other.mask or self == other:
            return self
        if not self.mask:
            return other
        return Type(box_mask(self.mask | other.mask), self.cells | other.cells)

    def narrow_kinds(self, mask: int) -> Type:
        """Returns this type without the kinds that are not in `mask`."""
        if not self.mask & ~mask:
            return self
        mask &= self.mask
        return Type(mask, frozenset(cell for cell in self.cells if cell.mask & mask))

    @property
    def representation(self) -> Representation:
        if self.mask in _UNBOXED:
            return _UNBOXED[self.mask]
        is_scalar = not self.mask & ~(NONE | BOOL | INT | FLOAT | UNBOUND)
        return Representation.SCALAR if is_scalar else Representation.BOXED

    def __str__(self) -> str:
        if self.mask & OBJECTS == OBJECTS:
            return "any"
        return " | ".join(list_kinds(self.mask)) or "never"


NEVER = Type()


def box_mask(mask: int) -> int:
    """Returns the tags that values of the kinds in `mask` have once they are boxed."""
    return (
        mask & ~(CHAR | UINT) | (STR if mask & CHAR else 0) | (INT | BIGINT if mask & UINT else 0)
    )


def join_types(types: Iterable[Type]) -> Type:
    return reduce(Type.join_type, types, Type())


@dataclass(eq=False)
class Cell:
    """The contents of the containers that one operation, column or constant creates.

    These types are predictions: containers hold tagged values, and generated code checks the tag of
    each one that it loads. So an alias that inference misses costs a fallback, not a wrong result.
    """

    mask: int
    item: Type = field(default_factory=Type)  # what iteration yields; for a dict, the keys
    value: Type = field(default_factory=Type)  # of a dict
    fields: list[Type] | None = None  # of a tuple whose length is known
    names: tuple[str, ...] | None = None  # of a row's fields
    is_shared: bool = False  # the container is a constant


def list_reachable_cells(value_type: Type) -> set[Cell]:
    """Returns the cells of a type, and of its contents at any depth."""
    cells: set[Cell] = set()
    pending = list(value_type.cells)
    while pending:
        if (cell := pending.pop()) not in cells:
            cells.add(cell)
            pending += cell.item.cells | cell.value.cells
    return cells


def create_container_type(
    kind: str, item: Type, value: Type = NEVER, *, is_shared: bool = False
) -> Type:
    """Returns the type of a list, set or dict of `item`. `value` is that of a dict's values."""
    mask = get_mask(kind)
    return Type(mask, frozenset([Cell(mask, item, value, is_shared=is_shared)]))


def create_record_type(kind: str, fields: Iterable[Type], names: Iterable[str] | None) -> Type:
    """Returns the type of a tuple or a row with these fields."""
    mask, fields = get_mask(kind), list(fields)
    cell = Cell(mask, join_types(fields), fields=fields, names=None if names is None else (*names,))
    return Type(mask, frozenset([cell]))


def _create_recursive_type(mask: int, key: Type | None = None) -> Type:
    sequence, mapping = Cell(mask & CONTAINERS & ~MAPPINGS), Cell(mask & MAPPINGS)
    result = Type(mask, frozenset([sequence, mapping]))
    sequence.item, mapping.item, mapping.value = result, key or result, result
    return result


# The cells of these two never change, since all translations share them.
ANY = _create_recursive_type(OBJECTS)
JSON = _create_recursive_type(get_mask("None bool int bigint float str list dict"), Type(STR))
