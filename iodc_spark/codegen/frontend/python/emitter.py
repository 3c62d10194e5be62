"""Prints the typed IR as the C function `iodc_udf`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python.cfg import Instruction, Register
from iodc_spark.codegen.frontend.python.entry_calls import format_declaration
from iodc_spark.codegen.frontend.python.selection import TypedBlock, TypedFunction
from iodc_spark.model.udf_status import FallbackSite, RowStatus

_USES_STACK = re.compile(r"PY_(SAVE|RESTORE)\(")
# An operation that takes the context may fall back, and so must know its site.
_USES_CONTEXT = re.compile(r"\(cx[,)]")


def emit_function(function: TypedFunction, sites: Sequence[FallbackSite]) -> str:
    """Returns C that defines `iodc_udf`, with `#line` directives for the lines of `sites`."""
    return _Emitter(function, sites).emit_unit()


class _Emitter:
    def __init__(self, function: TypedFunction, sites: Sequence[FallbackSite]) -> None:
        self._blocks, self._sites = function.blocks, sites
        self._labels = {block: f"block_{index}" for index, block in enumerate(function.blocks)}
        self._names: dict[Register, str] = {}
        self._lines: list[str] = []
        self._stored_site: int | None = None
        self._location = ""

    def emit_unit(self) -> str:
        parameters = [f"py_value {self._get_name(each)}" for each in self._blocks[0].parameters]
        for block in self._blocks:
            self._emit_block(block)
        names_by_type = defaultdict(list)
        for register, name in list(self._names.items())[len(parameters) :]:
            names_by_type[register.representation.value].append(name)
        entries = (each.entry for block in self._blocks for each in block.body if each.entry)
        return "\n".join(
            [
                "#include <iodc_python/operators.h>",
                *sorted(filter(None, set(map(format_declaration, entries)))),
                f"PY_INLINE py_value iodc_udf({', '.join(['py_context *cx', *parameters])}) {{",
                *(f"    {c_type} {', '.join(names)};" for c_type, names in names_by_type.items()),
                *["    py_buffer call_stack = {0};"] * any(map(_USES_STACK.search, self._lines)),
                *self._lines,
                "}\n",
            ]
        )

    def _get_name(self, register: Register) -> str:
        return register.literal or self._names.setdefault(register, f"v{len(self._names)}")

    def _emit_block(self, block: TypedBlock) -> None:
        self._lines.append(f"{self._labels[block]}:")
        self._stored_site = None
        for instruction in block.body:
            self._emit_instruction(instruction)
        match block.terminator:
            case cfg.Jump(target, arguments):
                self._emit_moves(target.parameters, arguments)
                statement = f"goto {self._labels[target]};"
            case cfg.Branch(condition, if_true, if_false):
                labels = self._labels[if_true], self._labels[if_false]
                statement = "if ({}) goto {}; else goto {};".format(
                    self._get_name(condition), *labels
                )
            case cfg.Return(value):
                statement = f"return {self._get_name(value)};"
            case cfg.Fallback(status, site):
                statement = _format_fallback(status, site)
        self._lines.append(f"    {statement}")

    def _emit_moves(self, parameters: list[Register], arguments: list[Register]) -> None:
        """Assigns `arguments` to `parameters`, all at once."""
        moves = [pair for pair in zip(parameters, arguments, strict=True) if pair[0] is not pair[1]]
        if not {source for _, source in moves}.isdisjoint(target for target, _ in moves):
            copies = [Register(target.representation) for target, _ in moves]
            self._emit_moves(copies, [source for _, source in moves])
            moves = [(target, copy) for (target, _), copy in zip(moves, copies, strict=True)]
        self._lines += (
            f"    {self._get_name(to)} = {self._get_name(source)};" for to, source in moves
        )

    def _emit_instruction(self, instruction: Instruction) -> None:
        site = instruction.site
        expression = instruction.template.format(*map(self._get_name, instruction.operands))
        statements = []
        if self._stored_site != site and _USES_CONTEXT.search(instruction.template):
            statements.append(f"cx->site = {site};")
            self._stored_site = site
        if instruction.status:
            fallback = _format_fallback(instruction.status, site)
            statements.append(f"if (PY_UNLIKELY({expression})) {fallback}")
        elif instruction.result:
            statements.append(f"{self._get_name(instruction.result)} = {expression};")
        else:
            statements.append(f"{expression};")
        file, line, _ = self._sites[site]
        # Without its directory, which differs between hosts and runs.
        location = f'#line {max(line, 1)} "{re.sub(r"[^A-Za-z0-9_.-]", "_", PurePath(file).name)}"'
        if location != self._location:
            self._lines.append(location)
            self._location = location
        self._lines.append(f"    {' '.join(statements)}")


def _format_fallback(status: RowStatus, site: int) -> str:
    return f"PY_FALL_BACK_AT({site}, PY_FALLBACK_{status.name});"
