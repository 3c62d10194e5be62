"""Loads a lanes form's arguments, and stores its result as `columns/results.py` does."""

import re
from dataclasses import replace

import numpy as np

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.columns.kernel import STATUS, KernelInterface
from iodc_spark.codegen.frontend.python.columns.results import (
    list_content_buffers,
    list_growing_buffers,
)
from iodc_spark.codegen.frontend.python.lanes import integers, memory
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.memory import Heap
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    CAPACITY,
    INT32,
    LIST,
    NONE,
    ZERO,
    Atom,
    Interval,
    UnmodeledError,
    Value,
    create_bool,
    create_condition,
    create_constant,
    create_int,
)
from iodc_spark.model.column_type import BufferRole, ColumnKind, ColumnType
from iodc_spark.model.layout import DTYPES

_ROW = vt.get_mask("row")


def _get_limits(node: ColumnType) -> Interval:
    limits = np.iinfo(DTYPES[node.element])
    return int(limits.min), int(limits.max)


def _get_element_size(node: ColumnType) -> int:
    return np.dtype(DTYPES[node.element]).itemsize


def load_arguments(builder: FormBuilder, interface: KernelInterface) -> list[Value]:
    """Raises `UnmodeledError` if a column has a type that is not modeled."""
    loader = _ArgumentLoader(builder, interface)
    return list(map(loader.load_node, interface.columns))


