"""Lays out the slots of a Python function's kernel, and emits its scalar loop.

The slots are those of an ordinary C kernel, so that a vectorizable form can share them:

- the encoded constants, which must be first;
- the row's index, and up to two variable-length columns to sort rows by;
- each buffer of each column, as a constant array whose data come from the batch;
- the states of a reduce, or the buffers of the result;
- the row's status, which must be last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from iodc_spark.codegen.frontend.python.columns.arguments import ArgumentLoader
from iodc_spark.codegen.frontend.python.columns.c_text import HEADERS, format_block
from iodc_spark.codegen.frontend.python.columns.results import (
    ResultStorer,
    list_fixed_buffers,
    list_growing_buffers,
)
from iodc_spark.model.column_type import ColumnBuffer, ColumnKind, ColumnType
from iodc_spark.model.layout import Form, Layout, Parameter, Role, Signature, Slot

CONSTANTS, ROW_INDEX = "iodc_constants", "iodc_row_index"
_SORT_KEYS = "iodc_first_sort_key", "iodc_second_sort_key"
STATUS = "iodc_status"
# The kind of the NumPy scalars of a state, by its element type.
STATE_KINDS = {
    "bool": "np_bool",
    "int32_t": "np_int32",
    "int64_t": "np_int64",
    "float": "np_float32",
    "double": "np_float64",
}


class _FunctionLayout(Layout):
    @property
    def needs_row_order(self) -> bool:
        """A SIMD build of a Python function restores the order of its growing outputs."""
        return self.is_reduction


@dataclass(frozen=True)
class KernelInterface:
    """The columns that a function reads, and its result column or its states."""

    name: str
    columns: Sequence[ColumnType]
    result: ColumnType | None
    states: Sequence[Slot] = ()

    @cached_property
    def input_buffers(self) -> list[ColumnBuffer]:
        return [buffer for column in self.columns for buffer in column.list_buffers()]

    @cached_property
    def fixed_buffers(self) -> list[ColumnBuffer]:
        return list_fixed_buffers(self.result) if self.result else []

    @cached_property
    def sort_columns(self) -> dict[str, ColumnType]:
        """The columns by whose lengths rows may be reordered, by the name of each one's slot."""
        if not self.result:
            return {}
        return dict(zip(_SORT_KEYS, (c for c in self.columns if c.has_offsets), strict=False))

    @cached_property
    def layout(self) -> Layout:
        slots = [
            _create_input_slot(CONSTANTS, "uint8_t", Role.CONSTANT),
            Slot(Parameter(ROW_INDEX, "int64_t"), Role.COLUMN, Form.SCALAR),
            *(_create_input_slot(name, "uint8_t", Role.COLUMN) for name in self.sort_columns),
        ]
        for name, _, element, _ in self.input_buffers:
            element = "uint8_t" if element == "bool" else element  # a bitmap
            slots.append(_create_input_slot(name, element, Role.CONSTANT))
        slots += self.states
        for name, _, element, width in self.fixed_buffers:
            form = Form.SCALAR if width == 1 else Form.ARRAY
            slots.append(Slot(Parameter(name, element, pointer=True), Role.OUTPUT, form))
        for name, _, element, _ in list_growing_buffers(self.result) if self.result else ():
            length = Parameter(f"{name}_len", "int64_t", pointer=True)
            slots.append(Slot(Parameter(name, element, True), Role.OUTPUT, Form.GROWING, length))
        slots.append(Slot(Parameter(STATUS, "uint32_t", pointer=True), Role.OUTPUT, Form.SCALAR))
        parameters = (each for slot in slots for each in (slot.parameter, slot.length) if each)
        return _FunctionLayout(Signature(self.name, tuple(parameters), None), tuple(slots))

    def emit_scalar_loop(self) -> str:
        """Returns C that defines `iodc_scalar_loop`, which calls `iodc_udf` on each row."""
        loader = ArgumentLoader(self.columns)
        parameters = "iodc_frame *frame, int64_t begin, int64_t end"
        scans = loader.format_string_scans()
        texts = f"const py_text_range texts[] = {{{', '.join(scans) or '{0}'}}};"
        arguments = f"iodc_run_rows, frame, begin, end, texts, {len(scans)}, {len(self.states)}"
        row_parameters = f"py_context *cx, {parameters}, const py_text_range *texts"
        lines = [
            *(f"#include <iodc_python/{name}>" for name in self._list_headers()),
            '#line 1 "<batch loop>"',
            *format_block(f"static void iodc_run_rows({row_parameters})", self._emit_rows(loader)),
            *format_block(
                f"static void iodc_scalar_loop({parameters})",
                [*self._declare_buffers(), texts, f"py_run_rows({arguments});"],
            ),
        ]
        return "\n".join([*lines, ""])

    def _list_headers(self) -> list[str]:
        roots = [*self.columns, *([self.result] if self.result else [])]
        kinds = {node.kind for root in roots for node in root.walk_nodes()}
        headers = {"columns.h", *(HEADERS[kind] for kind in kinds if kind in HEADERS)}
        headers |= {"containers.h"} if ColumnKind.MAP in kinds else set()
        return sorted(headers | ({"arrays.h"} if self.states else set()))

    def _declare_buffers(self) -> list[str]:
        """Returns a pointer for each buffer that stays at one address during a call."""
        return ["iodc_slot *slots = frame->slots;"] + [
            f"{slot.parameter} = slots[{index}].values;"
            for index, slot in enumerate(self.layout.slots)
            if slot.role in (Role.CONSTANT, Role.OUTPUT) and slot.form is not Form.GROWING
        ]

    def _emit_rows(self, loader: ArgumentLoader) -> list[str]:
        indexes = {slot.name: index for index, slot in enumerate(self.layout.slots)}
        setup, arguments = self._declare_buffers(), ["cx"]
        body = ["frame->row = row, cx->site = 0;", "py_begin_row(cx);"]
        for column in self.columns:
            arguments.append(column.path)
            body += [f"py_value {column.path};", *loader.emit_load(column, "row", column.path)]
        for state in self.states:
            slot = f"slots[{indexes[state.name]}]"
            group = "(frame->groups ? frame->groups[row] : 0)"
            values = f"({state.element} *){slot}.values + {group} * {slot}.length"
            tag = f"PY_{STATE_KINDS[state.element].upper()}"
            arguments.append(f"py_wrap_state(cx, {values}, {slot}.length, {tag})")
        call = f"iodc_udf({', '.join(arguments)})"
        if self.result:
            storer = ResultStorer(self.result, indexes)
            setup += storer.emit_setup()
            body += storer.emit_row(call, f"{STATUS}[row]")
        else:
            body += [f"{call};", f"{STATUS}[row] = PY_ROW_VALUE;"]
        return [*setup, *format_block("for (int64_t row = begin; row < end; row++)", body)]


def _create_input_slot(name: str, element: str, role: Role) -> Slot:
    return Slot(Parameter(name, element, pointer=True, const=True), role, Form.ARRAY)
