"""Operators and built-in functions on NumPy scalars, arrays and dense vectors."""

from collections.abc import Mapping
from typing import Unpack

from iodc_spark.codegen.frontend.python.library.numpy_probes import LibmChecks, format_blas_path
from iodc_spark.codegen.frontend.python.library.registry import (
    EntryOptions,
    define_function,
    define_method,
)

# Type expressions. An array whose dtype or number of dimensions is not known is an `ARRAY`.
FLAT_ARRAY = "ndarray[np_number]"
ARRAY = "ndarray[np_number | ndarray[np_number]]"
MASK = "ndarray[np_bool | ndarray[np_bool]]"
NUMBER = "bool | int | float | np_number"
ARRAY_LIKE = "ndarray | list | tuple | dense_vector | sparse_vector"
OPERAND = f"{NUMBER} | {ARRAY_LIKE}"
POWER_CHECKS = LibmChecks("power", "!py_np_is_simple_exponent({b})")

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/"}
_OTHER_OPERATORS = ("floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift")
_NP_FLOATS, _NP_INTEGERS = "np_float32 | np_float64", "np_bool | np_int32 | np_int64"


def define_array_function(text: str, implementation: str, **options: Unpack[EntryOptions]) -> None:
    """Adds an overload to which None is a fallback, since NumPy accepts it in most places."""
    define_function(text, implementation, **complete_options(implementation, options))


def define_array_method(text: str, implementation: str, **options: Unpack[EntryOptions]) -> None:
    """As `define_array_function`, for a method."""
    define_method(text, implementation, **complete_options(implementation, options))


def complete_options(implementation: str, options: EntryOptions) -> EntryOptions:
    """Returns `options`, with the header that declares what an expression calls."""
    header = "" if implementation.isidentifier() else "arrays.h"
    return {"header": header, "rejects_none": False, **options}


def _define_operator(
    name: str, first: str, second: str, result: str, call: str, checks: Mapping[str, str] = {}
) -> None:
    """Adds `first OPERATOR second`, and the reverse. `call` names the operands `{a}` and `{b}`."""
    for a, b in dict.fromkeys([(first, second), (second, first)]):
        operands = {"np_float64": "{%s}.real", "np_int64": "{%s}.integer"}
        fields = {"a": operands.get(a, "{%s}") % "a", "b": operands.get(b, "{%s}") % "b"}
        define_function(
            f"operator.{name}(a: {a}, b: {b}, /) -> {result}",
            call.format_map(fields),
            header="arrays.h",
            checks=checks,
        )


def _format_operation(name: str) -> str:
    return f"PY_NP_{name.rstrip('_').upper()}"


def _define_inline_operators() -> None:
    """Adds the arithmetic on float64 and int64 of which loops over arrays consist."""
    for name, symbol in _COMPARISONS.items():
        call = f"py_make_np_bool({{a}} {symbol} {{b}})"
        _define_operator(name, "np_float64", "real", "np_bool", call)
        _define_operator(name, "np_int64", "index", "np_bool", call)
    for name, symbol in _ARITHMETIC.items():
        value = f"(double){{a}} {symbol} (double){{b}}"
        call = f"py_make_np_float64(py_np_check_result(cx, {value}, {{a}}, {{b}}))"
        _define_operator(name, "np_float64", "real", "np_float64", call)
        _define_operator(name, "np_int64", "real" if symbol == "/" else "float", "np_float64", call)
    for name in ("add", "sub", "mul", "floordiv", "mod"):
        call = f"py_np_apply_int64(cx, {_format_operation(name)}, {{a}}, {{b}})"
        _define_operator(name, "np_int64", "index", "np_int64", call)
    _define_operator("pow", "np_float64", "real", "np_float64", "py_np_compute_power(cx, {a}, {b})")
    _define_operator("eq", "np_number", "str", "np_bool", "py_make_np_bool(false)")
    _define_operator("ne", "np_number", "str", "np_bool", "py_make_np_bool(true)")


