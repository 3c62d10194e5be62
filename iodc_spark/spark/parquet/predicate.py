"""The row filter of a scan: a picklable tree that tasks evaluate with Spark's semantics.

Negation is only in the leaves, so a leaf that is null in SQL can be evaluated as false.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.worker.arrow.arrays import get_null_flags, wrap_numbers
from iodc_spark.worker.arrow.input_numbers import round_decimals

type ComparisonOperator = Literal["equal", "not_equal", "less", "less_equal"]
type MatchFunction = Literal["starts_with", "ends_with", "match_substring"]


@dataclass(frozen=True)
class ColumnReference:
    """A column, or a field of a struct: the names from the top level down, and the last's type."""

    path: tuple[str, ...]
    arrow_type: pa.DataType


@dataclass(frozen=True)
class Constant:
    """A literal, as an array of one element: a scalar pickles as a Python value, of less range."""

    value: pa.Array


@dataclass(frozen=True)
class NumericCast:
    """A cast that cannot fail and preserves order."""

    operand: Operand
    arrow_type: pa.DataType


type Operand = ColumnReference | Constant | NumericCast


@dataclass(frozen=True)
class Comparison:
    """Compares two operands of the same type."""

    operator: ComparisonOperator
    left: Operand
    right: Operand


@dataclass(frozen=True)
class IsNull:
    """`IS NULL`, or `IS NOT NULL` if `is_negated`."""

    operand: Operand
    is_negated: bool


@dataclass(frozen=True)
class IsIn:
    """`IN`, or `NOT IN` if `is_negated`. No element of `values` is null."""

    operand: Operand
    values: pa.Array
    is_negated: bool


@dataclass(frozen=True)
class SubstringMatch:
    """Matches the bytes of a string with `pattern`."""

    function: MatchFunction
    operand: Operand
    pattern: bytes
    is_negated: bool


@dataclass(frozen=True)
class And:
    """A conjunction. It is true if it has no children."""

    children: tuple[Predicate, ...]


@dataclass(frozen=True)
class Or:
    """A disjunction. It is false if it has no children."""

    children: tuple[Predicate, ...]


type Predicate = Comparison | IsNull | IsIn | SubstringMatch | And | Or


def evaluate_predicate(
    predicate: Predicate, columns: Mapping[str, pa.Array], row_count: int
) -> pa.BooleanArray:
    """Returns whether each row of `columns` satisfies `predicate`. The result has no nulls."""
    match predicate:
        case And(children) | Or(children):
            is_conjunction = isinstance(predicate, And)
            masks = (evaluate_predicate(child, columns, row_count) for child in children)
            identity = pa.repeat(is_conjunction, row_count)
            return reduce(pc.and_ if is_conjunction else pc.or_, masks, identity)
        case Comparison(operator, left, right):
            operands = _evaluate_operand(left, columns), _evaluate_operand(right, columns)
            return compare_values(operator, *operands).fill_null(False)
        case IsNull(operand):
            mask = _evaluate_operand(operand, columns).is_null()
        case IsIn(operand, values):
            mask = _test_membership(_evaluate_operand(operand, columns), values)
        case SubstringMatch(function, operand, pattern):
            strings = _evaluate_operand(operand, columns).view(pa.binary())
            mask = pc.call_function(function, [strings], pc.MatchSubstringOptions(pattern))
    return (pc.invert(mask) if predicate.is_negated else mask).fill_null(False)


def compare_values(
    operator: ComparisonOperator, left: pa.Array | pa.Scalar, right: pa.Array | pa.Scalar
) -> pa.BooleanArray:
    """Compares in Spark's order, where NaN equals itself and is greatest. Null gives null."""
    if not types.is_floating(left.type):
        return pc.call_function(operator, [left, right])
    is_left_nan, is_right_nan = pc.is_nan(left), pc.is_nan(right)
    match operator:
        case "less":
            return pc.or_(pc.less(left, right), pc.and_not(is_right_nan, is_left_nan))
        case "less_equal":
            return pc.or_(pc.less_equal(left, right), is_right_nan)
    is_equal = pc.or_(pc.equal(left, right), pc.and_(is_left_nan, is_right_nan))
    return is_equal if operator == "equal" else pc.invert(is_equal)


def contains_nan(values: pa.Array) -> bool:
    """Returns whether `values`, of any type, has a NaN."""
    return bool(types.is_floating(values.type) and pc.is_nan(values).true_count)


def cast_numbers(values: pa.Array, target_type: pa.DataType) -> pa.Array:
    """Applies a `NumericCast`. As in Spark, a floating-point result is correctly rounded."""
    source_type = values.type
    if not (types.is_decimal(source_type) and types.is_floating(target_type)):
        return values.cast(target_type, safe=False)
    return wrap_numbers(round_decimals(values, "double"), target_type, get_null_flags(values))


def _evaluate_operand(operand: Operand, columns: Mapping[str, pa.Array]) -> pa.Array | pa.Scalar:
    match operand:
        case Constant(value):
            return value[0]
        case NumericCast(child, arrow_type):
            return cast_numbers(_evaluate_operand(child, columns), arrow_type)
        case ColumnReference(path):
            return select_field(columns[path[0]], path[1:])


def select_field(column: pa.Array, names: Sequence[str]) -> pa.Array:
    """Returns the nested field at `names`, which is null where an enclosing struct is."""
    for name in names:
        column = pc.struct_field(column, column.type.get_field_index(name))
    return column


def _test_membership(column: pa.Array, values: pa.Array) -> pa.BooleanArray:
    """Returns whether each element of `column` is in `values`, or null for a null element."""
    if not types.is_floating(column.type):
        return pc.if_else(column.is_valid(), pc.is_in(column, values), None)
    # `is_in` compares bits. Adding zero normalizes -0.0.
    zero = pa.scalar(0, column.type)
    is_member = pc.is_in(pc.add(column, zero), pc.add(values, zero))
    return pc.if_else(pc.is_nan(column), contains_nan(values), is_member)
