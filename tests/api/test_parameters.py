"""Each kind of parameter and result, through `run`."""

import datetime as dt
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iodc_spark as iodc
from iodc_spark.worker.arrow import outputs
from tests.support import create_c_kernel


def run_kernel(kernel, **columns):
    return kernel.run(pa.table(columns), *columns)


@pytest.mark.parametrize(
    ("c_type", "values", "arrow_type"),
    [
        ("bool", [True, False], pa.bool_()),
        ("int8_t", [-128, 127], pa.int8()),
        ("uint8_t", [0, 255], pa.int16()),
        ("int16_t", [-32768, 32767], pa.int16()),
        ("uint16_t", [0, 65535], pa.int32()),
        ("int32_t", [-(2**31), 2**31 - 1], pa.int32()),
        ("uint32_t", [0, 2**32 - 1], pa.int64()),
        ("long long", [-(2**63), 2**63 - 1], pa.int64()),
        ("float", [-0.5, math.inf], pa.float32()),
        ("double", [5e-324, 0.1], pa.float64()),
    ],
)
def test_scalars_round_trip(c_type, values, arrow_type):
    result = run_kernel(
        create_c_kernel(f"{c_type} f({c_type} x) {{ return x; }}"), x=[*values, None]
    )
    assert result.type == arrow_type
    assert result.to_pylist() == [*values, None]


def test_uint64_keeps_its_bits_in_a_long():
    kernel = create_c_kernel("uint64_t f(uint64_t x, uint64_t k) { return x + k; }").bind(
        k=2**64 - 2
    )
    assert run_kernel(kernel, x=[0, 1]).to_pylist() == [-2, -1]


def test_dates_are_days_and_timestamps_microseconds():
    kernel = create_c_kernel("int64_t f(int32_t day, int64_t at) { return at - day; }")
    at = pa.array([dt.datetime(1970, 1, 1, 0, 0, 2)], pa.timestamp("ns"))
    assert run_kernel(kernel, day=[dt.date(1970, 1, 11)], at=at).to_pylist() == [1_999_990]
    bound = kernel.bind(day=dt.date(1970, 1, 11))
    assert run_kernel(bound, at=at).to_pylist() == [1_999_990]


def test_doubles_round_to_float_and_integers_convert_where_they_fit():
    kernel = create_c_kernel("double f(float x, int8_t n) { return x + n; }")
    assert run_kernel(kernel, x=[0.1], n=[0]).to_pylist() == [float(np.float32(0.1))]
    with pytest.raises(iodc.ColumnError, match=r"column `n` holds 300.*`int8_t n`"):
        run_kernel(kernel, x=[0.1], n=[300])
    with pytest.raises(iodc.ColumnError, match="holds 16777217"):
        run_kernel(kernel, x=[2**24 + 1], n=[0])
    with pytest.raises(iodc.ColumnError, match="holds -1"):
        run_kernel(create_c_kernel("int f(uint64_t x) { return 0; }"), x=[-1])


def test_the_value_stored_under_a_null_is_ignored():
    masked_values = pa.array(np.array([0, 10**12, 5]), mask=np.array([True, True, False]))
    assert run_kernel(
        create_c_kernel("int f(int x) { return 10 / x; }"), x=masked_values
    ).to_pylist() == [
        None,
        None,
        2,
    ]


@pytest.fixture(scope="module")
def checksum_kernel():
    return create_c_kernel("""
        int64_t f(const int32_t *v, uint64_t v_len, const char *s, const uint8_t *b, int b_len,
                  const iodc_strings *words, bool flag) {
            int64_t total = flag, length;
            for (uint64_t i = 0; i < v_len; i++) total += (int64_t)(i + 1) * v[i];
            while (*s) total += (unsigned char)*s++;
            for (int i = 0; i < b_len; i++) total += 3 * b[i];
            for (int64_t i = 0; i < iodc_count(words); i++) {
                const char *word = iodc_get(words, i, &length);
                total += length ? length * (unsigned char)word[length - 1] : 7;
            }
            return total;
        }""")


TEXT = st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), max_size=4)
ROW = st.tuples(
    st.none() | st.lists(st.integers(-1000, 1000), max_size=4),
    st.none() | TEXT,
    st.binary(max_size=4),
    st.lists(TEXT, max_size=3),
    st.booleans(),
)


