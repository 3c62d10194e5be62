"""Lowers initializers, by matching each value to the subobject that it initializes."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import c_types, expressions
from iodc_spark.codegen.frontend.c.c_types import (
    ArrayType,
    CType,
    RecordType,
    UnsupportedConstructError,
)
from iodc_spark.codegen.frontend.c.context import LoweringContext, RValue
from iodc_spark.codegen.frontend.c.literals import format_string, parse_string
from iodc_spark.codegen.frontend.c.number_lists import count_items
from iodc_spark.codegen.frontend.c.sequencing import UnsequencedOperands
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    is_number_list,
    parse_number_list,
)

# A longer string initializer is copied as text.
_MAX_EXPANDED_STRING_BYTES = 256


class Subobject(NamedTuple):
    """An element or member of the object that is being initialized."""

    type: CType
    offset: int = 0
    designator: str = ""  # its path in the type that `c_types.format_declaration` writes


InitialValue = tuple[Subobject, RValue]


class InitializerLowering:
    """Lowers one initializer, whose values are unsequenced `operands`."""

    def __init__(self, context: LoweringContext) -> None:
        self._context = context
        self.operands = UnsequencedOperands(context)

    def lower_initializer(self, c_type: CType, init: Node) -> tuple[CType, list[InitialValue]]:
        """Returns `c_type`, with any missing array length filled in, and the initial values."""
        items = list(self._fill_object(Subobject(c_type), deque([init])))
        if isinstance(c_type, ArrayType) and c_type.count is None:
            last_offset = max((subobject.offset for subobject, _ in items), default=-1)
            c_type = ArrayType(c_type.element, last_offset // c_type.element.size + 1)
        return c_type, items

    def _fill_object(self, target: Subobject, nodes: deque[Node]) -> Iterator[InitialValue]:
        """Initializes `target` from the front of `nodes`, consuming as many as it needs."""
        c_type, node = target.type, nodes[0]
        if is_number_list(node):
            node = parse_number_list(node)
        if isinstance(node, c_ast.InitList):
            nodes.popleft()
            inner = deque(node.exprs or [c_ast.Constant("int", "0")])
            if isinstance(c_type, ArrayType | RecordType) and not _is_string(c_type, inner[0]):
                yield from self._fill_members(target, c_type, inner, is_braced=True)
            else:
                yield from self._fill_object(target, inner)
            is_incomplete = isinstance(c_type, ArrayType) and c_type.count is None
            if inner or (is_incomplete and not node.exprs):
                raise UnsupportedConstructError(
                    "the number of initializers does not match the object"
                )
        elif isinstance(c_type, ArrayType) and _is_string(c_type, node):
            content = parse_string(nodes.popleft().value) + b"\0"
            for index, byte in enumerate(content[: c_type.count]):
                yield _get_member(target, c_type, index), RValue(ir.Const(ir.U8, byte), ir.U8)
        elif isinstance(c_type, ArrayType) or (
            isinstance(c_type, RecordType)
            and expressions.infer_type(self._context, node)[0] is not c_type
        ):
            yield from self._fill_members(target, c_type, nodes, is_braced=False)
        else:
            yield target, self.operands.lower_operand(expressions.lower_rvalue, nodes.popleft())

    def _fill_members(
        self, target: Subobject, c_type: ArrayType | RecordType, nodes: deque[Node], is_braced: bool
    ) -> Iterator[InitialValue]:
        is_union = isinstance(c_type, RecordType) and c_type.is_union
        member_count, size = (
            (c_type.count, c_type.element.size)
            if isinstance(c_type, ArrayType)
            else (1 if is_union else len(c_type.members), c_type.size)
        )
        if 0 in (size, member_count):
            raise UnsupportedConstructError("an object of size 0 is not supported")
        index, initialized = 0, set[int]()
        while nodes:
            if isinstance(nodes[0], c_ast.NamedInitializer):
                if not is_braced:
                    return
                index, nodes[0] = self._resolve_designator(c_type, nodes[0].name), nodes[0].expr
            elif member_count is not None and index >= member_count:
                return
            if index in initialized or (is_union and initialized):
                raise UnsupportedConstructError("a member is initialized twice")
            initialized.add(index)
            yield from self._fill_object(_get_member(target, c_type, index), nodes)
            index += 1

    def _resolve_designator(self, c_type: ArrayType | RecordType, path: list[Node]) -> int:
        """Returns the index of the element or member that `path` designates."""
        if len(path) == 1 and isinstance(c_type, ArrayType):
            node = path[0].expr if type(path[0]).__name__ == "ArrayDesignator" else path[0]
            return expressions.evaluate_constant(self._context, node)
        if len(path) == 1 and isinstance(c_type, RecordType):
            for index, (name, _, _) in enumerate(c_type.members):
                if name == path[0].name:
                    return index
        raise UnsupportedConstructError("nested designators are not supported")


def get_initializer_text(c_type: CType, init: Node) -> tuple[CType, str] | None:
    """Returns the completed type and the C text of a long initializer that needs no expansion."""
    if isinstance(c_type, ArrayType) and _is_string(c_type, init):
        content = parse_string(init.value)
        count = len(content) + 1 if c_type.count is None else c_type.count
        is_long = len(content) > _MAX_EXPANDED_STRING_BYTES
        return (ArrayType(c_type.element, count), format_string(content)) if is_long else None
    if not is_number_list(init):
        return None
    if not isinstance(c_type, ArrayType) or c_type.count is not None:
        return c_type, init.value
    item_count, braced_count = count_items(init.value)
    if braced_count == item_count:
        return ArrayType(c_type.element, item_count), init.value
    innermost = c_type.element
    while isinstance(innermost, ArrayType):
        innermost = innermost.element
    if braced_count or not isinstance(innermost, ir.ScalarType):
        return None
    count = math.ceil(item_count * innermost.size / c_type.element.size)
    return ArrayType(c_type.element, count), init.value


def _get_member(parent: Subobject, c_type: ArrayType | RecordType, index: int) -> Subobject:
    if isinstance(c_type, ArrayType):
        member, offset, designator = c_type.element, index * c_type.element.size, f"[{index}]"
    else:
        _, offset, member = c_type.members[index]
        designator = f".{c_types.get_member_name(index)}"
    return Subobject(member, parent.offset + offset, parent.designator + designator)


def _is_string(c_type: CType, node: Node) -> bool:
    """Returns whether `node` is a string literal, and `c_type` an array of characters."""
    is_literal = isinstance(node, c_ast.Constant) and node.value.endswith('"')
    return is_literal and isinstance(c_type, ArrayType) and c_type.element in (ir.I8, ir.U8)
