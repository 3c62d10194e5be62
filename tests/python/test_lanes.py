"""Python functions in lanes: CPython's results, and the statuses of the scalar build."""

import heapq
import math
import random

import pyarrow as pa
import pytest
from pyspark.sql import Row

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import KernelLibrary
from tests.python.lanes_support import choose_lanes, run_build, run_in_lanes, translate_for_columns
from tests.support import get_host

INT, FLOAT, TEXT = pa.int64(), pa.float64(), pa.string()
EDGE_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 5e-324, 1e-40, 1e40, 1e300, math.inf, math.nan]
EDGE_INTS = [0, 1, -1, 2**30, -(2**31), 2**31, 2**50, -(2**50), 2**53 + 1, 2**63 - 1, -(2**63)]
ALPHABET = "0123456789bcdefghjkmnpqrstuvwxyz"
PRIME = 2**61 - 1
_RNG = random.Random(0)
HASHES = [(_RNG.randrange(1, PRIME), _RNG.randrange(PRIME)) for _ in range(5)]
SAMPLES = [([_RNG.random() for _ in range(3)], f"class {index % 4}") for index in range(21)]
DIGIT_VALUES = {"a": 10, "b": 11, "c": 12}
CASES = {}


def generate_floats(low, high):
    return (
        FLOAT,
        lambda rng: rng.choice(EDGE_FLOATS) if rng.random() < 0.02 else rng.uniform(low, high),
    )


def generate_ints(low, high, edge_values=()):
    return (
        INT,
        lambda rng: (
            rng.choice(edge_values)
            if edge_values and rng.random() < 0.02
            else rng.randint(low, high)
        ),
    )


def generate_texts(max_size, alphabet="abcdE "):
    def create_text(rng):
        letters = alphabet + "éΣß日😀" * (rng.random() < 0.03)
        return "".join(rng.choices(letters, k=rng.randint(0, max_size)))

    return TEXT, create_text


def generate_lists(item, min_size, max_size):
    def create_list(rng):
        items = [item[1](rng) for _ in range(rng.randint(min_size, max_size))]
        return [*items, None] if rng.random() < 0.01 else items

    return pa.list_(item[0]), create_list


def generate_structs(**fields):
    arrow_type = pa.struct({name: field[0] for name, field in fields.items()})
    return arrow_type, lambda rng: {name: field[1](rng) for name, field in fields.items()}


def create_columns(generators, row_count):
    """Returns slices, in which 3% of the values are null."""
    rng = random.Random(row_count)
    return [
        pa.array(
            [None if rng.random() < 0.03 else create(rng) for _ in range(row_count + 3)], type_
        )[3:]
        for type_, create in generators
    ]


def run_on(result_type, *generators, max_scalar_share=0.2, **options):
    """Registers a function with its columns, and the arguments of `choose_lanes` for CI."""

    def register_case(function):
        CASES[function.__name__] = function, result_type, generators, max_scalar_share, options
        return function

    return register_case


@run_on(INT, generate_floats(-2, 1), generate_floats(-1, 1), lane_count=8, family="gcc")
def count_escape_steps(x, y, limit=150):
    a = b = 0
    for step in range(limit):
        a, b = a * a - b * b + x, 2 * a * b + y
        if a * a + b * b > 4:
            return step
    return None


