"""Sorts with Batcher's merge exchange, whose order of comparisons is the same in all lanes."""

from dataclasses import replace

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers, memory, numbers, shapes
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.dispatch import define_model
from iodc_spark.codegen.frontend.python.lanes.values import (
    CAPACITY,
    LIST,
    NONE,
    NUMBERS,
    TUPLE,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    create_condition,
    create_int,
)


def _list_key_fields(builder: FormBuilder, key: Value) -> tuple[list[Value], bool]:
    """Returns the leading numbers of `key`, and whether they are all of it."""
    if not key.is_only(TUPLE):
        return [builder.require_kind(key, NUMBERS)], True
    fields = shapes.expand_tuple(builder, key).fields or ()
    leading = [
        each for i, each in enumerate(fields) if all(f.is_only(NUMBERS) for f in fields[: i + 1])
    ]
    if not leading:
        raise UnmodeledError
    return leading, len(leading) == len(fields)


def _sort_indexes(builder: FormBuilder, keys: Value, reverse: Value) -> Value:
    """Returns a list of tuples in sorted order, each of which ends with the index of its key."""
    size, is_reversed = memory.get_size(builder, keys), reverse["integer"].constant
    if is_reversed is None:
        raise UnmodeledError
    records, is_complete = memory.allocate_sequence(builder, LIST, size), True
    with builder.emit_loop(size) as index:
        fields, is_complete = _list_key_fields(builder, memory.load_item(builder, keys, index))
        for text in (each["real"].text for each in fields if each.mask & vt.FLOAT):
            builder.rerun_if(f"{text} != {text}")  # NaN's position depends on the algorithm
        record = Value(TUPLE, fields=(*fields, create_int(index)))
        memory.store_element(builder, records, index, record)
    network = builder.declare_variable("py_sorting_network")
    builder.emit_line(f"py_begin_network(&{network}, iodc_group_max({size.format_as('int32_t')}));")
    with builder.emit_loop_block(f"while (py_advance_network(&{network}))"):
        low, high = (
            builder.emit_variable(Atom(f"{network}.{name}", "int32_t", 0, CAPACITY))
            for name in ("low", "high")
        )
        is_inside = builder.compare_integers(high, "<", size)
        pair = [memory.load_item(builder, records, each).fields or () for each in (low, high)]
        is_swapped = _test_order(builder, is_inside, pair, ">" if is_reversed else "<", is_complete)
        memory.swap_elements(builder, records, low, high, is_swapped)
    return records


def _test_order(
    builder: FormBuilder,
    is_inside: Atom,
    pair: list[tuple[Value, ...]],
    symbol: str,
    is_complete: bool,
) -> Atom:
    """Returns whether the second record precedes the first. Their indexes make the sort stable."""
    text, ties = "false", [is_inside.text]
    for position, (first, second) in enumerate(zip(*pair, strict=True), 1):
        is_index = position == len(pair[0])
        if is_index and not is_complete:
            builder.rerun_if(f"({' & '.join(ties)})")
            break
        order = numbers.compare_numbers("<" if is_index else symbol, builder, second, first)
        text = f"{text} | {' & '.join(ties)} & {order['integer'].text}"
        ties.append(numbers.compare_numbers("==", builder, second, first)["integer"].text)
    return builder.emit_variable(create_condition(text))


def _load_sorted(builder: FormBuilder, items: Value, records: Value, count: Atom) -> Value:
    result = memory.allocate_sequence(builder, LIST, count)
    with builder.emit_loop(count) as index:
        source = (memory.load_item(builder, records, index).fields or ())[-1]["integer"]
        memory.store_element(builder, result, index, memory.load_item(builder, items, source))
    return result


@define_model("sort_iterable select_first", "items")
def _sort_items(
    builder: FormBuilder, items: Value, keys: Value, reverse: Value, limit: Value | None = None
) -> Value:
    records = _sort_indexes(builder, items if keys.mask == vt.NONE else keys, reverse)
    count = memory.get_size(builder, items)
    if limit:
        requested = builder.require_range(limit["integer"], 0, CAPACITY)
        count = integers.emit_extreme(builder, "<", count, requested)
    return _load_sorted(builder, items, records, count)


@define_model("sort_list", "list")
def _sort_list(builder: FormBuilder, items: Value, keys: Value, reverse: Value) -> Value:
    memory.mark_mutated(builder, items)
    ordered = _sort_items(builder, items, keys, reverse)
    memory.copy_elements(builder, items, ZERO, ordered, memory.get_size(builder, ordered))
    return NONE


@define_model("detach_items", "list")
def _detach_items(builder: FormBuilder, items: Value) -> Value:
    """Empties `items`, as a key function would see it, and returns a copy."""
    copy = memory.concatenate_sequences(builder, [items], LIST)
    memory.mark_mutated(builder, items)
    memory.resize_list(builder, items, ZERO)
    return replace(copy, owner=None)


@define_model("restore_items", "list list")
def _restore_items(builder: FormBuilder, target: Value, items: Value) -> Value:
    builder.require_range(memory.get_size(builder, target), 0, 0)
    size = memory.get_size(builder, items)
    memory.resize_list(builder, target, size)
    memory.copy_elements(builder, target, ZERO, items, size)
    return NONE
