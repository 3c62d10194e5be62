"""Describes constants by their kinds and magnitudes, on which alone a lanes form may depend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.constants import find_kind
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    DICT,
    INT32,
    INT64,
    LIST,
    NARROW,
    TUPLE,
    Interval,
)

SCALARS = vt.NONE | vt.BOOL | vt.INT | vt.FLOAT
MAX_SEARCHED_SIZE = 64  # of a dict, whose keys are compared one by one
_MAX_FIELD_COUNT = 8  # a longer tuple is not loaded into variables
_MAX_OBJECT_COUNT, _MAX_DEPTH = 50_000, 4
_LOWER_BOUNDS = (1, 0, NARROW[0], INT32[0], INT64[0])
_UPPER_BOUNDS = (NARROW[1], INT32[1], 2**32 - 1, INT64[1])


@dataclass(frozen=True)
class Table:
    """What some constants have in common. A `mask` of 0 means that they are not modeled."""

    mask: int = 0
    bounds: Interval = (0, NARROW[1])  # of the ints, or of the sizes
    item: Table | None = None  # for a dict, its keys
    value: Table | None = None  # of a dict
    fields: tuple[Table, ...] | None = None  # of tuples that have one small size


def describe_constants(objects: Sequence[Any], depth: int = 0) -> Table:
    samples = dict(zip(map(type, objects), objects, strict=True)).values()
    mask = vt.get_mask(" ".join(find_kind(each) or "method" for each in samples))
    if not mask & ~SCALARS:
        numbers = [each for each in objects if isinstance(each, int)] or [0]
        low, high = min(numbers), max(numbers)
        lower_bounds = [bound for bound in _LOWER_BOUNDS if bound <= low]
        upper_bounds = [bound for bound in _UPPER_BOUNDS if bound >= high]
        is_modeled = lower_bounds and upper_bounds
        return Table(mask, (lower_bounds[0], upper_bounds[0])) if is_modeled else Table()
    if mask == vt.STR and all(map(str.isascii, objects)):
        return Table(mask, (1, 1)) if depth and set(map(len, objects)) == {1} else Table(mask)
    if mask == BYTES:
        return Table(mask)
    if mask not in (LIST, TUPLE, DICT) or depth == _MAX_DEPTH:
        return Table()
    if sum(sizes := list(map(len, objects))) > _MAX_OBJECT_COUNT:
        return Table()
    item = describe_constants([*each for each in objects], depth + 1)
    if mask == DICT:
        value = describe_constants([*each.values() for each in objects], depth + 1)
        is_small = max(sizes) <= MAX_SEARCHED_SIZE
        return Table(mask, (0, MAX_SEARCHED_SIZE if is_small else NARROW[1]), item, value)
    if mask == LIST or min(sizes) != max(sizes) or sizes[0] > _MAX_FIELD_COUNT:
        return Table(mask, item=item)
    fields = (describe_constants(column, depth + 1) for column in zip(*objects, strict=True))
    return Table(mask, (sizes[0], sizes[0]), item, fields=tuple(fields))
