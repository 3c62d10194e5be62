"""Exact integer arithmetic. Each result has the narrowest type that its range allows."""

import operator

from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.values import (
    INT32,
    INT64,
    NARROW,
    ONE,
    ZERO,
    Atom,
    Interval,
    choose_integer_type,
    create_constant,
)

OPERATORS = {"add": "+", "sub": "-", "mul": "*"}
_EVALUATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
# An integer in this range is converted to and from a double by two cheap instructions.
SMALL = (-(2**50), 2**50 - 1)
_MAX_NARROW_CONSTANT = 16  # a larger operand suggests that the result is meant to be large


def find_range(name: str, left: Interval, right: Interval) -> Interval:
    """Returns the range of the exact result of one of `OPERATORS`."""
    corners = [_EVALUATORS[name](a, b) for a in left for b in right]
    return min(corners), max(corners)


def fits_int64(interval: Interval) -> bool:
    return INT64[0] <= interval[0] and interval[1] <= INT64[1]


def _emit_binary(
    builder: FormBuilder, left: Atom, symbol: str, right: Atom, interval: Interval, is_wide: bool
) -> Atom:
    """Emits an operation whose low bits depend only on the low bits of the operands."""
    c_type = choose_integer_type(*interval)
    text = f"{_format_operand(left, c_type)} {symbol} {_format_operand(right, c_type)}"
    return builder.emit_integer(text, *interval, is_wide)


def _format_operand(atom: Atom, c_type: str) -> str:
    """Passes through the narrowest type, from which a compiler learns that the high bits are 0."""
    is_signed = atom.low < 0
    narrowest = choose_integer_type(atom.low, atom.high if is_signed else max(atom.high, 2**31))
    if "64" in c_type and "32" in narrowest:
        return f"({c_type}){atom.format_as(narrowest)}"
    return atom.format_as(c_type)


def emit_wrapping(builder: FormBuilder, name: str, left: Atom, right: Atom) -> Atom:
    """Returns the result of one of `OPERATORS` modulo 2 ** 64."""
    interval = find_range(name, left[2:4], right[2:4])
    interval = interval if fits_int64(interval) else INT64
    return _emit_binary(builder, left, OPERATORS[name], right, interval, True)


def emit_checked(builder: FormBuilder, name: str, left: Atom, right: Atom) -> Atom:
    """Returns the result of one of `OPERATORS`. If that exceeds 64 bits, the record is rerun."""
    if name != "sub" and left.constant is not None:
        left, right = right, left
    if right.constant == (name == "mul") and left.c_type != "bool" and left.high <= INT64[1]:
        return left
    left, right = builder.require_range(left, *INT64), builder.require_range(right, *INT64)
    if right.constant is not None:
        left = _limit_operand(builder, name, left, right.constant)
    low, high = find_range(name, left[2:4], right[2:4])
    if name == "mul" and left.text == right.text:
        low = max(low, 0)
    is_wide = left.is_wide or right.is_wide
    if fits_int64((low, high)):
        atom = _emit_binary(builder, left, OPERATORS[name], right, (low, high), is_wide)
        if right.constant is not None and left.text in builder.source_slots:
            builder.source_slots[atom.text] = builder.source_slots[left.text]
        return atom
    result = builder.declare_variable("int64_t")
    operands = f"{left.format_as('int64_t')}, {right.format_as('int64_t')}"
    builder.rerun_if(f"__builtin_{name}_overflow({operands}, &{result})")
    return Atom(result, "int64_t", max(low, INT64[0]), min(high, INT64[1]), is_wide)


def _limit_operand(builder: FormBuilder, name: str, operand: Atom, constant: int) -> Atom:
    """Checks the range of `operand`, which costs less than a test for overflow."""
    low, high = find_range(name, operand.bounds, (constant, constant))
    is_narrow = builder.assumptions.is_narrow and not operand.is_wide
    is_narrow &= abs(constant) <= _MAX_NARROW_CONSTANT and operand.is_within(*INT32)
    exceeds_int32 = low < INT32[0] or high > INT32[1]
    minimum, maximum = NARROW if is_narrow and exceeds_int32 else INT64
    if name != "mul":
        offset = constant if name == "sub" else -constant
        return builder.require_range(operand, minimum + offset, maximum + offset)
    if constant <= 0:
        return operand
    # The margin saves the check of a small constant that is added next.
    limit = (maximum - _MAX_NARROW_CONSTANT) // constant
    return builder.require_range(operand, -limit, limit)


def emit_sum(builder: FormBuilder, left: Atom, right: Atom) -> Atom:
    return emit_checked(builder, "add", left, right)


def emit_difference(builder: FormBuilder, left: Atom, right: Atom) -> Atom:
    return emit_checked(builder, "sub", left, right)


def emit_extreme(builder: FormBuilder, symbol: str, left: Atom, right: Atom) -> Atom:
    """Returns the minimum if `symbol` is `<`, and the maximum if it is `>`."""
    condition = builder.compare_integers(left, f"{symbol}=", right)
    if condition.constant is not None:
        return left if condition.constant else right
    select = min if symbol == "<" else max
    low, high = select(left.low, right.low), select(left.high, right.high)
    c_type = choose_integer_type(low, high)
    text = f"{condition.text} ? {left.format_as(c_type)} : {right.format_as(c_type)}"
    return builder.emit_integer(text, low, high)


