"""The types of constants, with the contents of their containers."""

import itertools
from collections.abc import Collection
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Constant
from iodc_spark.codegen.frontend.python.constants import find_class_kind, find_kind
from iodc_spark.codegen.frontend.python.value_types import Cell, Type

_MAX_FIELD_COUNT = 64


def infer_constant_type(constant: Constant) -> Type:
    match value := constant.value:
        case str() if len(value) == 1 and not constant.is_bound:
            return Type(vt.CHAR)
        case int() if 2**63 <= value < 2**64:
            return Type(vt.UINT)
    return Type(vt.UNBOUND) if value is ... else infer_common_type([value])


def _get_default_type(factory: Any) -> Type:
    """Returns the type of what the `default_factory` of a `defaultdict` gives."""
    kind = find_class_kind(factory) if isinstance(factory, type) else None
    if kind and vt.get_mask(kind) & vt.CONTAINERS:
        return vt.create_container_type(kind, Type(), Type(vt.INT * (kind == "counter")))
    return Type(vt.get_mask(kind or ""))


def infer_common_type(values: Collection[Any]) -> Type:
    """Returns the type of all `values`, with one cell for each class."""
    result = Type()
    for cls in dict.fromkeys(map(type, values)):
        if cls in (str, float):
            result = result.join_type(Type(vt.STR if cls is str else vt.FLOAT))
            continue
        members: list[Any] = [value for value in values if type(value) is cls]
        extremes = (min(members), max(members)) if cls is int else members[:1]
        mask = vt.get_mask(" ".join(str(find_kind(value)) for value in extremes))
        cells = frozenset(_create_cells(mask, members))
        result = result.join_type(Type(mask | (vt.INT if cls is int else 0), cells))
    return result


def _create_cells(mask: int, containers: list[Any]) -> list[Cell]:
    cell = Cell(mask, is_shared=True)
    if mask == vt.get_mask("ndarray"):
        cell.item = vt.join_types(map(_get_array_item_type, containers))
        return [cell]
    if not mask & vt.CONTAINERS:
        return []
    if (
        mask & vt.TUPLES
        and len({*map(len, containers)}) == 1
        and len(containers[0]) <= _MAX_FIELD_COUNT
    ):
        cell.fields = list(map(infer_common_type, zip(*containers, strict=True)))
        cell.item = vt.join_types(cell.fields)
        names = getattr(containers[0], "__fields__", None) or getattr(
            containers[0], "_fields", None
        )
        cell.names = None if names is None else tuple(names)
        return [cell]
    cell.item = infer_common_type(list(itertools.chain.from_iterable(containers)))
    if mask & vt.MAPPINGS:
        cell.value = infer_common_type([value for each in containers for value in each.values()])
        cell.value = cell.value.join_type(
            _get_default_type(getattr(containers[0], "default_factory", None))
        )
    return [cell]


def _get_array_item_type(array: Any) -> Type:
    item = Type(vt.get_mask(find_class_kind(array.dtype.type) or ""))
    for _ in range(array.ndim - 1):
        item = vt.create_container_type("ndarray", item, is_shared=True)
    return item
