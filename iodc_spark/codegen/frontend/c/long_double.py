"""Scalarizes `long double` expressions, so that the code around them stays vectorized.

No IR variable or memory object has that type. An expression of it grows until it is converted to
another type or compared, and then becomes one generated C function of its narrower operands.
"""

from collections.abc import Sequence
from itertools import islice

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c.c_types import UnsupportedConstructError
from iodc_spark.codegen.ir_builder import IRBuilder
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_select
from iodc_spark.codegen.scalar_c import format_constant_expression, format_operation

# These map a double to the same value in either precision.
_PRECISION_INDEPENDENT = ("neg", "fabs", "floor", "ceil", "trunc", "rint", "round", "copysign")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
# A variable stands for its initializer, so a chain of them could grow exponentially.
_MAX_NODE_COUNT = 512


def build_operation(op: str, operands: Sequence[ir.Expr]) -> ir.Expr:
    """Returns an operator, an exact function, or a libm call `(name)` in long double."""
    operands = tuple(build_cast(ir.LONG_DOUBLE, operand) for operand in operands)
    if op in _PRECISION_INDEPENDENT and (doubles := _match_doubles(operands)):
        return build_cast(ir.LONG_DOUBLE, ir.Op(ir.F64, op, doubles))
    if any(islice(ir.walk_expressions(*operands), _MAX_NODE_COUNT, None)):
        raise UnsupportedConstructError("this `long double` expression is too large")
    return ir.Op(ir.LONG_DOUBLE, op, operands)


def emit_conversion(builder: IRBuilder, target: ir.ScalarType, expr: ir.Expr) -> ir.Expr:
    """Returns the long double `expr` as `target`, which is `float`, `double` or BOOL."""
    if target is ir.BOOL:
        return emit_comparison(builder, "!=", expr, ir.Const(ir.I32, 0))
    if doubles := _match_doubles([expr]):
        return build_cast(target, doubles[0])
    conversion = ir.Op(target, "cast", (expr,))
    if text := format_constant_expression(conversion):
        return ir.OpaqueExpr(target, text)
    return _emit_scalar_function(builder, conversion)


def emit_comparison(builder: IRBuilder, op: str, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """Returns `left op right`, compared in long double."""
    left, right = (build_cast(ir.LONG_DOUBLE, operand) for operand in (left, right))
    if doubles := _match_doubles([left, right]):
        return build_binary(op, *doubles)
    for operand, bound, comparison in ((left, right, op), (right, left, _MIRRORED[op])):
        if (doubles := _match_doubles([operand])) and (text := format_constant_expression(bound)):
            return _compare_with_constant(comparison, builder.capture_value(doubles[0]), text)
    return _emit_scalar_function(builder, ir.Op(ir.BOOL, op, (left, right)))


def _compare_with_constant(op: str, value: ir.Expr, constant: str) -> ir.Expr:
    """No double lies between `constant` and its rounding, so only equality to that is special."""
    rounded = ir.OpaqueExpr(ir.F64, f"(double){constant}")
    result_if_equal = ir.OpaqueExpr(ir.BOOL, f"({rounded.text} {op} {constant})")
    is_equal = build_binary("==", value, rounded)
    return build_select(is_equal, result_if_equal, build_binary(op, value, rounded))


def _match_doubles(exprs: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    """Returns `exprs` as doubles if each is widened from a type that double holds, or else ()."""
    sources = [expr.args[0] for expr in exprs if isinstance(expr, ir.Op) and expr.op == "cast"]
    doubles = [each for each in sources if each.type.is_float or each.type.size < 8]
    return tuple(build_cast(ir.F64, each) for each in doubles) * (len(doubles) == len(exprs))


def _emit_scalar_function(builder: IRBuilder, root: ir.Op) -> ir.Expr:
    """Defines a C function that computes `root`, and emits a call of it for each lane."""
    parameters: dict[ir.Expr, str] = {}

    def format_expression(expr: ir.Expr) -> str:
        if expr is not root and expr.type is not ir.LONG_DOUBLE:
            return parameters.setdefault(expr, f"iodc_operand{len(parameters)}")
        if isinstance(expr, ir.OpaqueExpr):
            return expr.text
        assert isinstance(expr, ir.Op)
        operands = list(map(format_expression, expr.args))
        is_call = expr.op.startswith("(")
        return f"{expr.op}({', '.join(operands)})" if is_call else format_operation(expr, operands)

    text, name = format_expression(root), builder.create_name("iodc_long_double")
    declarations = ", ".join(f"{arg.type.c_name} {each}" for arg, each in parameters.items())
    builder.function.table_definitions.append(
        f"static inline {root.type.c_name} {name}({declarations or 'void'}) {{ return {text}; }}"
    )
    result = ir.Var(root.type, builder.create_name("narrowed"))
    reason = "a `long double` expression is computed lane by lane"
    builder.emit_statement(ir.Call(result, name, tuple(parameters), builder.location, reason))
    return result
