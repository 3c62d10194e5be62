"""Queries on the syntax tree of a kernel's body."""

from pycparser import c_ast

from iodc_spark.codegen.frontend.c.translation_unit import Node, walk_nodes

_IMPURE_NODES = (
    c_ast.FuncCall, c_ast.ArrayRef, c_ast.StructRef, c_ast.Assignment, c_ast.Compound,
    c_ast.CompoundLiteral,
)  # fmt: skip
_PURE_UNARY_OPERATORS = ("+", "-", "!", "~", "sizeof")


def find_identifiers(root: Node) -> set[str]:
    """Returns the names that the expressions in `root` use."""
    return {node.name for node in walk_nodes(root) if isinstance(node, c_ast.ID)}


def find_labels(*roots: Node) -> set[str]:
    """Returns the labels that `roots` define or jump to."""
    return {node.name for node in walk_nodes(*roots) if isinstance(node, c_ast.Goto | c_ast.Label)}


def list_direct_calls(*roots: Node) -> list[Node]:
    """Returns the calls in `roots` whose callee is an identifier."""
    return [
        node for node in walk_nodes(*roots) if isinstance(node, c_ast.FuncCall) and get_callee(node)
    ]


def list_callees(root: Node) -> list[str]:
    """Returns the name of the callee of each direct call in `root`."""
    return [get_callee(call) for call in list_direct_calls(root)]


def get_callee(call: Node) -> str:
    """Returns the identifier that `call` calls, or "" if it calls another expression."""
    return str(call.name.name) if isinstance(call.name, c_ast.ID) else ""


def is_pure(root: Node) -> bool:
    """Returns whether evaluating `root` does no more than read named variables."""
    return not any(
        isinstance(node, _IMPURE_NODES)
        or (isinstance(node, c_ast.UnaryOp) and node.op not in _PURE_UNARY_OPERATORS)
        for node in walk_nodes(root)
    )


def has_type_definition(node: Node) -> bool:
    """Returns whether `node` declares a tag or an enumerator in the enclosing block."""
    if isinstance(node, c_ast.Enum) and node.values is not None:
        return True
    if isinstance(node, c_ast.Struct | c_ast.Union) and node.name and node.decls:
        return True
    return not isinstance(node, c_ast.Compound) and any(map(has_type_definition, node))