class _ArgumentLoader:
    """Emits calls of the functions in `iodc_lanes/python.h`, which take the indexes of slots."""

    def __init__(self, builder: FormBuilder, interface: KernelInterface) -> None:
        self._builder, self._is_wide = builder, not builder.assumptions.narrows_columns
        self._indexes = {slot.name: index for index, slot in enumerate(interface.layout.slots)}

    def _get_slot(self, node: ColumnType, role: BufferRole) -> int:
        return self._indexes[node.buffers[role].name]

    def load_node(self, node: ColumnType) -> Value:
        builder = self._builder
        if node.kind is ColumnKind.NULL:
            return NONE
        builder.begin_operation(node.path)
        call = f"iodc_vector_load_bit({self._get_slot(node, BufferRole.VALIDITY)})"
        is_valid = builder.emit_variable(create_condition(call))
        value = self._load_valid(node, is_valid)
        tag = builder.emit_integer(f"{is_valid.text} ? {value.tag.text} : 0", 0, value.tag.high)
        builder.columns[node.path] = replace(
            value.replace_parts(tag=tag), mask=value.mask | vt.NONE
        )
        return builder.columns[node.path]

    def _load_valid(self, node: ColumnType, is_valid: Atom) -> Value:
        builder = self._builder
        if node.kind is ColumnKind.STRUCT:
            names = tuple(child.field_name for child in node.children)
            return Value(_ROW, fields=tuple(map(self.load_node, node.children)), names=names)
        if node.kind is ColumnKind.LIST:
            return self._load_list(node)
        if node.kind is ColumnKind.BINARY:
            return self._load_text(node, "IODC_BINARY")
        if node.kind is ColumnKind.STRING:
            text = self._load_text(node, "IODC_CODE_POINTS")
            key = text["start"].text, text["size"].text
            builder.encoded_columns[key] = self._load_text(node, "IODC_UTF8")
            return text
        if node.kind is ColumnKind.BOOLEAN:
            call = f"iodc_vector_load_bit({self._get_slot(node, BufferRole.VALUES)})"
            return create_bool(builder.emit_variable(create_condition(call)))
        _reject_unless_number(node)
        call = f"iodc_vector_load_{node.element}({self._get_slot(node, BufferRole.VALUES)})"
        if node.kind is ColumnKind.FLOAT:
            return builder.emit_float(call)
        atom = builder.emit_integer(
            f"{call} & -({node.element}){is_valid.text}", *_get_limits(node)
        )
        if builder.assumptions.narrows_columns:
            atom = builder.require_range(atom, *INT32)
        atom = builder.emit_integer(atom.text, *atom.bounds, self._is_wide)
        if node.element in ("int32_t", "int64_t"):
            builder.source_slots[atom.text] = self._get_slot(node, BufferRole.VALUES)
        return create_int(atom)

    def _format_offsets(self, node: ColumnType) -> str:
        size = _get_element_size(node)
        return f"{CAPACITY}, {self._get_slot(node, BufferRole.OFFSETS)}, {size}"

    def _emit_load(self, call: str) -> Atom:
        """Returns the sizes that `call` loads. A negative one stands for a row that it rejects."""
        size = self._builder.emit_variable(Atom(call, "int32_t", -1, CAPACITY))
        return self._builder.require_range(size, 0, CAPACITY)

    def _load_text(self, node: ColumnType, mode: str) -> Value:
        mask = vt.STR if mode == "IODC_CODE_POINTS" else BYTES
        text = memory.allocate_sequence(self._builder, mask, create_constant(CAPACITY))
        source = f"{self._format_offsets(node)}, {self._get_slot(node, BufferRole.BYTES)}, {mode}"
        size = self._emit_load(
            f"iodc_vector_load_text(text_integer + {text['start'].text}, {source})"
        )
        # It is a view so that it is never extended in place, which `encoded_columns` relies on.
        return replace(text.replace_parts(size=size), is_view=True)

    def _load_list(self, node: ColumnType) -> Value:
        builder, child = self._builder, node.children[0]
        leaves = child.children if child.kind is ColumnKind.STRUCT else [child]
        for leaf in leaves:
            _reject_unless_number(leaf)
        offsets, size = self._format_offsets(node), ZERO
        for each in child.walk_nodes():
            validity = self._get_slot(each, BufferRole.VALIDITY)
            size = self._emit_load(f"iodc_vector_count_items({offsets}, {validity})")
        result = memory.allocate_sequence(builder, LIST, size)
        assert isinstance(result.memory, Heap)
        heap = result.memory.root
        paths = [(path, atom.c_type) for path, atom, _ in heap.element.walk_atoms()]
        # If the heap has the column's own representation, the transposition writes to it directly.
        is_direct = paths == [("real", "double")] == [("real", child.element)]
        is_direct &= heap.element.mask == vt.FLOAT
        for leaf in leaves:
            target = (
                f"{heap.name}_real + {result['start'].text}" if is_direct else f"{leaf.path}_items"
            )
            if not is_direct:
                builder.declarations[f"{target}[{CAPACITY + 16}]"] = leaf.element
            source = f"{self._get_slot(leaf, BufferRole.VALUES)}, {_get_element_size(leaf)}"
            builder.emit_line(f"iodc_vector_load_items({target}, {offsets}, {source});")
        if not is_direct:
            with builder.emit_loop(size) as index:
                items = tuple(self._read_item(leaf, index) for leaf in leaves)
                names = tuple(leaf.field_name for leaf in leaves)
                item = Value(_ROW, fields=items, names=names) if child.children else items[0]
                memory.store_element(builder, result, index, item)
        return result

    def _read_item(self, leaf: ColumnType, index: Atom) -> Value:
        text = f"{leaf.path}_items[{index.text}]"
        if leaf.kind is ColumnKind.FLOAT:
            return self._builder.emit_float(text)
        return create_int(self._builder.emit_integer(text, *_get_limits(leaf), self._is_wide))


def remove_unused_loads(builder: FormBuilder, lines: list[str]) -> list[str]:
    """Returns `lines` with only the loads of a string column that are used, or else the first."""
    for (_, size), encoded in builder.encoded_columns.items():
        for name in encoded["size"].text, size:
            uses = list(filter(re.compile(rf"\b{name}\b").search, lines))
            if len(uses) == 2:  # the load and its check
                lines = [line for line in lines if line not in uses]
                break
    return lines


def _reject_unless_number(node: ColumnType) -> None:
    is_number = node.kind in (ColumnKind.INTEGER, ColumnKind.FLOAT)
    if not is_number or node.element == "uint64_t":
        raise UnmodeledError(f"a column with {node.kind.value} values cannot be loaded into lanes")


def clear_results(interface: KernelInterface) -> list[str]:
    """Returns statements that make each growing output empty. The others start as zeros."""
    assert interface.result
    return [f"*{buffer.name}_len = 0;" for buffer in list_growing_buffers(interface.result)]


