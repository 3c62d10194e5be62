"""Derives the constants, tables and polynomials of `native/libm/` with exact arithmetic."""

import math
import struct
from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from itertools import count, zip_longest

_CONTEXT = Context(prec=50)
_ONE = 1 << 160  # in the fixed-point series
# The mantissas of a logarithm start near sqrt(0.5), with 1 in the middle of a table interval.
_LOG_START_BITS = 0x3FE6_B000_0000_0000
_LOG_INTERVAL_BITS = 1 << 45


def generate_libm_tables() -> str:
    """Returns the text of `libm_tables.h`."""
    ln2, pi = _compute_log(2.0), 4 * _compute_atan(Fraction(1))
    constants = {
        ("LN2_HIGH", "LN2_LOW"): _split_number(ln2),
        ("LN2_SHORT", "LN2_SHORT_LOW"): _split_at_bit(ln2, 42),
        ("INVERSE_LN2_HIGH", "INVERSE_LN2_LOW"): _split_number(1 / ln2),
        ("PI_HIGH", "PI_LOW", "INVERSE_PI"): (*_split_number(pi), float(1 / pi)),
    }
    factorial = math.factorial
    exp2_series = [ln2**n / factorial(n) for n in range(16)]
    log2_series = [2 / ln2 / (2 * n + 1) for n in range(16)]  # of 2 atanh(t) / (t log(2)), in t^2
    sin_series = [Fraction((-1) ** n, factorial(2 * n + 1)) for n in range(16)]  # sin(r) / r in r^2
    cubic_series = [Fraction(2, factorial(n + 3)) for n in range(20)]  # expm1's terms over r^3 / 2
    # tanh must round its reduced argument as glibc does, which truncates log(2) at these bits.
    ln2_parts = {bit: Fraction(int(ln2 * 2**bit), 2**bit) for bit in (32, 17)}
    arrays = {
        "double exp_table": _generate_exp_table(),
        "double log_table": _generate_log_table(),
        "double sin_table": _generate_sin_table(pi),
        "double atan_table": _generate_atan_table(pi),
        "double exp2f_polynomial": _economize_series(exp2_series, -0.5, 0.5, 7),
        "double log2f_polynomial": _economize_series(log2_series, 0, 0.0303, 4),
        "double sinf_polynomial": _economize_series(sin_series, 0, 2.4675, 6),
        "double expm1_polynomial": _economize_series(cubic_series, -0.3465, 0.3465, 9),
        "float expm1_polynomialf": _economize_series(cubic_series, -0.3465, 0.3465, 4),
        "double ln2_parts": (ln2_parts[32], ln2 - ln2_parts[32]),
        "float ln2_partsf": (ln2_parts[17], ln2 - ln2_parts[17]),
    }
    lines = [f"#define LOG_START_BITS {_LOG_START_BITS:#x}ull"]
    for names, values in constants.items():
        lines += (
            f"#define {name} ({value.hex()})" for name, value in zip(names, values, strict=True)
        )
    for declarator, elements in arrays.items():
        initializer = ", ".join(float(element).hex() for element in elements)
        lines.append(f"_Alignas(64) static const {declarator}[] = {{{initializer}}};")
    return "\n".join([*lines, ""])


def _generate_exp_table() -> Iterable[float | Fraction]:
    """Yields 2^(j / 256) rounded, and the relative error of that, for j below 256."""
    for index in range(256):
        power = Fraction(_CONTEXT.power(2, Decimal(index / 256)))
        yield from (float(power), power / Fraction(float(power)) - 1)


def _generate_log_table() -> Iterable[float]:
    """Yields log(c) in two parts, 1 / c and padding, for a c in each of 128 mantissa intervals.

    1 / c has 8 bits, so that mantissa / c - 1 is exact. The first part is a multiple of 2^-42, so
    that its sum with a multiple of LN2_SHORT is exact.
    """
    for index in range(128):
        start_bits = _LOG_START_BITS + index * _LOG_INTERVAL_BITS
        start, end = struct.unpack(
            "2d", struct.pack("2Q", start_bits, start_bits + _LOG_INTERVAL_BITS)
        )
        scale = 128 if start < 1 else 256
        inverse = round(2 * scale / (start + end)) / scale
        assert max(abs(start * inverse - 1), abs(end * inverse - 1)) < 2**-7
        yield from (*_split_at_bit(-_compute_log(inverse), 42), inverse, 0.0)


def _generate_sin_table(pi: Fraction) -> Iterable[float]:
    """Yields sin(j pi / 128) in two parts, for one and a half turns."""
    quarter_turn = [*(_compute_sin(pi * index / 128) for index in range(64)), Fraction(1)]
    half_turn = quarter_turn + quarter_turn[-2:0:-1]
    for sign in (1, -1, 1):
        for sine in half_turn:
            yield from _split_number(sign * sine)


def _generate_atan_table(pi: Fraction) -> Iterable[float]:
    """Yields atan(j / 64) in two parts, reflected into each of four octants, for j up to 64."""
    for index in range(65):
        angle = _compute_atan(Fraction(index, 64))
        for reflection in (angle, pi / 2 - angle, pi - angle, pi / 2 + angle):
            yield from _split_number(reflection)


def _economize_series(
    series: Sequence[Fraction], start: float, end: float, degree: int
) -> list[Fraction]:
    """Returns a nearly minimax polynomial for `series` on [start, end], constant term first.

    Each term above `degree` is canceled by a multiple of the interval's Chebyshev polynomial.
    """
    slope = 2 / (Fraction(end) - Fraction(start))
    intercept = -1 - slope * Fraction(start)
    chebyshev = [[Fraction(1)], [intercept, slope]]
    while len(chebyshev) < len(series):
        last, zero = chebyshev[-1], Fraction(0)
        terms = zip_longest(last, [zero, *last], chebyshev[-2], fillvalue=zero)
        chebyshev.append([2 * (intercept * a + slope * b) - c for a, b, c in terms])
    result = list(series)
    for basis in reversed(chebyshev[degree + 1 :]):
        factor = result.pop() / basis[-1]
        result = [term - factor * other for term, other in zip(result, basis, strict=False)]
    return result


def _split_number(value: Fraction) -> tuple[float, float]:
    """Returns the nearest double to `value`, and the nearest to the remainder."""
    return float(value), float(value - Fraction(float(value)))


def _split_at_bit(value: Fraction, bit: int) -> tuple[float, float]:
    """Returns the nearest multiple of 2^-`bit` to `value`, and the remainder."""
    high = Fraction(round(value * 2**bit), 2**bit)
    return float(high), float(value - high)


def _compute_log(x: float) -> Fraction:
    return Fraction(_CONTEXT.ln(Decimal(x)))


def _compute_sin(x: Fraction) -> Fraction:
    """Sums the Taylor series of sin(x), for x >= 0."""
    total, term, square = 0, int(x * _ONE), int(x * x * _ONE)
    for index in count():
        if not term:
            break
        total += (-1) ** index * term
        term = term * square // (_ONE * (2 * index + 2) * (2 * index + 3))
    return Fraction(total, _ONE)


def _compute_atan(x: Fraction) -> Fraction:
    """Sums Euler's series of atan(x), for x >= 0."""
    total, term, ratio = 0, int(x / (1 + x * x) * _ONE), x * x / (1 + x * x)
    for index in count(2, 2):
        if not term:
            break
        total += term
        term = term * ratio.numerator * index // (ratio.denominator * (index + 1))
    return Fraction(total, _ONE)
