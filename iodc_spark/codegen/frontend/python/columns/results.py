"""The output slots of a result column, and C that stores a value in them as Spark converts it.

A node outside any list has one element for each row, in fixed outputs. The elements of a list and
the bytes of a string are in growing outputs, whose `offsets[row]` are the offsets of an outermost
list or string. An inner one has a buffer with the end offset of each element. Validity and booleans
take a byte each, and the validity of the root is in the row's status.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from iodc_spark.codegen.batch_loop import format_integer_literal
from iodc_spark.codegen.frontend.python.columns.c_text import format_block, format_field_names
from iodc_spark.model.column_type import BufferRole, ColumnBuffer, ColumnKind, ColumnType
from iodc_spark.model.layout import DTYPES

_FALL_BACK = "py_fall_back(cx, PY_FALLBACK_RESULT);"
# Numbers, strings, lists and structs have conversions of their own in `columns.h`.
_ACCEPTED_TAGS = {
    ColumnKind.BOOLEAN: "PY_BIT(PY_BOOL) | PY_BIT(PY_NP_BOOL)",
    ColumnKind.DECIMAL: "PY_BIT(PY_DECIMAL)",
    ColumnKind.BINARY: "PY_BIT(PY_BYTES)",
    ColumnKind.DATE: "PY_BIT(PY_DATE) | PY_BIT(PY_DATETIME)",
    ColumnKind.TIMESTAMP: "PY_BIT(PY_DATETIME)",
    ColumnKind.TIMESTAMP_NTZ: "PY_BIT(PY_DATETIME)",
    ColumnKind.TIME: "PY_BIT(PY_TIME)",
    ColumnKind.DURATION: "PY_BIT(PY_TIMEDELTA)",
    ColumnKind.MAP: "PY_DICTS",
}
# Spark's pickled path gives a null, or an error, for most of the other types that Arrow coerces.
_STRICT_TAGS = {
    ColumnKind.BOOLEAN: "PY_BIT(PY_BOOL)",
    ColumnKind.INTEGER: "PY_BIT(PY_INT)",
    ColumnKind.FLOAT: "PY_BIT(PY_FLOAT)",
    ColumnKind.STRING: "PY_BIT(PY_STR)",
    ColumnKind.LIST: "PY_BIT(PY_LIST) | PY_BIT(PY_TUPLE)",
    ColumnKind.MAP: "PY_BIT(PY_DICT)",
    ColumnKind.STRUCT: "PY_TUPLES | PY_BIT(PY_DICT)",
}
# Spark passes nullable values of these kinds to pyarrow as they are.
_UNCONVERTED_KINDS = {
    *(ColumnKind.BOOLEAN, ColumnKind.INTEGER, ColumnKind.FLOAT),
    *(ColumnKind.DATE, ColumnKind.TIME, ColumnKind.DURATION, ColumnKind.LIST),
}


def list_fixed_buffers(root: ColumnType) -> list[ColumnBuffer]:
    """Returns the buffers of a result that have one value for each row."""
    buffers = _list_aligned_buffers(replace(root, is_nullable=False))
    return [buffer for buffer in buffers if buffer.role is not BufferRole.OFFSETS]


def list_content_buffers(node: ColumnType) -> list[ColumnBuffer]:
    """Returns the buffers that the offsets of a string, a list or a map index. Never empty."""
    if node.is_bytes:
        return [node.buffers[BufferRole.BYTES]]
    return list(_list_aligned_buffers(node.children[0]))


def list_growing_buffers(root: ColumnType) -> list[ColumnBuffer]:
    """Returns the buffers of a result that are not in `list_fixed_buffers`."""
    nodes = (node for node in root.walk_nodes() if node.has_offsets)
    return [buffer for node in nodes for buffer in list_content_buffers(node)]


def _list_aligned_buffers(node: ColumnType) -> Iterator[ColumnBuffer]:
    """Yields the stored buffers that have one value for each element of `node`."""
    for role, buffer in node.buffers.items():
        if role is not BufferRole.BYTES and (role is not BufferRole.VALIDITY or node.is_nullable):
            yield buffer
    for child in () if node.has_offsets else node.children:
        yield from _list_aligned_buffers(child)


def _has_converter(node: ColumnType) -> bool:
    return any(
        not each.is_nullable or each.kind not in _UNCONVERTED_KINDS for each in node.walk_nodes()
    )


class ResultStorer:
    """Emits the store of a result. Each fixed buffer is a C variable with the buffer's name."""

    def __init__(self, root: ColumnType, slot_indexes: Mapping[str, int]) -> None:
        self._root, self._slot_indexes = root, slot_indexes
        self._sequences = [node for node in root.walk_nodes() if node.has_offsets]

    def emit_setup(self) -> list[str]:
        """Returns the declarations of the end offsets, as they are before row `begin`."""
        lines = []
        for node in self._sequences:
            buffer = list_content_buffers(node)[0]
            offset = f"{self._format_slot(buffer)}->offsets[begin] / {buffer.width}"
            lines.append(f"int64_t {node.path}_end = {offset};")
        for buffer in list_growing_buffers(self._root):
            lines.append(f"int64_t *{buffer.name}_by_row = {self._format_slot(buffer)}->offsets;")
        return lines

    def emit_row(self, value: str, status: str) -> list[str]:
        """Returns statements that store `value` for `row`, and assign the lvalue `status`."""
        lines = self._emit_store(self._root, "row", value)
        lines.append(f"{status} = {self._root.path}_is_valid ? PY_ROW_VALUE : PY_ROW_NULL;")
        return lines + [
            f"{buffer.name}_by_row[row + 1] = {node.path}_end * {buffer.width};"
            for node in self._sequences
            for buffer in list_content_buffers(node)
        ]

    def _format_slot(self, buffer: ColumnBuffer) -> str:
        return f"(slots + {self._slot_indexes[buffer.name]})"

    def _emit_store(self, node: ColumnType, index: str, source: str) -> list[str]:
        path, value = node.path, f"{node.path}_value"
        lines = [f"py_value {value} = {source};"]
        lines.append(f"bool {path}_is_valid = !py_is({value}, PY_NONE);")
        store = [*_emit_strict_check(node, value), *self._emit_valid_store(node, index, value)]
        lines += format_block(f"if ({path}_is_valid)", store)
        # Fixed outputs start as zeros, but growing ones are uninitialized.
        if not node.is_nullable:
            lines.append(f"else {_FALL_BACK}")
        elif index != "row":
            lines += format_block("else", _emit_clear(node, index))
        return lines

    def _emit_valid_store(self, node: ColumnType, index: str, value: str) -> list[str]:
        path = node.path
        if node.kind is ColumnKind.NULL:
            return [_FALL_BACK]
        if node.is_bytes:
            slot = self._format_slot(node.buffers[BufferRole.BYTES])
            block = (
                f"py_convert_str_result(cx, {value})"
                if node.kind is ColumnKind.STRING
                else _format_check(node, value)
            )
            arguments = f"{slot}, {path}_end, {block}, {int(index != 'row')}"
            lines = [f"{path}_end = py_append_output(cx, {arguments});"]
        elif node.has_offsets:
            lines = self._emit_items(node, value)
        elif node.children:
            lines = self._emit_fields(node, index, value)
        elif node.kind is ColumnKind.DECIMAL:
            arguments = f"{_format_check(node, value)}, {node.precision}, {node.scale}"
            lines = [
                "__int128 unscaled;",
                f"if (!py_store_decimal(cx, {arguments}, &unscaled)) {_FALL_BACK}",
                f"__builtin_memcpy({path}_values + 2 * {index}, &unscaled, sizeof unscaled);",
            ]
        else:
            lines = [f"{path}_values[{index}] = {_format_conversion(node, value)};"]
        if node.has_offsets and index != "row":
            lines.append(f"{path}_offsets[{index}] = {path}_end;")
        if node.is_nullable and node is not self._root:
            lines.append(f"{path}_validity[{index}] = true;")
        return lines

    def _emit_fields(self, node: ColumnType, index: str, value: str) -> list[str]:
        if node.kind is ColumnKind.VECTOR:
            lines, fields = [], f"py_convert_vector_result(cx, {value})"
        else:
            lines = [format_field_names(node)]
            names = f"{node.path}_names, {len(node.children)}"
            fields = f"py_convert_struct_result(cx, {value}, {names})"
        lines.append(f"const py_value *{node.path}_fields = {fields};")
        for field_index, child in enumerate(node.children):
            lines += self._emit_store(child, index, f"{node.path}_fields[{field_index}]")
        return lines

    def _emit_items(self, node: ColumnType, value: str) -> list[str]:
        """Returns statements that append the items of a list, or the entries of a map."""
        path, child = node.path, node.children[0]
        item_index, end = f"{path}_index", f"{path}_end"
        if node.kind is ColumnKind.MAP:
            count = f"py_dict_get_size({_format_check(node, value)})"
            lines, body = [f"int64_t {path}_count = {count};"], []
            for part, part_node in zip(("key", "value"), child.children, strict=True):
                body += self._emit_store(
                    part_node, end, f"py_dict_{part}_at({value}, {item_index})"
                )
        else:
            items = f"py_convert_list_result(cx, {value}, {int(_has_converter(node))})"
            lines = [f"py_span {path}_span = {items};", f"int64_t {path}_count = {path}_span.size;"]
            body = self._emit_store(child, end, f"{path}_span.items[{item_index}]")
        for buffer in list_content_buffers(node):
            size = f"({end} + {path}_count) * {buffer.width} * sizeof({buffer.element})"
            values = f"py_reserve_output(cx, {self._format_slot(buffer)}, {size})"
            lines.append(f"{buffer.element} *{buffer.name} = {values};")
        loop = f"int64_t {item_index} = 0; {item_index} < {path}_count; {item_index}++, {end}++"
        return [*lines, *format_block(f"for ({loop})", body)]


