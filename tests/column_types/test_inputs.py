"""Nulls, decimals, structs and writable pointers as a C kernel's columns and constants."""

import random
from collections import namedtuple
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.driver.codelet import Codelet
from iodc_spark.driver.determinism import is_deterministic
from iodc_spark.model.settings import read_settings
from tests.support import create_c_kernel, run_build

LANES = {"lanes": "8", "specialise": "on"}
ORDER_SOURCE = """
typedef struct { int32_t count; double price; bool price_null; const char *sku; } Item;
double f(const Item *items, int items_len, double discount, bool discount_null) {
    double total = 0;
    for (int i = 0; i < items_len; i++)
        if (!items[i].price_null && items[i].sku[0] != 'x')
            total += items[i].count * items[i].price;
    return discount_null ? total : total - discount;
}"""


def run_kernel(kernel, **columns):
    return kernel.run(pa.table(columns), *columns).to_pylist()


@pytest.fixture(scope="module")
def order_kernel():
    return create_c_kernel(ORDER_SOURCE)


@pytest.fixture(scope="module")
def orders():
    rng = random.Random(0)
    items = [
        [
            {"SKU": rng.choice(["a1", "x2"]), "price": rng.choice([None, 2.5]), "count": n, "x": 0}
            for n in range(rng.randrange(6))
        ]
        for _ in range(3000)
    ]
    return pa.table({"items": items, "discount": [rng.choice([None, 1.0]) for _ in items]})


def test_a_null_flag_admits_null_rows_of_its_own_column_only():
    kernel = create_c_kernel("int f(int x, bool x_null, int y) { return x_null ? -y : x + y; }")
    assert run_kernel(kernel, x=[1, None, 3], y=[10, 20, None]) == [11, -20, None]
    assert run_kernel(kernel, x=pa.nulls(2), y=[1, 2]) == [-1, -2]
    assert run_kernel(kernel.bind(x=None), y=[1]) == [-1]
    assert run_kernel(kernel.bind(x_null=True), x=[1, None], y=[5, 5]) == [-5, None]
    with pytest.raises(iodc.ColumnError, match="`x_null` is filled in from `x`"):
        run_kernel(kernel, x=[1], x_null=[True], y=[1])


def test_a_reduce_gets_null_rows_and_null_elements():
    kernel = create_c_kernel("""
        void f(const int *v, int v_len, bool v_null, const bool *v_nulls, int64_t *counts) {
            counts[0] += v_null;
            for (int i = 0; i < v_len; i++) counts[1] += v_nulls[i], counts[2] += v[i];
        }""").bind(counts=iodc.State(3))
    assert run_kernel(kernel, v=[[1, None], None, [], [None, 5]]) == [{"counts": [1, 2, 6]}]


def test_a_decimal_is_unscaled_beside_a_scale_and_otherwise_exact():
    prices = pa.array([Decimal("12.34"), Decimal("-5.00")], pa.decimal128(30, 2))
    scaled = create_c_kernel("int64_t f(int64_t x, int32_t x_scale) { return 10 * x + x_scale; }")
    assert run_kernel(scaled, x=prices) == [12342, -4998]
    assert run_kernel(scaled, x=[7]) == [70]
    with pytest.raises(iodc.ColumnError, match="column `x` holds 100000000000000000000"):
        run_kernel(scaled, x=pa.array([10**20], prices.type))
    with pytest.raises(iodc.ColumnError, match="`x` is `int64_t`, but column `x` is double"):
        run_kernel(scaled, x=[1.5])
    integer = create_c_kernel("int f(int8_t x) { return x; }")
    assert run_kernel(integer, x=prices[1:]) == [-5]
    with pytest.raises(iodc.ColumnError, match=r"does not fit parameter `int8_t x` exactly"):
        run_kernel(integer, x=prices)
    with pytest.raises(iodc.ColumnError, match="holds 128"):
        run_kernel(integer, x=pa.array([128], prices.type))


def generate_decimals(rng, precision, scale):
    limits = (10 ** rng.randint(1, precision) - 1 for _ in range(2000))
    values = [Decimal(f"{rng.randint(-limit, limit)}E-{scale}") for limit in limits]
    return pa.array(values, pa.decimal128(precision, scale))


