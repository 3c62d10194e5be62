"""Chooses where to split a kernel's body into stages.

Running one stage for many records before the next equals running record by record only if the
stages share nothing but the record's own values, and those can be copied.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.fission.def_use import KernelBody
from iodc_spark.codegen.fission.syntax import find_labels, list_callees
from iodc_spark.codegen.frontend.c.c_types import ELEMENT_TYPES, ArrayType
from iodc_spark.codegen.frontend.c.symbol_index import SymbolIndex
from iodc_spark.codegen.frontend.c.translation_unit import has_node
from iodc_spark.errors import CompileError
from iodc_spark.model.layout import MERGES, Form, Layout, Role

_MAX_LIVE_BYTES = 4096  # for one record at one split point
_MAX_STAGES = 8
_POINTER_BYTES = 8
_ELEMENT_NAMES = {scalar: name for name, scalar in ELEMENT_TYPES.items()}


class LiveValue(NamedTuple):
    """A number, or an array of numbers, that one stage stores for a later one."""

    element: str
    length: int  # 0 for a number
    size: int  # in bytes


class StageRange(NamedTuple):
    """The statements `begin` to `end` (exclusive), compiled with the combination of `region`."""

    region: str
    begin: int
    end: int


@dataclass(frozen=True)
class FissionPlan:
    """The stages of a kernel, with the analyses that they were chosen from."""

    body: KernelBody
    symbol_index: SymbolIndex
    layout: Layout
    stages: list[StageRange]
    # For each region that the body calls, the region of the calling stage.
    stage_region_by_callee: dict[str, str]


def plan_fission(
    files: Sequence[str], layout: Layout, imports: Collection[str], regions: Collection[str]
) -> FissionPlan:
    """Splits the kernel between calls of `regions`, where the fewest bytes are live.

    A region that is named after the kernel stands for the kernel's own loops and other calls.
    """
    kernel_name = layout.signature.function
    if any(slot.form in (Form.GROWING, Form.STRINGS) for slot in layout.results):
        raise CompileError("loop fission does not support a result of variable size")
    try:
        symbol_index = SymbolIndex(files, imports)
        body = KernelBody(files, kernel_name, regions, symbol_index)
    except RecursionError:
        raise CompileError(f"{kernel_name} is nested too deeply for loop fission") from None
    starts, stage_regions, previous_index = list[tuple[int, str]](), dict[str, str](), -1
    for index, statement in enumerate(body.statements):
        names = [name for name in list_callees(statement) if name in regions]
        is_costly = has_node([statement], c_ast.For, c_ast.While, c_ast.DoWhile, c_ast.FuncCall)
        if not (names := names or [kernel_name] * (is_costly and kernel_name in regions)):
            continue
        if not starts:
            starts.append((0, names[0]))
        elif starts[-1][1] not in names and len(starts) < _MAX_STAGES:
            costs = [
                (live_bytes, split_index)
                for split_index in range(previous_index + 1, index + 1)
                if (live_bytes := _get_split_cost(body, symbol_index, layout, split_index))
                is not None
            ]
            if costs:
                starts.append((min(costs)[1], names[0]))
        stage_regions, previous_index = dict.fromkeys(names, starts[-1][1]) | stage_regions, index
    bounds = pairwise([*starts, (len(body.statements), "")])
    stages = [StageRange(region, begin, end) for (begin, region), (end, _) in bounds]
    stage_regions |= {stage.region: stage.region for stage in stages}
    return FissionPlan(body, symbol_index, layout, stages, stage_regions)


def list_merge_functions(layout: Layout) -> list[str]:
    """Returns the user's functions that merge states. They belong to the last stage."""
    return [slot.merge for slot in layout.slots if slot.merge and slot.merge not in MERGES]


def _get_split_cost(
    body: KernelBody, symbol_index: SymbolIndex, layout: Layout, split_index: int
) -> int | None:
    """Returns the bytes that are live at `split_index`, or None if a split there is illegal."""
    names_before = body.find_used_names(0, split_index)
    names_after = body.find_used_names(split_index, len(body.statements))
    before = symbol_index.find_reachable_symbols(names_before)
    after = symbol_index.find_reachable_symbols([*names_after, *list_merge_functions(layout)])
    kernel_name = layout.signature.function
    if (
        before.mutable_state & after.mutable_state
        # A recursive kernel's statics would be both in a stage and in the function that it calls.
        or {kernel_name, f"0:{kernel_name}"} & (before.mutable_state | after.mutable_state)
        or find_labels(*body.statements[:split_index]) & find_labels(*body.statements[split_index:])
        or any(slot.name in names_before for slot in layout.get_slots(Role.STATE))
        or (live_values := find_live_values(body, split_index)) is None
        or (live_bytes := sum(value.size for value in live_values.values())) > _MAX_LIVE_BYTES
        # An address in an earlier stage's stack frame would dangle in a later stage.
        or any(
            before.pointer_types & after.pointer_types or body.is_cast_to_pointer(name)
            for name, value in live_values.items()
            if value.size >= _POINTER_BYTES and value.element not in ("float", "double")
        )
    ):
        return None
    return live_bytes


def find_live_values(body: KernelBody, split_index: int) -> dict[str, LiveValue] | None:
    """Returns the values that are live at `split_index`, or None if one cannot be copied."""
    live_values = {}
    for name in body.list_live_variables(split_index):
        variable = body.variables[name]
        c_type, length = variable.type, 0
        while isinstance(c_type, ArrayType) and c_type.count and not variable.is_parameter:
            length, c_type = max(length, 1) * c_type.count, c_type.element
        if not isinstance(c_type, ir.ScalarType) or "static" in variable.node.storage:
            return None
        live_values[name] = LiveValue(_ELEMENT_NAMES[c_type], length, max(length, 1) * c_type.size)
    return live_values
