"""Emits the part of an adapter that writes the kernel's results to their slots."""

from collections.abc import Callable, Iterator

from iodc_spark.codegen.adapter.context import AdapterContext, format_index, format_type
from iodc_spark.model.value_tree import Part, Value, ValueKind

# Returns the lvalue of the member or parameter with the given name.
type Scope = Callable[[str], str]


class ResultEmitter:
    """Writes one element to each slot of a value. Those of a null value get zeros."""

    def __init__(self, context: AdapterContext) -> None:
        self._context = context

    def emit_member(self, value: Value, scope: Scope) -> None:
        """Writes the member or parameter `value`, with its companions."""
        if value.null:
            self._write_part(value.null, Part.VALUES, scope(value.null.name))
        if not value.is_direct:
            is_null = scope(value.null.name) if value.null else ""
            self._emit_unless_null(value, scope(value.name), scope, is_null)

    def _emit_unless_null(self, value: Value, source: str, scope: Scope, is_null: str) -> None:
        """`is_null` is C for whether a companion makes the value null, if it has one."""
        context, conditions = self._context, [is_null] if is_null else []
        if Part.IS_NULL_POINTER in value.parts:
            is_null_pointer = " && ".join(f"!{each}" for each in (*conditions, source))
            self._write_part(value, Part.IS_NULL_POINTER, is_null_pointer)
            conditions.append(f"!{source}")
        if not conditions:
            self._emit_value(value, source, scope)
            return
        with context.emit_block(f"if ({' || '.join(conditions)})"):
            for node, part in _list_parts(value):
                if node is not value.null and (node, part) != (value, Part.IS_NULL_POINTER):
                    self._write_part(node, part, "0")
        with context.emit_block("else"):
            self._emit_value(value, source, scope)

    def _emit_value(self, value: Value, source: str, scope: Scope) -> None:
        if value.scale:
            self._write_part(value.scale, Part.VALUES, scope(value.scale.name))
        if value.kind is ValueKind.ARRAY:
            self._emit_array(value, source, scope)
        elif value.kind is ValueKind.STRUCT:
            prefix = f"{source}{'->' if value.parameter.pointer else '.'}"
            for member in value.children:
                self.emit_member(member, lambda name: prefix + name)
        else:
            self._write_part(value, Part.VALUES, source)
            if Part.HIGH_BITS in value.parts:
                self._write_part(value, Part.HIGH_BITS, f"{source} >> 64")

    def _emit_array(self, value: Value, source: str, scope: Scope) -> None:
        context, count = self._context, self._emit_count(value, source, scope)
        if value.depth:
            self._write_part(value, Part.LENGTHS, count)
        if value.parameter.is_plain and not value.nulls:
            slot = context.get_slot(value.item.path)
            context.emit_line(
                f"iodc_append_elements({slot}, (const void *){source}, {count}, sizeof *{source});"
            )
            return
        parts = list(_list_parts(value.item))
        if value.nulls:
            parts.append((value.nulls.item, Part.VALUES))
            for part in value.nulls.parts:  # unused, since the flags have the array's length
                self._write_part(value.nulls, part, "0")
        for node, part in parts:
            name, element = node.get_slot_name(part), format_type(node.parts[part])
            arguments = f"{context.get_slot(name)}, {count}, sizeof({element})"
            context.emit_line(
                f"{element} *{name}_items = ({element} *)iodc_extend_output({arguments});"
            )
        with context.emit_loop(value, count) as index:
            is_null = ""
            if value.nulls:
                nulls = scope(value.nulls.name)
                is_null = f"{nulls}[{index}]"
                if value.nulls.parameter.pointer:
                    is_null = f"({nulls} && {is_null})"
                self._write_part(value.nulls.item, Part.VALUES, is_null)
            self._emit_unless_null(value.item, f"{source}[{index}]", scope, is_null)

    def _emit_count(self, array: Value, source: str, scope: Scope) -> str:
        """Declares and checks the number of items in `array`, and returns its variable."""
        context, count, extent = self._context, f"{array.path}_count", array.parameter.extent
        if array.length:
            initializer = scope(array.length.name)
        elif array.is_text and extent:
            initializer = f"iodc_find_text_length({source}, {extent})"
        else:
            initializer = f"__builtin_strlen({source})" if array.is_text else str(extent)
        context.emit_line(f"const int64_t {count} = (int64_t){initializer};")
        if array.length:
            limit = extent or 2**31 - 1
            context.emit_line(
                f"if ((uint64_t){count} > {limit})"
                f' iodc_fail("{array.label}_len was set below 0 or above {limit}");'
            )
            if array.parameter.pointer:
                message = f"{array.label} is a null pointer, but {array.label}_len is not 0"
                context.emit_line(f'if ({count} && !{source}) iodc_fail("{message}");')
        return count

    def _write_part(self, value: Value, part: Part, source: str) -> None:
        name = value.get_slot_name(part)
        target = f"*{self._context.get_argument(name)}"
        if value.depth:
            target = f"{name}_items[{format_index(value.depth - 1)}]"
        self._context.emit_line(f"{target} = ({format_type(value.parts[part])})({source});")


def _list_parts(value: Value) -> Iterator[tuple[Value, Part]]:
    """Yields the slots that have one element for each occurrence of `value`."""
    for node in value.walk_nodes():
        if node.depth == value.depth:
            yield from ((node, part) for part in node.parts)
