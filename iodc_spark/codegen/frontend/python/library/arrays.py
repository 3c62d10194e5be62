"""NumPy's functions, and the methods of arrays of one or two dimensions."""

import math
from typing import Any

from iodc_spark.codegen.frontend.python.constants import find_class_kind
from iodc_spark.codegen.frontend.python.library.array_operators import (
    ARRAY,
    ARRAY_LIKE,
    FLAT_ARRAY,
    MASK,
    NUMBER,
    OPERAND,
    POWER_CHECKS,
    define_array_function,
    define_array_method,
)
from iodc_spark.codegen.frontend.python.library.numpy_probes import LibmChecks, format_blas_path
from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    define_encoder,
    define_function,
    define_intrinsic,
    define_property,
    implement_function,
)
from iodc_spark.codegen.frontend.python.value_types import TAGS

# A dense vector has the attributes of its array.
_SELF = "self: ndarray | dense_vector"
_DTYPE = "dtype: type | str | None = None"
_SHAPE = "shape: index | tuple | list"
_INDEXES = "ndarray[np_int64]"
_FLOATS = "np_float64 | np_float32"


@define_encoder("np_bool", "np_int32", "np_int64", "np_float32", "np_float64")
def encode_scalar(value: Any) -> Encoding:
    return Encoding(value.item())


@define_encoder("ndarray")
def encode_array(array: Any) -> Encoding:
    """Keeps the order in memory, on which the rounding of sums and products depends."""
    kind = find_class_kind(array.dtype.type)
    if not (kind and kind.startswith("np_") and array.dtype.isnative):
        raise UnsupportedConstantError(f"arrays of dtype `{array.dtype.name}` are not supported")
    if array.ndim not in (1, 2):
        raise UnsupportedConstantError(f"arrays of {array.ndim} dimensions are not supported")
    if not (array.flags.forc and array.flags.aligned) or math.prod(array.shape) >= 2**31:
        raise UnsupportedConstantError("an array is not contiguous; capture a copy of it")
    is_transposed = not array.flags.c_contiguous
    rows = array.T if is_transposed else array
    return Encoding([rows.tobytes(), TAGS[kind], rows.shape, is_transposed])


def _define_function_and_method(name: str, parameters: str, result: str, call: str) -> None:
    """Adds `numpy.NAME(a, ...)` and `a.NAME(...)`, in which `{a}` is the array."""
    define_array_function(
        f"numpy.{name}(a: {OPERAND}, {parameters}) -> {result}", call, raises=True
    )
    signature = f"ndarray.{name}({_SELF}, {parameters}) -> {result}"
    define_array_method(signature, call.replace("{a}", "{self}"), raises=True)


# --- Creation and conversion ---

for _name, _parameter in (("array", "object"), ("asarray", "a")):
    for _source, _result in (
        ("dense_vector | sparse_vector", "ndarray[np_float64]"),
        ("ndarray[T]", "ndarray[T]"),
    ):
        define_array_function(
            f"numpy.{_name}({_parameter}: {_source}, dtype: None = None) -> {_result}",
            f"py_np_{_name}",
        )
    define_array_function(
        f"numpy.{_name}({_parameter}: {ARRAY_LIKE} | anytuple, {_DTYPE}) -> {ARRAY}",
        f"py_np_{_name}",
    )
for _name in ("zeros", "ones"):
    define_array_function(
        f"numpy.{_name}(shape: int | np_int64, dtype: None = None) -> ndarray[np_float64]",
        f"py_np_{_name}",
    )
    define_array_function(f"numpy.{_name}({_SHAPE}, {_DTYPE}) -> {ARRAY}", f"py_np_{_name}")
define_array_function(
    f"numpy.full({_SHAPE}, fill_value: {NUMBER}, {_DTYPE}) -> {ARRAY}", "py_np_full"
)
define_array_function(f"numpy.zeros_like(a: {ARRAY_LIKE}, {_DTYPE}) -> {ARRAY}", "py_np_zeros_like")
define_array_function(
    "numpy.arange(start: int | float, /, stop: int | float | None = None, step: int | float = 1)"
    " -> ndarray[np_int64 | np_float64]",
    "py_np_arange",
)
define_array_function(f"numpy.concatenate(arrays: list | tuple, /) -> {ARRAY}", "py_np_concatenate")
define_array_function(
    f"numpy.append(arr: {OPERAND}, values: {OPERAND}) -> {FLAT_ARRAY}", "py_np_append"
)
define_array_function(f"numpy.ravel(a: {OPERAND}) -> {FLAT_ARRAY}", "py_np_ravel")
define_array_function(f"numpy.reshape(a: {ARRAY_LIKE}, /, {_SHAPE}) -> {ARRAY}", "py_np_reshape")

