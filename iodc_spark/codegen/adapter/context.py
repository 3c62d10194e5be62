"""The text of an adapter as it is emitted, and the C expressions for its slots."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from iodc_spark.model.layout import Layout
from iodc_spark.model.value_tree import Part, Value


def format_type(element: str) -> str:
    """Returns `element`, spelled so that it needs no header."""
    return re.sub(r"\bbool\b", "iodc_bool", element)


def format_index(depth: int) -> str:
    """Returns the index of the loop over an array that is inside `depth` others."""
    return f"iodc_index{depth}"


class AdapterContext:
    """`declarations` are the lines at the top of the function, and `statements` the rest."""

    def __init__(self, layout: Layout, is_cxx: bool, is_for_lanes: bool) -> None:
        self.is_cxx, self.is_for_lanes = is_cxx, is_for_lanes
        self.declarations: list[str] = []
        if not is_for_lanes:
            self.declarations += [
                "iodc_frame *const iodc_frame_ = iodc_current_frame;",
                "iodc_slot *const iodc_slots = iodc_frame_->slots;",
            ]
        self.statements: list[str] = []
        self._indent = ""
        self._slot_indexes = {slot.name: index for index, slot in enumerate(layout.slots)}

    def emit_line(self, line: str) -> None:
        self.statements.append(self._indent + line)

    @contextmanager
    def emit_block(self, header: str) -> Iterator[None]:
        self.emit_line(f"{header} {{")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]
        self.emit_line("}")

    @contextmanager
    def emit_loop(self, array: Value, count: str) -> Iterator[str]:
        """Emits a loop over `count` items of `array`, and yields its index."""
        index = format_index(array.depth)
        with self.emit_block(f"for (int64_t {index} = 0; {index} < {count}; {index}++)"):
            yield index

    def emit_assignment(self, target: str, source: str, is_pointer: bool = False) -> None:
        """Assigns with a conversion, since `target` may be an enum, or point to another name."""
        cast = f"(__typeof__({target}))" if self.is_cxx else "(void *)" if is_pointer else ""
        self.emit_line(f"{target} = {cast}({source});")

    def get_argument(self, slot_name: str) -> str:
        """Returns the adapter's parameter for a slot. Its length has the suffix `_len`."""
        return f"iodc_argument{self._slot_indexes[slot_name]}"

    def get_slot(self, slot_name: str) -> str:
        """Returns C for a pointer to the `iodc_slot`."""
        return f"(iodc_slots + {self._slot_indexes[slot_name]})"

    def declare_scratch(self, value: Value, count: str) -> str:
        """Declares `count` elements of the type that `value` points to, and returns their name."""
        name, element = value.get_slot_name(Part.SCRATCH), format_type(value.parameter.element)
        if self.is_for_lanes:
            self.declarations.append(f"{element} {name}[{count} + 1];")
        else:
            arguments = f"iodc_frame_, {self.get_slot(name)}, {count} * sizeof({element})"
            self.declarations.append(
                f"{element} *{name} = ({element} *)iodc_get_scratch({arguments});"
            )
        return name
