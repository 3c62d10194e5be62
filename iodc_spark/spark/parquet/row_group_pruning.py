"""Selects the row groups of a file that may have a row that satisfies a predicate."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.spark.parquet.column_statistics import (
    Bounds,
    GroupMask,
    create_constant_bounds,
    read_bounds,
)
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.predicate import (
    And,
    ColumnReference,
    Comparison,
    ComparisonOperator,
    Constant,
    IsIn,
    IsNull,
    NumericCast,
    Operand,
    Or,
    Predicate,
    SubstringMatch,
    cast_numbers,
    compare_values,
    contains_nan,
    select_field,
)
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions


class RowGroupPruner:
    """Tests predicates against the statistics of all row groups of one file.

    `constants` has the one value of each column that is not stored in the file, by name.
    """

    def __init__(
        self, source: ParquetSource, options: ParquetReadOptions, constants: Mapping[str, pa.Array]
    ) -> None:
        self._source, self._options, self._constants = source, options, constants
        self._group_count: int = source.metadata.num_row_groups
        self._column_bounds: dict[tuple[str, ...], Bounds] = {}

    def find_candidate_groups(self, predicate: Predicate) -> set[int]:
        """Returns the indexes of the row groups whose statistics do not exclude a match."""
        return set(np.flatnonzero(self._may_match(predicate)).tolist())

    def _may_match(self, predicate: Predicate) -> GroupMask:
        match predicate:
            case And(children) | Or(children):
                masks = np.array([self._may_match(child) for child in children], np.bool_)
                masks = masks.reshape(len(children), self._group_count)
                return np.asarray(masks.all(0) if isinstance(predicate, And) else masks.any(0))
            case Comparison(operator, left_operand, right_operand):
                left, right = self._get_bounds(left_operand), self._get_bounds(right_operand)
                may_hold = _may_compare(operator, left, right)
                return left.may_have_value & right.may_have_value & may_hold
        bounds = self._get_bounds(predicate.operand)
        match predicate:
            case IsNull(is_negated=False):
                return bounds.may_have_null
            case IsIn(values=values, is_negated=False):
                return bounds.may_have_value & _may_contain(bounds, values)
            case SubstringMatch("starts_with", pattern=prefix, is_negated=False):
                return bounds.may_have_value & _may_start_with(bounds, prefix)
        return bounds.may_have_value

    def _get_bounds(self, operand: Operand) -> Bounds:
        match operand:
            case Constant(value):
                return create_constant_bounds(value, self._group_count)
            case NumericCast(child, arrow_type):
                bounds = self._get_bounds(child)
                return bounds._replace(
                    lower=cast_numbers(bounds.lower, arrow_type),
                    upper=cast_numbers(bounds.upper, arrow_type),
                )
            case ColumnReference((name, *field_names)) if name in self._constants:
                value = select_field(self._constants[name], field_names)
                return create_constant_bounds(value, self._group_count)
        if operand.path not in self._column_bounds:
            self._column_bounds[operand.path] = read_bounds(self._source, self._options, operand)
        return self._column_bounds[operand.path]


def _may_compare(operator: ComparisonOperator, left: Bounds, right: Bounds) -> GroupMask:
    """Returns whether `operator` may hold for some pair of values within `left` and `right`."""
    if operator == "not_equal":
        return _may_compare("less", left, right) | _may_compare("less", right, left)
    if operator != "equal":
        return _to_mask(compare_values(operator, left.lower, right.upper)) | right.may_have_nan
    overlaps = _to_mask(compare_values("less_equal", left.lower, right.upper))
    overlaps = overlaps & _to_mask(compare_values("less_equal", right.lower, left.upper))
    return overlaps | (left.may_have_nan and right.may_have_nan)


def _may_contain(bounds: Bounds, values: pa.Array) -> GroupMask:
    """Returns whether one of `values` may be within each group's bounds."""
    if bounds.may_have_nan and contains_nan(values):
        return bounds.may_have_value
    return np.array(
        [
            not (lower.is_valid and upper.is_valid)
            or pc.and_(pc.less_equal(lower, values), pc.less_equal(values, upper)).true_count > 0
            for lower, upper in zip(bounds.lower, bounds.upper, strict=True)
        ],
        np.bool_,
    )


def _may_start_with(bounds: Bounds, prefix: bytes) -> GroupMask:
    """Returns whether a string that starts with `prefix` may be within each group's bounds."""
    lower, upper = bounds.lower.view(pa.binary()), bounds.upper.view(pa.binary())
    is_lower_in_range = pc.or_(pc.less(lower, prefix), pc.starts_with(lower, prefix))
    return _to_mask(pc.and_(is_lower_in_range, pc.less_equal(prefix, upper)))


def _to_mask(result: pa.BooleanArray) -> GroupMask:
    """Converts a test of bounds. It is null for an unknown bound, which excludes nothing."""
    return np.asarray(result.fill_null(True), np.bool_)
