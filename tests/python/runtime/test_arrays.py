"""NumPy scalars, arrays and MLlib vectors give the bits of the installed NumPy, or fall back."""

import ctypes
import pkgutil
import random
from itertools import batched, product

import numpy as np
import pytest
from pyspark.ml.linalg import DenseVector, SparseVector

from iodc_spark.codegen.frontend.python.constants import encode_constants
from iodc_spark.codegen.frontend.python.library.numpy_probes import is_computed_by_libm
from iodc_spark.codegen.frontend.python.library.registry import (
    UnsupportedConstantError,
    load_library,
)
from tests.python.runtime import harness
from tests.python.runtime.harness import (
    DESCRIBERS,
    Fallback,
    NativeError,
    Session,
    check_entry,
    describe_object,
    load_c_source,
)

pytestmark = pytest.mark.filterwarnings("error")  # so a result that NumPy warns about is a mismatch

DTYPES = (np.bool, np.int32, np.int64, np.float32, np.float64)
EDGE_INTEGERS = (0, 1, -1, 2, 3, 31, 64, 2**31 - 1, -(2**31), 2**53 + 1, 2**63 - 1, -(2**63))
EDGE_FLOATS = (0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 2.5, 1e-320, 3e38, 1e308, np.inf, -np.inf, np.nan)


def read_native_array(address, dtype, is_matrix=False):
    data, length, stride, column_count, column_stride = (ctypes.c_int64 * 5).from_address(address)

    def read_element(row, column):
        start = data + row * stride + column * column_stride
        return ctypes.string_at(start, np.dtype(dtype).itemsize)

    parts = (read_element(row, column) for row in range(length) for column in range(column_count))
    return np.frombuffer(b"".join(parts), dtype).reshape((length, column_count)[: 1 + is_matrix])


def describe_array(array):
    return array.dtype.name, array.shape, repr(array.tolist())


def describe_native_array(_, value):
    dtype = harness.KIND_NAMES[value.meta >> 16 & 255].removeprefix("np_")
    return describe_array(read_native_array(value.bits, dtype, bool(value.meta & 1 << 11)))


def describe_native_sparse_vector(_, value):
    values = read_native_array(value.bits, np.float64)
    indices = read_native_array(value.bits + 40, np.int32)
    size = ctypes.c_int64.from_address(value.bits + 80).value
    return size, describe_array(indices), describe_array(values)


DESCRIBERS["ndarray"] = describe_native_array, describe_array
DESCRIBERS["dense_vector"] = describe_native_array, lambda vector: describe_array(vector.array)
DESCRIBERS["sparse_vector"] = (
    describe_native_sparse_vector,
    lambda vector: (vector.size, describe_array(vector.indices), describe_array(vector.values)),
)


