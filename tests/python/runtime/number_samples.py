"""Seeded generators of the numbers on which conversions and arithmetic go wrong."""

import math
import struct
import sys

import pytest

# A multiplier of the number of samples.
with_scales = pytest.mark.parametrize("scale", [1, pytest.param(30, marks=pytest.mark.slow)])

EDGE_FLOATS = [
    sign * magnitude
    for magnitude in (
        *(0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 0.1, 0.125, 2.675, 9.5, 99.995, 250.0, 1e-4, 1e-5),
        *(1e15, 1e16, 1e22, 1e23, 2.0**53, 2.0**63, 2.0**64, 5e-324, math.inf, math.nan),
        *(sys.float_info.min, sys.float_info.max),
    )
    for sign in (1, -1)
]
EDGE_INTS = [
    sign * (2**bit_count + offset)
    for bit_count in (0, 53, 63, 64, 128)
    for offset in (-1, 0, 1)
    for sign in (1, -1)
]


def draw_float(random):
    match random.randrange(6):
        case 0:
            return random.choice(EDGE_FLOATS)
        case 1:
            return struct.unpack("d", random.randbytes(8))[0]
        case 2:
            return random.randint(-(10**6), 10**6) / 10 ** random.randrange(7)
        case 3:
            return random.randint(-9999, 9999) * 2.0 ** random.randint(-12, 12)
    return random.uniform(-1, 1) * 10 ** random.randint(-8, 20)


def draw_word(random):
    """Returns an int that fits in 64 bits."""
    return random.randrange(-(2**63), 2**63) >> random.randrange(64)


def draw_int(random):
    """Returns a bool or an int of any size, often with limbs that cause carries."""
    match random.randrange(5):
        case 0:
            return random.choice([*EDGE_INTS, True, False])
        case 1 | 2:
            return draw_word(random)
    limbs = [0, 1, 2**63, 2**63 - 1, 2**64 - 1, random.getrandbits(64), random.getrandbits(64)]
    magnitude = sum(random.choice(limbs) << 64 * index for index in range(random.randint(1, 5)))
    return random.choice([1, -1]) * magnitude


def is_word(value):
    return -(2**63) <= value < 2**63