@settings(max_examples=150)
@given(st.lists(ROW, max_size=20), st.integers(0, 9), st.integers(0, 2), st.integers(1, 20))
def test_any_slice_of_any_layout_matches_python(
    checksum_kernel, rows, offset, layout_index, chunk_rows
):
    arrow_types = [
        [pa.list_(pa.int32()), pa.string(), pa.binary(), pa.list_(pa.string())],
        [
            pa.large_list(pa.int64()),
            pa.large_string(),
            pa.large_binary(),
            pa.large_list(pa.large_string()),
        ],
        [
            pa.list_view(pa.int16()),
            pa.dictionary(pa.int32(), pa.string()),
            pa.binary_view(),
            pa.list_(pa.string()),
        ],
    ][layout_index]
    columns = [
        pa.array([row[i] for row in rows], arrow_type)
        for i, arrow_type in enumerate([*arrow_types, pa.bool_()])
    ]
    table = pa.table(columns, list("vsbwf"))[offset:]
    table = pa.Table.from_batches(table.to_batches(chunk_rows), table.schema)

    def compute_checksum(v, s, b, words, flag):
        if v is None or s is None:
            return None
        word_checksum = sum(len(w) * w[-1] if w else 7 for w in map(str.encode, words))
        return (
            flag
            + sum((i + 1) * x for i, x in enumerate(v))
            + sum(s.encode())
            + 3 * sum(b)
            + word_checksum
        )

    assert checksum_kernel.run(table, *"vsbwf").to_pylist() == [
        compute_checksum(*row) for row in rows[offset:]
    ]


def test_an_empty_list_array_needs_no_offsets_buffer():
    empty = pa.Array.from_buffers(
        pa.list_(pa.int32()), 0, [None, None], children=[pa.array([], pa.int32())]
    )
    result = run_kernel(
        create_c_kernel("int f(const int *v, int v_len) { return v_len; }"), v=empty
    )
    assert (len(result), result.type) == (0, pa.int32())


