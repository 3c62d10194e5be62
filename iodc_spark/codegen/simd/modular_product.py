"""Emits the 64-bit `(a * x + b) % d` of hashes and random number generators in 32-bit lanes."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_cast
from iodc_spark.codegen.passes.range_analysis import is_within
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext
from iodc_spark.codegen.simd.expressions import divide_vectors, emit_expression, is_varying
from iodc_spark.codegen.simd.operators import CValue, apply_operator

_MAX_DIVISOR = 1 << 31
_ZERO = ir.Const(ir.U32, 0)


def emit_modular_product(context: EmitContext, remainder: ir.Op) -> CValue | None:
    """Returns the value of `remainder` if it has that form, with `a` and `d` uniform.

    Operands that turn out to be too large take the 64-bit division.
    """
    dividend, divisor = remainder.args
    operands = _match_operands(context, dividend)
    if not operands or remainder.type.size != 8 or is_varying(context, divisor):
        return None
    min_divisor, max_divisor = context.ranges.get_range(divisor)
    if min_divisor > _MAX_DIVISOR or (min_divisor == max_divisor and min_divisor.bit_count() < 2):
        return None
    factor, multiplicand, addend = operands
    has_varying_addend = is_varying(context, addend)
    addend_range = context.ranges.get_range(addend)
    if has_varying_addend and not is_within(addend_range, (0, min(max_divisor, _MAX_DIVISOR) - 1)):
        return None
    context.require_active_lane()
    a, x, b, d = (
        context.emit_temporary("operand", emit_expression(context, operand))
        for operand in (factor, multiplicand, addend, divisor)
    )
    # Within these limits the dividend does not overflow.
    max_factor = ir.I32.limits[1] if remainder.type.is_signed else ir.U32.limits[1]
    tests = [f"(uint64_t){d.text} - 1 < {_MAX_DIVISOR}u", f"(uint64_t){a.text} <= {max_factor}u"]
    tests.append(
        f"{addend_range[1]} < {d.text}"
        if has_varying_addend
        else f"(uint64_t){b.text} <= UINT32_MAX"
    )
    if not is_within(context.ranges.get_range(multiplicand), ir.U32.limits):
        is_large = f"IODC_COMPARE(iodc_u64, (iodc_u64){x.text} >> 32, !=, (iodc_u64){{0}})"
        tests.append(f"!iodc_any({EXECUTION_MASK} & {is_large})")
    uniform_addend = "0" if has_varying_addend else b.text
    text = (
        f"iodc_multiply_modulo(IODC_CAST(iodc_u32, {x.text}), {a.text}, {uniform_addend}, {d.text})"
    )
    if has_varying_addend:
        text = f"iodc_reduce_once({text} + IODC_CAST(iodc_u32, {b.text}), {d.text})"
    narrow = f"IODC_CAST({remainder.type.vector_name}, {text})"
    product = apply_operator(ir.Op(remainder.type, "*", (multiplicand, factor)), [x, a])
    wide = divide_vectors(remainder, product._replace(text=f"({product.text} + {b.text})"), d)
    return wide._replace(
        text=f"(__builtin_expect({' && '.join(tests)}, 1) ? {narrow} : {wide.text})"
    )


def _match_operands(context: EmitContext, dividend: ir.Expr) -> tuple[ir.Expr, ...] | None:
    """Returns the uniform factor, the varying factor and the addend of `dividend`."""
    sums = [(dividend, build_cast(dividend.type, _ZERO))]
    if isinstance(dividend, ir.Op) and dividend.op == "+":
        sums = [(dividend.args[0], dividend.args[1]), (dividend.args[1], dividend.args[0])]
    for product, addend in sums:
        if isinstance(product, ir.Op) and product.op == "*":
            for factor, multiplicand in (product.args, product.args[::-1]):
                if is_varying(context, multiplicand) and not is_varying(context, factor):
                    is_small = context.ranges.get_range(factor)[0] <= ir.U32.limits[1]
                    return (factor, multiplicand, addend) if is_small else None
    return None
