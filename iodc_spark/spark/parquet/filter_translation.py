"""Translates a condition that Spark has resolved and optimized to a `Predicate`."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyarrow import types
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from iodc_spark.errors import ColumnError
from iodc_spark.spark.parquet.catalyst import (
    JvmObject,
    evaluate_literals,
    get_data_type,
    get_sql_class,
    to_sequence,
    transfer_values,
)
from iodc_spark.spark.parquet.predicate import (
    And,
    ColumnReference,
    Comparison,
    ComparisonOperator,
    Constant,
    IsIn,
    IsNull,
    MatchFunction,
    NumericCast,
    Operand,
    Or,
    Predicate,
    SubstringMatch,
)
from iodc_spark.spark.transport import get_arrow_type
from iodc_spark.worker.arrow.arrays import find_field_index

# By Catalyst class: the operator, and whether the operands are swapped.
_COMPARISONS: dict[str, tuple[ComparisonOperator, bool]] = {
    "EqualTo": ("equal", False),
    "LessThan": ("less", False),
    "LessThanOrEqual": ("less_equal", False),
    "GreaterThan": ("less", True),
    "GreaterThanOrEqual": ("less_equal", True),
}
# NOT (a < b) is b <= a, since Spark's order is total.
_NEGATED_OPERATORS: dict[ComparisonOperator, ComparisonOperator] = {
    "equal": "not_equal",
    "less": "less_equal",
    "less_equal": "less",
}
_MATCH_FUNCTIONS: dict[str, MatchFunction] = {
    "StartsWith": "starts_with",
    "EndsWith": "ends_with",
    "Contains": "match_substring",
}
_COMPARABLE_TYPES = (
    T.BooleanType,
    T.NumericType,
    T.BinaryType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
    T.DayTimeIntervalType,
)
_TRUE, _FALSE = And(()), Or(())


class UnsupportedExpressionError(Exception):
    """Only Spark can evaluate the expression exactly."""


class FilterTranslator:
    """Translates conditions on the columns `names`, and records those used in `used_names`."""

    def __init__(self, spark: SparkSession, names: Sequence[str]) -> None:
        self._spark, self._names = spark, names
        self.used_names: set[str] = set()

    def translate_condition(self, condition: JvmObject, is_negated: bool = False) -> Predicate:
        """Returns a predicate that holds where `condition` is true, or false if `is_negated`."""
        match kind := condition.nodeName():
            case "Not":
                return self.translate_condition(condition.child(), not is_negated)
            case "And" | "Or":
                terms = _flatten_terms(condition, kind)
                children = tuple(self.translate_condition(term, is_negated) for term in terms)
                return And(children) if (kind == "And") != is_negated else Or(children)
            case "Literal":
                return _TRUE if condition.value() is (not is_negated) else _FALSE
            case "IsNull" | "IsNotNull":
                operand = self._translate_operand(condition.child())
                return IsNull(operand, (kind == "IsNotNull") != is_negated)
            case "IsNaN":  # false for null
                operand = self._translate_operand(condition.child())
                nan = Constant(pa.array([float("nan")], operand.arrow_type))
                return _create_null_safe_equality(operand, nan, is_negated)
            case "EqualNullSafe":
                return _create_null_safe_equality(*self._translate_pair(condition), is_negated)
            case "In" | "InSet":
                return self._translate_membership(condition, kind, is_negated)
            case _ if kind in _MATCH_FUNCTIONS:
                strings, pattern = self._translate_pair(condition)
                if not isinstance(pattern, Constant):
                    raise UnsupportedExpressionError(kind)
                pattern_bytes = pattern.value.view(pa.binary())[0].as_py()
                return SubstringMatch(_MATCH_FUNCTIONS[kind], strings, pattern_bytes, is_negated)
            case _ if kind in _COMPARISONS:
                operator, is_swapped = _COMPARISONS[kind]
                left, right = self._translate_pair(condition)
                if is_swapped != is_negated:
                    left, right = right, left
                operator = _NEGATED_OPERATORS[operator] if is_negated else operator
                return Comparison(operator, left, right)
        expected = Constant(pa.array([not is_negated]))
        return Comparison("equal", self._translate_operand(condition), expected)

    def _translate_membership(self, condition: JvmObject, kind: str, is_negated: bool) -> Predicate:
        child = condition.children().head()
        _check_comparable(child)
        operand = self._translate_operand(child)
        if kind == "InSet":
            values = transfer_values(self._spark, condition.hset().toList(), child.dataType())
        elif condition.inSetConvertible():  # every element is a literal
            values = evaluate_literals(self._spark, condition.list())
        else:
            raise UnsupportedExpressionError(kind)
        is_never_true = is_negated and values.null_count
        # The result for an empty list depends on a setting. Whether NaN is NOT IN a set that has
        # a null depends on whether Spark generates code.
        if not len(values) or (is_never_true and types.is_floating(values.type)):
            raise UnsupportedExpressionError(kind)
        return _FALSE if is_never_true else IsIn(operand, values.drop_null(), is_negated)

    def _translate_pair(self, expression: JvmObject) -> tuple[Operand, Operand]:
        """Translates the children of a binary expression. At most one of them is a constant."""
        children = expression.left(), expression.right()
        _check_comparable(children[0])  # the analyzer has cast both to one type
        left, right = (
            self._translate_literal(child)
            if child.nodeName() == "Literal"
            else self._translate_operand(child)
            for child in children
        )
        if isinstance(left, Constant) and isinstance(right, Constant):
            raise UnsupportedExpressionError(expression.nodeName())
        return left, right

    def _translate_literal(self, literal: JvmObject) -> Constant:
        value = evaluate_literals(self._spark, to_sequence(self._spark, literal))
        if value.null_count:  # the optimizer removes these, unless its rule is disabled
            raise UnsupportedExpressionError("null")
        return Constant(value)

    def _translate_operand(self, expression: JvmObject) -> ColumnReference | NumericCast:
        match kind := expression.nodeName():
            case "AttributeReference":
                # An attribute's name has the case in which the condition spells it.
                if (index := find_field_index(self._names, expression.name())) is not None:
                    self.used_names.add(self._names[index])
                    return ColumnReference((self._names[index],), _get_arrow_type(expression))
            case "GetStructField":
                parent = self._translate_operand(expression.child())
                assert isinstance(parent, ColumnReference)  # a numeric cast gives no struct
                field = parent.arrow_type[expression.ordinal()]
                return ColumnReference((*parent.path, field.name), field.type)
            case "Cast" if self._is_monotonic_cast(expression):
                child = self._translate_operand(expression.child())
                return NumericCast(child, _get_arrow_type(expression))
        raise UnsupportedExpressionError(kind)

    def _is_monotonic_cast(self, cast: JvmObject) -> bool:
        """Returns whether `cast` is one that `cast_numbers` computes exactly as Spark does."""
        source_type, target_type = get_data_type(cast.child()), get_data_type(cast)
        if not isinstance(source_type, T.NumericType) or not isinstance(target_type, T.NumericType):
            return False
        if isinstance(source_type, T.DecimalType) and not isinstance(target_type, T.DecimalType):
            return isinstance(target_type, T.DoubleType)
        rules = get_sql_class(self._spark, "catalyst.expressions.Cast")
        return bool(rules.canUpCast(cast.child().dataType(), cast.dataType()))


def _flatten_terms(expression: JvmObject, kind: str) -> Iterator[JvmObject]:
    """Yields the operands of a chain of `kind` operators, which may be too deep for recursion."""
    pending = [expression]
    while pending:
        if (term := pending.pop()).nodeName() == kind:
            pending += [term.right(), term.left()]
        else:
            yield term


def _create_null_safe_equality(left: Operand, right: Operand, is_negated: bool) -> Predicate:
    """Expands `left <=> right`, or its negation."""

    def test_null(operand: Operand, is_null: bool) -> Predicate:
        if isinstance(operand, Constant):
            return _FALSE if is_null else _TRUE
        return IsNull(operand, not is_null)

    null_cases = [(True, False), (False, True)] if is_negated else [(True, True)]
    return Or(
        (
            Comparison("not_equal" if is_negated else "equal", left, right),
            *(
                And((test_null(left, is_left_null), test_null(right, is_right_null)))
                for is_left_null, is_right_null in null_cases
            ),
        )
    )


def _check_comparable(expression: JvmObject) -> None:
    """Raises unless Arrow orders the type of `expression` as Spark does, apart from NaN."""
    data_type = get_data_type(expression)
    if not isinstance(data_type, _COMPARABLE_TYPES) and data_type != T.StringType("UTF8_BINARY"):
        raise UnsupportedExpressionError(data_type.simpleString())


def _get_arrow_type(expression: JvmObject) -> pa.DataType:
    data_type = get_data_type(expression)
    try:
        return get_arrow_type(T.StructField("value", data_type))
    except ColumnError:
        raise UnsupportedExpressionError(data_type.simpleString()) from None
