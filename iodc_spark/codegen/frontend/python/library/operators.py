"""Arithmetic and comparison of bools, ints and floats. An int that overflows 64 bits falls back."""

from iodc_spark.codegen.frontend.python.library.registry import define_function, define_intrinsic

_OVERFLOW, _UNSUPPORTED = "PY_FALLBACK_OVERFLOW", "PY_FALLBACK_UNSUPPORTED"
_NONZERO_DIVISOR = {"{b} == 0": "PY_ZERO_DIVISION_ERROR"}
_VALID_SHIFT = {"{b} < 0": "PY_VALUE_ERROR"}
_ARITHMETIC = {"add": ("+", "sum"), "sub": ("-", "difference"), "mul": ("*", "product")}
_BITWISE = {"and_": "&", "or_": "|", "xor": "^"}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}


def _define_binary(name: str, types: str, code: str, checks: dict[str, str] | None = None) -> None:
    """Adds an overload of `name`. `types` has those of both operands and of the result."""
    left, right, result = types.split()
    define_function(f"{name}(a: {left}, b: {right}, /) -> {result}", code, checks=checks or {})


def _define_float(name: str, code: str, checks: dict[str, str] | None = None) -> None:
    _define_binary(f"operator.{name}", "float number float", code, checks)
    _define_binary(f"operator.{name}", "number float float", code, checks)


for _name, (_symbol, _noun) in _ARITHMETIC.items():
    _code = f"{{a}} {_symbol} {{b}}"
    _checks = {f"py_{_noun}_overflows({{a}}, {{b}})": _OVERFLOW}
    _define_binary(f"operator.{_name}", "int int int", _code, _checks)
    _define_float(_name, _code)
    _define_binary(f"wrapping_{_name}", "int int int", _code)
    # The product of two 64-bit integers always fits.
    _condition = "py_exceeds_int({a}) | py_exceeds_int({b})"
    if _name == "mul":
        _code = "(py_wide)(int64_t){a} * (int64_t){b}"
    else:
        _condition = f"py_wide_{_noun}_overflows({{a}}, {{b}})"
    _define_binary(f"wide_{_name}", "wide wide wide", _code, {_condition: _OVERFLOW})

_define_binary(
    "operator.floordiv",
    "int int int",
    "py_floor_divide({a}, {b})",
    _NONZERO_DIVISOR | {"({b} == -1) & ({a} == INT64_MIN)": _OVERFLOW},
)
_define_binary("operator.mod", "int int int", "py_modulo({a}, {b})", _NONZERO_DIVISOR)
_define_binary(
    "operator.truediv", "int int float", "py_true_divide(cx, {a}, {b})", _NONZERO_DIVISOR
)
_define_float("truediv", "{a} / {b}", _NONZERO_DIVISOR)
_define_float("floordiv", "py_floor_divide_floats({a}, {b})", _NONZERO_DIVISOR)
_define_float("mod", "py_modulo_floats({a}, {b})", _NONZERO_DIVISOR)

_POSITIVE_DIVISOR = _NONZERO_DIVISOR | {"{b} < 0": _UNSUPPORTED}
_define_binary("operator.mod", "uint int int", "{a} % (uint64_t){b}", _POSITIVE_DIVISOR)
_define_binary("operator.floordiv", "uint int uint", "{a} / (uint64_t){b}", _POSITIVE_DIVISOR)

for _name, _symbol in _BITWISE.items():
    _code = f"{{a}} {_symbol} {{b}}"
    for _types in ("bool bool bool", "int int int", "uint uint uint"):
        _define_binary(f"operator.{_name}", _types, _code)
    for _types, _signed in (("uint int uint", "{b}"), ("int uint uint", "{a}")):
        _checks = {} if _name == "and_" else {f"{_signed} < 0": _UNSUPPORTED}
        _define_binary(f"operator.{_name}", _types, _code, _checks)

_LOST_BITS = "py_shift_right(py_shift_left({a}, {b}), {b}) != {a}"
_define_binary(
    "operator.lshift",
    "int int int",
    "py_shift_left({a}, {b})",
    _VALID_SHIFT | {_LOST_BITS: _OVERFLOW},
)
_define_binary("operator.rshift", "int int int", "py_shift_right({a}, {b})", _VALID_SHIFT)
_define_binary("operator.rshift", "uint int uint", "{b} < 64 ? {a} >> {b} : 0", _VALID_SHIFT)

