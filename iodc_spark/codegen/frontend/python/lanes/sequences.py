"""Models of the entries for lists and tuples, and of those that strings share with them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers, memory, merging, numbers
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.dispatch import define_model
from iodc_spark.codegen.frontend.python.lanes.memory import Heap, get_size
from iodc_spark.codegen.frontend.python.lanes.values import (
    CAPACITY,
    INT64,
    LIST,
    NARROW,
    NONE,
    NUMBERS,
    TEXTS,
    TUPLE,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    create_bool,
    create_constant,
    create_int,
)

_ITERATOR = vt.get_mask("iterator")

# --- Iteration and indexing ---


@define_model("begin_iteration get_version", "iterable")
def _begin_iteration(builder: FormBuilder, sequence: Value) -> Value:
    return create_int(ZERO)


@define_model("has_item", "iterable")
def _test_position(builder: FormBuilder, sequence: Value, index: Value, version: Value) -> Value:
    return create_bool(builder.compare_integers(index["integer"], "<", get_size(builder, sequence)))


@define_model("get_current_item", "iterable")
def _get_current_item(builder: FormBuilder, sequence: Value, index: Value) -> Value:
    return memory.load_item(builder, sequence, index["integer"])


@define_model("advance_position", "iterable")
def _advance_position(builder: FormBuilder, sequence: Value, index: Value) -> Value:
    """A position in a string counts code points here, and bytes in the scalar build."""
    return create_int(integers.emit_offset(builder, index["integer"], 1))


@define_model("builtins.len", "iterable")
def _get_length(builder: FormBuilder, sequence: Value) -> Value:
    return create_int(get_size(builder, sequence))


@define_model("operator.truth", "iterable")
def _test_sequence(builder: FormBuilder, sequence: Value) -> Value:
    return create_bool(builder.compare_integers(get_size(builder, sequence), ">", ZERO))


def _resolve_index(builder: FormBuilder, sequence: Value, index: Atom) -> Atom:
    """Returns `index` counted from the start, and reruns the records in which it is invalid."""
    size = get_size(builder, sequence)
    index = builder.require_range(index, *NARROW)
    if index.high < 0:
        return builder.require_range(integers.emit_sum(builder, index, size), 0, NARROW[1])
    if index.low < 0:
        # A branch would make the result varying if `size` is, even where no index is negative.
        text = f"{index.text} < 0 ? {index.text} + {size.text} : {index.text}"
        index = builder.emit_integer(text, index.low, max(index.high, size.high))
        index = builder.require_range(index, 0, NARROW[1])
    builder.rerun_if(builder.compare_integers(index, ">=", size))
    return builder.refine_atom(index)


@define_model("operator.getitem load_item", "sequence int")
def _get_item(builder: FormBuilder, sequence: Value, index: Value) -> Value:
    atom = index["integer"]
    if atom.low >= 0 or atom.high < 0 or not isinstance(sequence.memory, Heap):
        return memory.load_item(builder, sequence, _resolve_index(builder, sequence, atom))

    def load_item() -> Value:
        position = _resolve_index(builder, sequence, builder.refine_atom(atom))
        return memory.load_item(builder, sequence, position)

    # Each branch has its own load, so that a uniform index that is not negative stays uniform.
    is_negative = builder.compare_integers(atom, "<", ZERO)
    return merging.emit_conditional(builder, is_negative, load_item, load_item)


def load_row(builder: FormBuilder, rows: Value, index: Value) -> Value:
    """Returns a list that is in the list `rows`, or an empty one if `index` is not an offset."""
    heap, atom = memory.get_memory(rows), index["integer"]
    if not isinstance(heap, Heap) or heap.element.mask != LIST or atom.high < 0:
        raise UnmodeledError
    if not isinstance(heap.element.memory, Heap) or atom.high > INT64[1]:
        raise UnmodeledError
    size = get_size(builder, rows)
    tests = (builder.compare_integers(atom, *bound) for bound in ((">=", ZERO), ("<", size)))
    is_valid = builder.emit_variable(builder.join_conditions(*tests)).text
    limit = f"(uint64_t)iodc_group_max({size.format_as('int32_t')})"
    position = builder.emit_integer(
        f"(uint64_t){atom.text} < {limit} ? {atom.text} : 0", 0, CAPACITY
    )
    return memory.load_row(builder, rows, position, is_valid)


@define_model("operator.setitem", "list int")
def _set_item(builder: FormBuilder, sequence: Value, index: Value, item: Value) -> Value:
    memory.mark_mutated(builder, sequence)
    atom = index["integer"]
    if atom.low >= 0 or atom.high < 0:
        memory.store_element(builder, sequence, _resolve_index(builder, sequence, atom), item)
        return NONE
    for symbol in "<", ">=":
        with builder.emit_if(builder.compare_integers(atom, symbol, ZERO)):
            position = _resolve_index(builder, sequence, builder.refine_atom(atom))
            memory.store_element(builder, sequence, position, item)
    return NONE


@define_model("unpack", "items")
def _unpack_items(builder: FormBuilder, sequence: Value, count: Value, has_star: Value) -> Value:
    if has_star["integer"].constant != 0 or sequence.mask & _ITERATOR:
        raise UnmodeledError
    builder.rerun_if(builder.compare_integers(get_size(builder, sequence), "!=", count["integer"]))
    return sequence


def get_field(record: Value, name: str) -> Value:
    if not record.names or not record.fields or name not in record.names:
        raise UnmodeledError
    return record.fields[record.names.index(name)]


@define_model("operator.getitem", "items str")
def _get_named_item(builder: FormBuilder, record: Value, name: Value) -> Value:
    return get_field(record, name.literal or "")


# --- Construction ---


@define_model("build_tuple")
def _build_tuple(builder: FormBuilder, items: Value) -> Value:
    return items


@define_model("build_list")
def _build_list(builder: FormBuilder, items: Value) -> Value:
    return memory.create_sequence(builder, LIST, items.fields or ())


@define_model("build_dict")
def _build_record(builder: FormBuilder, parts: Value) -> Value:
    """Such a dict can only be returned as a struct."""
    fields = parts.fields or ()
    names = tuple(key.literal for key in fields[::2] if key.literal is not None)
    if 2 * len(set(names)) != len(fields):
        raise UnmodeledError
    return Value(vt.get_mask("dict"), fields=fields[1::2], names=names)


@define_model("mark_drained", "list")
def _mark_drained(builder: FormBuilder, items: Value) -> Value:
    return replace(items.replace_parts(size=get_size(builder, items)), mask=_ITERATOR, owner=None)


@define_model("builtins.list list.copy", "sequence")
def _copy_to_list(builder: FormBuilder, items: Value) -> Value:
    return memory.concatenate_sequences(builder, [items], LIST)


@define_model("builtins.tuple", "sequence")
def _copy_to_tuple(builder: FormBuilder, items: Value) -> Value:
    return memory.concatenate_sequences(builder, [items], TUPLE)


@define_model("operator.add", "sequence sequence")
def _concatenate_pair(builder: FormBuilder, left: Value, right: Value) -> Value:
    if left.mask != right.mask or left.mask not in (
        LIST,
        TUPLE,
        *(TEXTS & kind for kind in (vt.STR, ~vt.STR)),
    ):
        raise UnmodeledError
    return memory.concatenate_sequences(builder, [left, right], left.mask, bool(left.mask & TEXTS))


@define_model("operator.mul", "sequence int")
def _repeat_items(builder: FormBuilder, sequence: Value, count: Value) -> Value:
    if sequence.mask & ~(LIST | TUPLE | TEXTS):
        raise UnmodeledError
    size = get_size(builder, sequence)
    repeats = builder.require_range(count["integer"], -CAPACITY, CAPACITY)
    repeats = integers.emit_extreme(builder, ">", repeats, ZERO)
    total = integers.emit_checked(builder, "mul", repeats, size)
    result = memory.allocate_sequence(builder, sequence.mask, total)
    item = memory.load_element(builder, sequence, ZERO) if size.constant == 1 else None
    with builder.emit_loop(repeats) as index:
        if item:
            memory.store_element(builder, result, index, item)
        else:
            offset = integers.emit_checked(builder, "mul", index, size)
            memory.copy_elements(builder, result, offset, sequence, size)
    return result


@define_model("operator.mul", "int sequence")
def _repeat_reflected(builder: FormBuilder, count: Value, sequence: Value) -> Value:
    return _repeat_items(builder, sequence, count)


def _resolve_bound(builder: FormBuilder, bound: Value, size: Atom) -> Atom:
    """Returns a slice's bound counted from the start. It may exceed `size`."""
    if bound.mask & ~(vt.BOOL | vt.INT):
        raise UnmodeledError
    atom = builder.require_range(bound["integer"], *NARROW)
    if atom.low >= 0:
        return atom
    wrapped = integers.emit_extreme(builder, ">", integers.emit_sum(builder, atom, size), ZERO)
    if atom.high < 0:
        return wrapped
    result = builder.emit_integer(atom.text, 0, max(atom.high, wrapped.high, 1))
    builder.emit_line(f"if ({atom.text} < 0) {result.text} = {wrapped.text};")
    return result


