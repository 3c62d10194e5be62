"""The entries of `decimal.Decimal`, for finite values in the default context."""

import decimal
from functools import partial

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    define_encoder,
    define_function,
    define_method,
)

_define_inline_function = partial(define_function, header="decimals.h")

_NEGATIVE_FLAG, _EXPONENT_SHIFT = 1 << 8, 16
_MAX_EXPONENT, _MAX_DIGIT_COUNT = 9999, 460


def is_default_context(context: decimal.Context) -> bool:
    """Returns whether `context` is the one that native code assumes. Its flags do not matter."""
    settings = (context.prec, context.rounding, context.Emin, context.Emax)
    traps = {signal for signal, is_enabled in context.traps.items() if is_enabled}
    return (
        settings == (28, decimal.ROUND_HALF_EVEN, -999999, 999999)
        and (context.capitals, context.clamp) == (1, 0)
        and traps == {decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow}
    )


@define_encoder("decimal")
def _encode_decimal(value: decimal.Decimal) -> Encoding:
    sign, digits, exponent = value.as_tuple()
    if isinstance(exponent, str):
        raise UnsupportedConstantError("a Decimal is not finite")
    if abs(exponent) > _MAX_EXPONENT or len(digits) > _MAX_DIGIT_COUNT:
        raise UnsupportedConstantError(
            f"a Decimal has over {_MAX_DIGIT_COUNT} digits, or an exponent beyond {_MAX_EXPONENT}"
        )
    coefficient = int(decimal.Decimal((0, digits, 0)))
    limbs = coefficient.to_bytes(8 * max(1, (coefficient.bit_length() + 63) // 64), "little")
    return Encoding(limbs, sign * _NEGATIVE_FLAG | exponent % 2**16 << _EXPONENT_SHIFT)


def _define_conversions() -> None:
    define_function("decimal.Decimal(value: str) -> decimal", "py_parse_decimal", raises=True)
    define_function("decimal.Decimal(value: decimal) -> decimal", "({value})")
    _define_inline_function(
        "decimal.Decimal(value: int = 0) -> decimal", "py_load_decimal(cx, {value}, 0)"
    )
    for name in ("Decimal(value: float | integer)", "Decimal.from_float(f: float | integer, /)"):
        define_function(f"decimal.{name} -> decimal", "py_decimal_from_number")
    define_function("builtins.float(x: decimal, /) -> float", "py_decimal_to_float")
    for name, implementation in {
        "builtins.int(x: decimal, /)": "py_decimal_to_int",
        "builtins.round(number: decimal)": "py_decimal_to_nearest_int",
        "math.trunc(x: decimal, /)": "py_decimal_to_int",
        "math.floor(x: decimal, /)": "py_decimal_to_floor",
        "math.ceil(x: decimal, /)": "py_decimal_to_ceiling",
    }.items():
        define_function(f"{name} -> int | bigint", implementation)
    define_function(
        "builtins.round(number: decimal, ndigits: int) -> decimal", "py_round_decimal", raises=True
    )


def _define_operators() -> None:
    for operands in ("a: decimal, b: decimal | integer, /", "a: integer, b: decimal, /"):
        for name, implementation in {
            "add": "py_add_decimals(cx, {a}, {b}, false)",
            "sub": "py_add_decimals(cx, {a}, {b}, true)",
            "mul": "py_multiply_decimals",
            "truediv": "py_divide_decimals",
            "floordiv": "py_divide_decimals_to_integer(cx, {a}, {b}, false)",
            "mod": "py_divide_decimals_to_integer(cx, {a}, {b}, true)",
        }.items():
            _define_inline_function(
                f"operator.{name}({operands}) -> decimal",
                implementation,
                raises=name in ("truediv", "floordiv", "mod"),
            )
        symbols = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
        for name, symbol in symbols.items():
            _define_inline_function(
                f"operator.{name}({operands}) -> bool",
                f"py_order_decimals(cx, {{a}}, {{b}}) {symbol} 0",
            )
    define_function("operator.pow(a: decimal, b: int, /) -> decimal", "py_raise_decimal_to_power")
    _define_inline_function("operator.truth(a: decimal, /) -> bool", "py_is_decimal_truthy")
    for name, is_negative in {
        "operator.neg": "!py_is_decimal_negative({a})",
        "operator.pos": "py_is_decimal_negative({a})",
        "builtins.abs": "false",
    }.items():
        _define_inline_function(
            f"{name}(a: decimal, /) -> decimal", f"py_apply_decimal_sign(cx, {{a}}, {is_negative})"
        )


def _define_methods() -> None:
    define_method(
        "decimal.quantize(self, exp: decimal | integer, rounding: str | None = None) -> decimal",
        "py_quantize_decimal",
        raises=True,
    )
    define_method("decimal.normalize(self) -> decimal", "py_normalize_decimal")
    for name in ("to_integral", "to_integral_value", "to_integral_exact"):
        define_method(
            f"decimal.{name}(self, rounding: str | None = None) -> decimal",
            "py_decimal_to_integral",
        )
    for name, implementation in {
        "is_nan": "(false)",
        "is_infinite": "(false)",
        "is_finite": "(true)",
        "is_zero": "!py_is_decimal_truthy(cx, {self})",
        "is_signed": "py_is_decimal_negative({self})",
    }.items():
        define_method(f"decimal.{name}(self) -> bool", implementation, header="decimals.h")


_define_conversions()
_define_operators()
_define_methods()
