"""Decodes a code object: its instructions, merge points, exception handlers and live variables."""

import dis
import inspect
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from types import CodeType
from typing import Any, NamedTuple

lazy from iodc_spark.codegen.frontend.python.lowering.tree_recognition import replace_trees

_UNCONDITIONAL_JUMPS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_EXITS = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
# Superinstructions are split, and variants that differ only in reference counting are merged.
_EXPANSIONS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_SYNONYMS = {"LOAD_FAST_BORROW": "LOAD_FAST"} | dict.fromkeys(_UNCONDITIONAL_JUMPS, "JUMP")
_IGNORED = {"NOP", "NOT_TAKEN", "RESUME", "EXTENDED_ARG", "COPY_FREE_VARS"}
_READS = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_AND_CLEAR", "DELETE_FAST"),
    *("LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "MAKE_CELL"),
}


class Bytecode(NamedTuple):
    """One instruction. The `argument` of a jump is the index of its target."""

    name: str
    argument: int
    value: Any  # as `dis` resolves it
    line: int


class Handler(NamedTuple):
    """An entry of the exception table."""

    target: int
    stack_depth: int
    pushes_offset: bool


class DecodedCode:
    """The instructions of `code`, and for each index, its handler and its live variables."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.variable_count = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        self.instructions: list[Bytecode] = []
        bytecode, indexes, jumps = dis.Bytecode(code), dict[int, int](), list[int]()
        line = code.co_firstlineno
        for each in _iterate_instructions(code):
            indexes[each.offset], line = len(self.instructions), each.line_number or line
            name, argument = _SYNONYMS.get(each.opname, each.opname), each.arg or 0
            if name in _EXPANSIONS:
                pairs = zip(_EXPANSIONS[name], divmod(argument, 16), strict=True)
                self.instructions += (Bytecode(*pair, None, line) for pair in pairs)
            elif name not in _IGNORED:
                if each.jump_target is not None:
                    jumps.append(len(self.instructions))
                    argument = each.jump_target
                self.instructions.append(Bytecode(name, argument, each.argval, line))
        for index in jumps:
            jump = self.instructions[index]
            self.instructions[index] = jump._replace(argument=indexes[jump.argument])
        entries = bytecode.exception_entries  # type: ignore[attr-defined]
        boundaries = {indexes.get(offset, 0) for entry in entries for offset in entry[:3]}
        replacements = replace_trees(self.instructions, jumps, boundaries, self.variable_count)
        self.has_trees = bool(replacements)  # it then has one more variable, after the others
        if replacements:
            jumps, indexes = self._apply_replacements(replacements, set(jumps), indexes)
        self.handlers: list[Handler | None] = [None] * len(self.instructions)
        for entry in entries:
            for index in range(indexes[entry.start], indexes.get(entry.end, len(self.handlers))):
                self.handlers[index] = Handler(indexes[entry.target], entry.depth, entry.lasti)
        successors = [
            [index + 1] * (each.name not in (*_EXITS, "JUMP"))
            for index, each in enumerate(self.instructions)
        ]
        for index in jumps:
            successors[index].append(self.instructions[index].argument)
        counts = Counter([0, *(target for targets in successors for target in targets)])
        self.merge_points = {index for index, count in counts.items() if count > 1}
        self.returns = [i for i, each in enumerate(self.instructions) if each[0] == "RETURN_VALUE"]
        self.live_variables = self._compute_liveness(successors)

    def _apply_replacements(
        self, replacements: dict[int, list[Bytecode]], jumps: set[int], indexes: dict[int, int]
    ) -> tuple[list[int], dict[int, int]]:
        """Replaces instructions by index. Returns `jumps` and `indexes` for the new list."""
        groups = [replacements.get(index, [each]) for index, each in enumerate(self.instructions)]
        starts = [0, *accumulate(map(len, groups))]
        self.instructions = [*group for group in groups]
        new_jumps = {starts[index] for index in jumps - replacements.keys()}
        new_jumps |= {index for index, each in enumerate(self.instructions) if each.name == "JUMP"}
        for index in new_jumps:
            jump = self.instructions[index]
            self.instructions[index] = jump._replace(argument=starts[jump.argument])
        return sorted(new_jumps), {offset: starts[index] for offset, index in indexes.items()}

    def _compute_liveness(self, successors: list[list[int]]) -> list[int]:
        """Returns a bit mask of the variables that may be read, before each instruction."""
        live, is_changed = [0] * len(successors), True
        while is_changed:
            is_changed = False
            for index in reversed(range(len(live))):
                name, argument, *_ = self.instructions[index]
                mask = 0
                for successor in successors[index]:
                    mask |= live[successor]
                if name == "STORE_FAST":
                    mask &= ~(1 << argument)
                elif name in _READS:
                    mask |= 1 << argument
                if handler := self.handlers[index]:
                    mask |= live[handler.target]
                is_changed |= mask != live[index]
                live[index] = mask
        return live

    def is_in_try(self, index: int) -> bool:
        """Returns whether an `except` or `finally` applies at `index`, and not only a cleanup."""
        while handler := self.handlers[index]:
            index = handler.target
            if self.instructions[index].name == "PUSH_EXC_INFO":
                return True
        return False


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Like `dis.get_instructions`, which takes quadratic time to number the jump targets."""
    internals: Any = dis
    get_name = code._varname_from_oparg  # type: ignore[attr-defined]
    resolver = internals.ArgResolver(code.co_consts, code.co_names, get_name)
    resolver.get_label_for_offset = lambda offset: 0
    lines = dict(dis.findlinestarts(code))
    yield from internals._get_instructions_bytes(code.co_code, lines, arg_resolver=resolver)


def decode_code(code: CodeType) -> DecodedCode:
    # Code objects from different files can be equal.
    return _decode_code(code, code.co_filename)


@lru_cache(maxsize=512)
def _decode_code(code: CodeType, _file_name: str) -> DecodedCode:
    return DecodedCode(code)
