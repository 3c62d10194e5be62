"""Finds what keeps a loop's indexes uniform: rows to load before it, and its counter."""

from collections import defaultdict
from typing import NamedTuple

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Instruction, Register
from iodc_spark.codegen.frontend.python.lanes.structuring import LoopForest, TypedBlock
from iodc_spark.codegen.frontend.python.lanes.values import LIST

_INDEX_STEPS = ("operator.add", "operator.sub")


class RowLoad(NamedTuple):
    """A load of a row whose operands are invariant, once `index_steps` have been evaluated."""

    instruction: Instruction
    index_steps: list[Instruction]


def _get_name(instruction: Instruction) -> str:
    return instruction.entry.signature.name if instruction.entry else ""


def find_row_loads(forest: LoopForest) -> dict[TypedBlock, list[RowLoad]]:
    """Returns the loads to hoist out of each loop, such as `table[i - 1]` in `table[i - 1][j]`.

    Only a row that is just indexed qualifies. So if its index is invalid, which matters only if the
    load is reached, the row can be taken to be empty.
    """
    escaping: set[Register] = set()
    for block in forest.blocks:
        escaping.update(cfg.list_terminator_operands(block.terminator))
        for each in block.body:
            is_indexing = _get_name(each) in ("operator.getitem", "operator.setitem")
            if is_indexing or each.entry or not each.status:
                escaping.update(each.operands[is_indexing:])
    loads = defaultdict(list)
    for header in forest.latches:
        blocks = [block for block in forest.blocks if header in forest.loops[block]]
        body = [*block.body for block in blocks]
        if any(map(_may_replace_row, body)):
            continue
        definitions = {each.result: each for each in body}
        variant = {*definitions, *(*block.parameters for block in blocks)}
        for each in body:
            is_row = each.result and each.result.type.mask == LIST and each.result not in escaping
            if not is_row or _get_name(each) != "operator.getitem" or each.operands[0] in variant:
                continue
            step = definitions.get(each.operands[1])
            if each.operands[1] not in variant:
                loads[header].append(RowLoad(each, []))
            elif step and _get_name(step) in _INDEX_STEPS and variant.isdisjoint(step.operands):
                loads[header].append(RowLoad(each, [step]))
    return loads


def _may_replace_row(instruction: Instruction) -> bool:
    if not instruction.entry or not instruction.entry.mutates:
        return False
    stores_item = _get_name(instruction) in ("operator.setitem", "list.append")
    return not stores_item or bool(instruction.operands[-1].type.mask & vt.CONTAINERS)


def find_range_step(forest: LoopForest, header: TypedBlock) -> Instruction | None:
    """Returns the increment of the counter, if `header` only tests that of `range(start, stop)`."""
    branch, loops = header.terminator, forest.loops
    if not isinstance(branch, cfg.Branch) or list(map(_get_name, header.body)) != ["is_in_range"]:
        return None
    if header in loops[branch.if_false] or loops[branch.if_true] != loops[header]:
        return None
    counter, _, step = header.body[0].operands
    body = (each for each in branch.if_true.body if each.result)
    steps = (each for each in body if _get_name(each) == "advance_range")
    return next(
        (each for each in steps if each.operands[0] is counter and step.constant == 1), None
    )