def emit_bitwise(builder: FormBuilder, symbol: str, left: Atom, right: Atom) -> Atom:
    bounds = [left.low, left.high, right.low, right.high]
    bit_count = max((bound if bound >= 0 else ~bound).bit_length() for bound in bounds)
    masks = [each.high for each in (left, right) if each.low >= 0]
    if symbol == "&" and masks:
        interval = 0, min(masks)
    elif len(masks) == 2:
        interval = 0, 2**bit_count - 1
    else:
        interval = -(2**bit_count), 2**bit_count - 1
    return _emit_binary(builder, left, symbol, right, interval, True)


def emit_left_shift(builder: FormBuilder, left: Atom, count: Atom, wraps: bool) -> Atom:
    count = builder.require_range(count, 0, 63)
    if not wraps:
        limit = 2 ** (63 - count.low)
        left = builder.require_range(left, -limit, limit - 1)
    interval = find_range("mul", left[2:4], (1 << count.low, 1 << count.high))
    is_exact = fits_int64(interval)
    low, high = interval if is_exact else INT64
    c_type = choose_integer_type(low, high) if count.high < 32 else "int64_t"
    text = f"{left.format_as(c_type)} << {count.format_as(c_type)}"
    result = builder.emit_integer(text, low, high, True)
    if not wraps and not is_exact:
        builder.rerun_if(f"{result.text} >> {count.text} != {left.format_as('int64_t')}")
    return result


def emit_right_shift(builder: FormBuilder, left: Atom, count: Atom) -> Atom:
    count = builder.require_range(count, 0, 63)
    corners = [bound >> shift for bound in left[2:4] for shift in count[2:4]]
    c_type = choose_integer_type(left.low, left.high)
    if count.high > 31:
        c_type = "int64_t" if left.low < 0 else "uint64_t"
    text = f"{left.format_as(c_type)} >> {count.format_as(c_type)}"
    return builder.emit_integer(text, min(corners), max(corners), left.is_wide)


def format_real(atom: Atom) -> str:
    """Returns C for `atom` converted to a double."""
    if atom.constant is not None:
        return f"({float(atom.constant).hex()})"
    if atom.is_within(*INT32):
        return f"(double){atom.format_as('int32_t')}"
    if atom.is_within(*SMALL):
        return f"py_convert_small_int({atom.text})"
    return f"(double){atom.text}"


def emit_division(builder: FormBuilder, symbol: str, left: Atom, right: Atom) -> Atom:
    """Returns the floor of the quotient if `symbol` is `/`, and its remainder if it is `%`."""
    right = builder.require_range(right, 1, INT64[1])
    if symbol == "%":
        low, high = 0, right.high - 1 if left.low < 0 else min(left.high, right.high - 1)
    else:
        corners = [a // b for a in left[2:4] for b in right[2:4]]
        low, high = min(corners), max(corners)
    if left.high > INT64[1]:
        text = f"{left.text} {symbol} {right.format_as('uint64_t')}"
    elif right.constant and left.is_within(0, 2**32 - 1) and right.high < 2**32:
        text = f"{left.format_as('uint32_t')} {symbol} {right.format_as('uint32_t')}"
    elif left.is_within(*INT32) and right.is_within(*INT32):
        text = f"py_divide_int32({left.text}, {right.text}, '{symbol}')"
    elif left.is_within(*SMALL) and right.is_within(*SMALL):
        text = f"py_divide_small({format_real(left)}, {format_real(right)}, '{symbol}')"
    elif symbol == "%" and left.is_wide:
        estimate = builder.emit_variable(Atom(format_real(left), "double")).text
        return emit_wide_remainder(builder, left, estimate, f"__builtin_fabs({estimate})", right)
    else:
        text = f"py_divide_int64({left.text}, {right.text}, '{symbol}')"
    return builder.emit_integer(text, low, high, right.is_wide if symbol == "%" else left.is_wide)


def emit_wide_remainder(
    builder: FormBuilder, low_word: Atom, estimate: str, magnitude: str, divisor: Atom
) -> Atom:
    """Returns the remainder of an integer of up to 128 bits; see `py_reduce_estimated`."""
    divisor = builder.require_range(divisor, 1, 2**62)
    divisor_text = _format_operand(divisor, "int64_t")
    operands = f"{low_word.text}, {estimate}, {magnitude}, {divisor_text}, {format_real(divisor)}"
    text = f"py_reduce_estimated({operands})"
    return builder.emit_integer(text, 0, divisor.high - 1, divisor.is_wide)


def emit_power(builder: FormBuilder, base: Atom, exponent: Atom) -> Atom:
    if base.constant == 2:
        return emit_left_shift(builder, ONE, exponent, wraps=False)
    base, exponent = (
        builder.require_range(base, *INT64),
        builder.require_range(exponent, 0, INT64[1]),
    )
    if exponent.constant is None or exponent.constant > 8:
        text = f"py_raise_to_power({base.format_as('int64_t')}, {exponent.text})"
        return builder.emit_integer(text, 0 if base.low >= 0 else INT64[0], INT64[1], True)
    result = ONE
    for _ in range(exponent.constant):
        result = emit_checked(builder, "mul", result, base)
    return result


def emit_absolute(builder: FormBuilder, atom: Atom) -> Atom:
    result = emit_extreme(builder, ">", atom, emit_difference(builder, ZERO, atom))
    return result._replace(low=max(result.low, 0), is_wide=atom.is_wide)


def emit_offset(builder: FormBuilder, atom: Atom, offset: int) -> Atom:
    return emit_sum(builder, atom, create_constant(offset))
