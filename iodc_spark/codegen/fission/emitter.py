"""Emits the C for loop fission: each stage as a kernel, and the driver that runs them in order."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pycparser import c_ast, c_generator

from iodc_spark.codegen.batch_loop import get_c_type
from iodc_spark.codegen.fission.def_use import find_function_chunk
from iodc_spark.codegen.fission.partition import (
    FissionPlan,
    LiveValue,
    find_live_values,
    list_merge_functions,
)
from iodc_spark.codegen.fission.syntax import get_callee, list_direct_calls
from iodc_spark.codegen.frontend.c.splitter import replace_function_name
from iodc_spark.codegen.frontend.c.translation_unit import Node, has_node, walk_nodes
from iodc_spark.model.layout import (
    Form,
    Layout,
    Parameter,
    ResumedSlot,
    Role,
    Signature,
    Slot,
    Specialization,
)

_STAGE_FUNCTION, _BODY_FUNCTION = "iodc_fission_stage", "iodc_fission_body"
_RESULT, _LIVE_PREFIX = "iodc_result", "iodc_live_"
_HAS_RETURNED = "iodc_has_returned"  # a flag for each record, which makes later stages skip it
# Vector code sorts this many records by length. Their live values should fit in the L2 cache.
_MAX_WINDOW_RECORDS, _MAX_WINDOW_BYTES = 2048, 256 << 10

_DRIVER_TEMPLATE = """\
#include <iodc_fission.h>

{prototypes}