def store_result(builder: FormBuilder, interface: KernelInterface, value: Value) -> None:
    assert interface.result
    is_null = builder.test_kind(value, vt.NONE)
    builder.emit_line(f"*{STATUS} = {is_null.text} ? PY_ROW_NULL : PY_ROW_VALUE;")
    _store_node(builder, interface.result, value, None, is_root=True)


def _store_node(
    builder: FormBuilder, node: ColumnType, value: Value, index: Atom | None, is_root: bool = False
) -> None:
    """Stores `value` as element `index` of a list's buffers, or else as the record's own."""
    is_valid, position = builder.test_kind(value, ~vt.NONE), index.text if index else "0"
    if not node.is_nullable:
        builder.rerun_if(builder.negate_condition(is_valid))
    elif not is_root:
        builder.emit_line(f"{node.path}_validity[{position}] = {is_valid.text};")
    if is_valid.constant == 1:
        _store_valid(builder, node, value, index)
        return
    if index:
        if node.children or node.has_offsets or node.kind is ColumnKind.DECIMAL:
            raise UnmodeledError
        builder.emit_line(f"{node.path}_values[{position}] = 0;")
    if is_valid.constant is None:
        with builder.emit_if(is_valid):
            _store_valid(builder, node, value.narrow_kinds(~vt.NONE), index)


def _store_valid(builder: FormBuilder, node: ColumnType, value: Value, index: Atom | None) -> None:
    if node.kind is ColumnKind.STRUCT:
        for child, field in zip(node.children, _list_fields(builder, node, value), strict=True):
            _store_node(builder, child, field, index)
    elif not node.has_offsets:
        text = _convert_number(builder, node, value)
        builder.emit_line(f"{node.path}_values[{index.text if index else 0}] = {text};")
    elif index or node.kind is ColumnKind.MAP:
        raise UnmodeledError
    else:
        mask = {ColumnKind.STRING: vt.STR, ColumnKind.BINARY: BYTES}.get(node.kind, LIST)
        value = builder.require_kind(value, mask)
        size = builder.require_range(memory.get_size(builder, value), 0, CAPACITY)
        with builder.emit_loop(size) as position:
            element = memory.load_element(builder, value, position)
            if mask == LIST:
                _store_node(builder, node.children[0], element, position)
            else:
                code = builder.require_range(element["integer"], 0, 255 if mask == BYTES else 127)
                builder.emit_line(f"{node.path}_bytes[{position.text}] = {code.text};")
        for buffer in list_content_buffers(node):
            builder.emit_line(f"*{buffer.name}_len = {size.text};")


def _list_fields(builder: FormBuilder, node: ColumnType, value: Value) -> list[Value]:
    if value.mask == vt.get_mask("dict") and value.names is not None:
        fields = dict(zip(value.names, value.fields or (), strict=True))
        return [fields.get(child.field_name, NONE) for child in node.children]
    value, count = builder.require_kind(value, vt.TUPLES), len(node.children)
    builder.require_range(memory.get_size(builder, value), count, count)
    return [memory.load_item(builder, value, create_constant(index)) for index in range(count)]


def _convert_number(builder: FormBuilder, node: ColumnType, value: Value) -> str:
    if node.kind is ColumnKind.BOOLEAN:
        return builder.require_kind(value, vt.BOOL)["integer"].text
    if node.kind is ColumnKind.INTEGER:
        low, high = _get_limits(node)
        atom = builder.require_kind(value, vt.INT)["integer"]
        return builder.require_range(atom, low, min(high, 2**63 - 1)).text
    if node.kind is not ColumnKind.FLOAT:
        raise UnmodeledError
    value, limit = (
        builder.require_kind(value, vt.FLOAT if node.is_strict else vt.BOOL | vt.INT | vt.FLOAT),
        2 ** (24 if node.element == "float" else 53),
    )
    if not value.mask & vt.FLOAT:
        return integers.format_real(builder.require_range(value["integer"], -limit, limit))
    if value.mask != vt.FLOAT and not value["integer"].is_within(-limit, limit):
        with builder.emit_if(builder.test_kind(value, ~vt.FLOAT)):
            builder.require_range(value["integer"], -limit, limit)
    return value["real"].text