define_array_method(f"ndarray.astype({_SELF}, dtype: type | str) -> {ARRAY}", "py_np_array")
define_array_method("ndarray.copy(self: ndarray[T]) -> ndarray[T]", "py_np_copy")
define_array_method("dense_vector.copy(self) -> ndarray[np_float64]", "py_np_copy")
define_array_method(f"ndarray.ravel({_SELF}) -> {FLAT_ARRAY}", "py_np_ravel")
define_array_method(f"ndarray.flatten({_SELF}) -> {FLAT_ARRAY}", "py_np_flatten")
define_array_method(f"ndarray.reshape({_SELF}, *shape) -> {ARRAY}", "py_np_reshape")
define_array_method(f"ndarray.item({_SELF}) -> bool | int | float", "py_np_get_only_item")
define_array_method("dense_vector.tolist(self) -> list[float]", "py_np_convert_to_python")
define_array_method(
    "ndarray.tolist(self) -> list[bool | int | float | list[bool | int | float]]",
    "py_np_convert_to_python",
)

define_property(f"ndarray.shape({_SELF}) -> tuple[int, ...]", "py_np_get_shape")
define_property("ndarray.T(self: ndarray[T]) -> ndarray[T]", "py_np_transpose")
define_property(
    f"ndarray.ndim({_SELF}) -> int", "{self}.meta & PY_ARRAY_MATRIX ? 2 : 1", header="arrays.h"
)
define_property(
    f"ndarray.size({_SELF}) -> int",
    "py_get_layout({self})->length * py_get_layout({self})->column_count",
    header="arrays.h",
)
define_function(
    "builtins.len(obj: ndarray | dense_vector | sparse_vector, /) -> int",
    "py_get_array_length({obj})",
    header="arrays.h",
)

# --- Indexing. A bool is not an `_INDEX`, since NumPy takes it for a mask. ---

_INDEX = "int | np_int32 | np_int64"
_BOUNDS = "start: index | None, stop: index | None, step: index | None"
for _array, _item in (("ndarray[T]", "T"), ("dense_vector", "np_float64")):
    define_array_function(
        f"operator.getitem(a: {_array}, b: {_INDEX}, /) -> {_item}",
        "py_index_array(cx, {a}, {b}.integer)",
        raises=True,
    )
    define_array_function(
        f"operator.getitem(a: {_array}, b: list | ndarray, /) -> ndarray[{_item}]", "py_np_select"
    )
    define_array_function(
        f"getslice(obj: {_array}, {_BOUNDS}) -> ndarray[{_item}]", "py_np_get_slice"
    )
define_array_function(
    f"operator.getitem(a: ndarray, b: tuple, /) -> np_number | {ARRAY}", "py_np_select", raises=True
)
define_array_function(
    f"operator.setitem(a: ndarray, b: {_INDEX}, c: {OPERAND}, /) -> None",
    "py_set_array_item(cx, {a}, {b}.integer, {c})",
    raises=True,
    mutates=True,
)
define_array_function(
    f"operator.setitem(a: ndarray, b: tuple | list | ndarray, c: {OPERAND}, /) -> None",
    "py_np_assign_selection",
    raises=True,
    mutates=True,
)
define_array_function(
    f"setslice(obj: ndarray, {_BOUNDS}, value: {OPERAND}) -> None", "py_np_set_slice", mutates=True
)
define_array_method(f"ndarray.fill(self, value: {NUMBER}, /) -> None", "py_np_assign", mutates=True)
for _name in ("nonzero", "where"):
    define_array_function(
        f"numpy.{_name}(a: {ARRAY_LIKE}, /) -> tuple[{_INDEXES}]", "py_np_nonzero"
    )
define_array_method(f"ndarray.nonzero({_SELF}) -> tuple[{_INDEXES}]", "py_np_nonzero")
define_array_function(f"numpy.flatnonzero(a: {ARRAY_LIKE}) -> {_INDEXES}", "py_np_flatnonzero")

# --- Elementwise functions ---

