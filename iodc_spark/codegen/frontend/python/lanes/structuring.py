"""Turns a reducible control-flow graph into loops, `if` statements and forward jumps.

A variable is varying after a label if a divergent jump passes an assignment to it. So each label's
scope starts as late as it can: at the branch that ends its immediate dominator.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python.cfg import Block, Instruction, Register
from iodc_spark.codegen.frontend.python.lanes.builder import format_rerun
from iodc_spark.codegen.frontend.python.lanes.values import UnmodeledError

TypedBlock = Block[Instruction]


class LoopForest:
    """A copy of a graph, in which each loop has one entry edge and one back edge.

    Attributes:
        blocks: In reverse postorder.
        loops: The headers of the loops around each block, outermost first.
        latches: The source of each header's back edge.
    """

    def __init__(self, blocks: list[TypedBlock]) -> None:
        copies = {block: TypedBlock(block.parameters, block.body) for block in blocks}
        order = {block: index for index, block in enumerate(blocks)}
        headers = {
            target for block in blocks for target in block.list_successors()
            if order[target] <= order[block]
        }  # fmt: skip
        # By a header, and whether the edges that the block collects are back edges.
        funnels = {
            (header, is_back): _create_funnel(copies[header])
            for header in headers
            for is_back in (False, True)
        }
        for block, copy in copies.items():
            targets: dict[TypedBlock, TypedBlock] = {
                target: funnels.get((target, order[target] <= order[block]), copies[target])
                for target in block.list_successors()
            }
            copy.terminator = _redirect_terminator(block.terminator, targets)
        self.blocks = cfg.list_blocks(copies[blocks[0]])
        self.latches = {copies[header]: funnels[header, True] for header in headers}
        self.loops: dict[TypedBlock, list[TypedBlock]] = {block: [] for block in self.blocks}
        predecessors = list_predecessors({each: each.list_successors() for each in self.blocks})
        for header in (block for block in self.blocks if block in self.latches):
            members, pending = {header}, [self.latches[header]]
            while pending:
                if (block := pending.pop()) not in members:
                    members.add(block)
                    pending += predecessors[block]
            if self.blocks[0] in members:
                raise UnmodeledError("one of its loops has several entries")
            for block in members:
                self.loops[block].append(header)


def _create_funnel(target: TypedBlock) -> TypedBlock:
    block = TypedBlock([Register(each.representation, each.type) for each in target.parameters])
    block.terminator = cfg.Jump(target, list(block.parameters))
    return block


def _redirect_terminator(
    terminator: cfg.Terminator, targets: dict[TypedBlock, TypedBlock]
) -> cfg.Terminator:
    match terminator:
        case cfg.Jump(target, arguments):
            return cfg.Jump(targets[target], arguments)
        case cfg.Branch(condition, if_true, if_false):
            return cfg.Branch(condition, targets[if_true], targets[if_false])
    return terminator


def list_predecessors[T](successors: dict[T, list[T]]) -> defaultdict[T, list[T]]:
    predecessors = defaultdict(list)
    for block, targets in successors.items():
        for target in targets:
            predecessors[target].append(block)
    return predecessors


@dataclass(eq=False)
class Node:
    """The C of one block. With a `condition`, its successors are those if true and if false."""

    index: int  # in reverse postorder
    loops: list[TypedBlock]
    header_of: TypedBlock | None = None
    lines: list[str] = field(default_factory=list)
    condition: str = ""
    successors: list[Node] = field(default_factory=list)
    returns: bool = False
    # Of a header: a counter that it increments, and the value below which a lane skips the body.
    shared_counter: tuple[str, str] | None = None
    is_costly: bool = False  # it has a loop or a call of libm, which lanes can speed up


def remove_dead_ends(nodes: list[Node]) -> list[Node]:
    """Returns the nodes that lead to a return. A branch to any other becomes a rerun."""
    predecessors = list_predecessors({node: node.successors for node in nodes})
    retained, pending = set[Node](), [node for node in nodes if node.returns]
    while pending:
        if (node := pending.pop()) not in retained:
            retained.add(node)
            pending += predecessors[node]
    for node in retained:
        if node.condition and not retained.issuperset(node.successors):
            leaves_if_true = node.successors[0] not in retained
            condition = node.condition if leaves_if_true else f"!{node.condition}"
            node.lines.append(format_rerun(condition, bool(node.loops)))
            node.condition, node.successors = "", [node.successors[leaves_if_true]]
    return [node for node in nodes if node in retained]


def emit_structured(nodes: list[Node], arrays: Mapping[str, str]) -> list[str]:
    """Returns the statements of the graph `nodes`, which are in reverse postorder.

    `arrays` has declarations by name. Each is made as late as it can be, because a store needs no
    mask for the lanes that left before it.
    """
    structurer = _Structurer(nodes)
    for name, declaration in arrays.items():
        pattern = re.compile(rf"\b{name}\b")
        if users := [node for node in nodes if any(map(pattern.search, node.lines))]:
            structurer.find_scope(users).lines.insert(0, declaration)
    return list(structurer.emit_tree(nodes[0], None))


class _Structurer:
    def __init__(self, nodes: list[Node]) -> None:
        predecessors = list_predecessors({node: node.successors for node in nodes})
        headers = {node.header_of: node for node in nodes if node.header_of}
        # The labeled nodes that follow a node's branch, and those that follow a header's loop.
        self._merges, self._exits = defaultdict(list), defaultdict(list)
        self._labeled: set[Node] = set()
        self._dominators: dict[Node, Node] = {}
        for node in nodes[1:]:
            sources = [each for each in predecessors[node] if each.index < node.index]
            self._dominators[node] = first = reduce(self._find_common_dominator, sources)
            is_merge = len(sources) > 1
            has_store = not node.header_of and any("] = " in line for line in node.lines)
            if has_store and not (is_merge or first.header_of or node.returns):
                node.loops = first.loops  # before a `break`, where the counter is still uniform
            if exited := [loop for loop in first.loops if loop not in node.loops]:
                self._exits[headers[exited[0]]].append(node)
            elif is_merge:
                self._merges[first].append(node)
            else:
                continue
            self._labeled.add(node)

    def _find_common_dominator(self, first: Node, second: Node) -> Node:
        while first is not second:
            first, second = sorted((first, second), key=lambda each: each.index)
            second = self._dominators[second]
        return first

    def find_scope(self, nodes: list[Node]) -> Node:
        """Returns the last node outside all loops that dominates `nodes`."""
        node = reduce(self._find_common_dominator, nodes)
        while node.loops:
            node = self._dominators[node]
        return node

    def emit_tree(self, node: Node, following: Node | None) -> Iterator[str]:
        """Yields the code of `node` and those it dominates. Its end leads to `following`."""
        if not node.header_of:
            yield from self._emit_node(node, following)
            return
        if node.shared_counter and node.successors[0].loops == node.loops:
            counter, start = node.shared_counter
            yield from (f"{{ for (;; {counter}++) {{", *node.lines)
            if node.condition:
                yield f"if (!{node.condition}) goto block_{node.successors[1].index};"
            yield f"if ({counter} >= {start}) {{"
            yield from self._emit_edge(node, node.successors[0], node)
            yield "}"
        else:
            yield "{ for (;;) {"
            yield from self._emit_node(node, node)
        yield "}"
        yield from self._emit_labeled(self._exits[node], following)
        yield "}"

    def _emit_labeled(self, nodes: list[Node], following: Node | None) -> Iterator[str]:
        for node, successor in zip(nodes, [*nodes[1:], following], strict=False):
            yield f"block_{node.index}: {{"
            yield from self.emit_tree(node, successor)
            yield "}"

    def _emit_node(self, node: Node, following: Node | None) -> Iterator[str]:
        yield from node.lines
        if merges := self._merges[node]:
            yield "{"
            yield from self._emit_terminator(node, merges[0])
            yield from self._emit_labeled(merges, following)
            yield "}"
        else:
            yield from self._emit_terminator(node, following)

    def _emit_terminator(self, node: Node, following: Node | None) -> Iterator[str]:
        if not node.condition:
            yield from (
                self._emit_edge(node, node.successors[0], following)
                if node.successors
                else ["return;"]
            )
            return
        if_true, if_false = node.successors
        for negation, target, other in ("!", if_false, if_true), ("", if_true, if_false):
            if target in self._labeled and target is not following:
                yield f"if ({negation}{node.condition}) goto block_{target.index};"
                yield from self._emit_edge(node, other, following)
                return
        yield f"if ({node.condition}) {{"
        yield from self._emit_edge(node, if_true, following)
        yield "} else {"
        yield from self._emit_edge(node, if_false, following)
        yield "}"

    def _emit_edge(self, source: Node, target: Node, following: Node | None) -> Iterator[str]:
        if target is following:
            return
        if target.index <= source.index:
            yield "continue;"
        elif target in self._labeled:
            yield f"goto block_{target.index};"
        else:
            yield from self.emit_tree(target, following)
