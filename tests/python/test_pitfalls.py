"""Where compilers of Python usually differ from CPython. Rows must run natively, unless marked."""

import datetime
import locale
import math
import os
import random
import re
import shutil
import subprocess
import sys
import time
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql.types import TimestampType

from iodc_spark.worker.udf.native_function import create_native_function
from tests.python.columns.support import convert_to_python, run_function, to_field
from tests.python.differential import (
    check_function,
    compare_rows,
    compile_translations,
    translate_for_rows,
)

PITFALLS = {}
RNG = random.Random(0)
INT64_LIMITS = [2**63 - 1, -(2**63)]
SIGNED_INTS = [7, -7, 2, -2, 1, 2**40 + 1, -(2**40) - 1]
LARGE_INTS = [2**53 + 1, -(2**53) - 3, 2**62 + 1, 10**18 + 7, 3, *INT64_LIMITS]
WORDS = [RNG.getrandbits(63) for _ in range(20)]
REALS = [RNG.gauss(0, 1) * 10 ** RNG.randint(-3, 3) for _ in range(20_000)]
VECTORS = [REALS[size : 2 * size] for size in (1, 3, 7, 8, 9, 50, 129, 300)]
CANCELLING_TERMS = [[1e100, 1.0, -1e100], [0.1] * 10, [1e16, 1.0, 1e-16], *VECTORS]
TEXTS = ["aé日😀z", "Straße", "İǅﬁŉ", "ΟΔΟΣ Σ", "a\x1cb\x85c\u2003d\u200be", "٣४5", "²½", "_é1"]
WORD_LISTS = [["b", "a", "b"], [f"é{number % 37}" for number in range(90)], TEXTS]


def run_on(*columns, allowed_fallbacks=()):
    """Registers the decorated function, with every combination of the values in `columns`."""

    def register_pitfall(function):
        PITFALLS[function.__name__] = function, list(product(*columns)), allowed_fallbacks
        return function

    return register_pitfall


# --- Integers ---


@run_on([*INT64_LIMITS, 2**32], [*INT64_LIMITS, -1], allowed_fallbacks=["OVERFLOW"])
def exceed_64_bits(a, b):
    return a + b, a - b, a * b, -a, a // b


@run_on(SIGNED_INTS, SIGNED_INTS)
def floor_quotient_and_remainder(a, b):
    return a // b, a % b, divmod(a, b), a // -4, a % 8, a >> 1


@run_on([*LARGE_INTS, *WORDS], LARGE_INTS)
def round_quotient_of_large_ints(a, b):
    return a / b


@run_on(LARGE_INTS, [3.0, 2.0**53 + 2, -(2.0**54), 1e19, math.inf, math.nan])
def compare_int_with_float(a, b):
    return a == b, a != b, a < b, a >= b, b > a


@run_on(LARGE_INTS, allowed_fallbacks=["UNSUPPORTED"])
def compare_int_with_nearest_float(a):
    return a == float(a), a < float(a), float(a) < a


@run_on([*WORDS, -5], [0x100000001B3, *INT64_LIMITS])
def mask_product(h, p):
    wrapped = (h * p) & 0xFFFFFFFFFFFFFFFF
    return wrapped, (wrapped * p) & 0xFFFFFFFFFFFFFFFF, (h * p) & 0xFFFFFFFF


@run_on(WORDS[:5], [*WORDS[5:9], -(2**63)], [2**61 - 1, 1_000_000_007, -(2**62) - 1])
def reduce_product(a, b, m):
    return a * b % m


# --- Floats ---


@run_on([x for index, x in enumerate(REALS) if x**2 != x * x or index < 20])
def square_with_pow(x):
    return x**2, x * x, math.pow(x, 2), abs(x) ** 0.5


@run_on(CANCELLING_TERMS)
def compensate_sum(terms):
    return sum(terms), sum(term for term in terms)


@run_on([2.675, 0.5, 1.5, 2.5, -0.4, 0.285, 1e15 + 0.5, *REALS[:30]], [0, 1, 2, -1, 15])
def round_correctly(x, digits):
    return round(x), round(x, digits), f"{x:.2f}"


