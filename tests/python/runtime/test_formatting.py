"""`str`, `repr`, `format`, `str.format` and `%`, against CPython."""

import datetime
import math
from collections import Counter, OrderedDict, namedtuple
from decimal import Decimal
from random import Random

from pyspark.sql import Row

from tests.python.runtime.harness import check_entry
from tests.python.runtime.number_samples import EDGE_FLOATS, draw_float, draw_int, with_scales

Point = namedtuple("Point", "x y")
_OBJECTS = [
    *(None, True, "é", b"a'\xff\n", (), (1,), [], [[1.5], ("a", None)], {}, {"a": [1], 2: b""}),
    *(set(), {3, 1}, frozenset(), frozenset("ab"), Counter(), Counter("abbcdd"), OrderedDict()),
    *(OrderedDict(a=1), Row(a=1, b="x"), Row(1, 2), Point(1, "y"), int, type(None), Row),
    *(Decimal("1.50"), [Decimal("1.50")], datetime.date(2020, 1, 2), [datetime.date(2020, 1, 2)]),
]
_SPEC_PARTS = [
    ["<", ">", "^", "=", "*<", "0>", "0=", "é^", "x="],
    ["+", "-", " "],
    ["z"],
    ["#"],
    ["0"],
    ["1", "5", "8", "9", "10", "11", "12", "23", "80"],
    [",", "_"],
]


def draw_text(random):
    alphabet = "abc 1'\"\\\n\t\r\0\x7f\x85\xa0\xadéß中\u2028\ue000😀\U000e0001"
    return "".join(random.choices(alphabet, k=random.randrange(8)))


def draw_scalar(random):
    """Returns a value, and the presentation types that suit it."""
    draw, types = random.choice([(draw_float, "eEfFgG"), (draw_int, "dxXo"), (draw_text, "s")])
    return draw(random), types if random.random() < 0.85 else "dxfgs"


@with_scales
def test_text_of_objects(scale):
    random = Random(1)
    for value in [*_OBJECTS, *(draw_scalar(random)[0] for _ in range(60 * scale))]:
        for name in ("str", "repr", "ascii", "format"):
            check_entry(f"builtins.{name}", value)
    check_entry("builtins.str")
    check_entry("builtins.str", 10**4300 - 1)
    assert not check_entry("builtins.str", 10**4300, may_fall_back=True)


@with_scales
def test_float_digits(scale):
    random = Random(2)
    powers = [base**exponent for base in (2.0, 10.0) for exponent in range(-323, 309)]
    powers += (math.ldexp(1, exponent) for exponent in range(-1074, 1024))
    values = [math.nextafter(power, limit) for power in powers for limit in (0, power, math.inf)]
    check_entry("builtins.repr", values + [5e-324 * count for count in range(200)])
    for _ in range(scale):
        check_entry("builtins.repr", [draw_float(random) for _ in range(10000)])
        values = tuple(draw_float(random) for _ in range(10000))
        template = " ".join(f"%.{random.randrange(22)}{random.choice('efg')}" for _ in values)
        check_entry("operator.mod", template, values)


@with_scales
def test_format_specs(scale):
    random = Random(3)
    for _ in range(1200 * scale):
        value, types = draw_scalar(random)
        spec = "".join(random.choice(parts) for parts in _SPEC_PARTS if random.random() < 0.25)
        if random.random() < (0.1 if isinstance(value, int) else 0.6):
            spec += random.choice([".0", ".1", ".2", ".3", ".7", ".17", ".30", ".7_", ".,"])
        spec += random.choice([*types, "", "", random.choice("%bq")])
        check_entry("builtins.format", value, spec)
    for value in EDGE_FLOATS:
        check_entry("builtins.format", value, ".2f")
    for value in (0, 7, -7, 123, 10**8 - 1, 10**8, True):
        for spec in ("00d", "02d", "08d", "09d"):
            check_entry("builtins.format", value, spec)
    for value, spec in [(233, "^5c"), (65, "+c"), (None, ".2f"), ([1], "5"), (10**400, "f")]:
        check_entry("builtins.format", value, spec)
    check_entry("builtins.format", datetime.date(2020, 1, 2), "%Y")


@with_scales
def test_malformed_specs(scale):
    random = Random(4)
    for _ in range(200 * scale):
        spec = "".join(random.choices("<=+z#019,_.dfscnE%é\0\u0663", k=random.randint(1, 4)))
        check_entry("builtins.format", draw_scalar(random)[0], spec, may_fall_back=True)


@with_scales
def test_format_method(scale):
    arguments, keywords = ("é", 7, 2.5, [4, {"k": None}]), {"key": "x", "row": Row(a=1)}
    for template in (
        *("", "{{{}}} é {}", "{1:03d}-{0!r:>6}{1}", "{!a:{}}{:.2f}", "{3[1][k]}", "{row[a]}"),
        *("{key}{}", "{2:{1}.{1}f}", "{9}", "{missing}", "{3[2]}", "{:d}", "{3:5}"),
    ):
        check_entry(".format", template, *arguments, **keywords)
    check_entry(".format", "{} {}", None, True)
    check_entry(".format", "{:c}", 233)
    check_entry(".format", "{:{}>3}", 1, "é")
    check_entry(".format_map", "{a}{b}", {"a": 1})
    random = Random(5)
    parts = ["{", "{", "}", "}", "{}", "{0}", "{:", *"013:![].ré", "key", "[1]", "\u0661"]
    for _ in range(300 * scale):
        template = "".join(random.choices(parts, k=random.randint(1, 6)))
        check_entry(".format", template, *arguments, may_fall_back=True, **keywords)


@with_scales
def test_percent_operator(scale):
    random = Random(6)
    for _ in range(500 * scale):
        value, types = draw_scalar(random)
        flags = "".join(random.choices("-+ #0", k=random.randrange(3)))
        size = random.choice(["", "3", "12"]) + random.choice(["", "", ".", ".2", ".9"])
        check_entry("operator.mod", f"é%{flags}{size}{random.choice(types + 'rai')}%%", value)
    for value in _OBJECTS:
        check_entry("operator.mod", "%s", value)
        check_entry("operator.mod", "%d %.1f", (value, value))
    check_entry("operator.mod", "%*.*f|%c%3c|%ld", (-9, 2, 1.5, 233, "é", 4))
    check_entry("operator.mod", "%(a)s %(b)05.1f", {"a": None, "b": 2})
    check_entry("operator.mod", "%(a)s", {})
    check_entry("operator.mod", "%c", 233)
    parts = ["%", "%", "%s", "%d", "(a)", "(", ")", *"*.5sdcl-é"]
    for _ in range(200 * scale):
        template = "".join(random.choices(parts, k=random.randrange(5)))
        operand = random.choice([1, "a", None, (), (3, 4), [1], {"a": 2}, b"a", {1}])
        check_entry("operator.mod", template, operand, may_fall_back=True)