@define_model("getslice", "sequence")
def get_slice(
    builder: FormBuilder, sequence: Value, start: Value, stop: Value, step: Value
) -> Value:
    if sequence.mask & ~(LIST | TUPLE | TEXTS) or sequence.mask.bit_count() > 1:
        raise UnmodeledError
    size = get_size(builder, sequence)
    stride = 1 if step.mask == vt.NONE else step.narrow_kinds(vt.INT)["integer"].constant
    if step.mask not in (vt.NONE, vt.INT) or not stride or abs(stride) > CAPACITY:
        raise UnmodeledError
    if stride > 0:
        first = ZERO if start.mask == vt.NONE else _resolve_bound(builder, start, size)
        end = size if stop.mask == vt.NONE else _resolve_bound(builder, stop, size)
        span = integers.emit_difference(
            builder, integers.emit_extreme(builder, "<", end, size), first
        )
    elif stop.mask == vt.NONE and (start.mask == vt.NONE or start["integer"].high < 0):
        offset = -1 if start.mask == vt.NONE else None
        first = integers.emit_sum(
            builder, size, start["integer"] if offset is None else create_constant(offset)
        )
        span = integers.emit_offset(builder, first, 1)
    else:
        raise UnmodeledError
    count = integers.emit_extreme(builder, ">", span, ZERO)
    if abs(stride) > 1:
        padded = integers.emit_offset(builder, count, abs(stride) - 1)
        count = integers.emit_division(builder, "/", padded, create_constant(abs(stride)))
    heap = sequence.memory.root if isinstance(sequence.memory, Heap) else None
    if stride == 1 and heap and not heap.is_mutated:
        origin = sequence["start"]
        origin = builder.emit_variable(origin._replace(text=f"{origin.text} + {first.text}"))
        return replace(sequence, parts={"start": origin, "size": count}, owner=None, is_view=True)
    result = memory.allocate_sequence(builder, sequence.mask, count)
    with builder.emit_loop(count) as index:
        position = Atom(
            f"({first.format_as('int32_t')} + {stride} * {index.text})", "int32_t", 0, NARROW[1]
        )
        memory.store_element(
            builder, result, index, memory.load_element(builder, sequence, position)
        )
    return result


