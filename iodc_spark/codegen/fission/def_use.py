"""Def-use analysis of the statements in the outermost block of a kernel.

A split index `i` is the point before `statements[i]`.
"""

import copy
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.fission.call_hoisting import CallHoister
from iodc_spark.codegen.fission.syntax import find_identifiers, has_type_definition, is_pure
from iodc_spark.codegen.frontend.c import resolution, splitter, statements
from iodc_spark.codegen.frontend.c.c_types import (
    ArrayType,
    CType,
    PointerType,
    UnsupportedConstructError,
)
from iodc_spark.codegen.frontend.c.context import LoweringContext
from iodc_spark.codegen.frontend.c.declarators import parse_declaration
from iodc_spark.codegen.frontend.c.symbol_index import SymbolIndex, find_reachable
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    TranslationUnit,
    find_modified_names,
    has_node,
    is_const,
    list_assignment_targets,
    walk_nodes,
)
from iodc_spark.errors import CompileError

# Stages are generated from the syntax tree, which has no attributes or source positions, and the
# effects of assembly are unknown.
_UNSUPPORTED_SYNTAX = re.compile(
    r"\b(asm|__asm|__asm__|__builtin_(LINE|COLUMN|FUNCTION|(return|frame)_address))\b|\[\s*\["
    r"|\b__attribute(__)?\b(?!\s*\(\(\s*_*(unused|fallthrough)_*\s*\)\))"
)
_SIMPLE_LVALUES = c_ast.ID, c_ast.ArrayRef, c_ast.StructRef, c_ast.UnaryOp


class BodyVariable(NamedTuple):
    """A parameter, or a local of the outermost block."""

    node: Node
    statement_index: int  # of its declaration; -1 for a parameter
    type: CType | None  # None if it could not be resolved

    @property
    def is_parameter(self) -> bool:
        return self.statement_index < 0

    @property
    def is_scalar(self) -> bool:
        """Whether only an assignment to its name, or through its address, can change it."""
        return self.is_parameter or isinstance(self.type, ir.ScalarType | PointerType)