_LIBM_UFUNCS = "exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
_UNARY_ALIASES = {"negative": "neg", "deg2rad": "radians", "rad2deg": "degrees"}
_BINARY_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "mod": "mod",
    "power": "pow",
    **{name: name for name in ("maximum", "minimum", "arctan2", "hypot")},
    **{name: name for name in ("logical_and", "logical_or")},
}


def _define_unary_ufuncs(names: str, *overloads: tuple[str, str]) -> None:
    for name in names.split():
        call = f"py_np_apply_unary(cx, PY_NP_{_UNARY_ALIASES.get(name, name).upper()}, {{x}})"
        checks = LibmChecks(name) if name in _LIBM_UFUNCS.split() else dict[str, str]()
        for operand, result in overloads:
            signature = f"numpy.{name}(x: {operand}, /) -> {result}"
            rejects_none = name not in ("logical_not", "nan_to_num")
            define_array_function(signature, call, checks=checks, rejects_none=rejects_none)


_define_unary_ufuncs("isnan isinf isfinite logical_not", (NUMBER, "np_bool"), (ARRAY_LIKE, MASK))
_GENERAL_OVERLOADS = ((NUMBER, "np_number"), (ARRAY_LIKE, ARRAY))
_define_unary_ufuncs(
    "negative abs square sign nan_to_num floor ceil trunc",
    ("float | np_float64", "np_float64"),
    *_GENERAL_OVERLOADS,
)
_define_unary_ufuncs(
    f"sqrt rint fabs radians deg2rad degrees rad2deg {_LIBM_UFUNCS}",
    ("int | float | np_int32 | np_int64 | np_float64", "np_float64"),
    *_GENERAL_OVERLOADS,
)
for _name, _operation in _BINARY_UFUNCS.items():
    _checks = {"power": POWER_CHECKS, "arctan2": LibmChecks("arctan2")}.get(_name)
    for _operand, _result in ((NUMBER, "np_number"), (OPERAND, ARRAY)):
        define_array_function(
            f"numpy.{_name}(a: {_operand}, b: {_operand}, /) -> {_result}",
            f"py_np_apply_ufunc(cx, PY_NP_{_operation.upper()}, {{a}}, {{b}})",
            checks={} if _checks is None else _checks,
        )
for _operand, _result in (("float | np_float64", "np_float64"), *_GENERAL_OVERLOADS):
    for _name in ("round", "around"):
        define_array_function(
            f"numpy.{_name}(a: {_operand}, decimals: index = 0) -> {_result}", "py_np_round"
        )
for _operand, _result in (("np_number", "np_number"), ("ndarray | dense_vector", ARRAY)):
    define_array_method(
        f"ndarray.round(self: {_operand}, decimals: index = 0) -> {_result}", "py_np_round"
    )
for _operand, _result in ((NUMBER, "np_number"), (OPERAND, ARRAY)):
    define_array_function(
        f"numpy.clip(a: {_operand}, a_min: {_operand} | None, a_max: {_operand} | None)"
        f" -> {_result}",
        "py_np_clip",
    )
define_array_method(
    f"ndarray.clip({_SELF}, min: {OPERAND} | None = None, max: {OPERAND} | None = None) -> {ARRAY}",
    "py_np_clip",
)
define_array_function(
    f"numpy.where(condition: {OPERAND}, x: {OPERAND}, y: {OPERAND}, /) -> {ARRAY}", "py_np_where"
)
define_array_function(
    f"numpy.array_equal(a1: {ARRAY_LIKE}, a2: {ARRAY_LIKE}) -> bool", "py_np_array_equal"
)

# --- Reductions ---

_REDUCTION_RESULTS = {
    "sum prod min max": "np_number",
    "mean var std": _FLOATS,
    "argmin argmax": "np_int64",
    "any all": "np_bool",
}
# These have no method. The keys are the functions, and the values their reductions and results.
_OTHER_REDUCTIONS = {
    **{name: (name, "np_number") for name in ("nansum", "nanmin", "nanmax")},
    **{name: (name, _FLOATS) for name in ("nanmean", "median")},
    "count_nonzero": ("count_nonzero", "np_int64"),
    "average": ("mean", _FLOATS),
    "amin": ("min", "np_number"),
    "amax": ("max", "np_number"),
}


