"""Conversions, rounding and powers of numbers, and ints beyond 64 bits."""

from iodc_spark.codegen.frontend.python.library.math_functions import define_float_to_int
from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    define_encoder,
    define_function,
    define_method,
    define_property,
)

_NEGATIVE_FLAG = 1 << 10  # PY_NEGATIVE


@define_encoder("bigint")
def _encode_bigint(value: int) -> Encoding:
    size = (value.bit_length() + 63) // 64 * 8
    return Encoding(abs(value).to_bytes(size, "little"), _NEGATIVE_FLAG * (value < 0))


# --- int(), float() and round() ---

define_function("builtins.int(x: uint, /) -> uint", "{x}")
define_function("builtins.int(x: index = 0, /) -> int", "{x}")
define_float_to_int("builtins.int(x: real, /)", "{x}")
define_function("builtins.int(x: bigint, /) -> bigint", "{x}")
define_function(
    "builtins.int(x: char, /) -> int", "py_int_from_char", header="numbers.h", raises=True
)
define_function("builtins.int(x: str | bytes, /) -> int", "py_int_from_text", raises=True)
define_function(
    "builtins.int(x: str | bytes, /, base: index) -> int | bigint",
    "py_int_from_text_in_base",
    raises=True,
    rejects_none=False,
)
define_function(
    "builtins.int(x: None, /, base: index) -> int",
    "(0)",
    checks={"{base} < 2 || {base} > 36": "PY_FALLBACK_UNSUPPORTED", "true": "PY_TYPE_ERROR"},
)

define_function("builtins.float(x: real = 0.0, /) -> float", "{x}")
define_function("builtins.float(x: bigint, /) -> float", "py_convert_to_float", raises=True)
define_function("builtins.float(x: str | bytes, /) -> float", "py_float_from_text", raises=True)

define_function("builtins.round(number: int, ndigits: None = None) -> int", "{number}")
define_function("builtins.round(number: bigint, ndigits: None = None) -> bigint", "{number}")
define_float_to_int(
    "builtins.round(number: float, ndigits: None = None)", "__builtin_rint({number})", "number"
)
define_function("builtins.round(number: int, ndigits: index) -> int", "py_round_int")
define_function(
    "builtins.round(number: float, ndigits: index) -> float",
    "py_round_to_digits",
    header="numbers.h",
    raises=True,
)

for _name, _base in {"bin": 2, "oct": 8, "hex": 16}.items():
    define_function(
        f"builtins.{_name}(number: integer | np_int32 | np_int64, /) -> str",
        f"py_format_with_prefix(cx, {{number}}, {_base})",
        header="numbers.h",
    )

# --- Powers ---

for _path, _end in (("operator.pow", "/"), ("builtins.pow", "mod: None = None")):
    define_function(
        f"{_path}(base: int, exp: int, {_end}) -> int",
        "py_pow_int(cx, {base}, {exp})",
        header="powers.h",
    )
    # `real` would also accept NumPy's numbers, whose powers have other types.
    for _operands in ("float, exp: float", "float, exp: int", "int, exp: float"):
        define_function(
            f"{_path}(base: {_operands}, {_end}) -> float",
            "py_pow_float(cx, {base}, {exp}, true)",
            header="powers.h",
            raises=True,
        )
    define_function(
        f"{_path}(base: bigint, exp: int, {_end}) -> int | bigint",
        "py_bigint_pow(cx, {base}, {exp})",
        header="powers.h",
    )
    define_function(
        f"{_path}(base: bigint, exp: float, {_end}) -> float",
        "py_call_pow(cx, py_convert_to_float(cx, {base}), {exp}, true)",
        header="powers.h",
        raises=True,
    )
define_function(
    "builtins.pow(base: integer, exp: integer, mod: int) -> int",
    "py_pow_modulo(cx, {base}, {exp}, py_make_int({mod})).integer",
    header="powers.h",
    raises=True,
)
define_function(
    "builtins.pow(base: integer, exp: integer, mod: bigint) -> int | bigint",
    "py_pow_modulo",
    raises=True,
)

# --- Operators on bigints. The overloads for 64 bits precede these. ---

define_function("operator.mod(a: integer, b: int, /) -> int", "py_bigint_mod_int", raises=True)
for _name in ("add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor"):
    define_function(
        f"operator.{_name}(a: integer, b: integer, /) -> int | bigint",
        f"py_bigint_{_name.rstrip('_')}",
        raises=_name in ("floordiv", "mod"),
    )
for _name in ("lshift", "rshift"):
    define_function(
        f"operator.{_name}(a: integer, b: int, /) -> int | bigint",
        f"py_bigint_{_name}",
        raises=True,
    )
define_function(
    "operator.truediv(a: integer, b: integer, /) -> float", "py_bigint_truediv", raises=True
)
for _path in ("operator.neg", "operator.invert", "operator.abs", "builtins.abs"):
    define_function(f"{_path}(a: bigint, /) -> int | bigint", f"py_bigint_{_path.split('.')[1]}")
define_function("operator.pos(a: bigint, /) -> bigint", "{a}")

for _name, _symbol in {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}.items():
    define_function(
        f"operator.{_name}(a: bigint, b: float, /) -> float",
        f"(py_convert_to_float(cx, {{a}}) {_symbol} {{b}})",
        header="numbers.h",
        raises=True,
        checks={"{b} == 0": "PY_FALLBACK_UNSUPPORTED"} if _name == "truediv" else {},
    )
    define_function(
        f"operator.{_name}(a: float, b: bigint, /) -> float",
        f"({{a}} {_symbol} py_convert_to_float(cx, {{b}}))",
        header="numbers.h",
        raises=True,
    )

# --- Methods ---

define_method("int.bit_length(self: integer, /) -> int", "py_int_bit_length")
define_method("int.bit_count(self: integer, /) -> int", "py_int_bit_count")
define_method("int.is_integer(self: integer, /) -> bool", "(true)")
define_method("float.is_integer(self, /) -> bool", "({self} - __builtin_floor({self}) == 0)")
define_method(
    "int.to_bytes(self: integer, /, length: index = 1, byteorder: str = 'big', *,"
    " signed: bool = False) -> bytes",
    "py_int_to_bytes",
    raises=True,
    rejects_none=False,
)
define_function(
    "builtins.int.from_bytes(bytes: bytes, byteorder: str = 'big', *, signed: bool = False)"
    " -> int | bigint",
    "py_int_from_bytes",
    raises=True,
    rejects_none=False,
)
for _kind in ("int", "float"):
    define_property(f"{_kind}.real(self) -> {_kind}", "{self}")
    define_property(f"{_kind}.imag(self) -> {_kind}", "0")