def _define_general_operators(name: str) -> None:
    call = f"py_np_apply_operator(cx, {_format_operation(name)}, {{a}}, {{b}})"
    checks = POWER_CHECKS if name == "pow" else {}
    scalar, array = ("np_bool", MASK) if name in _COMPARISONS else ("np_number", ARRAY)
    _define_operator(name, "np_number", NUMBER, scalar, call, checks)
    if name in (*_ARITHMETIC, "mod"):
        signature = f"operator.{name}(a: dense_vector, b: {OPERAND}, /) -> dense_vector"
        define_function(signature, f"py_create_dense_vector(cx, {call})", header="arrays.h")
        signature = f"operator.{name}(a: {NUMBER} | list, b: dense_vector, /) -> dense_vector"
        define_function(signature, f"py_create_dense_vector(cx, {call})", header="arrays.h")
    define_array_function(
        f"operator.{name}(a: ndarray, b: {OPERAND}, /) -> {array}", call, checks=checks
    )
    define_array_function(
        f"operator.{name}(a: {NUMBER} | list | tuple, b: ndarray, /) -> {array}",
        call,
        checks=checks,
    )
    if name in ("sub", "truediv", "lt", "le", "gt", "ge"):  # as in `values - np.mean(values)`
        _define_operator(name, "np_number", "list", array, call)
    if name not in _COMPARISONS:
        define_array_function(
            f"operator.i{name.rstrip('_')}(a: ndarray[T], b: {OPERAND}, /) -> ndarray[T]",
            f"py_np_apply_in_place(cx, {_format_operation(name)}, {{a}}, {{b}})",
            checks=checks,
            mutates=True,
        )


def _define_unary_operators() -> None:
    for path in ("operator.neg", "operator.pos", "operator.invert", "builtins.abs"):
        call = f"py_np_apply_unary(cx, {_format_operation(path.partition('.')[2])}, {{x}})"
        for kind in ("np_float64", "np_number", "ndarray[T]"):
            define_function(f"{path}(x: {kind}, /) -> {kind}", call, header="arrays.h")
    define_function(
        "operator.neg(x: dense_vector, /) -> dense_vector",
        "py_create_dense_vector(cx, py_np_apply_unary(cx, PY_NP_NEG, {x}))",
        header="arrays.h",
    )


_define_inline_operators()
for _name in (*_COMPARISONS, *_ARITHMETIC, *_OTHER_OPERATORS):
    _define_general_operators(_name)
_define_unary_operators()

for _first, _second in (("ndarray", ARRAY_LIKE), ("list | tuple", "ndarray")):
    define_array_function(
        f"operator.matmul(a: {_first}, b: {_second}, /) -> np_number | {FLAT_ARRAY}",
        f"py_np_matmul(cx, {format_blas_path()}, {{a}}, {{b}})",
        raises=True,
    )
define_function(
    "operator.truth(x: np_number, /) -> bool", "py_np_get_real({x}) != 0", header="arrays.h"
)
define_array_function(f"operator.contains(a: ndarray, b: {NUMBER}, /) -> bool", "py_np_contains")

# --- Conversions ---

define_function(
    "builtins.float(x: np_number, /) -> float", "py_np_get_real({x})", header="arrays.h"
)
define_function(f"builtins.int(x: {_NP_INTEGERS}, /) -> int", "{x}.integer")
define_function(
    f"builtins.int(x: {_NP_FLOATS}, /) -> int | bigint",
    "py_truncate_float(cx, {x}.real)",
    header="numbers.h",
    raises=True,
)
define_function(
    f"builtins.round(number: {_NP_FLOATS}, ndigits: None = None) -> int | bigint",
    "py_truncate_float(cx, __builtin_rint({number}.real))",
    header="numbers.h",
    raises=True,
)
define_function(
    "builtins.round(number: np_int32 | np_int64, ndigits: None = None) -> int", "{number}.integer"
)
for _kind in ("np_float64", "np_number"):
    define_function(f"builtins.round(number: {_kind}, ndigits: index) -> {_kind}", "py_np_round")

for _method in ("item", "tolist"):
    define_method(f"np_number.{_method}(self: {_NP_FLOATS}, /) -> float", "{self}.real")
    define_method(f"np_number.{_method}(self: np_int32 | np_int64, /) -> int", "{self}.integer")
    define_method(f"np_bool.{_method}(self, /) -> bool", "{self}.integer")

define_method(
    f"np_number.is_integer(self: {_NP_FLOATS}, /) -> bool",
    "{self}.real - __builtin_floor({self}.real) == 0",
)

for _class in ("bool", "int32", "int64", "float32", "float64"):
    define_array_function(
        f"numpy.{_class}(value: {NUMBER}, /) -> np_{_class}",
        f"py_np_cast_number(cx, {{value}}, PY_NP_{_class.upper()})",
    )
