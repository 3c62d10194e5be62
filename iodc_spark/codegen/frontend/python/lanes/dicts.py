"""Models of the entries that read a constant dict."""

from dataclasses import replace
from functools import partial

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import memory, merging, sequences, tables
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.descriptions import MAX_SEARCHED_SIZE
from iodc_spark.codegen.frontend.python.lanes.dispatch import define_model
from iodc_spark.codegen.frontend.python.lanes.values import (
    NARROW,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    create_bool,
)


def _create_view(mask: int, builder: FormBuilder, mapping: Value) -> Value:
    if mapping.memory is None:
        raise UnmodeledError
    return replace(mapping, mask=mask)


for _name in ("keys", "values", "items"):
    define_model(f"dict.{_name}", "dict")(partial(_create_view, vt.get_mask(f"dict_{_name}")))


def _find_key(builder: FormBuilder, mapping: Value, key: Value) -> Atom:
    if mapping["size"].high > MAX_SEARCHED_SIZE:
        raise UnmodeledError
    return sequences.find_item(builder, mapping, key)


def _load_value(builder: FormBuilder, mapping: Value, index: Atom) -> Value:
    index = builder.require_range(index, 0, NARROW[1])
    return memory.load_item(builder, replace(mapping, mask=tables.DICT_VALUES), index)


@define_model("operator.contains", "dict")
def _test_key(builder: FormBuilder, mapping: Value, key: Value) -> Value:
    return create_bool(builder.compare_integers(_find_key(builder, mapping, key), ">=", ZERO))


@define_model("operator.getitem", "dict")
def _get_value(builder: FormBuilder, mapping: Value, key: Value) -> Value:
    return _load_value(builder, mapping, _find_key(builder, mapping, key))


@define_model("dict.get", "dict")
def _get_value_or_default(
    builder: FormBuilder, mapping: Value, key: Value, default: Value
) -> Value:
    index = _find_key(builder, mapping, key)
    is_found = builder.compare_integers(index, ">=", ZERO)
    load_value = partial(_load_value, builder, mapping, index)
    return merging.emit_conditional(builder, is_found, load_value, lambda: default)
