"""Models of the entries for numbers. Those for floats are mostly the scalar build's own C."""

from functools import partial

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.dispatch import define_model
from iodc_spark.codegen.frontend.python.lanes.values import (
    FALSE,
    INT32,
    INT64,
    NARROW,
    ONE,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    create_bool,
    create_condition,
    create_constant,
    create_float,
    create_int,
)
from iodc_spark.codegen.frontend.python.library.operators import COMPARISONS

_EXACT_IN_DOUBLE = (-(2**53), 2**53)
_MAX_EXPONENT = 2**12  # of `py_raise_float_in_lanes`, whose error grows with its square
_BITWISE = {"and_": "&", "or_": "|", "xor": "^"}


def test_number(builder: FormBuilder, value: Value) -> Atom:
    """Returns the truth of a bool or an int."""
    atom = value["integer"]
    return atom if atom.c_type == "bool" else builder.compare_integers(atom, "!=", ZERO)


def format_exact_real(builder: FormBuilder, value: Value) -> str:
    """Returns C for a number as a double, and reruns the records in which that would round."""
    if value.mask == vt.FLOAT:
        return value["real"].text
    if value.mask & vt.FLOAT:
        if not value["integer"].is_within(*_EXACT_IN_DOUBLE):
            with builder.emit_if(builder.test_kind(value, ~vt.FLOAT)):
                builder.require_range(value["integer"], *_EXACT_IN_DOUBLE)
        return value["real"].text
    return integers.format_real(builder.require_range(value["integer"], *_EXACT_IN_DOUBLE))