IODC_EXPORT void iodc_batch(iodc_frame *frame, int64_t first, int64_t last) {{
    {buffers}
    for (int64_t begin = first; begin < last; begin += {window}) {{
        int64_t end = begin + {window} < last ? begin + {window} : last;
        {calls}
    }}
}}
"""
_MERGE_TEMPLATE = """
IODC_EXPORT void iodc_merge(iodc_frame *frame, int64_t begin, int64_t end) {{
    iodc_run_stage({prefix}iodc_merge, frame, (iodc_slot[]){{{slots}}}, 0, begin, end);
}}
"""


def get_symbol_prefix(stage_index: int) -> str:
    """Returns the prefix of every global symbol in a stage's own copy of the kernel's code."""
    return f"iodc_stage{stage_index}__"


class StageSource(NamedTuple):
    """The inputs for compiling one stage. It holds no syntax tree, so it is cheap to pickle."""

    stage_index: int
    kernel_name: str
    function_text: str
    layout: Layout
    specialization: Specialization
    constant_arguments: dict[str, dict[int, int]]  # by callee, then by argument index
    extra_unit_indexes: list[int]  # the units that it reaches, besides the main one

    def insert_into(self, preprocessed: str) -> str:
        """Returns the main unit with the stage's function after the kernel's."""
        text = "\n" + preprocessed
        end = find_function_chunk(text, self.kernel_name).end
        function_text = replace_function_name(self.function_text, self.kernel_name)
        return f"{text[:end]} {function_text} {text[end:]}"


class StageKernel:
    """One stage. Its parameters are those of the kernel that it uses, then its live values."""

    def __init__(self, plan: FissionPlan, stage_index: int) -> None:
        body, is_last = plan.body, stage_index == len(plan.stages) - 1
        self.region, begin, end = plan.stages[stage_index]
        self._body, self._kernel_layout = body, plan.layout
        self._stage_index, self._begin = stage_index, begin
        self._statements = body.statements[begin:end]
        self._used_names = body.find_used_names(begin, end)
        if is_last:  # it merges the states
            self._used_names |= {slot.name for slot in plan.layout.get_slots(Role.STATE)}
        self._live_in = {
            name: value
            for name, value in (find_live_values(body, begin) or {}).items()
            if name in self._used_names
        }
        self._live_out = {
            name: value
            for name, value in (find_live_values(body, end) or {}).items()
            if name in self._used_names or begin <= body.variables[name].statement_index
        }
        self._follows_return = has_node(body.statements[:begin], c_ast.Return)
        self._has_return = has_node(self._statements, c_ast.Return)
        self._has_early_return = self._has_return and not is_last
        merge_functions = list_merge_functions(plan.layout) if is_last else []
        self._reachable = plan.symbol_index.find_reachable_symbols(
            [*self._used_names, *merge_functions]
        )
        self.buffers = {
            _LIVE_PREFIX + name: value for name, value in (self._live_in | self._live_out).items()
        }
        if self._follows_return or self._has_early_return:
            self.buffers[_HAS_RETURNED] = LiveValue("uint8_t", 0, 1)

    @cached_property
    def slots(self) -> dict[Slot, str]:
        """The stage's slots, each with the C expression that the driver passes for it."""
        slots, earlier_names = {}, self._body.find_used_names(0, self._begin)
        for index, slot in enumerate(self._kernel_layout.slots):
            expression = f"frame->slots[{index}]"
            if slot.returned and self._has_return:
                result = _create_output_slot(
                    _RESULT, slot.element, Form.SCALAR, self._follows_return
                )
                slots[result] = expression
            elif not slot.returned and self._used_names & {p.name for p in _list_parameters(slot)}:
                is_resumed = slot.role is Role.OUTPUT and slot.name in earlier_names
                slots[ResumedSlot(**vars(slot)) if is_resumed else slot] = expression
        for name, (element, length, size) in self.buffers.items():
            variable, form = name.removeprefix(_LIVE_PREFIX), Form.ARRAY if length else Form.SCALAR
            is_resumed = (
                self._follows_return if name == _HAS_RETURNED else variable in self._live_in
            )
            is_const = name != _HAS_RETURNED and variable not in self._live_out
            slot = _create_output_slot(name, element, form, is_resumed, is_const)
            slots[slot] = f"iodc_create_live_slot({name}, begin, {size}, {max(length, 1)})"
        return slots

    @cached_property
    def layout(self) -> Layout:
        """The layout of the stage as a kernel of its own."""
        parameters = tuple(parameter for slot in self.slots for parameter in _list_parameters(slot))
        is_nullable = self._kernel_layout.nullable and "iodc_null" in self._reachable.identifiers
        return Layout(Signature(_STAGE_FUNCTION, parameters, None), tuple(self.slots), is_nullable)

    def create_source(self, specialization: Specialization) -> StageSource:
        """Returns the stage's source, given the whole kernel's `specialization`."""
        known_values = {
            slot.name: specialization[slot.name]
            for slot in self.slots
            if slot.name in specialization
        }
        lengths = {name: value.length for name, value in self.buffers.items() if value.length}
        return StageSource(
            self._stage_index,
            self._kernel_layout.signature.function,
            self.function_text,
            self.layout,
            known_values | lengths,
            self._find_constant_arguments(specialization) if specialization else {},
            sorted(self._reachable.unit_indexes - {0}),
        )

    def _find_constant_arguments(self, specialization: Specialization) -> dict[str, dict[int, int]]:
        """Returns each callee's arguments that are literals or specialized parameters, by index."""
        values = {
            (slot.length or slot.parameter).name: specialization[slot.name]
            for slot in self.slots
            if slot.name in specialization and (slot.length or not slot.parameter.pointer)
        }
        constants: dict[str, dict[int, int]] = {}
        for call in list_direct_calls(*self._statements):
            for index, argument in enumerate(call.args or ()):
                if isinstance(argument, c_ast.ID) and argument.name in values:
                    constants.setdefault(get_callee(call), {})[index] = values[argument.name]
                elif isinstance(argument, c_ast.Constant) and argument.value.isdecimal():
                    constants.setdefault(get_callee(call), {})[index] = int(argument.value)
        return constants

    @cached_property
    def function_text(self) -> str:
        """The stage's C. Its statements are in an inner function, so `return` keeps its meaning."""
        parameters = self.layout.signature.parameters
        parameter_list = ", ".join(map(self._format_parameter, parameters)) or "void"
        call = f"{_BODY_FUNCTION}({', '.join(parameter.name for parameter in parameters)});"
        returns_value = self._has_return and self._kernel_layout.signature.returns
        return_type = get_c_type(self._kernel_layout.slots[-1]) if returns_value else "void"
        body_lines = [
            *self._emit_prologue(),
            *map(_format_statement, self._statements),
            *(_format_copy(name, value, is_load=False) for name, value in self._live_out.items()),
        ]
        if self._has_early_return:
            body_lines += [f"*{_HAS_RETURNED} = 0;", "return 0;" if returns_value else ""]
        lines = [
            "static inline __attribute__((__always_inline__))"
            f" {return_type} {_BODY_FUNCTION}({parameter_list}) {{",
            *body_lines,
            f"}} static void {_STAGE_FUNCTION}({parameter_list}) {{",
            f"if (*{_HAS_RETURNED}) return;" * self._follows_return,
            f"*{_HAS_RETURNED} = 1;" * self._has_early_return,
            f"*{_RESULT} = {call}" if returns_value else call,
            "}",
        ]
        return "\n".join(filter(None, lines))

    def _format_parameter(self, parameter: Parameter) -> str:
        if parameter.name in self._body.variables:
            return _format_node(self._body.variables[parameter.name].node)
        slot = next(slot for slot in self.slots if slot.name == parameter.name)
        return f"{get_c_type(slot)} *{parameter.name}"

    def _emit_prologue(self) -> Iterator[str]:
        """Yields the earlier declarations that the stage uses, in order, and loads live values."""
        body = self._body
        for name, value in self._live_in.items():
            if body.variables[name].is_parameter:
                yield _format_copy(name, value, is_load=True)
        names_by_index = {
            variable.statement_index: name
            for name, variable in body.variables.items()
            if name in self._used_names
        }
        for index, node in enumerate(body.statements[: self._begin]):
            if (name := names_by_index.get(index, "")) in self._live_in:
                yield _format_statement(_remove_initializer(node))
                yield _format_copy(name, self._live_in[name], is_load=True)
            elif name or index in body.type_indexes:
                yield _format_statement(node)


