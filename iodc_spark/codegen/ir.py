"""The vectorizer's intermediate representation (IR): one function with structured control flow.

Expressions have no side effects, jumps go forward, every conversion is explicit, and helper
functions are inlined. A pointer is a 64-bit byte offset. `ir_folding` builds expressions, and
`ir_printer` prints the IR as text.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


@dataclass(frozen=True, eq=False)
class ScalarType:
    """The type of a value. Instances are singletons, compared with `is`."""

    c_name: str
    vector_name: str  # the corresponding vector type in `iodc_lanes.h`
    size: int
    is_signed: bool = False
    is_float: bool = False

    @property
    def limits(self) -> tuple[int, int]:
        """The minimum and maximum of an integer type."""
        minimum = -(1 << 8 * self.size - 1) if self.is_signed else 0
        return minimum, 1 if self is BOOL else minimum + (1 << 8 * self.size) - 1

    def wrap_value(self, value: int) -> int:
        """Returns `value` converted to this integer type, wrapping on overflow."""
        if self is BOOL:
            return int(value != 0)
        bias = 1 << (8 * self.size - 1) if self.is_signed else 0
        return (value + bias) % (1 << 8 * self.size) - bias


# Keyed by size in bytes.
SIGNED = {n: ScalarType(f"int{8 * n}_t", f"iodc_i{8 * n}", n, is_signed=True) for n in (1, 2, 4, 8)}
UNSIGNED = {n: ScalarType(f"uint{8 * n}_t", f"iodc_u{8 * n}", n) for n in (1, 2, 4, 8)}
I8, I32, I64 = SIGNED[1], SIGNED[4], SIGNED[8]
U8, U32, U64 = UNSIGNED[1], UNSIGNED[4], UNSIGNED[8]
F32 = ScalarType("float", "iodc_f32", 4, is_float=True)
F64 = ScalarType("double", "iodc_f64", 8, is_float=True)
# Only within the C front end, which turns each expression of this type into a scalar call.
LONG_DOUBLE = ScalarType("long double", "", 16, is_float=True)
BOOL = ScalarType("_Bool", "iodc_mask", 1)
POINTER = ScalarType("int64_t", "iodc_i64", 8, is_signed=True)


class Storage(Enum):
    """The storage class of a memory object."""

    LOCAL = "local"
    COLUMN = "column"
    OUTPUT = "output"
    STATE = "state"
    UNIFORM = "uniform"  # one object for all records: a constant or a global
    EXTERNAL = "external"  # one object per record, read in place and never transposed


@dataclass(eq=False)
class MemoryObject:
    """An addressable object, such as an array, a struct or an allocation."""

    name: str
    storage: Storage
    size: int | None  # in bytes; None if it is known only at run time
    element_size: int  # of its narrowest scalar member
    base_address: str = ""  # if uniform: a C expression for its address
    dynamic_size: Expr | None = None  # if `size` is None: the size at run time, where known
    may_change: bool = False  # if uniform: whether scalar code may write to it
    is_writable: bool = False  # if uniform: whether the source may write to it or to its original
    is_read_only: bool = False  # if local: whether it is a copy of a constant


@dataclass(frozen=True)
class Const:
    """An integer, Boolean or pointer constant."""

    type: ScalarType
    value: int


@dataclass(frozen=True)
class OpaqueExpr:
    """A uniform value given as C text, such as a floating-point literal."""

    type: ScalarType
    text: str


@dataclass(frozen=True, eq=False)
class Var:
    """A variable that has no address. It may be assigned more than once."""

    type: ScalarType
    name: str


@dataclass(frozen=True)
class Address:
    """A pointer to the first byte of `object`."""

    object: MemoryObject
    type: ScalarType = POINTER


@dataclass(frozen=True)
class Capacity:
    """The number of bytes reserved for a dynamically sized `object`."""

    object: MemoryObject
    type: ScalarType = U64


@dataclass(frozen=True)
class Op:
    """An operation: a C operator, cast, bits (bitcast), select, neg, load, or an exact function."""

    type: ScalarType
    op: str
    args: tuple[Expr, ...]
    alignment: int = 0  # of a load


Expr = Const | OpaqueExpr | Var | Address | Capacity | Op
Body = list["Statement"]


@dataclass(eq=False)
class Assign:
    """Sets `var` to `value`."""

    var: Var
    value: Expr


@dataclass(eq=False)
class Store:
    """Writes `value` to memory at `address`."""

    address: Expr
    value: Expr
    alignment: int
    location: str  # "file:line"
    is_initialization: bool = False  # of a read-only local, within its bounds


@dataclass(eq=False)
class Call:
    """Calls a scalar function that accesses only the memory that `args` point to."""

    result: Var | None
    function: str
    args: tuple[Expr, ...]
    location: str
    reason: str = ""  # why the call is scalarized, for the log
    returns: bool = True
    has_vector_fast_path: bool = False  # `native/libm/` computes the result for most lanes
    written_args: tuple[int, ...] = ()  # the indexes of the pointers that it may write through
    is_vector: bool = False  # it is called once for the group, on interleaved memory


@dataclass(eq=False)
class If:
    """A two-way branch."""

    condition: Expr
    then_body: Body
    else_body: Body = field(default_factory=list)
    is_source_branch: bool = False  # an `if` in the source, as opposed to a loop's exit test
    is_rare: bool = False  # the branches are skipped if no lane takes them, however cheap they are


@dataclass(eq=False)
class Loop:
    """Repeats `body` until it jumps to an enclosing block."""

    body: Body


@dataclass(eq=False)
class Block:
    """A sequence of statements whose end is a jump destination."""

    name: str
    body: Body = field(default_factory=list)


@dataclass(eq=False)
class Jump:
    """Jumps to the end of the enclosing `block`."""

    block: Block


@dataclass(eq=False)
class Declare:
    """Starts the lifetime of a local object."""

    object: MemoryObject


@dataclass(eq=False)
class ScalarFallback:
    """Reruns the whole group of records in the scalar loop. No output has been written yet."""

    reason: str = ""  # for the log; empty if the fallback only enforces a size limit


@dataclass(eq=False)
class Check:
    """Takes the scalar fallback if all of `conditions` hold in some active lane."""

    conditions: tuple[Expr, ...]


@dataclass(eq=False)
class SerialEpilogue:
    """The end of a reduce kernel, which updates the state one record at a time."""

    body: Body
    location: str


_Compound = If | Loop | Block | SerialEpilogue
Statement = Assign | Store | Call | Jump | Declare | ScalarFallback | Check | _Compound


class PartlySpecified(NamedTuple):
    """The result of a function of which C specifies only the sign, or only whether it is 0."""

    has_sign: bool
    function: str
    location: str


@dataclass
class KernelFunction:
    """A kernel with its helpers inlined. The dicts are keyed by slot name."""

    location: str
    body: Body
    create_name: Callable[[str], str]  # returns a unique C identifier with the given stem
    inputs: dict[str, Var] = field(default_factory=dict)  # a scalar, or an array's length
    results: dict[str, Var] = field(default_factory=dict)  # a scalar, or an array's length
    objects: dict[str, MemoryObject] = field(default_factory=dict)
    null_flag: Var | None = None  # set by `iodc_null`
    # Set by `iodc_set_rerun`. If there is one, a failed check too reruns only its own records.
    rerun_flag: Var | None = None
    trip_count_slot: int | None = None  # set by `iodc_sort_by_slot`
    table_definitions: list[str] = field(default_factory=list)  # C for copies of static locals
    # The error to raise if the function has a ScalarFallback: the scalar loop would not see the
    # copy of a writable static local.
    fallback_error: str = ""
    # A source location, a pointer or object written there, and one accessed in no fixed order.
    unsequenced: list[tuple[str, Var | MemoryObject, Var | MemoryObject]] = field(
        default_factory=list
    )
    partly_specified: dict[Var, PartlySpecified] = field(default_factory=dict)


def get_bodies(statement: Statement) -> tuple[Body, ...]:
    """Returns the statement lists that are directly nested in `statement`."""
    if isinstance(statement, If):
        return statement.then_body, statement.else_body
    return (statement.body,) if isinstance(statement, _Compound) else ()


def walk_statements(body: Body) -> Iterator[Statement]:
    """Yields the statements of `body` and all nested ones, in preorder."""
    pending = body[::-1]
    while pending:
        yield (statement := pending.pop())
        for nested_body in reversed(get_bodies(statement)):
            pending += nested_body[::-1]


def get_operands(statement: Statement) -> tuple[Expr, ...]:
    """Returns the expressions that `statement` itself evaluates."""
    if isinstance(statement, Assign):
        return (statement.value,)
    if isinstance(statement, Store):
        return statement.address, statement.value
    if isinstance(statement, If):
        return (statement.condition,)
    if isinstance(statement, Check):
        return statement.conditions
    return statement.args if isinstance(statement, Call) else ()


def walk_expressions(*exprs: Expr) -> Iterator[Expr]:
    """Yields `exprs` and all their subexpressions."""
    pending = list(exprs)
    while pending:
        yield (expr := pending.pop())
        if isinstance(expr, Op):
            pending += expr.args


def find_loads(*exprs: Expr) -> list[Op]:
    """Returns the loads in `exprs`, at any depth."""
    return [expr for expr in walk_expressions(*exprs) if isinstance(expr, Op) and expr.op == "load"]


def may_fault(expr: Op) -> bool:
    """Returns whether `expr` is unsafe to evaluate speculatively."""
    if expr.op in ("/", "%") and not expr.type.is_float:
        return not (isinstance(expr.args[1], Const) and expr.args[1].value > 0)
    is_float_to_integer = expr.op == "cast" and expr.args[0].type.is_float > expr.type.is_float
    return is_float_to_integer or expr.op in ("load", "clz", "ctz", *GROUP_OPERATIONS)


def is_group_exit(statement: Statement) -> bool:
    """Returns whether `statement` ends SIMD execution for the whole group of records."""
    is_noreturn_call = isinstance(statement, Call) and not statement.returns
    return is_noreturn_call or isinstance(statement, ScalarFallback)


GROUP_OPERATIONS = ("group_max", "group_pick")  # these read all active lanes
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
