"""Emits expressions and run-time checks. An inactive lane never divides by zero."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_not
from iodc_spark.codegen.passes.integer_narrowing import LOAD_SMALL
from iodc_spark.codegen.passes.memory_layout import POINTER_BIAS, Addressing
from iodc_spark.codegen.scalar_c import format_literal
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext
from iodc_spark.codegen.simd.operators import CValue, apply_operator, format_blend

# These emit their own operands, so they import this module.
lazy from iodc_spark.codegen.simd.lane_bounds import build_pretest
lazy from iodc_spark.codegen.simd.memory_access import emit_load
lazy from iodc_spark.codegen.simd.modular_product import emit_modular_product
lazy from iodc_spark.codegen.simd.small_loads import emit_small_load


def emit_expression(context: EmitContext, expr: ir.Expr) -> CValue:
    """Returns the value of `expr`, after emitting any statements that it needs."""
    if isinstance(expr, ir.Var):
        return context.get_variable(expr)
    if isinstance(expr, ir.Capacity):
        expr = ir.Const(ir.U64, context.memory.capacities[expr.object])
    if isinstance(expr, ir.Const):
        return CValue(format_literal(expr), expr.type)
    if isinstance(expr, ir.OpaqueExpr):
        return CValue(expr.text, expr.type)
    if isinstance(expr, ir.Address):
        return _get_pointer(context, expr)
    if expr.op == "load":
        if expr not in context.load_cache:
            context.load_cache[expr] = emit_load(context, expr)
        return context.load_cache[expr]
    if difference := match_boolean_equality(expr):
        return emit_expression(context, difference)
    if expr.op == LOAD_SMALL:
        return emit_small_load(context, ir.find_loads(expr)[0])
    if expr.op == "%" and (remainder := emit_modular_product(context, expr)):
        return remainder
    args = [emit_expression(context, arg) for arg in expr.args]
    if ir.may_fault(expr) and (expr.op != "cast" or not args[0].is_varying):
        context.require_active_lane()
    if expr.op in ir.GROUP_OPERATIONS:
        return _reduce_lanes(expr, *args)
    if expr.op in ("/", "%") and not expr.type.is_float and any(arg.is_varying for arg in args):
        return divide_vectors(expr, *args)
    return apply_operator(expr, args)


def is_varying(context: EmitContext, expr: ir.Expr) -> bool:
    """Returns whether `expr` may differ between the active lanes. Emits nothing."""
    if isinstance(expr, ir.Address):
        return _get_pointer(context, expr).is_varying
    if not isinstance(expr, ir.Op):
        return expr in context.varying_variables
    if expr.op == "load" and context.is_interleaved(context.memory.get_alias_set(expr.args[0])):
        return True
    if expr.op in ir.GROUP_OPERATIONS:
        return len(expr.args) > 1 and all(is_varying(context, arg) for arg in expr.args)
    return any(is_varying(context, arg) for arg in expr.args)


def emit_check(context: EmitContext, check: ir.Check) -> None:
    """Emits `check`, unless it is redundant. Uniform conditions cost less, so they come first."""
    if context.ranges.is_redundant(check):
        return
    conditions = [emit_expression(context, condition) for condition in check.conditions]
    tests = [condition.text for condition in conditions if not condition.is_varying]
    pretests = filter(None, (build_pretest(context, each) for each in check.conditions))
    tests += [emit_expression(context, pretest).text for pretest in pretests]
    masks = [condition.text for condition in conditions if condition.is_varying]
    failed_mask = " & ".join([EXECUTION_MASK, *masks])
    if masks or context.unguarded_ifs:
        tests.append(f"iodc_any({failed_mask})")
    fallback = context.format_fallback(failed_mask)
    context.emit_line(f"if (__builtin_expect({' && '.join(tests)}, 0)) {fallback};")


def match_boolean_equality(expr: ir.Expr) -> ir.Expr | None:
    """Returns `expr` as an operation on masks, if it compares two widened Booleans."""
    match expr:
        case ir.Op(
            op="==" | "!=" as op,
            args=(ir.Op(op="cast", args=(left,)), ir.Op(op="cast", args=(right,))),
        ) if left.type is right.type is ir.BOOL:
            difference = ir.Op(ir.BOOL, "^", (left, right))
            return difference if op == "!=" else build_not(difference)
    return None


def _reduce_lanes(expr: ir.Op, value: CValue, *keys: CValue) -> CValue:
    """Returns the result of one of `ir.GROUP_OPERATIONS`."""
    if not value.is_varying or any(key.is_varying for key in keys):
        return value
    arguments = f"{expr.type.vector_name}, {value.text}, {EXECUTION_MASK}"
    return CValue(f"IODC_GROUP_MAX({arguments})", expr.type)


def _get_pointer(context: EmitContext, address: ir.Address) -> CValue:
    alias_set, obj = context.memory.get_alias_set(address), address.object
    if alias_set.addressing is not Addressing.ABSOLUTE:
        return CValue(f"{POINTER_BIAS + alias_set.offsets.get(obj, 0)}L", ir.POINTER)
    if context.is_scalar:
        return CValue(f"(int64_t){obj.name}_address", ir.POINTER)
    if obj.storage is ir.Storage.UNIFORM:
        return CValue(f"(int64_t)({obj.base_address})", ir.POINTER)
    return CValue(f"IODC_VECTOR_AT(iodc_i64, {obj.name}_rows)", ir.POINTER, is_varying=True)


def divide_vectors(expr: ir.Op, dividend: CValue, divisor: CValue) -> CValue:
    """Returns an integer quotient or remainder. Only cheap constant cases use the C operator."""
    constant = expr.args[1].value if isinstance(expr.args[1], ir.Const) else 0
    if constant > 0 and (expr.type.size == 4 or constant.bit_count() == 1):
        return apply_operator(expr, [dividend, divisor])
    function, safe_divisor = f"{expr.type.vector_name}_div_uniform", divisor.text
    if divisor.is_varying:
        function = f"{expr.type.vector_name}_div_varying"
        one = CValue(f"({expr.type.c_name})1", expr.type)
        safe_divisor = format_blend(EXECUTION_MASK, divisor, one)
    text = f"{function}({dividend.vector_text}, {safe_divisor}, '{expr.op}')"
    return CValue(text, expr.type, is_varying=True)