@run_on([0.1 + 0.2, 1e16, 1e23, 5e-324, 1e-5, -0.0, 2.0**-44, math.inf, *REALS[:100]])
def print_shortest_repr(x):
    return repr(x), str(x), f"{x}"


@run_on([1e300, 5e-324, *REALS[:12]], [1e300, math.inf, *REALS[12:24]])
def compute_hypot(x, y):
    return math.hypot(x, y), math.hypot(x, y, 0.1)


@run_on(VECTORS)
def compute_dist(point):
    return math.dist(point, point[::-1])


@run_on(CANCELLING_TERMS)
def compute_fsum(terms):
    return math.fsum(terms)


@run_on([-1.0, 0.0, 2.0, 1000.0, math.inf, math.nan], range(6))
def raise_domain_errors(x, choice):
    try:
        if choice < 3:
            return math.sqrt(x) if choice == 0 else math.log(x) if choice == 1 else math.asin(x)
        return math.exp(x) if choice == 3 else math.sin(x) if choice == 4 else 1 / x
    except ValueError:
        return "domain"
    except OverflowError:
        return "range"
    except ZeroDivisionError:
        return "zero"


# --- Types ---


@run_on([1, 0, 2], [1.0, -0.0, math.nan])
def keep_first_of_equals(a, b):
    return max(a, b), max(b, a), min(a, b), min(b, a), max([b, a])


@run_on([True, False], [True, False])
def treat_bool_as_int(a, b):
    table = {1: "one", 0: "zero"}
    return a + b, a & b, a | 0, -a, isinstance(a, int), "xy"[a], table[b], f"{a} {a:d}", sum([a])


@run_on([0.1, 16777217.0, *REALS[:10]])
def keep_float32(x):
    single = np.float32(x)
    return single * 0.1, single + 1, single / np.float32(3), single * np.float64(0.1), single == x


@run_on(VECTORS)
def sum_pairwise(values):
    return np.sum(values), np.array(values, dtype=np.float32).sum(), np.mean(values)


@run_on(VECTORS, allowed_fallbacks=["UNSUPPORTED"])
def multiply_as_blas_does(values):
    return np.dot(values, values[::-1])


# --- Strings ---


@run_on(TEXTS, [0, 1, -1, -2])
def index_by_code_point(text, index):
    return len(text), text[index], text[index:3], text[::-1], text.find("z"), text.center(9)


@run_on(TEXTS)
def change_length_with_case(text):
    return text.upper(), text.lower(), text.title(), text.casefold(), len(text.upper())


@run_on(TEXTS)
def split_at_unicode_spaces(text):
    return text.split(), f"\xa0{text}\u3000".strip(), text.splitlines()


@run_on(TEXTS)
def classify_unicode_digits(text):
    return text.isdigit(), text.isdecimal(), text.isnumeric(), [c.isdigit() for c in text]


@run_on([*TEXTS, "\u2003-\uff11\uff12\xa0", "1_000", "1__0"])
def parse_unicode_digits(text):
    try:
        return int(text)
    except ValueError:
        return None


@run_on([*TEXTS, "".join(map(chr, range(256)))])
def filter_characters(text):
    result = aliased = ""
    for char in text or "":
        if char not in "\0 ?@aeiou\x7fé":
            aliased, result = result, result + char
    return result, aliased + "!"


@run_on(TEXTS)
def match_unicode_words(text):
    return re.findall(r"\w+", text), re.findall(r"\d", text), re.findall(r"\w+", text, re.ASCII)


@run_on(range(0x80, 0xD800, 0x1B00), [0, 0x10000])
def use_tables_of_interpreter(start, plane):
    characters = [chr(plane + code) for code in range(start, min(start + 0x1B00, 0xD800))]
    text = "".join(characters)
    return "".join([c for c in characters if c.isalpha()]), text.upper(), repr(text)


# --- Containers ---