class KernelBody:
    """A kernel's top-level `statements`, with calls of regions hoisted, and its `variables`."""

    def __init__(
        self, files: Sequence[str], kernel_name: str, regions: Collection[str], index: SymbolIndex
    ) -> None:
        self._context = LoweringContext(files, kernel_name, is_gcc=False)
        unit = self._context.main_unit
        function = _parse_kernel(unit, kernel_name)
        hoister = CallHoister(unit, function, regions, index, self._resolve_type)
        self.statements: list[Node] = []
        for statement in copy.deepcopy(function.body.block_items or []):
            self.statements += hoister.split_statement(statement)
        self.variables: dict[str, BodyVariable] = {}
        # Of the declarations of types, functions and externs, which every later stage repeats.
        self.type_indexes: list[int] = []
        for parameter in function.decl.type.args or ():
            self._add_declaration(parameter, -1)
        for statement_index, statement in enumerate(self.statements):
            self._add_declaration(statement, statement_index)
        self._uses = list(map(find_identifiers, self.statements))
        self._writes = [set[str]().union(*find_modified_names(node)) for node in self.statements]

    def find_used_names(self, begin: int, end: int) -> set[str]:
        """Returns the names used by `statements[begin:end]` and the declarations they repeat."""

        def get_dependencies(name: str) -> Collection[str]:
            variable = self.variables.get(name)
            if variable and variable.statement_index < begin and self._is_repeatable(name, begin):
                return find_identifiers(variable.node)
            return ()

        type_uses = (self._uses[index] for index in self.type_indexes if index < begin)
        direct_uses = set[str]().union(*self._uses[begin:end], *type_uses)
        return set(find_reachable(direct_uses, get_dependencies))

    def list_live_variables(self, split_index: int) -> list[str]:
        """Returns the variables whose values must be copied across `split_index`."""
        used_names = self.find_used_names(split_index, len(self.statements))
        return [
            name
            for name, variable in self.variables.items()
            if variable.statement_index < split_index
            and name in used_names
            and not self._is_repeatable(name, split_index)
        ]

    def _is_repeatable(self, name: str, split_index: int) -> bool:
        """Returns whether repeating the declaration of `name` at `split_index` gives its value."""
        variable = self.variables[name]
        is_used = any(name in uses for uses in self._uses[:split_index])
        if variable.is_scalar and "static" in variable.node.storage:
            # Each stage would have its own copy, but a later stage's write reaches the next record.
            is_modified = is_used and any(name in writes for writes in self._writes)
        elif variable.is_scalar:
            is_modified = any(name in writes for writes in self._writes[:split_index])
        else:
            is_modified = is_used and not is_const(variable.node)
        if is_modified or not (variable.is_parameter or is_pure(variable.node)):
            return False
        return all(map(self._is_invariant, find_identifiers(variable.node) & self.variables.keys()))

    def _is_invariant(self, name: str) -> bool:
        """Returns whether `name` has one value throughout. An array's value is its address."""
        variable = self.variables[name]
        is_written = any(name in writes for writes in self._writes)
        return not is_written if variable.is_scalar else isinstance(variable.type, ArrayType)

    def is_cast_to_pointer(self, name: str) -> bool:
        """Returns whether a cast may turn the value or the bytes of `name` into an address."""
        for node in walk_nodes(*self.statements):
            if not isinstance(node, c_ast.Cast) or name not in find_identifiers(node.expr):
                continue
            target = self._resolve_type(node.to_type, self.type_indexes)
            if target is None or isinstance(target, PointerType):
                points_to_numbers = target is not None and isinstance(target.pointee, ir.ScalarType)
                if self.variables[name].is_scalar or not points_to_numbers:
                    return True
        return False

    def _add_declaration(self, node: Node, statement_index: int) -> None:
        if not isinstance(node, c_ast.Decl | c_ast.Typedef):
            if has_type_definition(node):
                raise CompileError("loop fission does not support a type defined in an expression")
            return
        is_type = isinstance(node, c_ast.Typedef) or not node.name
        is_parameter = statement_index < 0
        uses_locals = bool(find_identifiers(node.type) & self.variables.keys())
        # Each stage repeats types and parameters, and so evaluates their array bounds again.
        has_side_effect = list_assignment_targets(node) or has_node([node], c_ast.FuncCall)
        if (uses_locals if is_type else has_type_definition(node)) or (
            has_side_effect and (is_type or is_parameter)
        ):
            raise CompileError(f"loop fission does not support the type in line {node.coord.line}")
        is_external = isinstance(node.type, c_ast.FuncDecl) or "extern" in node.storage
        if is_type or (is_external and not is_parameter):
            self.type_indexes.append(statement_index)
        else:
            c_type = None if uses_locals else self._resolve_type(node, self.type_indexes)
            self.variables[node.name] = BodyVariable(node, statement_index, c_type)

    def _resolve_type(self, node: Node, type_indexes: Sequence[int] = ()) -> CType | None:
        """Returns the type that `node` declares, with the statements at `type_indexes` in scope."""
        try:
            with self._context.symbols.enter_function_scope():
                for index in type_indexes:
                    statements.lower_statement(self._context, self.statements[index])
                return resolution.resolve_type(self._context, node.type)
        except UnsupportedConstructError, VectorizationError:
            return None


def _parse_kernel(unit: TranslationUnit, name: str) -> Node:
    """Returns the definition of `name`. Raises `CompileError` if stages cannot reproduce it."""
    function = unit.find_supported_declaration(name)
    if not isinstance(function, c_ast.FuncDef) or function.param_decls:
        raise CompileError(f"loop fission needs a plain C definition of {name}")
    chunk = find_function_chunk(unit.text, name)
    code = splitter.strip_literals(unit.text[chunk.body_start : chunk.end])
    if _UNSUPPORTED_SYNTAX.search(code) or unit.has_layout_pragma or unit.has_arithmetic_pragma:
        raise CompileError(
            f"loop fission does not support a pragma, attribute or assembly in {name}"
        )
    if not all(isinstance(target, _SIMPLE_LVALUES) for target in list_assignment_targets(function)):
        raise CompileError("loop fission does not support an assignment to a computed lvalue")
    return function


def find_function_chunk(preprocessed: str, name: str) -> splitter.Chunk:
    """Returns the chunk that defines the function `name`."""
    for chunk in splitter.split_chunks(preprocessed):
        if chunk.body_start and name in chunk.outline:
            declarators = parse_declaration(chunk.outline).declarators
            if [declarator.name for declarator in declarators] == [name]:
                return chunk
    raise CompileError(f"loop fission needs a plain C definition of {name}")
