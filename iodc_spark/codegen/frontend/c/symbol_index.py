"""What C functions reference and reach. All analyses are conservative.

`SymbolIndex` works on the identifiers in the text, so it also covers code that cannot be parsed.
`is_self_contained` works on syntax trees, so a local may shadow a global.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pycparser import c_ast

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import libc_model
from iodc_spark.codegen.frontend.c.c_types import ArrayType, CType, RecordType
from iodc_spark.codegen.frontend.c.outline import Definition, read_definitions
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    TranslationUnit,
    is_const,
    list_assignment_targets,
    walk_nodes,
)
from iodc_spark.errors import CompileError

# All external libraries count as one variable, since it is not known which functions share state.
_LIBRARY_STATE = "(libraries)"
_POINTER_CASTS = "(casts)"
_POINTER_STORAGE = re.compile(r"\bu?intptr_t\b|\*\s*\*\s*\)")
# These attributes run code that no identifier refers to.
_CONSTRUCTOR = re.compile(r"(\b__attribute(__)?\s*\(\(|\bgnu\s*::)[^;{]*\b_*(con|de)structor_*\b")
_SCOPE_NODES = c_ast.Compound, c_ast.For, c_ast.Struct, c_ast.Union, c_ast.FuncDecl


def find_reachable[T](
    roots: Iterable[T], get_successors: Callable[[T], Iterable[T]]
) -> Iterator[T]:
    """Yields `roots` and their transitive successors, each once, before it is expanded."""
    pending = list(dict.fromkeys(roots))
    visited = set(pending)
    while pending:
        yield (item := pending.pop())
        pending += (new := dict.fromkeys(s for s in get_successors(item) if s not in visited))
        visited.update(new)


class ReachableSymbols(NamedTuple):
    """What some identifiers reach, transitively."""

    identifiers: set[str]
    unit_indexes: set[int]
    mutable_state: set[str]  # what one call may change for a later one; a static is "UNIT:name"
    pointer_types: set[str]  # through which an address may be stored in an integer or in bytes


class SymbolIndex:
    """The file-scope definitions of a kernel's files, by name.

    `files` are preprocessed, with the main file first. `imports` are their undefined symbols.
    Raises `CompileError` if the files can run code or share state that no identifier names.
    """

    def __init__(self, files: Sequence[str], imports: Collection[str]) -> None:
        self._stateful_imports = libc_model.find_stateful_functions(imports)
        self._definitions = defaultdict[str, list[tuple[int, Definition]]](list)
        for unit_index, text in enumerate(files):
            for definition in read_definitions("\n" + text):
                if not definition.chunk.is_system:
                    _reject_implicit_effects(definition)
                for name in definition.defined_names:
                    self._definitions[name].append((unit_index, definition))

    def find_reachable_symbols(self, names: Iterable[str]) -> ReachableSymbols:
        """Returns what `names`, as the main file resolves them, can reach."""
        result = ReachableSymbols(set(), {0}, set(), set())
        for reference in find_reachable(((0, name) for name in names), self._iterate_references):
            result.identifiers.add(name := reference[1])
            if libc_model.get_base_symbol(name) in self._stateful_imports:
                result.mutable_state.add(_LIBRARY_STATE)
            for unit_index, definition in self._resolve_reference(*reference):
                result.unit_indexes.add(unit_index)
                if definition.is_type(name):
                    if "*" in definition.code:
                        result.pointer_types.add(name)
                elif definition.has_mutable_state and not name.startswith("iodc_"):
                    result.mutable_state.add(
                        f"{unit_index}:{name}" if definition.is_static else name
                    )
                if _POINTER_STORAGE.search(definition.code):
                    result.pointer_types.add(_POINTER_CASTS)
        return result

    def _resolve_reference(self, unit_index: int, name: str) -> list[tuple[int, Definition]]:
        """Returns the definitions of `name` that are visible from the unit `unit_index`."""
        return [
            (index, definition)
            for index, definition in self._definitions.get(name, ())
            if index == unit_index or not (definition.is_static or definition.is_type(name))
        ]

    def _iterate_references(self, reference: tuple[int, str]) -> Iterator[tuple[int, str]]:
        for unit_index, definition in self._resolve_reference(*reference):
            yield from ((unit_index, name) for name in definition.referenced_names)


def _reject_implicit_effects(definition: Definition) -> None:
    if _CONSTRUCTOR.search(definition.code):
        raise CompileError("loop fission does not support a constructor or destructor")
    names = filter(libc_model.FLOAT_ENVIRONMENT_FUNCTION.fullmatch, definition.identifiers)
    if name := min(names, default=None):
        raise CompileError(f"`{name}` uses the floating-point environment, which all stages share")


def is_self_contained(
    unit: TranslationUnit,
    function_name: str,
    is_modeled: Callable[[str], bool],
    has_pointers: Callable[[Node], bool],
) -> bool:
    """Returns whether a function and its callees reach mutable memory only through its arguments.

    `is_modeled(name)` says so for a function that `unit` does not define, and
    `has_pointers(declaration)` whether a global's type may contain a pointer.
    """

    def list_references(name: str) -> list[str]:
        node = unit.find_declaration(name)
        if not isinstance(node, c_ast.FuncDef) or name.startswith("iodc_fail"):
            return []
        local_names = {getattr(parameter, "name", "") for parameter in node.decl.type.args or ()}
        return list(_iterate_free_names([node.decl, node.body], local_names))

    def is_stateless(name: str) -> bool:
        node = unit.find_declaration(name)
        if isinstance(node, c_ast.Decl) and not isinstance(node.type, c_ast.FuncDecl):
            return is_const(node) and not has_pointers(node)
        if isinstance(node, c_ast.FuncDef) and not name.startswith("iodc_fail"):
            return not any(map(_is_mutable_static, walk_nodes(node)))
        return isinstance(node, c_ast.Enum) or is_modeled(name)

    with suppress(VectorizationError):  # a declaration cannot be parsed
        return all(map(is_stateless, find_reachable([function_name], list_references)))
    return False


def is_only_read(function: Node, name: str, c_type: CType) -> bool:
    """Returns whether `function` uses the variable `name` only to read its scalar elements."""
    rank = 0
    while isinstance(c_type, ArrayType):
        rank, c_type = rank + 1, c_type.element
    nodes = list(walk_nodes(function.body))
    operators = [node for node in nodes if isinstance(node, c_ast.UnaryOp)]
    modified = {*list_assignment_targets(function), *(op.expr for op in operators if op.op == "&")}
    reads = {operator.expr for operator in operators if operator.op == "sizeof"}
    for node in set(nodes) - modified:
        base = node
        for _ in range(rank):
            base = base.name if isinstance(base, c_ast.ArrayRef) else None
        reads.add(base)
    uses = (node for node in nodes if isinstance(node, c_ast.ID) and node.name == name)
    return not isinstance(c_type, RecordType) and reads.issuperset(uses)


def _is_mutable_static(node: Node) -> bool:
    """Returns whether `node` declares a non-const variable with a storage class but `register`."""
    if not isinstance(node, c_ast.Decl) or isinstance(node.type, c_ast.FuncDecl):
        return False
    return node.storage not in ([], ["register"]) and not is_const(node)


def _iterate_free_names(nodes: Iterable[Node], local_names: set[str]) -> Iterator[str]:
    """Yields the identifiers in `nodes` that no local binds. Adds declarations to `local_names`."""
    for node in nodes:
        match node:
            case c_ast.ID() if node.name not in local_names:
                yield node.name
            case c_ast.StructRef():
                yield from _iterate_free_names([node.name], local_names)
            case c_ast.NamedInitializer():
                yield from _iterate_free_names([node.expr], local_names)
            case _:
                is_function = isinstance(getattr(node, "type", None), c_ast.FuncDecl)
                if isinstance(node, c_ast.Decl | c_ast.Enumerator) and not is_function:
                    local_names.add(node.name)
                is_scope = isinstance(node, _SCOPE_NODES)
                yield from _iterate_free_names(node, set(local_names) if is_scope else local_names)