# --- Methods ---


@define_model("list.append", "list")
def append_item(builder: FormBuilder, sequence: Value, item: Value) -> Value:
    size = get_size(builder, sequence)
    memory.resize_list(builder, sequence, integers.emit_offset(builder, size, 1))
    memory.store_element(builder, sequence, size, item)
    return NONE


@define_model("operator.iadd list.extend", "list sequence")
def _extend_list(builder: FormBuilder, sequence: Value, items: Value) -> Value:
    size, count = get_size(builder, sequence), get_size(builder, items)
    memory.resize_list(builder, sequence, integers.emit_sum(builder, size, count))
    memory.copy_elements(builder, sequence, size, items, builder.refine_atom(count))
    return sequence


@define_model("list.pop", "list")
def _pop_item(builder: FormBuilder, sequence: Value, index: Value | None = None) -> Value:
    memory.mark_mutated(builder, sequence)
    last = integers.emit_offset(builder, get_size(builder, sequence), -1)
    position = _resolve_index(builder, sequence, index["integer"] if index else create_constant(-1))
    item = memory.load_item(builder, sequence, position)
    if index:
        with builder.emit_loop(integers.emit_difference(builder, last, position)) as step:
            target = integers.emit_sum(builder, position, step)
            following = memory.load_item(
                builder, sequence, integers.emit_offset(builder, target, 1)
            )
            memory.store_element(builder, sequence, target, following)
    memory.resize_list(builder, sequence, last)
    return item


