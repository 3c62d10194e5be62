"""Conversions, rounding, powers and bigints, against CPython."""

import ctypes
import math
import operator
import sys
from decimal import Context, Decimal
from functools import cache
from random import Random

import numpy as np
import pytest

from tests.python.runtime.harness import NativeValue, Session, check_entry, load_c_source
from tests.python.runtime.number_samples import (
    EDGE_FLOATS,
    EDGE_INTS,
    draw_float,
    draw_int,
    draw_word,
    is_word,
    with_scales,
)

_LITERAL_PARTS = [
    *("0", "1", "7", "00", "42", "123456789", "_", "-", "+", " ", "\t", "\x1f", "\0", ".", "e"),
    *("E-", "0x", "0B", "0o", "f", "deadBEEF", "g", "z", "\u0663", "\uff19", "\xa0", "\xb2", "é"),
    *("inf", "Infinity", "nan", "'", ",", "@", "`", ":", "/"),
]


@cache
def load_probes():
    library = load_c_source("""
        #include <iodc_python/powers.h>
        static _Alignas(8) uint8_t arena[4096];
        #define CONTEXT &(py_context){arena, arena + sizeof arena - PY_SLACK}
        double parse_float(const uint8_t *text, int size) {
            double result;
            return py_parse_float(text, size, &result) ? result : -1;
        }
        double compute_power(double x, double y) { return py_pow_float(CONTEXT, x, y, true); }
        double divide_ints(int64_t a, int64_t b) { return py_divide_ints(CONTEXT, a, b); }
        int order_numbers(py_value a, py_value b) { return py_order_numbers(CONTEXT, a, b); }
        int64_t hash_number(py_value value) { return py_hash_number(CONTEXT, value); }
    """)
    for function in (library.parse_float, library.compute_power, library.divide_ints):
        function.restype = ctypes.c_double
    library.compute_power.argtypes = [ctypes.c_double] * 2
    library.divide_ints.argtypes = [ctypes.c_int64] * 2
    library.order_numbers.argtypes = [NativeValue] * 2
    library.hash_number.argtypes, library.hash_number.restype = [NativeValue], ctypes.c_int64
    return library


def draw_literal(random):
    parts = random.choices(_LITERAL_PARTS[: random.choice([10, 99])], k=random.randrange(6))
    return "".join(parts).encode() if random.random() < 0.1 else "".join(parts)


@with_scales
def test_int_and_float_of_text(scale):
    random = Random(1)
    for _ in range(300 * scale):
        text = draw_literal(random)
        check_entry("builtins.int", text, may_fall_back=len(text) > 18)
        check_entry("builtins.int", text, random.choice([0, 0, 2, 8, 10, 16, 16, 36, 1, 37]))
        check_entry("builtins.float", text)
    for text in ("x" * 198, "x" * 199, "\n" * 150 + "x", "9223372036854775807", str(-(2**63))):
        check_entry("builtins.int", text)
    check_entry("builtins.int", "ff" * 16, base=16)


@with_scales
def test_float_parsing_is_correctly_rounded(scale):
    random, context = Random(2), Context(prec=2000)
    for _ in range(1000 * scale):
        value = abs(draw_float(random))
        texts = [repr(value), f"{value:.{random.randrange(25)}e}", f"{value:.30f}"]
        texts.append(f"{random.getrandbits(random.randint(1, 70))}e{random.randint(-360, 320)}")
        if value < sys.float_info.max:
            tie = context.add(Decimal(value), context.divide(Decimal(math.ulp(value)), 2))
            texts += map(str, (tie, context.next_plus(tie), context.next_minus(tie)))
        for text in texts:
            assert repr(load_probes().parse_float(text.encode(), len(text))) == repr(float(text))


@with_scales
def test_conversions_between_numbers(scale):
    random = Random(3)
    for value in EDGE_FLOATS:
        for name in ("builtins.int", "builtins.round", ".is_integer"):
            check_entry(name, value, may_fall_back=2**63 <= abs(value) < math.inf)
    for value in [*EDGE_INTS, 2**1024 - 2**970, 2**1024 - 2**970 - 1, 2**200 + 2**147 + 1]:
        check_entry("builtins.float", value)
    for _ in range(30 * scale):
        value = draw_int(random)
        for name in ("int", "float", "round", "hex", "bin", "oct"):
            check_entry(f"builtins.{name}", value)
        for text in (hex(value), bin(value), str(+value)):
            check_entry("builtins.int", text, 0)