def emit_driver(stages: Sequence[StageKernel], regions: Sequence[str]) -> str:
    """Returns the entry points, which run each stage over one window of records at a time."""
    buffers = {name: value for stage in stages for name, value in stage.buffers.items()}
    record_bytes = sum(value.size for value in buffers.values())
    window = max(min(_MAX_WINDOW_RECORDS, _MAX_WINDOW_BYTES // max(record_bytes, 1)) // 64, 1) * 64
    prefixes = [get_symbol_prefix(index) for index in range(len(stages))]
    text = _DRIVER_TEMPLATE.format(
        prototypes="\n".join(
            f"iodc_stage_entry {prefix}iodc_batch, {prefix}iodc_merge;" for prefix in prefixes
        ),
        buffers="\n    ".join(
            f"_Alignas(64) char {name}[{window} * {value.size}]; /* {value.element} */"
            for name, value in buffers.items()
        ),
        window=window,
        calls="\n        ".join(
            f"iodc_run_stage({prefix}iodc_batch, frame,"
            f" (iodc_slot[]){{{', '.join(stage.slots.values()) or '{0}'}}},"
            f" {regions.index(stage.region)}, begin, end);"
            for prefix, stage in zip(prefixes, stages, strict=True)
        ),
    )
    if not stages[-1].layout.is_reduction:
        return text
    # A merge accesses only the states.
    slots = (code if slot.role is Role.STATE else "{0}" for slot, code in stages[-1].slots.items())
    return text + _MERGE_TEMPLATE.format(prefix=prefixes[-1], slots=", ".join(slots))


def _list_parameters(slot: Slot) -> list[Parameter]:
    return [slot.parameter, *([slot.length] if slot.length else [])]


def _create_output_slot(
    name: str, element: str, form: Form, is_resumed: bool, is_const: bool = False
) -> Slot:
    parameter = Parameter(name, element, pointer=True, const=is_const)
    return (ResumedSlot if is_resumed else Slot)(parameter, Role.OUTPUT, form)


def _format_node(node: Node) -> str:
    return str(c_generator.CGenerator().visit(node))


def _format_statement(node: Node) -> str:
    """Returns the C for `node` after a line marker, so that diagnostics name the user's line."""
    marker = f'# {node.coord.line} "{node.coord.file}"\n' if node.coord else ""
    return marker + _format_node(c_ast.Compound([node])).strip()[1:-1].strip()


def _remove_initializer(declaration: Node) -> Node:
    """Returns a copy of `declaration` with no initializer and no `const`."""
    result = copy.deepcopy(declaration)
    result.init = None
    for node in walk_nodes(result):
        if getattr(node, "quals", None):
            node.quals = [qualifier for qualifier in node.quals if qualifier != "const"]
    return result


def _format_copy(name: str, value: LiveValue, is_load: bool) -> str:
    """Returns C that loads the variable `name` from its buffer, or stores it there."""
    variable, buffer, loop = name, f"*{_LIVE_PREFIX}{name}", ""
    if value.length:
        element = value.element.replace("bool", "iodc_bool")
        variable, buffer = f"(({element} *){name})[iodc_i]", f"{_LIVE_PREFIX}{name}[iodc_i]"
        loop = f"for (int iodc_i = 0; iodc_i < {value.length}; iodc_i++) "
    return f"{loop}{variable} = {buffer};" if is_load else f"{loop}{buffer} = {variable};"
