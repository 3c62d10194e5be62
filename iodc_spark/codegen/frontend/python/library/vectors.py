"""The vectors of `pyspark.ml.linalg`. What they share with arrays is in `arrays`."""

import itertools
from typing import Any

from iodc_spark.codegen.frontend.python.library.array_operators import (
    ARRAY_LIKE,
    define_array_function,
    define_array_method,
)
from iodc_spark.codegen.frontend.python.library.numpy_probes import format_blas_path
from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    define_encoder,
    define_property,
)

_MODULE = "pyspark.ml.linalg"
_VECTOR = "dense_vector | sparse_vector"
_VALUES = "ndarray[np_float64]"
_BLAS_PATH = format_blas_path()


@define_encoder("dense_vector")
def encode_dense_vector(vector: Any) -> Encoding:
    return Encoding([_check_array(vector.array, "float64")])


@define_encoder("sparse_vector")
def encode_sparse_vector(vector: Any) -> Encoding:
    indices, values = _check_array(vector.indices, "int32"), _check_array(vector.values, "float64")
    if len(indices) != len(values):
        raise UnsupportedConstantError("a vector's indices and values differ in length")
    bounds = [-1, *indices.tolist(), vector.size]
    if any(left >= right for left, right in itertools.pairwise(bounds)):
        raise UnsupportedConstantError("a vector's indices do not increase from 0 to its size")
    return Encoding([int(vector.size), indices, values])


def _check_array(array: Any, dtype: str) -> Any:
    """Returns `array`, which is an attribute of a vector and so may have been replaced."""
    if getattr(array, "ndim", 0) != 1 or array.dtype != dtype:
        raise UnsupportedConstantError(f"a vector's array is not one-dimensional {dtype}")
    return array


define_array_function(
    f"{_MODULE}.DenseVector(ar: {ARRAY_LIKE} | anytuple) -> dense_vector", "py_create_dense_vector"
)
define_array_function(
    f"{_MODULE}.Vectors.dense(*elements) -> dense_vector", "py_create_dense_vector_from_elements"
)
define_array_function(
    f"{_MODULE}.Vectors.zeros(size: integer) -> dense_vector", "py_create_zero_vector"
)
for _name in ("SparseVector", "Vectors.sparse"):
    define_array_function(
        f"{_MODULE}.{_name}(size: index, indices: {ARRAY_LIKE}, values: {ARRAY_LIKE}, /)"
        " -> sparse_vector",
        "py_create_sparse_vector",
    )
    define_array_function(
        f"{_MODULE}.{_name}(size: index, pairs: mapping | dict_items | sequence | iterator, /)"
        " -> sparse_vector",
        "py_create_sparse_vector_from_pairs",
    )

define_array_function(
    "operator.getitem(a: sparse_vector, b: int, /) -> np_float64",
    "py_index_array(cx, {a}, {b})",
    raises=True,
)
for _attribute in (f"values(self: {_VECTOR})", "array(self)"):
    define_property(
        f"dense_vector.{_attribute} -> {_VALUES}", "py_get_vector_values({self})", header="arrays.h"
    )
define_property(
    "sparse_vector.indices(self) -> ndarray[np_int32]",
    "py_get_vector_indices({self})",
    header="arrays.h",
)
define_property("sparse_vector.size(self) -> int", "py_get_array_length({self})", header="arrays.h")
define_array_method(f"dense_vector.toArray(self) -> {_VALUES}", "py_get_vector_values({self})")
define_array_method(
    f"sparse_vector.toArray(self) -> {_VALUES}", "py_np_convert_array(cx, {self}, PY_NP_FLOAT64)"
)
define_array_method(
    f"dense_vector.numNonzeros(self: {_VECTOR}) -> np_int64",
    "py_np_reduce(cx, PY_NP_COUNT_NONZERO, py_get_vector_values({self}), py_make_none(), 0)",
)
for _other, _result in ((f"{_VECTOR} | list | tuple", ""), ("ndarray", f" | {_VALUES}")):
    define_array_method(
        f"dense_vector.dot(self: {_VECTOR}, other: {_other}) -> np_float64{_result}",
        f"py_vector_dot(cx, {_BLAS_PATH}, {{self}}, {{other}})",
        raises=True,
    )

_NORM = f"py_np_compute_norm(cx, {_BLAS_PATH}, py_get_vector_values({{%s}}), {{p}}, py_make_none())"
define_array_method(
    f"dense_vector.norm(self: {_VECTOR}, p: int | float) -> np_float64", _NORM % "self"
)
define_array_function(
    f"{_MODULE}.Vectors.norm(vector: {_VECTOR}, p: int | float) -> np_float64", _NORM % "vector"
)

# The distance between two sparse vectors without values is a Python float.
_DISTANCE = f"py_vector_compute_squared_distance(cx, {_BLAS_PATH}, {{%s}}, {{%s}})"
define_array_method(
    f"dense_vector.squared_distance(self: {_VECTOR}, other: {ARRAY_LIKE}) -> np_float64 | float",
    _DISTANCE % ("self", "other"),
)
define_array_function(
    f"{_MODULE}.Vectors.squared_distance(v1: {_VECTOR}, v2: {_VECTOR}) -> np_float64 | float",
    _DISTANCE % ("v1", "v2"),
)
