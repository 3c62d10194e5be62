"""Gives each call in `a(x) + b(x)` a statement of its own, so that a split can separate them.

C leaves the order of such operands unspecified, and compilers differ. So calls are hoisted only
where no order could give another result.
"""

import copy
from collections.abc import Callable, Collection, Iterator
from itertools import permutations

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.fission.syntax import find_identifiers, get_callee, list_callees
from iodc_spark.codegen.frontend.c.c_types import CType
from iodc_spark.codegen.frontend.c.symbol_index import SymbolIndex
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    TranslationUnit,
    find_modified_names,
    has_node,
    is_const,
    list_assignment_targets,
    walk_nodes,
)


class CallHoister:
    """Hoists the calls of `regions` out of the statements of `kernel`.

    `resolve_type` returns the type of a declaration in file scope, or None if it is unknown.
    """

    def __init__(
        self,
        unit: TranslationUnit,
        kernel: Node,
        regions: Collection[str],
        symbol_index: SymbolIndex,
        resolve_type: Callable[[Node], CType | None],
    ) -> None:
        self._unit, self._regions, self._symbol_index = unit, regions, symbol_index
        self._resolve_type, self._hoisted_count = resolve_type, 0
        nodes = list(walk_nodes(kernel.decl.type, kernel.body))
        declarations = [node for node in nodes if isinstance(node, c_ast.Decl)]
        self._local_types = {node.name for node in nodes if _is_type_declaration(node)}
        self._local_names = self._local_types | {node.name for node in declarations}
        parameters = set(kernel.decl.type.args or ())
        # A callee may reach these locals through a pointer that was stored earlier.
        self._escaping_names = find_modified_names(kernel)[1] | {
            node.name for node in declarations if not self._is_private(node, node in parameters)
        }

    def split_statement(self, statement: Node) -> list[Node]:
        """Returns a declaration for each hoisted call, then `statement`, which it modifies."""
        hoisted: list[Node] = []
        regions = set(list_callees(statement)).intersection(self._regions)
        if len(regions) > 1 and self._is_order_independent(statement):
            self._hoist_operands(statement, hoisted)
        return [*hoisted, statement]

    def _is_private(self, declaration: Node, is_parameter: bool) -> bool:
        """Returns whether it declares a number or a read-only input, which no callee can write."""
        if _get_type_names(declaration.type) & self._local_types:
            return False
        if is_parameter or isinstance(declaration.type, c_ast.ArrayDecl):
            return self._is_read_only_argument(declaration)
        return isinstance(self._resolve_type(declaration), ir.ScalarType)

    def _is_read_only_argument(self, parameter: Node) -> bool:
        """Returns whether `parameter` is a number, or points to const numbers."""
        if not isinstance(parameter, c_ast.Decl | c_ast.Typename):
            return False
        if isinstance(parameter.type, c_ast.PtrDecl | c_ast.ArrayDecl):
            element = parameter.type
            while isinstance(element.type, c_ast.ArrayDecl):
                element = element.type
            return is_const(element) and isinstance(self._resolve_type(element), ir.ScalarType)
        return isinstance(self._resolve_type(parameter), ir.ScalarType)

    def _is_order_independent(self, statement: Node) -> bool:
        """Returns whether every order of evaluating the operands gives the same result."""
        outer_target = statement.lvalue if isinstance(statement, c_ast.Assignment) else None
        if any(target is not outer_target for target in list_assignment_targets(statement)):
            return False
        if isinstance(statement, c_ast.Decl) and statement.name in find_identifiers(statement):
            return False
        if has_node([statement], c_ast.Compound):
            return False
        if any(map(self._may_write_arguments, walk_nodes(statement))):
            return False
        operands = [
            (names, self._symbol_index.find_reachable_symbols(names).mutable_state)
            for names in map(find_identifiers, _list_operands(statement))
        ]
        return not any(
            state & other_state or (state and other_names & self._escaping_names)
            for (_, state), (other_names, other_state) in permutations(operands, 2)
        )

    def _may_write_arguments(self, node: Node) -> bool:
        if not isinstance(node, c_ast.FuncCall):
            return False
        signature = self._find_signature(node)
        if signature is None or signature.args is None:
            # With no prototype, as for the C library, only numbers and const data are safe.
            return get_callee(node) in self._local_names or bool(
                find_identifiers(node) & self._escaping_names
            )
        return bool(node.args) and not all(map(self._is_read_only_argument, signature.args))

    def _find_signature(self, call: Node) -> Node | None:
        """Returns the function declarator of the callee of `call`, if the main file has one."""
        if get_callee(call) in self._local_names:
            return None
        function = self._unit.find_supported_declaration(get_callee(call))
        signature = getattr(getattr(function, "decl", function), "type", None)
        return signature if isinstance(signature, c_ast.FuncDecl) else None

    def _hoist_operands(self, node: Node, hoisted: list[Node]) -> None:
        for field in _list_unconditional_fields(node):
            if (operand := getattr(node, field)) is not None:
                self._hoist_operands(operand, hoisted)
                if declaration := self._declare_result(operand):
                    hoisted.append(declaration)
                    setattr(node, field, c_ast.ID(declaration.name))

    def _declare_result(self, node: Node) -> Node | None:
        """Returns a declaration that `node` initializes, if `node` calls a region."""
        if not isinstance(node, c_ast.FuncCall) or get_callee(node) not in self._regions:
            return None
        signature = self._find_signature(node)
        if signature is None or not isinstance(signature.type, c_ast.TypeDecl):
            return None
        if _get_type_names(signature.type) & {"void", *self._local_names}:
            return None
        self._hoisted_count += 1
        result_type = copy.deepcopy(signature.type)
        result_type.declname = name = f"iodc_call{self._hoisted_count}"
        return c_ast.Decl(name, [], [], [], [], result_type, node, None, node.coord)


def _is_type_declaration(node: Node) -> bool:
    members = getattr(node, "decls", None) or getattr(node, "values", None)
    is_tag = isinstance(node, c_ast.Struct | c_ast.Union | c_ast.Enum) and members is not None
    return isinstance(node, c_ast.Typedef) or (is_tag and bool(node.name))


def _get_type_names(node: Node) -> set[str]:
    names = set()
    for child in walk_nodes(node):
        if isinstance(child, c_ast.IdentifierType):
            names.update(child.names)
        elif isinstance(child, c_ast.Struct | c_ast.Union | c_ast.Enum) and child.name:
            names.add(child.name)
    return names


def _list_operands(node: Node) -> Iterator[Node]:
    """Yields the largest subexpressions that hoisting leaves whole."""
    if not (fields := _list_unconditional_fields(node)):
        yield node
    elif isinstance(node, c_ast.Assignment):
        yield node.lvalue
    for field in fields:
        if (operand := getattr(node, field)) is not None:
            yield from _list_operands(operand)


def _list_unconditional_fields(node: Node) -> tuple[str, ...]:
    """Returns the attributes of `node` whose operands are always evaluated."""
    match node:
        case c_ast.Return() | c_ast.Cast() | c_ast.UnaryOp(op="+" | "-" | "!" | "~"):
            return ("expr",)
        case c_ast.Decl():
            return ("init",)
        case c_ast.Assignment():
            return ("rvalue",)
        case c_ast.BinaryOp() if node.op not in ("&&", "||"):
            return "left", "right"
    return ()
