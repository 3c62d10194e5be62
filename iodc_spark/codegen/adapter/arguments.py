"""Emits the part of an adapter that builds the kernel's arguments from their slots."""

from iodc_spark.codegen.adapter.context import AdapterContext
from iodc_spark.model.layout import Role
from iodc_spark.model.value_tree import Part, Value, ValueKind


class ArgumentEmitter:
    """Emits the values at one level: those of a row, or the items of one array.

    `index` is C for the current value's index in the level's slots, and `count` for their length.
    """

    def __init__(self, context: AdapterContext, index: str = "", count: str = "") -> None:
        self._context, self._index, self._count = context, index, count

    def emit_value(self, value: Value, target: str, length_target: str = "") -> None:
        """Assigns `value` to the lvalue `target`, and its length to `length_target`."""
        if value.kind is ValueKind.ARRAY:
            self._emit_array(value, target, length_target)
        elif value.kind is ValueKind.STRUCT:
            self._emit_struct(value, target)
        elif Part.HIGH_BITS in value.parts:
            high_bits = f"(unsigned __int128){self._read_part(value, Part.HIGH_BITS)} << 64"
            self._context.emit_assignment(target, f"{high_bits} | {self._read_part(value)}")
        else:
            self._context.emit_assignment(target, self._read_part(value))

    def _read_part(self, value: Value, part: Part = Part.VALUES) -> str:
        argument = self._context.get_argument(value.get_slot_name(part))
        return f"{argument}[{self._index}]" if value.depth else argument

    def _emit_struct(self, value: Value, target: str) -> None:
        context, struct = self._context, target
        if value.parameter.pointer:
            if value.depth:
                struct = f"{context.declare_scratch(value, self._count)}[{self._index}]"
            else:
                struct = f"{value.path}_struct"
                context.declarations.append(f"{value.parameter.element} {struct};")
            context.emit_assignment(target, f"&{struct}", is_pointer=True)
        for member in value.children:
            for each in (member, *member.companions):
                length_target = f"{struct}.{each.length.name}" if each.length else ""
                self.emit_value(each, f"{struct}.{each.name}", length_target)

    def _emit_array(self, value: Value, target: str, length_target: str) -> None:
        context, item = self._context, value.item
        count = total_count = f"{context.get_argument(item.first_slot_name)}_len"
        start = "0"
        if value.depth:
            count, start = self._read_part(value, Part.LENGTHS), f"{value.path}_start"
            context.declarations.append(f"int64_t {start} = 0;")
        if length_target:
            context.emit_assignment(length_target, count)
        if value.is_zero_copy:
            context.emit_assignment(target, f"{context.get_argument(item.path)} + {start}", True)
        elif value.parameter.pointer:
            scratch = context.declare_scratch(value, total_count)
            context.emit_assignment(target, f"{scratch} + {start}", is_pointer=True)
            if self._can_build_once(value):
                is_built = f"{context.get_slot(scratch)}->length++"
                with context.emit_block(f"if (!{is_built})"):
                    self._emit_items(value, scratch, count, start, total_count)
            else:
                self._emit_items(value, f"({scratch} + {start})", count, start, total_count)
        else:
            extent = value.parameter.extent
            context.emit_line(f"__builtin_memset({target}, 0, sizeof {target});")
            limit = f"({count} < {extent} ? {count} : {extent})"
            self._emit_items(value, target, limit, start, total_count)
        if value.depth:
            context.emit_line(f"{start} += {count};")

    def _emit_items(self, value: Value, items: str, count: str, start: str, total: str) -> None:
        with self._context.emit_loop(value, count) as index:
            emitter = ArgumentEmitter(self._context, f"{start} + {index}", total)
            emitter.emit_value(value.item, f"{items}[{index}]")

    def _can_build_once(self, array: Value) -> bool:
        """Returns whether one copy of `array` can serve every row of a call."""
        if array.role is not Role.CONSTANT or array.depth or self._context.is_for_lanes:
            return False
        return all(node.parameter.const for node in array.walk_nodes() if node.parameter.pointer)
