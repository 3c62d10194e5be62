"""Finds the labels in a list of statements, and the loops that backward `goto` statements form."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pycparser import c_ast

from iodc_spark.codegen.frontend.c.translation_unit import Node, walk_nodes


@dataclass
class Destination:
    """A label, or a loop that can be entered at each of the labels `names`.

    `loop_items` are the loop's statements and labels, starting with the label `names[0]`.
    """

    names: list[str]
    loop_items: list[Node] = field(default_factory=list)


def structure_labels(nodes: Iterable[Node]) -> list[Node]:
    """Returns `nodes` without their labels, and with a `Destination` at each label or loop."""
    items: list[Node] = []
    for node in nodes:
        statement = node
        while isinstance(statement, c_ast.Label):
            items.append(Destination([statement.name]))
            statement = statement.stmt
        items.append(statement)
    return _group_loops(items) if any(isinstance(item, Destination) for item in items) else items


def _group_loops(items: list[Node]) -> list[Node]:
    """A loop extends from a label to the last `goto` of it. Loops that overlap become one."""
    last_goto_indexes = {
        node.name: index
        for index, item in enumerate(items)
        if not isinstance(item, Destination)
        for node in walk_nodes(item)
        if isinstance(node, c_ast.Goto)
    }
    grouped: list[Node] = []
    loop_end = -1
    for index, item in enumerate(items):
        names = item.names if isinstance(item, Destination) else []
        end = last_goto_indexes.get(names[0], -1) if names else -1
        if index <= loop_end:
            grouped[-1].names += names
            grouped[-1].loop_items.append(item)
        else:
            grouped.append(Destination([*names], [item]) if end > index else item)
        loop_end = max(loop_end, end)
    return grouped