def test_decimals_and_floats_convert_as_sparks_casts_do(spark):
    rng = random.Random(0)
    types = [(9, 2), (18, 4), (20, 0), (38, 18), (38, 30)]
    columns = [generate_decimals(rng, *each) for each in types]
    table = pa.table(columns, [f"d{index}" for index in range(len(types))])
    ties = [rng.randrange(-(10**9), 10**9) / 1000 for _ in range(1998)]
    frame = spark.createDataFrame(table.append_column("x", [[*ties, 1e-300, 0.005]]))
    casts = [F.col(name).cast(each) for name in table.column_names for each in ("double", "float")]
    expected = frame.select(*casts, F.col("x").cast("decimal(9,2)")).toDF(*"abcdefghijk").toArrow()
    to_floats = create_c_kernel(
        "void f(double x, float y, double *a, float *b) { *a = x, *b = y; }"
    )
    to_floats = to_floats.bind(a=iodc.Out(), b=iodc.Out())
    actual = [*to_floats.run(table, name, name).flatten() for name in table.column_names]
    to_decimal = create_c_kernel("double f(double x) { return x; }", returns="decimal(9,2)")
    actual.append(to_decimal.run(frame.toArrow(), "x"))
    assert actual == [column.combine_chunks() for column in expected.columns]
    create_c_kernel("double f(double x) { return x / 2; }").register(spark, "half")
    assert spark.sql("select half(1.5)").first()[0] == 0.75


def test_an_array_of_structs_runs_in_lanes_and_is_tuned(order_kernel, orders, tmp_path):
    expected = [
        sum(item["count"] * (item["price"] or 0) for item in row["items"] if item["SKU"] != "x2")
        - (row["discount"] or 0)
        for row in orders.to_pylist()
    ]
    names = orders.column_names
    assert run_build(order_kernel, orders, names, LANES).to_pylist() == expected
    assert order_kernel.tune(orders, *names, trials=1).trials == 1
    assert order_kernel.run(orders, *names).to_pylist() == expected
    order_kernel.capture(orders, *names, path=tmp_path / "codelet")
    assert Codelet.read_file(tmp_path / "codelet").spec.layout == order_kernel.spec.layout


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"count": 1, "price": 1.0}, "must have one field `sku`.*Its fields are count, price"),
        (
            {"count": 1.5, "price": 1.0, "sku": "a"},
            "parameter `items.count` is `int32_t`, but column `lines.count` is double",
        ),
        ({"count": 1, "price": 1.0, "sku": None}, r"(?s)`lines.sku` has a null.*bool sku_null"),
        (None, r"(?s)`lines` has a null inside an array.*const bool \*items_nulls"),
        (5, "an item of column `lines` is int64"),
    ],
)
def test_a_nested_mismatch_names_the_field_and_the_member(order_kernel, item, message):
    with pytest.raises(iodc.ColumnError, match=message):
        run_kernel(order_kernel, lines=[[item]], discount=[0.0])


def test_a_nested_mismatch_is_reported_when_the_query_is_built(spark, order_kernel):
    frame = spark.sql("select array(named_struct('count', 1, 'price', 'high', 'sku', '')) as a")
    with pytest.raises(iodc.ColumnError, match=r"`items.price` is `double`.*`a.price` is string"):
        order_kernel.map(frame, "a", F.lit(0.0))


def test_a_fixed_array_member_checks_its_length():
    kernel = create_c_kernel(
        """typedef struct { double m[2][2]; char code[3]; int v[2], v_len; } S;
        S f(S s) { s.m[0][1] += s.v_len; return s; }"""
    )
    row = {"m": [[1.0, 2.0], [3.0, 4.0]], "code": "ab", "v": [7]}
    assert run_kernel(kernel, s=[row]) == [row | {"m": [[1.0, 3.0], [3.0, 4.0]]}]
    for change in ({"m": [[1.0], [2.0]]}, {"code": "abc"}, {"v": [1, 2, 3]}):
        with pytest.raises(iodc.ColumnError, match="has a row of length"):
            run_kernel(kernel, s=[row | change])