class Generator(random.Random):
    """Generates the arguments of one call. Most of its arrays have one length."""

    def __init__(self, seed):
        super().__init__(seed)
        self.edge_rate = self.choice((0, 0, 0.05, 0.6))
        self.length = self.choice((0, 1, 2, 3, 5, 8, 9, 17, 40, self.choice((7, 130, 300))))
        self.row_count = self.choice((1, 2, 3, 11))

    def create_item(self, dtype):
        is_edge = self.random() < self.edge_rate
        if dtype is np.bool:
            return self.random() < 0.5
        if issubclass(dtype, np.integer):
            return self.choice(EDGE_INTEGERS) if is_edge else self.randint(-9, 99)
        return self.choice(EDGE_FLOATS) if is_edge else self.gauss(1, 1) * 10 ** self.randint(-1, 1)

    def create_items(self, dtype, count):
        items = np.array([self.create_item(dtype) for _ in range(count)])
        with np.errstate(all="ignore"):
            return items.astype(dtype)

    def create_dtype(self):
        return self.choice((*DTYPES, np.float64, np.float64))

    def create_scalar(self):
        return self.create_items(self.create_dtype(), 1)[0]

    def create_number(self):
        return self.create_scalar() if self.random() < 0.5 else self.create_scalar().item()

    def create_flat_array(self, dtype=None):
        length = self.length if self.random() < 0.93 else self.randint(0, 2)
        return self.create_items(dtype or self.create_dtype(), length)

    def create_matrix(self):
        shape = self.choice([(self.row_count, self.length)] * 4 + [(self.length, self.row_count)])
        matrix = self.create_items(self.create_dtype(), shape[0] * shape[1]).reshape(shape)
        return np.asfortranarray(matrix) if self.random() < 0.2 else matrix

    def create_array(self):
        return self.create_matrix() if self.random() < 0.3 else self.create_flat_array()

    def create_list(self):
        if self.random() < 0.2:
            return [self.create_number() for _ in range(min(self.length, 3))]
        return self.create_array().tolist()

    def create_vector(self):
        values = self.create_flat_array(np.float64)
        values[values == 1e308] = 1e300  # the `repr` of a vector would overflow
        if self.random() < 0.5:
            return DenseVector(values)
        indices = sorted(self.sample(range(len(values)), self.randint(0, len(values))))
        return SparseVector(len(values), indices, values[indices])

    def create_array_like(self):
        return self.choice((self.create_array,) * 2 + (self.create_list, self.create_vector))()

    def create_operand(self):
        return self.create_number() if self.random() < 0.5 else self.create_array_like()

    def create_numpy_operand(self):
        return self.choice((self.create_scalar, self.create_array, self.create_vector))()

    def create_receiver(self):
        return self.create_array() if self.random() < 0.8 else self.create_vector()

    def create_index(self):
        return self.choice((int, np.int32, np.int64))(self.randint(-self.length - 1, self.length))

    def create_bound(self):
        return self.choice((None, self.create_index()))

    def create_step(self):
        return self.choice((None, None, None, 1, -1, 2, -3, 0))

    def create_key(self):
        indices = [self.create_index() for _ in range(self.randint(0, 3))]
        pair = self.randint(-2, 2), self.create_index()
        mask = self.create_flat_array(np.bool)
        return self.choice((self.create_index(), indices, np.array(indices), pair, mask, (mask,)))

    def create_axis(self):
        return self.choice((None, None, 0, 1, -1))

    def create_dtype_name(self):
        return self.choice((*DTYPES, float, int, bool, "float32", "int", "uint8"))

    def create_shape(self):
        return self.choice((self.length, (self.row_count, self.length), (-1, 1), (1, -1), -1))

    def create_small(self):
        return self.choice((self.randint(-3, 9), round(self.uniform(-3, 9), 1)))

    def create_digits(self):
        return self.randint(-2, 8)

    def create_order(self):
        return self.choice((1, 2, 2.0, np.inf, 3))

    def create_percentage(self):
        return self.choice((0, 25, 50, 100, self.uniform(0, 101), [5, 95], [2.5, 50]))

    def create_fraction(self):
        return self.choice((0.0, 0.5, 1.0, 1, self.random(), [0.1, 0.9]))

    def create_parts(self):
        return [self.create_array_like() for _ in range(self.randint(1, 3))]

    def create_sorted(self):
        return np.sort(self.create_flat_array())

    def create_side(self):
        return self.choice(("left", "right"))

    def create_size(self):
        return self.length

    def create_indices(self):
        return sorted(self.sample(range(self.length + 1), self.length // 4))

    def create_values(self):
        return self.create_items(self.create_dtype(), self.length // 4).tolist()

    def create_pairs(self):
        pairs = list(zip(self.create_indices(), self.create_values(), strict=True))
        return self.choice((list, dict))(self.sample(pairs, len(pairs)))


def assign_slice(array, start, stop, step, value):
    array[start:stop:step] = value


REFERENCES = {
    "getslice": lambda array, *bounds: array[slice(*bounds)],
    "setslice": assign_slice,
    "count_unique": lambda values: np.unique(values, return_counts=True),
}
ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift"
REDUCTIONS = "sum prod min max mean var std argmin argmax any all"
LIBM_UFUNCS = "exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
# The prefix and the names of entries, and the `Generator` methods that create their arguments.
CALL_GROUPS = (
    ("operator.", f"{ARITHMETIC} lt le eq ne gt ge", "scalar number"),
    ("operator.", f"{ARITHMETIC} lt le eq ne gt ge", "numpy_operand operand"),
    ("operator.", f"{ARITHMETIC} lt le eq ne gt ge", "operand numpy_operand"),
    ("operator.i", ARITHMETIC.replace("_", ""), "array operand"),
    ("operator.", "neg pos invert truth", "numpy_operand"),
    ("operator.", "matmul", "array array_like"),
    ("operator.", "contains", "array number"),
    ("operator.", "getitem", "receiver key"),
    ("operator.", "getitem", "vector index"),
    ("operator.", "setitem", "array key operand"),
    ("", "getslice", "receiver bound bound step"),
    ("", "setslice", "array bound bound step operand"),
    ("", "count_unique", "array_like"),
    ("builtins.", "float int round abs str repr", "scalar"),
    ("builtins.", "round", "scalar digits"),
    ("builtins.", "len str", "vector"),
    (".", "item tolist round is_integer", "scalar"),
    ("numpy.", "bool int32 int64 float32 float64", "number"),
    ("numpy.", "array asarray zeros_like ravel nonzero flatnonzero where", "array_like"),
    ("numpy.", "sort argsort cumsum diff linalg.norm", "array_like"),
    ("numpy.", "array asarray", "array_like dtype_name"),
    ("numpy.", "zeros ones", "shape dtype_name"),
    ("numpy.", "full", "shape number"),
    ("numpy.", "arange", "small small small"),
    ("numpy.", "arange", "small"),
    ("numpy.", "concatenate", "parts"),
    ("numpy.", "reshape", "array_like shape"),
    ("numpy.", "isnan isinf isfinite logical_not negative abs square sign nan_to_num", "operand"),
    ("numpy.", f"floor ceil trunc sqrt rint fabs radians rad2deg {LIBM_UFUNCS}", "operand"),
    ("numpy.", "add subtract multiply divide floor_divide mod power append", "operand operand"),
    ("numpy.", "maximum minimum arctan2 hypot logical_and logical_or", "operand operand"),
    ("numpy.", "round", "operand digits"),
    ("numpy.", "clip where", "operand operand operand"),
    ("numpy.", "clip", "operand small small"),
    ("numpy.", f"{REDUCTIONS} nansum nanmin nanmax nanmean median", "operand axis"),
    ("numpy.", "count_nonzero average amin amax", "operand axis"),
    ("numpy.", "percentile", "array_like percentage"),
    ("numpy.", "quantile", "array_like fraction"),
    ("numpy.", "searchsorted", "sorted number side"),
    ("numpy.", "dot matmul array_equal", "array_like array_like"),
    ("numpy.", "linalg.norm", "array_like order axis"),
    (".", REDUCTIONS, "receiver axis"),
    (".", "copy ravel flatten item tolist nonzero cumsum sort argsort", "receiver"),
    (".", "astype", "receiver dtype_name"),
    (".", "reshape", "receiver shape"),
    (".", "fill", "array number"),
    (".", "clip", "receiver small small"),
    (".", "dot", "array array_like"),
    ("@", "shape T ndim size", "receiver"),
    ("@", "values indices array size", "vector"),
    (".", "toArray numNonzeros", "vector"),
    (".", "norm", "vector order"),
    (".", "dot squared_distance", "vector array_like"),
    ("pyspark.ml.linalg.", "DenseVector Vectors.dense", "array_like"),
    ("pyspark.ml.linalg.", "Vectors.dense", "number number"),
    ("pyspark.ml.linalg.", "Vectors.zeros", "size"),
    ("pyspark.ml.linalg.", "Vectors.norm", "vector order"),
    ("pyspark.ml.linalg.", "Vectors.squared_distance", "vector vector"),
    ("pyspark.ml.linalg.", "SparseVector Vectors.sparse", "size indices values"),
    ("pyspark.ml.linalg.", "SparseVector", "size pairs"),
)
CALLS = [
    (prefix + name, parameters)
    for prefix, names, parameters in CALL_GROUPS
    for name in names.split()
]
COMMON_NAMES = {
    *("operator.mul", "operator.getitem", "operator.setitem", "getslice", "numpy.array"),
    *("numpy.std", "numpy.percentile", "numpy.dot", "numpy.linalg.norm", ".squared_distance"),
}


def count_native_calls(name, parameters, call_count):
    native_count = 0
    for seed in range(call_count):
        generator = Generator(seed)
        args = [getattr(generator, f"create_{kind}")() for kind in parameters.split()]
        native_count += check_entry(name, *args, reference=REFERENCES.get(name), may_fall_back=True)
    return native_count


@pytest.mark.parametrize(
    ("name", "parameters"), [each for each in CALLS if each[0] in COMMON_NAMES]
)
def test_common_entries_match_numpy(name, parameters):
    assert count_native_calls(name, parameters, 60) >= 10


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameters"), CALLS)
def test_every_entry_matches_numpy(name, parameters):
    native_count = count_native_calls(name, parameters, 200)
    ufunc_name = name.removeprefix("numpy.")
    needs_libm = ufunc_name in (*LIBM_UFUNCS.split(), "arctan2", "power")
    assert native_count or (needs_libm and not is_computed_by_libm(ufunc_name))


def test_ordinary_calls_do_not_fall_back():
    values, counts = [0.25, -1.5, 3.0, 7.1], np.array([3, 1, 4, 1])
    array, sparse = np.array(values), SparseVector(4, [1, 3], [0.3, 2.0])
    for name, *args in [
        ("operator.getitem", DenseVector(values), 1),
        ("operator.getitem", sparse, -1),
        ("operator.getitem", array, 4),
        ("operator.mul", array[0], 3),
        ("operator.mul", counts, 0.5),
        ("numpy.array", [values, values]),
        ("numpy.std", values),
        ("numpy.std", [1.0, np.nan]),
        ("numpy.percentile", counts, 75),
        ("numpy.dot", values, sparse),
        ("numpy.dot", np.outer(array, array), array),
        ("numpy.dot", values, values[1:]),
        ("numpy.linalg.norm", array.astype(np.float32)),
        (".squared_distance", sparse, array),
    ]:
        check_entry(name, *args)


@pytest.mark.slow
def test_float32_text_is_the_shortest():
    generator = random.Random(0)
    values = [10 ** generator.uniform(-3.99, 5.99) for _ in range(20_000)]
    values += [2.0**exponent for exponent in range(-13, 20)]
    values += [131072 + eighths / 8 for eighths in range(64)]  # ties between two last digits
    check_entry("builtins.str", list(np.float32(values)))


def test_ufuncs_that_reject_none_raise_type_error():
    for name, entries in load_library().entries.items():
        if name.startswith("numpy.") and all(entry.rejects_none for entry in entries):
            with pytest.raises(TypeError):
                pkgutil.resolve_name(name)(None)


def test_views_alias_their_base():
    session = Session(np.arange(6.0), 1, None, -2, 9)
    array, one, none, step, nine = session.values
    view = session.call_entry("getslice", array, none, none, step)
    session.call_entry("operator.setitem", view, one, nine)
    assert session.describe_value(array) == describe_object(np.array([0.0, 1, 2, 9, 4, 5]))


def test_writing_to_a_view_of_a_constant_falls_back():
    session = Session((np.eye(2),), 0)
    constants, zero = session.values
    row = session.call_entry("operator.getitem", constants, zero)
    row = session.call_entry("operator.getitem", row, zero)
    with pytest.raises(Fallback, match="MUTATION"):
        session.call_entry("operator.setitem", row, zero, zero)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(
            f"numpy.{name}"
            for name in ["sum", "mean", "std", "max", "median", "cumsum", "linalg.norm", "array"]
        ),
        *("numpy.dot", "numpy.matmul", "operator.sub", "operator.iadd", "numpy.power"),
    ],
)
def test_strided_views_match_numpy(name):
    operand_count = 2 if name.endswith(("dot", "matmul", "sub", "iadd", "power")) else 1
    for seed in range(500):
        generator = Generator(seed)
        array = generator.create_array()
        slices = generator.choice(([(None, None, 2), (1, None, 2)], [(1, None, 1), (None, -1, 1)]))
        slices = generator.choice((slices, [(None, None, -1), (None, None, 1)]))[:operand_count]
        session = Session(array, *(bound for bounds in slices for bound in bounds))
        base, *bounds = session.values
        views = [
            session.call_entry("getslice", base, *each) for each in batched(bounds, 3, strict=True)
        ]
        try:
            result = session.describe_value(session.call_entry(name, *views))
        except Fallback, NativeError:
            continue
        expected = pkgutil.resolve_name(name)(*(array[slice(*each)] for each in slices))
        assert result == describe_object(expected), seed
        assert session.describe_value(base) == describe_object(array), seed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy.dot", "numpy.matmul"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_a_matrix_and_a_strided_vector(name, dtype):
    generator, function = np.random.default_rng(0), pkgutil.resolve_name(name)
    for size, order in product((2, 5, 33, 200), "CF"):
        matrix = generator.random((size, size), dtype).copy(order)
        vector = generator.random(2 * size, dtype)
        session = Session(matrix, vector, None, 2)
        native_matrix, base, none, step = session.values
        native = native_matrix, session.call_entry("getslice", base, none, none, step)
        for direction in (1, -1):
            result = session.call_entry(name, *native[::direction])
            expected = function(*(matrix, vector[::2])[::direction])
            assert session.describe_value(result) == describe_object(expected)


STATE_SOURCE = """
#include <iodc_python/arrays.h>
py_value py_np_get_slice(py_context *, py_value, py_value, py_value, py_value);
py_value update_state(py_context *cx, py_value *arguments) {
    py_value state = py_wrap_state(cx, (void *)arguments[0].integer, 4, PY_NP_FLOAT64);
    py_set_array_item(cx, state, -1, py_make_int(7));
    py_value none = py_make_none(), view = py_np_get_slice(cx, state, py_make_int(1), none, none);
    py_np_apply_in_place(cx, PY_NP_ADD, view, py_make_float(0.5));
    return py_np_apply_in_place(cx, PY_NP_TRUEDIV, state, arguments[1]);
}
"""


def test_a_fallback_reverts_writes_to_a_state():
    update_state, state = load_c_source(STATE_SOURCE).update_state, np.arange(4.0)
    session = Session(state.ctypes.data, 0)
    with pytest.raises(Fallback):
        session.call_function(update_state, session.values)
    assert state.tolist() == [0, 1, 2, 3]
    session = Session(state.ctypes.data, 2)
    session.call_function(update_state, session.values)
    assert state.tolist() == [0, 0.75, 1.25, 3.75]


@pytest.mark.parametrize(
    "array", [np.zeros(2, "u1"), np.zeros(2, ">f8"), np.zeros((1, 1, 1)), np.zeros(4)[::2]]
)
def test_unsupported_constants_are_rejected(array):
    with pytest.raises(UnsupportedConstantError):
        encode_constants([array])