@run_on([[], [1, 2]])
def alias_containers(items):
    alias, grid, table = items, [items] * 2, {"key": items}
    alias += [3]
    table["key"].append(4)
    copy = grid[1] + [5]
    return items, grid, copy, grid[0] is alias, copy is items


@run_on(WORD_LISTS)
def keep_insertion_order(words):
    table = {word: index for index, word in enumerate(words)}
    table[words[0]] = table.pop(words[0])
    table[words[1]] = -1
    return list(table), list(table.values()), table.popitem()


@run_on(WORD_LISTS, [False, True])
def sort_stably(words, is_reversed):
    return sorted(words, key=len, reverse=is_reversed), sorted([1.0, 1, True, len(words), 0, 0.0])


@run_on(WORD_LISTS)
def iterate_set_in_hash_order(words):
    return list(set(words)), list(set(map(len, words)) | {8, 16, 0}), list(set(words) - {"a"})


# --- Time ---


@run_on(["2024-1-5 3:4", "2024-01-05 03:04", "2024-2-30 1:1", "2024-1-5  3:4", "24-1-5 3:4"])
def parse_unpadded_fields(text):
    try:
        return datetime.datetime.strptime(text, "%Y-%m-%d %H:%M")
    except ValueError:
        return None


@cache
def compile_pitfalls():
    """Returns the translation and the entry point of each function, from one run at -O2."""
    translations = [translate_for_rows(function, rows) for function, rows, _ in PITFALLS.values()]
    entry_points = compile_translations(translations, "-O2")
    return dict(zip(PITFALLS, zip(translations, entry_points, strict=True), strict=True))


@pytest.mark.parametrize("name", PITFALLS)
def test_result_is_cpythons(name):
    function, rows, allowed_fallbacks = PITFALLS[name]
    fallbacks = compare_rows(function, *compile_pitfalls()[name], rows)
    assert fallbacks.keys() <= set(allowed_fallbacks)


def test_rows_include_a_square_that_pow_rounds_differently():
    assert any(x**2 != x * x for (x,) in PITFALLS["square_with_pow"][1])


def test_set_order_follows_hash_seed_of_spark():
    script = f"""if True:
        from tests.python.differential import check_function
        check_function(lambda words: list(set(words)), {WORD_LISTS!r}, ())"""
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.fixture
def environment():
    """Yields a `MonkeyPatch`, and afterwards restores the time zone and the locale."""
    previous_locale = locale.setlocale(locale.LC_TIME)
    with pytest.MonkeyPatch.context() as patch:
        yield patch
    time.tzset()
    locale.setlocale(locale.LC_TIME, previous_locale)


def describe_moment(moment):
    return f"{moment!r} {moment.hour} {moment.timestamp()}"


def test_timestamps_arrive_in_local_time(environment):
    field = to_field(TimestampType())
    result_field = pa.field("result", pa.string())
    function = create_native_function("f", describe_moment, [field], result_field, key="moment")
    # The second and third are both 01:30 in the first zone.
    column = pa.array([s * 10**6 for s in (0, 1636263000, 1636266600, 1720000000)], field.type)
    for zone in ("EST5EDT,M3.2.0,M11.1.0", "IST-5:30"):
        environment.setenv("TZ", zone)
        time.tzset()
        expected = list(map(describe_moment, convert_to_python(column, TimestampType())))
        assert run_function(function, [column])[0].to_pylist() == expected


def parse_month(text):
    try:
        return datetime.datetime.strptime(text, "%b %Y").month
    except ValueError:
        return None


def test_strptime_follows_locale(environment, tmp_path):
    rows = ["Oct 2024", "Okt 2024"]
    check_function(parse_month, rows, ())
    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", str(tmp_path / "de_DE")]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("`localedef` cannot build the locale de_DE")
    environment.setenv("LOCPATH", str(tmp_path))
    locale.setlocale(locale.LC_TIME, "de_DE")
    assert list(map(parse_month, rows)) == [None, 10]
    check_function(parse_month, rows, ["UNSUPPORTED"])