@with_scales
def test_round_with_digits(scale):
    random = Random(4)
    for _ in range(500 * scale):
        value, ndigits = draw_float(random), random.randint(-3, 8)
        check_entry("builtins.round", value, ndigits, may_fall_back=abs(value) > 2**62)
        if random.random() < 0.2:
            check_entry("builtins.round", value, random.randint(-330, 330), may_fall_back=True)
            check_entry("builtins.round", draw_word(random) // 20 * 5, random.randint(-22, 1))


@with_scales
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "truediv", "and_", "or_", "xor"]
)
def test_bigint_operators(name, scale):
    random = Random(name)
    for _ in range(80 * scale):
        a, b = draw_int(random), draw_int(random)
        if not (is_word(a) and is_word(b)):
            check_entry(f"operator.{name}", a, b)
    if name in ("add", "sub", "mul", "truediv"):
        for value in (2**70 + 1, -(10**400)):
            check_entry(f"operator.{name}", value, 0.3)
            check_entry(f"operator.{name}", 0.3, value)


@with_scales
def test_bigint_shifts_and_methods(scale):
    random = Random(5)
    for _ in range(50 * scale):
        value = draw_int(random)
        if not is_word(value):
            check_entry("operator.lshift", value, random.randint(-1, 200))
            check_entry("operator.rshift", value, random.randint(-1, 400))
            for name in ("operator.neg", "operator.invert", "builtins.abs"):
                check_entry(name, value)
        check_entry(".bit_length", value)
        check_entry(".bit_count", value)
        options = {"byteorder": random.choice(["big", "little"]), "signed": random.random() < 0.5}
        size = value.bit_length() // 8 + random.randrange(2)
        check_entry(".to_bytes", value, size, **options)
        check_entry("builtins.int.from_bytes", random.randbytes(size), **options)


def test_numpy_scalars_as_arguments():
    for value in (np.True_, np.int32(-5), np.int64(2**62 + 1), np.float32(0.1), np.float64(-2.5)):
        for name in ("builtins.int", "builtins.float", "math.floor", "math.sqrt"):
            check_entry(name, value)
        for template in ("%d", "%x", "%.9f"):
            check_entry("operator.mod", template, value)


def test_oversized_ints_fall_back():
    assert not check_entry("builtins.int", "9" * 19, may_fall_back=True)
    assert not check_entry("builtins.int", "9" * 4301, 10, may_fall_back=True)
    assert not check_entry("operator.lshift", 2**64, 2**63 - 1, may_fall_back=True)
    assert not check_entry("operator.pow", 2**64, 2**62, may_fall_back=True)
    assert not check_entry("operator.pow", 3, 2**62, may_fall_back=True)


@with_scales
def test_powers(scale):
    random = Random(6)
    for _ in range(80 * scale):
        base, exponent = draw_word(random) >> random.randrange(64), random.randrange(12)
        check_entry("operator.pow", base, exponent, may_fall_back=not is_word(base**exponent))
        check_entry("operator.pow", draw_int(random) + 2**400, exponent)
        check_entry("builtins.pow", draw_int(random), draw_int(random), draw_int(random))
        base, exponent = draw_float(random), random.choice([exponent, -1, draw_float(random)])
        check_entry("operator.pow", base, exponent, may_fall_back=base < 0 and exponent % 1 != 0)
    for base in EDGE_FLOATS:
        check_entry("operator.pow", base, 2)
        check_entry("operator.pow", base, 0.5, may_fall_back=base < 0)


@with_scales
def test_squares_and_roots_equal_those_of_libm(scale):
    random, compute_power = Random(7), load_probes().compute_power
    for _ in range(20000 * scale):
        value = math.ldexp(random.random(), random.randint(-60, 60))
        assert compute_power(-value, 2) == value**2
        assert compute_power(value, 0.5) == value**0.5


@with_scales
def test_division_order_and_hashes(scale):
    random, probes = Random(8), load_probes()
    for _ in range(1000 * scale):
        a, b = draw_word(random), draw_word(random) or 1
        assert repr(probes.divide_ints(a, b)) == repr(a / b)
    values = [*EDGE_INTS, *EDGE_FLOATS]
    values += (draw(random) for draw in (draw_int, draw_float) for _ in range(5 * scale))
    pairs = list(zip(values, Session(*values).values, strict=True))
    for a, native_a in pairs:
        assert a != a or probes.hash_number(native_a) == hash(a)
        for b, native_b in pairs:
            outcomes = [compare(a, b) for compare in (operator.lt, operator.eq, operator.gt)]
            assert probes.order_numbers(native_a, native_b) == [*outcomes, True].index(True) - 1