def _list_reduction_overloads(reduction: str, scalar: str) -> list[tuple[str, str, str]]:
    """Returns the parameters after the array, the result and the call of each overload."""
    parameters, ddof = (
        (", *, ddof: index = 0", "{ddof}") if reduction in ("var", "std") else ("", "0")
    )
    call = f"py_np_reduce(cx, PY_NP_{reduction.upper()}, {{a}}, {{axis}}, {ddof})"
    return [
        (f"axis: None = None{parameters}", scalar, call),
        (f"axis: {_INDEX}{parameters}", f"{scalar} | ndarray[{scalar}]", call),
    ]


for _names, _scalar in _REDUCTION_RESULTS.items():
    for _name in _names.split():
        for _overload in _list_reduction_overloads(_name, _scalar):
            _define_function_and_method(_name, *_overload)
for _name, (_reduction, _scalar) in _OTHER_REDUCTIONS.items():
    for _parameters, _result, _call in _list_reduction_overloads(_reduction, _scalar):
        define_array_function(
            f"numpy.{_name}(a: {OPERAND}, {_parameters}) -> {_result}", _call, raises=True
        )
for _name, _is_percentage in (("percentile", "true"), ("quantile", "false")):
    for _operand, _result in ((NUMBER, "np_float64"), (ARRAY_LIKE, "ndarray[np_float64]")):
        define_array_function(
            f"numpy.{_name}(a: {ARRAY_LIKE}, q: {_operand}) -> {_result}",
            f"py_np_compute_quantile(cx, {{a}}, {{q}}, {_is_percentage})",
        )
define_array_function(f"numpy.cumsum(a: {ARRAY_LIKE}) -> {FLAT_ARRAY}", "py_np_cumsum")
define_array_method(f"ndarray.cumsum({_SELF}) -> {FLAT_ARRAY}", "py_np_cumsum")
define_array_function(f"numpy.diff(a: {ARRAY_LIKE}) -> {FLAT_ARRAY}", "py_np_diff")

# --- Sorting ---

_KIND = "*, kind: str | None = None"
define_array_function(f"numpy.sort(a: {ARRAY_LIKE}) -> {FLAT_ARRAY}", "py_np_sort")
define_array_method(f"ndarray.sort({_SELF}) -> None", "py_np_sort_in_place", mutates=True)
define_array_function(f"numpy.argsort(a: {ARRAY_LIKE}, {_KIND}) -> {_INDEXES}", "py_np_argsort")
define_array_method(f"ndarray.argsort({_SELF}, {_KIND}) -> {_INDEXES}", "py_np_argsort")
define_array_function(
    f"numpy.searchsorted(a: {ARRAY_LIKE}, v: {NUMBER}, side: str = 'left') -> np_int64",
    "py_np_searchsorted",
)
_count_unique = define_intrinsic(
    f"count_unique(values: {ARRAY_LIKE}) -> tuple[{FLAT_ARRAY}, {_INDEXES}]",
    "py_np_count_unique",
    rejects_none=False,
)


@implement_function("numpy.unique")
def find_unique(ar: Any, *, return_counts: Any = False) -> Any:
    values, counts = _count_unique(ar)
    return (values, counts) if return_counts else values


# --- Products ---

_DOT = f"py_np_dot(cx, {format_blas_path()}, {{a}}, {{b}})"
_NORM = f"py_np_compute_norm(cx, {format_blas_path()}, {{x}}, {{ord}}, {{axis}})"
_PRODUCT = f"np_number | {FLAT_ARRAY}"
define_array_function(
    f"numpy.dot(a: {ARRAY_LIKE}, b: {ARRAY_LIKE}) -> {_PRODUCT}", _DOT, raises=True
)
define_array_method(
    f"ndarray.dot(self, b: {ARRAY_LIKE}, /) -> {_PRODUCT}",
    _DOT.replace("{a}", "{self}"),
    raises=True,
)
define_array_function(
    f"numpy.matmul(a: {ARRAY_LIKE}, b: {ARRAY_LIKE}, /) -> {_PRODUCT}",
    _DOT.replace("py_np_dot", "py_np_matmul"),
    raises=True,
)
for _axis, _result in (
    ("None = None", _FLOATS),
    (f"{_INDEX} = -1", f"{_FLOATS} | ndarray[{_FLOATS}]"),
):
    define_array_function(
        f"numpy.linalg.norm(x: {OPERAND}, ord: int | float | None = None, axis: {_axis})"
        f" -> {_result}",
        _NORM,
    )
