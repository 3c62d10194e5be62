"""Formats side-effect-free operations as C, on vectors if any operand is varying."""

from typing import NamedTuple

from iodc_spark.codegen import ir, scalar_c


class CValue(NamedTuple):
    """A C expression: a vector if the value is varying, and a scalar if it is uniform."""

    text: str
    type: ir.ScalarType
    is_varying: bool = False

    @property
    def c_type(self) -> str:
        return self.type.vector_name if self.is_varying else self.type.c_name

    @property
    def vector_text(self) -> str:
        """The expression as a vector. A uniform value is broadcast."""
        if self.is_varying:
            return self.text
        if self.type is ir.BOOL:
            return f"iodc_splat_mask({self.text})"
        return f"IODC_SPLAT({self.type.vector_name}, {self.text})"


def format_blend(mask: str, if_true: CValue, if_false: CValue) -> str:
    """Returns C for a vector with `if_true` in the lanes of `mask`, and `if_false` elsewhere."""
    operands = f"{mask}, {if_true.vector_text}, {if_false.vector_text}"
    if if_true.type is ir.BOOL:
        return f"iodc_select_mask({operands})"
    return f"IODC_SELECT({if_true.type.vector_name}, {operands})"


def apply_operator(expr: ir.Op, args: list[CValue]) -> CValue:
    """Returns the value of `expr`, which is not a load. `args` holds the values of `expr.args`."""
    if expr.op in ("<<", ">>") and not _has_valid_shift_count(expr):
        # An inactive lane may hold any count. That of an active lane has been checked.
        args = [args[0], args[1]._replace(text=f"({args[1].text} & {8 * expr.type.size - 1})")]
    if any(arg.is_varying for arg in args):
        return CValue(_format_vector_operation(expr, args), expr.type, is_varying=True)
    text = scalar_c.format_operation(expr, [arg.text for arg in args])
    is_promoted = expr.type.size == 2 and expr.op != "cast"  # C computes it as an `int`
    return CValue(f"({expr.type.c_name}){text}" if is_promoted else text, expr.type)


def _has_valid_shift_count(shift: ir.Op) -> bool:
    count = shift.args[1]
    return isinstance(count, ir.Const) and 0 <= count.value < 8 * shift.type.size


def _format_vector_operation(expr: ir.Op, args: list[CValue]) -> str:
    op, vector_type, first = expr.op, expr.type.vector_name, args[0]
    vectors = [arg.vector_text for arg in args]
    if op == "cast":
        return _format_vector_cast(expr.type, first)
    if op == "bits":
        return f"({vector_type}){first.text}"
    if op == "select" and (first.is_varying or expr.type is ir.BOOL):
        return format_blend(vectors[0], args[1], args[2])
    if op == "select":
        return f"({first.text} ? {vectors[1]} : {vectors[2]})"
    if op in ("neg", "!"):
        return f"({'~' if op == '!' else '-'}{first.text})"
    if op.isalpha():
        builtin = scalar_c.get_builtin_name(expr)
        return f"IODC_{op.upper()}({vector_type}, {builtin}, {', '.join(vectors)})"
    if op in ir.COMPARISONS:
        return f"IODC_COMPARE({first.type.vector_name}, {vectors[0]}, {op}, {vectors[1]})"
    if expr.type is ir.BOOL and op == "^":
        return f"(iodc_keep_mask({vectors[0]}) ^ iodc_keep_mask({vectors[1]}))"
    if expr.type is ir.BOOL:
        return f"({vectors[0]} {op} {vectors[1]})"
    return f"({vectors[0] if op in ('<<', '>>') else first.text} {op} {args[1].text})"


def _format_vector_cast(to_type: ir.ScalarType, value: CValue) -> str:
    if value.type is ir.BOOL:
        one, zero = (CValue(f"({to_type.c_name}){bit}", to_type) for bit in (1, 0))
        return format_blend(value.text, one, zero)
    if value.type.is_float != to_type.is_float and min(value.type.size, to_type.size) < 4:
        value = CValue(_format_vector_cast(ir.I32, value), ir.I32, is_varying=True)
    if (value.type, to_type) == (ir.U32, ir.F32):
        return f"iodc_unsigned_to_float({value.text})"
    if value.type in (ir.I64, ir.U32, ir.U64) and to_type is ir.F64:
        return f"{value.type.vector_name}_to_double({value.text})"
    if value.type.is_float == to_type.is_float and value.type.size == to_type.size:
        return f"({to_type.vector_name}){value.text}"
    return f"IODC_CAST({to_type.vector_name}, {value.text})"