def _emit_strict_check(node: ColumnType, value: str) -> Iterator[str]:
    if node.is_strict and node.kind in _STRICT_TAGS:
        yield f"py_check_result(cx, {value}, {_STRICT_TAGS[node.kind]});"
    elif node.is_strict and node.kind is ColumnKind.DECIMAL:
        exponent = f"py_get_decimal_exponent({_format_check(node, value)})"
        yield f"if ({exponent} < -{node.scale}) {_FALL_BACK}"


def _emit_clear(node: ColumnType, index: str) -> Iterator[str]:
    """Yields statements that store a null, or an empty value in each field that cannot be null."""
    for buffer in _list_aligned_buffers(node):
        is_offset = buffer.role is BufferRole.OFFSETS
        value = f"{buffer.name.removesuffix('_offsets')}_end" if is_offset else "0"
        for part in range(buffer.width):
            yield f"{buffer.name}[{index} * {buffer.width} + {part}] = {value};"


def _format_conversion(node: ColumnType, value: str) -> str:
    """Returns C that converts `value` to the element of a fixed-width node."""
    match node.kind:
        case ColumnKind.BOOLEAN:
            return f"{_format_check(node, value)}.integer"
        case ColumnKind.INTEGER:
            limits = np.iinfo(DTYPES[node.element])
            bounds = map(format_integer_literal, (limits.min, min(limits.max, 2**63 - 1)))
            return f"py_convert_int_result(cx, {value}, {', '.join(bounds)})"
        case ColumnKind.FLOAT:
            return f"py_convert_float_result(cx, {value}, {24 if node.element == 'float' else 53})"
        case ColumnKind.TIME:
            return f"1000 * py_store_time(cx, {_format_check(node, value)})"
    return f"py_store_{node.kind.value}(cx, {_format_check(node, value)})"


def _format_check(node: ColumnType, value: str) -> str:
    return f"py_check_result(cx, {value}, {_ACCEPTED_TAGS[node.kind]})"