def test_fixed_size_lists_and_mllib_vectors_are_array_inputs():
    kernel = create_c_kernel("double f(const double *v, int v_len) { return v_len * 100 + v[2]; }")
    fixed = pa.FixedSizeListArray.from_arrays(np.arange(9.0), 3)[1:]
    assert run_kernel(kernel, v=fixed).to_pylist() == [305, 308]
    sparse = {"type": 0, "size": 5, "indices": [0, 2], "values": [1.0, 9.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    assert run_kernel(kernel, v=[dense, None, sparse, dense]).to_pylist() == [303, None, 509, 303]


def test_a_null_inside_an_array_names_the_column():
    with pytest.raises(iodc.ColumnError, match="column `readings` has a null inside an array"):
        run_kernel(create_c_kernel("int f(const int *v) { return v[0]; }"), readings=[[1, None]])


def test_a_nul_inside_a_terminated_string_is_an_error():
    with pytest.raises(iodc.ColumnError, match="column `s` has a string with a NUL"):
        run_kernel(create_c_kernel("int f(const char *s) { return s[0]; }"), s=["a\0b"])


def test_constants_of_every_type_reach_the_kernel():
    kernel = create_c_kernel("""
        double f(int x, const float *m, int64_t m_len, const char *name, const uint8_t *salt,
                 int salt_len, const iodc_strings *stop, double rate, bool on, char separator) {
            int64_t length;
            iodc_get(stop, 1, &length);
            double sum = m[x] + m_len + name[1] + name[2];
            return sum + salt[salt_len - 1] + length + rate * on + separator;
        }""")
    matrix = np.arange(6.0).reshape(2, 3).T  # not contiguous, and of the wrong type
    bound = kernel.bind(
        m=matrix, name='"\\', salt=b"\1\2", stop=["a", "été"], rate=0.5, on=True, separator=","
    )
    matrix[:] = -1
    assert run_kernel(bound, x=[1]).to_pylist() == [3 + 6 + ord("\\") + 0 + 2 + 5 + 0.5 + ord(",")]


def test_several_results_make_a_struct_and_start_zeroed():
    kernel = create_c_kernel("""
        int f(int x, double *half, uint16_t *some, char *text, uint8_t *raw, int raw_len) {
            *half = x / 2.0;
            some[1] += 65535;
            for (int i = 0; i < x; i++) text[i] = 'a' + i;
            raw[raw_len - 1] = x;
            return -x;
        }""").bind(half=iodc.Out(), some=iodc.Out(3), text=iodc.Out(3), raw=iodc.Out(2))
    assert run_kernel(kernel, x=[1, None, 3]).to_pylist() == [
        {"half": 0.5, "some": [0, 65535, 0], "text": "a", "raw": b"\0\1", "result": -1},
        None,
        {"half": 1.5, "some": [0, 65535, 0], "text": "abc", "raw": b"\0\3", "result": -3},
    ]


VARIABLE_LENGTH_SOURCE = """
    void f(int n, int32_t *v, int64_t *v_len, char *s, int *s_len, int *calls, iodc_strings *w) {
        *calls += 1;
        iodc_append(w, "é", 2);
        if (n <= *v_len) for (int i = 0; i < n; i++) v[i] = i;
        if (n <= *s_len) for (int i = 0; i < n; i++) s[i] = 'x';
        *v_len = *s_len = n;
        for (int i = 0; i < n % 3; i++) iodc_append(w, "ab", i);
    }"""


def test_a_record_is_retried_when_its_result_exceeds_the_capacity():
    sizes = [0, 5, 100_000, 2, 257]
    assert run_kernel(
        create_c_kernel(VARIABLE_LENGTH_SOURCE).bind(calls=iodc.Out()), n=sizes
    ).to_pylist() == [
        {"v": list(range(n)), "s": "x" * n, "calls": 1, "w": ["é", "", "a"][: 1 + n % 3]}
        for n in sizes
    ]


def test_results_past_the_offset_limit_are_split(monkeypatch):
    kernel = create_c_kernel(VARIABLE_LENGTH_SOURCE).bind(calls=iodc.Out())
    table = pa.table({"n": [300, None, 200, 7, 400]})
    expected = kernel.run(table, "n")
    monkeypatch.setattr(outputs, "MAX_BATCH_BYTES", 2500)
    assert kernel.run(table, "n").equals(expected)


def test_a_string_result_must_be_utf8():
    kernel = create_c_kernel("void f(int x, char *s) { s[0] = x; }").bind(s=iodc.Out(1))
    with pytest.raises(iodc.RecordError, match="result `s` is not valid UTF-8"):
        run_kernel(kernel, x=[200])


def test_iodc_null_gives_a_null_and_iodc_fail_raises():
    kernel = create_c_kernel("""
        int f(int x) {
            if (x < 0) iodc_fail("100% negative");
            if (x == 0) iodc_null();
            return x;
        }""")
    assert run_kernel(kernel, x=[1, None, 0, 2]).to_pylist() == [1, None, None, 2]
    with pytest.raises(iodc.RecordError, match="kernel f failed on row 1001: 100% negative"):
        run_kernel(kernel, x=[None] + [1] * 1000 + [-1, -1])


def test_nan_results_are_canonicalized():
    result = run_kernel(
        create_c_kernel("double f(double x) { return x - x; }"), x=[math.inf, -math.nan]
    )
    assert result.to_numpy().tobytes() == np.array([np.nan, np.nan]).tobytes()


def test_states_start_at_their_identity_and_skip_null_rows():
    kernel = create_c_kernel("""
        void times(double *into, const double *from, int64_t n) { *into *= *from; }
        void f(int x, int64_t *sum, float *low, int8_t *high, double *product) {
            sum[x % 2] += x;
            if (x < *low) *low = x;
            if (x > *high) *high = x;
            *product *= x;
        }""").bind(
        sum=iodc.State(2),
        low=iodc.State(merge="min"),
        high=iodc.State(merge="max"),
        product=iodc.State(merge="times", identity=1),
    )
    assert run_kernel(kernel, x=[2, None, 3, 4]).to_pylist() == [
        {"sum": [6, 3], "low": 2, "high": 4, "product": 24}
    ]
    empty_result = run_kernel(kernel, x=pa.array([], pa.int32()))
    assert empty_result.to_pylist() == [
        {"sum": [0, 0], "low": math.inf, "high": -128, "product": 1}
    ]