def test_structs_maps_and_decimals_can_be_constants():
    kernel = create_c_kernel("""
        #include <string.h>
        typedef struct { const char *key; int64_t value; int32_t value_scale; } Rate;
        typedef struct { int first, last; } Period;
        int64_t f(const char *code, const Rate *rates, int rates_len, const Period *period) {
            for (int i = 0; i < rates_len; i++)
                if (!strcmp(code, rates[i].key))
                    return rates[i].value * (period->last - period->first);
            return -1;
        }""")
    rates, period = (
        {"EUR": Decimal("1.5"), "GBP": Decimal("1.25")},
        [date(2026, 1, n) for n in (1, 3)],
    )
    bound = kernel.bind(rates=rates, period=namedtuple("Period", "first last")(*period))
    assert run_kernel(bound, code=["GBP", "EUR", "JPY"] * 400) == [250, 300, -1] * 400
    records = np.array([("JPY", 4)], [("key", "U3"), ("value", "i4")])
    assert run_kernel(bound.bind(rates=records), code=["JPY"]) == [8]
    with pytest.raises(iodc.KernelError, match="the constant must have one field `last`"):
        kernel.bind(period={"first": 1})


def test_a_writable_pointer_gets_a_private_copy_for_each_row():
    kernel = create_c_kernel(
        "double f(double *x, double *weights, char *s) { return ++x[0] * ++weights[0] + ++*s; }"
    ).bind(weights=[1.0])
    table = pa.table({"x": [[1.0], [2.0]] * 20, "s": ["a", "b"] * 20})
    expected = [4.0 + ord("b"), 6.0 + ord("c")] * 20
    assert kernel.run(table, "x", "s").to_pylist() == expected
    assert run_build(kernel, table, ["x", "s"], LANES).to_pylist() == expected
    assert table.to_pylist()[0] == {"x": [1.0], "s": "a"}


def test_a_pointer_that_is_never_written_needs_no_copy():
    kernel = create_c_kernel("void f(double *x, double *y) { *y = x[1]; }").bind(y=iodc.Out())
    assert run_kernel(kernel, x=[[1.0, 2.0]]) == [2.0]
    assert not kernel.spec.layout.declared.has_adapter


def test_reading_past_an_array_of_structs_is_an_error():
    kernel = create_c_kernel(
        "typedef struct { int a, b; } S; int f(const S *v, int v_len) { return v[v_len].a; }"
    )
    with pytest.raises(iodc.RecordError, match=r"outside parameter `const S \*v`"):
        run_kernel(kernel, v=[[{"a": 1, "b": 2}]])


def test_cxx_references_enums_and_namespaces_match_structs():
    text = """
        namespace geo {
        enum class Unit : int { metre, kilometre };
        struct Length { double value; Unit unit; double to_metres() const; };
        Length normalize(const Length &x) {
            return {x.unit == Unit::metre ? x.value : 1000 * x.value, Unit::metre};
        }
        }"""
    kernel = iodc.kernel(source=text, function="geo::normalize")
    assert run_kernel(kernel, x=[{"unit": 1, "value": 2.0}]) == [{"value": 2000.0, "unit": 0}]


def test_a_kernel_with_statics_and_nested_strings_is_found_deterministic():
    kernel = create_c_kernel("""
        #include <string.h>
        typedef struct { const char *name; bool name_null; } S;
        int f(const S *v, int v_len) {
            static int weights[1];
            weights[0] = 3;
            return v_len ? weights[0] * strlen(v[v_len - 1].name) : 0;
        }""")
    assert is_deterministic(kernel.spec, read_settings())


def test_a_keyed_reduce_of_structs_runs_in_lanes(orders):
    kernel = create_c_kernel("""
        typedef struct { int count; } Item;
        void f(const Item *items, int items_len, int64_t *total) {
            int64_t sum = 0;
            for (int i = 0; i < items_len; i++) sum += items[i].count;
            *total += sum;
        }""").bind(total=iodc.State())
    sums = [sum(item["count"] for item in items) for items in orders["items"].to_pylist()]
    totals = run_build(kernel, orders, ["items"], LANES, groups=np.arange(len(orders)) % 2)
    assert totals["total"].to_pylist() == [sum(sums[::2]), sum(sums[1::2])]


class CountType(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "count")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def test_an_extension_type_is_read_as_its_storage():
    counts = pa.ExtensionArray.from_storage(CountType(), pa.array([1, None]))
    assert run_kernel(create_c_kernel("int f(int x) { return x; }"), x=counts) == [1, None]
