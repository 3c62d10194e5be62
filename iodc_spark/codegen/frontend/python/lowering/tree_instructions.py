"""Lowers the instructions that `tree_recognition` puts in place of decision trees.

None of them raises: a feature that is absent or is not a number makes the row fall back.
"""

from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.frontend.python.lowering.context import Lowering, create_literal
from iodc_spark.codegen.frontend.python.lowering.handlers import handle_instructions, pop_items

# Reading an item of these has no side effect, as it may for a `defaultdict`.
_CONTAINERS = vt.TUPLES | vt.get_mask("list dict ndarray dense_vector sparse_vector")
_IMMUTABLE = vt.get_mask("bool int uint bigint float char str np_int64 np_float32 np_float64")


@handle_instructions("FIND_LEAVES")
def _find_leaves(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    tables, stride, features = instruction.value
    indexes = sorted({feature.variable for feature in features})
    variables = dict(zip(indexes, pop_items(stack, instruction.argument), strict=True))
    for index in sorted({index for index, subscript in features if subscript is not None}):
        variables[index] = lowering.materialize_symbol(variables[index])
        lowering.emit_operation(
            "require_kind", variables[index], detail=_CONTAINERS, may_raise=False
        )
    values = [
        variables[index]
        if subscript is None
        else lowering.emit_operation(
            "operator.getitem", variables[index], create_literal(subscript), may_raise=False
        )
        for index, subscript in features
    ]
    forest = lowering.capture.convert_object(tables)
    stack.append(
        lowering.emit_operation(
            "find_leaves", forest, create_literal(stride), *values, may_raise=False
        )
    )


@handle_instructions("GET_LEAF_VALUE")
def _get_leaf_value(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    position, constants = instruction.value
    name = "get_leaf_index" if constants else "get_leaf_value"
    value = lowering.emit_operation(name, stack.pop(), create_literal(position), may_raise=False)
    if constants:
        table = lowering.capture.convert_object(constants)
        value = lowering.emit_operation("operator.getitem", table, value, may_raise=False)
    stack.append(value)


@handle_instructions("REQUIRE_IMMUTABLE")
def _require_immutable(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    lowering.emit_operation("require_kind", stack[-1], detail=_IMMUTABLE, may_raise=False)