@run_on(pa.int32(), generate_ints(1, 10**7, [2**31, 2**61 + 1, 2**63 - 1]), lane_count=32)
def count_collatz_steps(n):
    steps = 0
    while n is not None and n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@run_on(
    pa.list_(INT),
    generate_ints(-(10**9), 10**9, EDGE_INTS),
    generate_ints(1, 10**5, EDGE_INTS),
    bit_count=64,
    lane_count=8,
)
def apply_int_operators(a, b):
    results = []
    for shift in range(3):
        results += [a // b, a % b, a * b, (a << shift) - b, a * a * 7 % (b + shift), abs(a) ^ ~b]
    return [*results, math.gcd(a, b), pow(abs(a), 5, b), math.isqrt(b), int(a / b), b**3 >> 2]


@run_on(
    pa.struct({"value": FLOAT, "root": FLOAT, "total": FLOAT}),
    generate_floats(0.1, 3),
    generate_ints(-40, 40),
)
def apply_powers(base, exponent):
    total = sum(base**n + (-base) ** (n + exponent) + (base + n) ** 2 for n in range(20))
    return {"value": round(base**exponent, 3), "root": base**0.5 + base**1.5, "total": total}


@run_on(TEXT, generate_floats(-90, 90), generate_floats(-180, 180))
def encode_geohash(latitude, longitude):
    if latitude is None or longitude is None:
        return "unknown"
    ranges, text, code = [[-180.0, 180.0], [-90.0, 90.0]], "", 0
    for bit in range(40):
        bounds, value = ranges[bit % 2], latitude if bit % 2 else longitude
        middle = (bounds[0] + bounds[1]) / 2
        code = 2 * code + (value > middle)
        bounds[0 if value > middle else 1] = middle
        if bit % 5 == 4:
            text, code = text + ALPHABET[code], 0
    return text


@run_on(INT, generate_texts(20), generate_texts(20))
def compute_edit_distance(first, second):
    if first is None or second is None:
        return None
    first, second = first.strip().lower(), second.upper().casefold()
    if len(first) < len(second):
        first, second = second, first
    previous = list(range(len(second) + 1))
    for i, left in enumerate(first, 1):
        current = [i]
        for j, right in enumerate(second):
            current.append(min(previous[j + 1] + 1, current[-1] + 1, previous[j] + (left != right)))
        previous = current
    return previous[-1]


@run_on(INT, generate_texts(14), lane_count=8)
def find_longest_palindrome(text):
    size = len(text)
    table = [[0] * size for _ in range(size)]
    for i in range(size - 1, -1, -1):
        table[i][i] = 1
        for j in range(i + 1, size):
            is_pair = text[i] == text[j]
            table[i][j] = (
                table[i + 1][j - 1] + 2 if is_pair else max(table[i + 1][j], table[i][j - 1])
            )
    return table[0][-1] if table else 0


@run_on(
    pa.struct({"label": TEXT, "distance": FLOAT}),
    generate_lists(generate_floats(0, 1), 3, 3),
    lane_count=8,
)
def find_neighbors(point):
    nearest = heapq.nsmallest(3, ((math.dist(point, sample), label) for sample, label in SAMPLES))
    point.sort(key=lambda x: int(4 * x), reverse=True)
    return nearest[0][1], nearest[2][0] + point[0] - point[-1]


@run_on(
    pa.list_(INT),
    generate_lists(generate_ints(0, 2**32, EDGE_INTS), 0, 12),
    lane_count=8,
    target="generic",
)
def compute_minhash(tokens):
    return [min((a * x + b) % PRIME for x in tokens) for a, b in HASHES] if tokens else None


@run_on(TEXT, generate_texts(40, "0123456789abc"), lane_count=8, max_scalar_share=0.1)
def compute_checksums(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = ((state ^ byte) * 0x100000001B3) % 2**64
    digits = [int(c) if c.isdigit() else DIGIT_VALUES.get(c, 0) for c in text[::-1]]
    return f"{state:016x}-{sum(digits[1::2])}"


@run_on(
    pa.list_(FLOAT),
    generate_lists(generate_structs(price=generate_floats(1, 9), count=generate_ints(0, 9)), 0, 9),
    lane_count=8,
    max_scalar_share=0.25,
)
def compute_moving_average(trades):
    amounts = [trade.price * trade["count"] for trade in trades or []]
    alias = amounts
    if len(amounts) > 7:
        alias[0] = 0
    return [sum(amounts[i - 2 : i + 1]) / 3 if i >= 2 else None for i in range(len(amounts))]


@run_on(INT, generate_texts(16), generate_ints(0, 40), lane_count=8)
def count_nearby_repeats(text, round_count):
    width, count = len(text) // 3, 0
    for i in range(len(text)):
        for j in range(max(0, i - width), min(len(text), i + width + 1)):
            if j != i and text[i] == text[j]:
                count += j
                break
    return count + sum(range(2 * round_count))


def convert_argument(value):
    if isinstance(value, dict):
        return Row(**value)
    return list(map(convert_argument, value)) if isinstance(value, list) else value


def check_case(name, choices, row_count, rows_per_step=0):
    function, result_type, generators, max_scalar_share, _ = CASES[name]
    columns = create_columns(generators, row_count)
    native = translate_for_columns(function, columns, result_type)
    expected = run_build(native, columns, {})
    actual = run_build(native, columns, choices, rows_per_step)
    assert actual.statuses.tolist() == expected.statuses.tolist()
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    results = [
        None if status > RowStatus.NULL else function(*map(convert_argument, row))
        for row, status in zip(rows, actual.statuses, strict=True)
    ]
    assert list(map(repr, actual.results.to_pylist())) == list(
        map(repr, pa.array(results, result_type).to_pylist())
    )
    return actual.scalar_row_count / row_count <= max_scalar_share


@pytest.mark.parametrize("name", CASES)
def test_function_runs_in_lanes(name):
    assert check_case(name, choose_lanes(**CASES[name][-1]), 2100)  # more than one sort window


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("build", [(16, 32, "gcc"), (32, 64, "clang"), (8, 32, "clang", "generic")])
def test_function_is_exact_in_other_builds(name, build):
    check_case(name, choose_lanes(*build), 9001, rows_per_step=3001)


def test_only_the_failing_rows_are_rerun():
    def sum_reciprocals(n):
        total = 0.0
        for divisor in range(n, n + 4):
            try:
                total += 1 / divisor
            except ZeroDivisionError:
                total += 100
        return total

    values = [-2 if row % 16 == 5 else row + 1 for row in range(160)]
    outcome = run_in_lanes(sum_reciprocals, [pa.array(values)], FLOAT)
    assert outcome.results.to_pylist() == list(map(sum_reciprocals, values))
    assert outcome.scalar_row_count == 10


def test_rows_beyond_the_capacity_are_rerun():
    def repeat_items(values):
        return [value for value in values for _ in range(2)]

    values = [list(range({3: 600, 20: 2000}.get(row, row))) for row in range(32)]
    outcome = run_in_lanes(repeat_items, [pa.array(values)], pa.list_(INT), choose_lanes(8))
    assert outcome.results.to_pylist() == list(map(repeat_items, values))
    assert outcome.scalar_row_count == 2


def test_function_without_a_loop_has_no_lanes_form():
    native = translate_for_columns(lambda x: x + 1, [pa.array([1])], INT)
    assert not native.spec.source.has_lanes_form


def test_error_names_the_operation_that_prevents_lanes():
    def count_letters(text):
        return sum(len(word) for word in text.split())

    form = translate_for_columns(count_letters, [pa.array(["a"])], INT).spec.source.lanes_form
    with pytest.raises(
        VectorizationError, match=r"test_lanes.py:\d+: .*split.* cannot run in lanes"
    ):
        form.emit_source(32)
    assert run_in_lanes(count_letters, [pa.array(["a"])], INT) is None


def test_form_depends_on_the_magnitudes_of_constants_but_not_on_their_values():
    def get_source(weights):
        def compute_score(x):
            return sum(weight * x for weight in weights)

        return translate_for_columns(compute_score, [pa.array([1])], INT).spec.source

    first, second, large = map(get_source, ([1, 2], [7, 8, 9], [1, 2**40]))
    assert first.id == second.id != large.id
    assert first.lanes_form.emit_source(32) == second.lanes_form.emit_source(32)


def test_a_row_that_only_lanes_have_the_memory_for_is_no_mismatch():
    def sum_pairs(count):
        total = 0
        for index in range(count):
            pair = [index, 1]
            total += pair[1]
        return total

    columns = [pa.array([3_000_000] * 16)]
    native = translate_for_columns(sum_pairs, columns, INT)
    builder = KernelBuilder(get_host(), native.spec.source, native.spec.layout)
    results = []
    for choices in ({}, choose_lanes()):
        batch = native.create_batch(columns)
        frame = CallFrame(native.spec, batch.inputs, batch.row_count)
        path = builder.build_library(builder.space.normalize_choices(choices)).path
        KernelLibrary(builder.host, path).call_entry(frame.c_frame, 0, batch.row_count)
        results.append(frame.take_results())
    assert results[0].nulls.all() and not results[1].nulls.any()
    assert find_result_difference(native.spec, *results) is None