for _name, _symbol in COMPARISONS.items():
    _code = f"{{a}} {_symbol} {{b}}"
    for _types in ("int int bool", "float float bool", "uint uint bool"):
        _define_binary(f"operator.{_name}", _types, _code)
    _define_binary(f"operator.{_name}", "uint int bool", f"{{b}} < 0 ? 1 {_symbol} 0 : {_code}")
    # Only if the int rounds to the float itself can rounding change the comparison.
    for _types, _exact in (("float int bool", "{b}"), ("int float bool", "{a}")):
        _is_tie = f"py_exceeds_double({_exact}) && (double){{a}} == (double){{b}}"
        _mixed_code = f"(double){{a}} {_symbol} (double){{b}}"
        _define_binary(f"operator.{_name}", _types, _mixed_code, {_is_tie: _UNSUPPORTED})

_NOT_MINIMUM = {"{a} == INT64_MIN": _OVERFLOW}
define_function("operator.neg(a: int, /) -> int", "-{a}", checks=_NOT_MINIMUM)
define_function("operator.neg(a: float, /) -> float", "-{a}")
define_function("operator.pos(a: int, /) -> int", "+{a}")
define_function("operator.pos(a: float, /) -> float", "+{a}")
# CPython warns of `~True`.
define_function("operator.invert(a: bool, /) -> int", "~{a}", checks={"true": _UNSUPPORTED})
define_function("operator.invert(a: int, /) -> int", "~{a}")
define_function("builtins.abs(a: int, /) -> int", "{a} < 0 ? -{a} : {a}", checks=_NOT_MINIMUM)
define_function("builtins.abs(a: float, /) -> float", "__builtin_fabs({a})")
for _kind in ("bool", "int", "float", "uint"):
    define_function(f"operator.truth(a: {_kind}, /) -> bool", "{a} != 0")
define_function("operator.truth(a: char, /) -> bool", "(bool)1")
define_function("operator.truth(a: None, /) -> bool", "(bool)0")
define_intrinsic("negate(a: bool, /) -> bool", "!{a}")
# With a negative exponent, an int's power is a float's.
define_intrinsic("convert_power_base(a: int, /) -> float", "(double){a}")
define_intrinsic("convert_power_base(a: T, /) -> T", "({a})")

# Arithmetic of which only the low 64 bits are used; see `integer_widths`.
define_intrinsic("get_low_word(a: int, /) -> int", "({a})")
define_intrinsic("get_low_word(a: uint, /) -> int", "(int64_t){a}")
define_intrinsic("get_low_word(a: bigint, /) -> int", "py_get_low_word({a})", header="numbers.h")
define_intrinsic("wrapping_neg(a: int, /) -> int", "-{a}")
_SHORT_SHIFT = _VALID_SHIFT | {"{b} > 65536": _OVERFLOW}  # CPython may run out of memory
_define_binary("wrapping_lshift", "int int int", "py_shift_left({a}, {b})", _SHORT_SHIFT)

# Arithmetic whose result is reduced at once, and so may take 128 bits until then.
define_intrinsic("widen(a: int, /) -> wide", "(py_wide){a}")
define_intrinsic(
    "narrow(a: wide, /) -> int", "(int64_t){a}", checks={"py_exceeds_int({a})": _OVERFLOW}
)
_define_binary("wide_mod", "wide int int", "py_reduce_wide({a}, {b})", _NONZERO_DIVISOR)
_define_binary("wide_floordiv", "wide int wide", "py_divide_wide({a}, {b})", _NONZERO_DIVISOR)
_define_binary("wide_rshift", "wide int wide", "{a} >> ({b} < 127 ? {b} : 127)", _VALID_SHIFT)
_define_binary("wide_and_", "wide int wide", "{a} & {b}")
_define_binary("wide_xor", "wide wide wide", "{a} ^ {b}")
_define_binary("wide_or_", "wide wide wide", "{a} | {b}")
_define_binary(
    "wide_lshift",
    "wide int wide",
    "{a} * ((py_wide)1 << {b})",
    _VALID_SHIFT | {"py_exceeds_int({a}) | ({b} > 63)": _OVERFLOW},
)