def test_equality(builder: FormBuilder, left: Value, right: Value) -> Atom:
    """Returns whether two numbers or two characters are equal. NaN is rerun: it equals itself."""
    if "char" in left.parts and "char" in right.parts and left.mask == right.mask == vt.STR:
        return builder.compare_integers(left["char"], "==", right["char"])
    if not left.is_only(NUMBERS) or not right.is_only(NUMBERS):
        raise UnmodeledError
    if left.mask & right.mask & vt.FLOAT:
        builder.rerun_if(f"{right['real'].text} != {right['real'].text}")
    return numbers.compare_numbers("==", builder, left, right)["integer"]


def find_item(builder: FormBuilder, sequence: Value, item: Value) -> Atom:
    """Returns the index of the first element that equals `item`, or -1."""
    if item.mask == vt.STR and "char" not in item.parts:
        builder.require_range(get_size(builder, item), 1, 1)
        item = memory.load_item(builder, item, ZERO)
    size = get_size(builder, sequence)
    result = builder.emit_variable(Atom("-1", "int32_t", -1, max(size.high - 1, 0)))
    with builder.emit_loop(size) as index:
        is_equal = test_equality(builder, memory.load_item(builder, sequence, index), item)
        builder.emit_line(
            f"if (({result.text} < 0) & {is_equal.text}) {result.text} = {index.text};"
        )
    return result


@define_model("operator.contains", "items")
def _test_membership(builder: FormBuilder, sequence: Value, item: Value) -> Value:
    if not sequence.is_only(LIST | TUPLE):  # a row contains the names of its fields
        raise UnmodeledError
    return create_bool(builder.compare_integers(find_item(builder, sequence, item), ">=", ZERO))


@define_model("list.index", "items")
def _find_index(
    builder: FormBuilder, sequence: Value, item: Value, start: Value, stop: Value
) -> Value:
    if start["integer"].constant != 0 or stop["integer"].low < NARROW[1]:
        raise UnmodeledError
    return create_int(builder.require_range(find_item(builder, sequence, item), 0, NARROW[1]))


@define_model("list.count", "items")
def count_items(builder: FormBuilder, sequence: Value, item: Value) -> Value:
    size = get_size(builder, sequence)
    result = builder.emit_variable(Atom("0", "int32_t", 0, max(size.high, 1)))
    with builder.emit_loop(size) as index:
        is_equal = test_equality(builder, memory.load_item(builder, sequence, index), item)
        builder.emit_line(f"{result.text} += {is_equal.text};")
    return create_int(result)


# --- Norms ---


def _compute_norm(
    builder: FormBuilder, size: Atom, load_coordinate: Callable[[Atom], str]
) -> Value:
    norm = builder.declare_variable("py_norm")
    builder.emit_line(f"{norm}.maximum = 0;")

    def emit_step(function: str, index: Atom) -> None:
        builder.emit_line(f"{function}(&{norm}, {load_coordinate(index)});")

    for step, finish in (
        ("py_measure_coordinate", "py_scale_norm"),
        ("py_add_coordinate", "py_finish_norm"),
    ):
        builder.emit_for_each(size, partial(emit_step, step))
        builder.emit_line(f"{finish}(&{norm}, {size.text});")
    return builder.emit_float(f"{norm}.result")


def _load_real(builder: FormBuilder, sequence: Value, index: Atom) -> str:
    item = builder.require_kind(memory.load_item(builder, sequence, index), vt.INT | vt.FLOAT)
    return numbers.format_exact_real(builder, item)


@define_model("math.hypot")
def _compute_hypotenuse(builder: FormBuilder, *operands: Value) -> Value:
    point = operands[0] if len(operands) == 1 else Value(TUPLE, fields=operands)
    return _compute_norm(builder, get_size(builder, point), partial(_load_real, builder, point))


@define_model("math.dist", "items items")
def _compute_distance(builder: FormBuilder, first: Value, second: Value) -> Value:
    sizes = sorted(
        (get_size(builder, first), get_size(builder, second)), key=lambda size: size.high
    )
    builder.rerun_if(builder.compare_integers(sizes[0], "!=", sizes[1]))

    def load_difference(index: Atom) -> str:
        return f"{_load_real(builder, first, index)} - {_load_real(builder, second, index)}"

    return _compute_norm(builder, builder.refine_atom(sizes[0]), load_difference)
