"""The `math` module.

The common functions are C expressions that test their arguments and then call libm, with no
context, so that they can be vectorized.
"""

from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import define_function, implement_function

_IS_INFINITE = "__builtin_fabs({x}) == __builtin_inf()"


def define_float_to_int(declaration: str, rounded: str, parameter: str = "x") -> None:
    """Adds an overload that converts the C expression `rounded`, of the float `parameter`."""
    argument = f"{{{parameter}}}"
    checks = {
        f"{argument} != {argument}": "PY_VALUE_ERROR",
        f"__builtin_fabs({argument}) == __builtin_inf()": "PY_OVERFLOW_ERROR",
        f"__builtin_fabs({argument}) >= 0x1p63": "PY_FALLBACK_OVERFLOW",
    }
    define_function(f"{declaration} -> int", f"(int64_t){rounded}", checks=checks)


# --- Rounding and classification ---

for _name in ("floor", "ceil", "trunc"):
    define_function(f"math.{_name}(x: int, /) -> int", "{x}")
    define_function(f"math.{_name}(x: uint, /) -> uint", "{x}")
    define_function(f"math.{_name}(x: bigint, /) -> bigint", "{x}")
define_float_to_int("math.floor(x: real, /)", "__builtin_floor({x})")
define_float_to_int("math.ceil(x: real, /)", "__builtin_ceil({x})")
define_float_to_int("math.trunc(x: float, /)", "{x}")

for _name, _condition in {
    "isnan": "{x} != {x}",
    "isinf": _IS_INFINITE,
    "isfinite": "__builtin_fabs({x}) < __builtin_inf()",
    "isnormal": "__builtin_isnormal({x})",
    "issubnormal": "{x} != 0 && __builtin_fabs({x}) < 0x1p-1022",
    "signbit": "__builtin_copysign(1, {x}) < 0",
}.items():
    define_function(f"math.{_name}(x: real, /) -> bool", f"({_condition})")

# --- Functions of one float ---

define_function("math.fabs(x: real, /) -> float", "__builtin_fabs({x})")
define_function("math.radians(x: real, /) -> float", "({x} * (3.141592653589793 / 180))")
define_function("math.degrees(x: real, /) -> float", "({x} * (180 / 3.141592653589793))")
define_function(
    "math.sqrt(x: real, /) -> float", "__builtin_sqrt({x})", checks={"{x} < 0": "PY_VALUE_ERROR"}
)

for _names, _checks in {
    "atan tanh asinh cbrt erf erfc": {},
    "sin cos tan": {_IS_INFINITE: "PY_VALUE_ERROR"},
    "asin acos": {"__builtin_fabs({x}) > 1": "PY_VALUE_ERROR"},
    "acosh": {"{x} < 1": "PY_VALUE_ERROR"},
    "atanh": {"__builtin_fabs({x}) >= 1": "PY_VALUE_ERROR"},
    "log log2 log10": {"{x} <= 0": "PY_VALUE_ERROR"},
    "log1p": {"{x} <= -1": "PY_VALUE_ERROR"},
    "exp": {"{x} > 709.782712893384 && {x} < __builtin_inf()": "PY_OVERFLOW_ERROR"},
}.items():
    for _name in _names.split():
        define_function(
            f"math.{_name}(x: real, /) -> float", f"{_name}({{x}})", header="libm.h", checks=_checks
        )

for _name in ("sinh", "cosh", "exp2", "expm1"):
    define_function(
        f"math.{_name}(x: real, /) -> float",
        f"py_check_overflow(cx, {{x}}, {_name}({{x}}))",
        header="libm.h",
        raises=True,
    )

for _name in ("log", "log2", "log10"):
    define_function(
        f"math.{_name}(x: bigint, /) -> float",
        f"py_log_number(cx, {{x}}, {_name})",
        header="libm.h",
        raises=True,
    )

# --- Functions of several floats ---

define_function("math.copysign(x: real, y: real, /) -> float", "__builtin_copysign({x}, {y})")
define_function("math.atan2(y: real, x: real, /) -> float", "atan2({y}, {x})", header="libm.h")
define_function(
    "math.nextafter(x: real, y: real, /) -> float", "nextafter({x}, {y})", header="libm.h"
)
for _name in ("fmax", "fmin"):
    define_function(
        f"math.{_name}(x: real, y: real, /) -> float",
        f"{_name}({{x}}, {{y}})",
        header="libm.h",
        # C does not specify which of two zeros is returned.
        checks={"{x} == 0 && {y} == 0 && 1 / {x} != 1 / {y}": "PY_FALLBACK_UNSUPPORTED"},
    )
for _name in ("fmod", "remainder"):
    define_function(
        f"math.{_name}(x: real, y: real, /) -> float",
        f"{_name}({{x}}, {{y}})",
        header="libm.h",
        checks={
            f"{{x}} == {{x}} && {{y}} == {{y}} && ({{y}} == 0 || {_IS_INFINITE})": "PY_VALUE_ERROR"
        },
    )
define_function(
    "math.pow(x: real, y: real, /) -> float",
    "py_pow_float(cx, {x}, {y}, false)",
    header="powers.h",
    raises=True,
)
define_function("math.hypot(x: real, y: real, /) -> float", "py_math_hypot_pair")
define_function(
    "math.log(x: real | bigint, base: real | bigint, /) -> float",
    "py_math_log_in_base",
    raises=True,
    rejects_none=False,
)
define_function("math.log(x: None, base, /) -> float", "(0)", checks={"true": "PY_TYPE_ERROR"})

# --- Functions that are each the C function of the same name ---

define_function("math.gcd(a: int, b: int, /) -> int", "py_math_gcd_pair")

for _signature in (
    "ulp(x: real, /) -> float",
    "modf(x: real, /) -> tuple[float, float]",
    "frexp(x: real, /) -> tuple[float, int]",
    "gcd(*integers: integer) -> int | bigint",
    "lcm(*integers: integer) -> int | bigint",
):
    define_function(f"math.{_signature}", f"py_math_{_signature.partition('(')[0]}")

for _signature in (
    "gamma(x: real, /) -> float",
    "lgamma(x: real, /) -> float",
    "ldexp(x: real, i: int, /) -> float",
    "fma(x: real, y: real, z: real, /) -> float",
    "isclose(a: real, b: real, *, rel_tol: real = 1e-09, abs_tol: real = 0.0) -> bool",
    "fsum(seq: iterable, /) -> float",
    "hypot(*coordinates: real | bigint) -> float",
    "dist(p: iterable, q: iterable, /) -> float",
    "isqrt(n: index, /) -> int",
    "factorial(n: index, /) -> int | bigint",
    "comb(n: index, k: index, /) -> int | bigint",
    "perm(n: index, k: index, /) -> int | bigint",
):
    define_function(f"math.{_signature}", f"py_math_{_signature.partition('(')[0]}", raises=True)

define_function("math.isqrt(n: bigint, /) -> int | bigint", "py_bigint_isqrt", raises=True)
define_function(
    "math.perm(n: index, k: None = None, /) -> int | bigint",
    "py_math_factorial(cx, {n})",
    header="numbers.h",
    raises=True,
)


@implement_function("math.prod")
def _multiply_items(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product