def compare_numbers(symbol: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    if not (left.mask | right.mask) & vt.FLOAT:
        first, second = left["integer"], right["integer"]
        if min(first.low, second.low) < 0:
            first, second = (builder.require_range(each, *INT64) for each in (first, second))
        return create_bool(builder.compare_integers(first, symbol, second))
    texts = format_exact_real(builder, left), format_exact_real(builder, right)
    return create_bool(create_condition(f"({texts[0]} {symbol} {texts[1]})"))


def _apply_checked(name: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    return create_int(integers.emit_checked(builder, name, left["integer"], right["integer"]))


def _apply_wrapping(name: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    return create_int(integers.emit_wrapping(builder, name, left["integer"], right["integer"]))


def _apply_bitwise(symbol: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    if left.mask == right.mask == vt.BOOL:
        first, second = test_number(builder, left), test_number(builder, right)
        if symbol == "&":
            return create_bool(builder.join_conditions(first, second))
        return create_bool(create_condition(f"({first.text} {symbol} {second.text})"))
    atoms = [left["integer"], right["integer"]]
    if symbol != "&" and max(atom.high for atom in atoms) > INT64[1]:
        atoms = [builder.require_range(atom, 0, atom.high) for atom in atoms]
    return create_int(integers.emit_bitwise(builder, symbol, *atoms))


def _apply_division(symbol: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    return create_int(integers.emit_division(builder, symbol, left["integer"], right["integer"]))


def _divide_floats(name: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    builder.rerun_if(f"{right['real'].text} == 0")
    return builder.emit_float(f"iodc_scalar_{name}({left['real'].text}, {right['real'].text})")


def _get_estimates(builder: FormBuilder, value: Value) -> tuple[str, str]:
    """Returns an approximation of a wide integer, and the sum of its terms' magnitudes."""
    if "estimate" in value.parts:
        return value["estimate"].text, value["magnitude"].text
    estimate = builder.emit_float(integers.format_real(value["integer"]))["real"].text
    return estimate, estimate if value["integer"].low >= 0 else f"__builtin_fabs({estimate})"


def _apply_wide(name: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    """Returns a result of up to 128 bits, as its low word and an approximation."""
    if name == "mul":
        left, right = _narrow_wide(builder, left), _narrow_wide(builder, right)
    word = integers.emit_wrapping(builder, name, left["integer"], right["integer"])
    is_exact = "estimate" not in left.parts and "estimate" not in right.parts
    if is_exact and integers.fits_int64(
        integers.find_range(name, left["integer"][2:4], right["integer"][2:4])
    ):
        return create_int(word)
    first, second, symbol = (
        _get_estimates(builder, left),
        _get_estimates(builder, right),
        integers.OPERATORS[name],
    )
    estimate = builder.emit_float(f"{first[0]} {symbol} {second[0]}")["real"]
    magnitude = builder.emit_float(f"{first[1]} {symbol.replace('-', '+')} {second[1]}")["real"]
    return Value(vt.INT, {"integer": word, "estimate": estimate, "magnitude": magnitude})


@define_model("narrow widen")
def _narrow_wide(builder: FormBuilder, value: Value) -> Value:
    if "magnitude" in value.parts:
        builder.rerun_if(f"{value['magnitude'].text} > 0x1.fp62")
    return create_int(builder.require_range(value["integer"], *INT64))


def _apply_narrowed(name: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    first, second = (_narrow_wide(builder, each)["integer"] for each in (left, right))
    if name == "rshift":
        return create_int(integers.emit_right_shift(builder, first, second))
    if name == "floordiv":
        return create_int(integers.emit_division(builder, "/", first, second))
    return create_int(integers.emit_bitwise(builder, _BITWISE[name], first, second))


for _name, _symbol in COMPARISONS.items():
    define_model(f"operator.{_name}", "number number")(partial(compare_numbers, _symbol))
for _name in integers.OPERATORS:
    define_model(f"operator.{_name}", "int int")(partial(_apply_checked, _name))
    define_model(f"wrapping_{_name}")(partial(_apply_wrapping, _name))
    define_model(f"wide_{_name}")(partial(_apply_wide, _name))
for _name, _symbol in _BITWISE.items():
    define_model(f"operator.{_name}", "int int")(partial(_apply_bitwise, _symbol))
for _name, _symbol in ("floordiv", "/"), ("mod", "%"):
    define_model(f"operator.{_name}", "int int")(partial(_apply_division, _symbol))
    define_model(f"operator.{_name}", "float float")(partial(_divide_floats, _name))
for _name in ("rshift", "floordiv", "xor", "or_"):
    define_model(f"wide_{_name}")(partial(_apply_narrowed, _name))


@define_model("wide_mod")
def _reduce_wide(builder: FormBuilder, left: Value, right: Value) -> Value:
    if "estimate" not in left.parts:
        return _apply_division("%", builder, left, right)
    estimates = _get_estimates(builder, left)
    return create_int(
        integers.emit_wide_remainder(builder, left["integer"], *estimates, right["integer"])
    )


@define_model("wide_and_")
def _mask_wide(builder: FormBuilder, left: Value, right: Value) -> Value:
    mask = builder.require_range(right["integer"], 0, INT64[1])
    return create_int(integers.emit_bitwise(builder, "&", left["integer"], mask))


@define_model("wide_lshift")
def _shift_wide(builder: FormBuilder, left: Value, count: Value) -> Value:
    factor = integers.emit_left_shift(builder, ONE, count["integer"], wraps=False)
    return _apply_wide("mul", builder, left, create_int(factor))


def _shift_left(wraps: bool, builder: FormBuilder, left: Value, count: Value) -> Value:
    return create_int(integers.emit_left_shift(builder, left["integer"], count["integer"], wraps))


define_model("operator.lshift", "int int")(partial(_shift_left, False))
define_model("wrapping_lshift")(partial(_shift_left, True))


@define_model("operator.rshift", "int int")
def _shift_right(builder: FormBuilder, left: Value, count: Value) -> Value:
    return create_int(integers.emit_right_shift(builder, left["integer"], count["integer"]))


@define_model("get_low_word", "int")
def _get_low_word(builder: FormBuilder, value: Value) -> Value:
    atom = value["integer"]
    return create_int(
        atom if atom.high <= INT64[1] else builder.emit_integer(atom.text, *INT64, True)
    )


@define_model("operator.neg", "int")
def _negate_int(builder: FormBuilder, value: Value) -> Value:
    return create_int(integers.emit_difference(builder, ZERO, value["integer"]))


@define_model("wrapping_neg")
def _negate_wrapping(builder: FormBuilder, value: Value) -> Value:
    return create_int(integers.emit_wrapping(builder, "sub", ZERO, value["integer"]))


@define_model("operator.invert", "int")
def _invert_bits(builder: FormBuilder, value: Value) -> Value:
    atom = builder.require_range(value["integer"], *INT64)
    return create_int(integers.emit_bitwise(builder, "^", atom, create_constant(-1)))


@define_model("builtins.abs", "int")
def _get_absolute(builder: FormBuilder, value: Value) -> Value:
    return create_int(integers.emit_absolute(builder, value["integer"]))


@define_model("convert_index operator.pos builtins.int math.floor math.ceil math.trunc", "int")
def _convert_to_int(builder: FormBuilder, value: Value, base: Value | None = None) -> Value:
    return create_int(value["integer"])


@define_model("operator.truth", "int")
def _test_int(builder: FormBuilder, value: Value) -> Value:
    return create_bool(test_number(builder, value))


@define_model("is_bigint", "number")
def _test_bigint(builder: FormBuilder, value: Value) -> Value:
    return create_bool(builder.test_kind(value, vt.BIGINT))


@define_model("operator.truth", "None")
def _test_none(builder: FormBuilder, value: Value) -> Value:
    return create_bool(FALSE)


@define_model("negate")
def _negate_bool(builder: FormBuilder, value: Value) -> Value:
    return create_bool(builder.negate_condition(test_number(builder, value)))


@define_model("builtins.type", "number")
def _get_type(builder: FormBuilder, value: Value) -> Value:
    """The result has no atoms: a comparison with a class has become a test of kinds."""
    return Value(vt.get_mask("type"))


@define_model("convert_power_base", "number")
def convert_to_float(builder: FormBuilder, value: Value) -> Value:
    if "real" in value.parts:
        return create_float(value["real"].text)
    text = integers.format_real(value["integer"])
    return builder.emit_float(text) if value["integer"].constant is None else create_float(text)


@define_model("operator.truediv", "int int")
def _divide_ints(builder: FormBuilder, left: Value, right: Value) -> Value:
    builder.rerun_if(builder.compare_integers(right["integer"], "==", ZERO))
    return builder.emit_float(
        f"{format_exact_real(builder, left)} / {format_exact_real(builder, right)}"
    )


def _round_to_int(function: str, builder: FormBuilder, value: Value, *_: Value) -> Value:
    is_narrow = builder.assumptions.is_narrow
    limit = NARROW[1] if is_narrow else integers.SMALL[1]
    builder.rerun_if(f"!(__builtin_fabs({value['real'].text}) <= {limit}.0)")
    rounded = f"__builtin_{function}({value['real'].text})"
    text = (
        f"iodc_truncate_to_int32({rounded})"
        if is_narrow
        else f"py_convert_integral_float({rounded})"
    )
    return create_int(builder.emit_integer(text, -limit, limit))


for _names, _function in {
    "builtins.int math.trunc": "trunc",
    "math.floor": "floor",
    "math.ceil": "ceil",
}.items():
    define_model(_names, "float")(partial(_round_to_int, _function))
define_model("builtins.round", "float None")(partial(_round_to_int, "rint"))


@define_model("builtins.round", "int")
def _round_int(builder: FormBuilder, value: Value, digit_count: Value) -> Value:
    if digit_count.mask != vt.NONE:
        builder.require_range(digit_count["integer"], 0, INT64[1])
    return create_int(value["integer"])


@define_model("builtins.round", "float int")
def _round_float(builder: FormBuilder, value: Value, digit_count: Value) -> Value:
    count = builder.require_range(digit_count["integer"], 0, 22)
    result = builder.emit_float(f"py_round_in_lanes({value['real'].text}, {count.text})")
    builder.rerun_if(f"{result['real'].text} != {result['real'].text}")
    return result


@define_model("operator.pow builtins.pow math.pow", "number number")
def _raise_to_power(
    builder: FormBuilder, base: Value, exponent: Value, modulus: Value | None = None
) -> Value:
    if modulus and modulus.mask != vt.NONE:
        operands = [builder.require_range(each["integer"], 0, 2**62) for each in (base, exponent)]
        divisor = builder.require_range(modulus["integer"], 1, 2**50)
        text = f"py_raise_modulo({operands[0].text}, {operands[1].text}, {divisor.text})"
        return create_int(builder.emit_integer(text, 0, divisor.high - 1, divisor.is_wide))
    if base.is_only(~vt.FLOAT) and exponent.is_only(~vt.FLOAT):
        return create_int(integers.emit_power(builder, base["integer"], exponent["integer"]))
    texts = [convert_to_float(builder, each)["real"].text for each in (base, exponent)]
    literal = exponent["integer"].constant if exponent.mask == vt.INT else exponent["real"].text
    if literal in (2, f"({(2.0).hex()})"):
        return builder.emit_float(f"py_square_in_lanes({texts[0]})")
    if literal == f"({(0.5).hex()})":
        return builder.emit_float(f"py_extract_root_in_lanes({texts[0]})")
    if exponent.mask & vt.FLOAT:
        return builder.emit_float(f"py_call_pow_in_lanes({texts[0]}, {texts[1]})")
    count = builder.require_range(exponent["integer"], -_MAX_EXPONENT, _MAX_EXPONENT)
    return builder.emit_float(f"py_raise_float_in_lanes({texts[0]}, {count.text})")


@define_model("math.isqrt", "int")
def _extract_integer_root(builder: FormBuilder, value: Value) -> Value:
    atom = builder.require_range(value["integer"], 0, integers.SMALL[1])
    text = f"(int32_t)__builtin_sqrt({integers.format_real(atom)})"
    return create_int(builder.emit_integer(text, 0, 2**26))


@define_model("math.gcd", "int int")
def _find_common_divisor(builder: FormBuilder, left: Value, right: Value) -> Value:
    operands = (builder.require_range(each["integer"], -(2**50), 2**50) for each in (left, right))
    text = f"py_find_small_gcd({', '.join(map(integers.format_real, operands))})"
    is_narrow = all(each["integer"].is_within(*INT32) for each in (left, right))
    return create_int(builder.emit_integer(text, 0, 2**31 if is_narrow else 2**50))


@define_model("int.bit_count", "int")
def _count_bits(builder: FormBuilder, value: Value) -> Value:
    atom = builder.require_range(value["integer"], 0, 2**64 - 1)
    return create_int(builder.emit_integer(f"__builtin_popcountll({atom.text})", 0, 64))


@define_model("is_in_range")
def _test_range(builder: FormBuilder, index: Value, stop: Value, step: Value) -> Value:
    is_ascending = builder.compare_integers(step["integer"], ">", ZERO)
    below, above = (compare_numbers(symbol, builder, index, stop) for symbol in "<>")
    if is_ascending.constant is not None:
        return below if is_ascending.constant else above
    texts = (each["integer"].text for each in (below, above))
    return create_bool(create_condition("({} ? {} : {})".format(is_ascending.text, *texts)))


@define_model("advance_range")
def _add_ints(builder: FormBuilder, left: Value, right: Value) -> Value:
    return _apply_checked("add", builder, left, right)


@define_model("raise_empty_error")
def _raise_error(builder: FormBuilder) -> Value:
    raise UnmodeledError
