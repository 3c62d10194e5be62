"""Compares `json.loads`, `json.dumps` and `ast.literal_eval` with CPython."""

import datetime
import json
import math
import random
from collections import Counter, OrderedDict, defaultdict
from decimal import Decimal

import numpy as np
import pytest
from pyspark.sql import Row

from tests.python.runtime.harness import check_entry

CHARS = [*"abc xyz" * 4, *"\"'\\/\n\t\b\0\x1f\x7f\x80é€\u2028\ufeff\uffff😀\U0010ffff"]
NUMBERS = [0, -1, 2**63, -(2**63), 10**18, 10**40, -0.0, 0.1, 1e22, 1e-7, 5e-324, 123456789.1234567]
TOKENS = [*"[]{}(),:\"'\\ \n\t\r\0-+.0123eEué#_j", "\\u00e9", "\\x41", "null", "NaN", "-Infinity"]
CASE_COUNTS = [200, pytest.param(6000, marks=pytest.mark.slow)]


def generate_value(rng, depth, has_tuples=False):
    def generate_text():
        return "".join(rng.choices(CHARS, k=rng.choice([0, 1, 3, 8, 40])))

    def generate_items():
        return [generate_value(rng, depth - 1, has_tuples) for _ in range(rng.randint(0, 4))]

    match rng.randrange(8 if depth else 5):
        case 0:
            return rng.choice([None, True, False, *NUMBERS])
        case 1:
            return rng.randint(-1000, 1000) * 10 ** rng.randint(0, 17)
        case 2:
            return round(rng.uniform(-1000, 1000), rng.randint(0, 15))
        case 3 | 4:
            return generate_text()
        case 5:
            return tuple(generate_items()) if has_tuples else generate_items()
        case 6:
            return generate_items()
    return {generate_text(): item for item in generate_items()}


def mutate_text(rng, text):
    index = rng.randint(0, len(text))
    suffix = text[index + rng.randint(0, 2) :] if rng.random() < 0.9 else ""
    return text[:index] + rng.choice(["", *TOKENS]) + suffix


@pytest.mark.parametrize("case_count", CASE_COUNTS)
def test_loads_random_documents(case_count):
    rng = random.Random(case_count)
    for _ in range(case_count):
        indent, ensure_ascii = rng.choice([None, 1]), rng.random() < 0.5
        text = json.dumps(generate_value(rng, 3), indent=indent, ensure_ascii=ensure_ascii)
        check_entry("json.loads", text)
        text = mutate_text(rng, text)
        check_entry("json.loads", text, strict=rng.random() < 0.8, may_fall_back="\\ud" in text)


def test_loads_edge_cases():
    texts = ["", " ", "\ufeff1", "-", "-0", "01", "1.", "1e", "1E+2", "1e999", "-Inf", "[1,]"]
    texts += ['{"a":1,"b":2,"a":3}', '{"a":1, }', "{'a': 1}", "[NaN,Infinity,-Infinity]", '"\\/"']
    for text in [*texts, '"\\u00E9', "1\0", None, 1, {}, b'{"a": [1]}', b""]:
        check_entry("json.loads", text)


@pytest.mark.parametrize("text", ['"\\ud800"', "[" * 500 + "]" * 500, "1" * 5000, b"1\0"], ids=len)
def test_loads_falls_back(text):
    assert not check_entry("json.loads", text, may_fall_back=True)


@pytest.mark.parametrize("case_count", CASE_COUNTS)
def test_dumps_random_values(case_count):
    rng = random.Random(case_count)
    for _ in range(case_count):
        check_entry(
            "json.dumps",
            generate_value(rng, 3, has_tuples=True),
            ensure_ascii=rng.random() < 0.5,
            sort_keys=rng.random() < 0.5,
            indent=rng.choice([None, None, 0, -1, 2, "\t"]),
            separators=rng.choice([None, None, (",", ":"), ["é", ""]]),
        )


@pytest.mark.parametrize(
    "options", [{}, {"default": str}, {"allow_nan": False}, {"sort_keys": True}], ids=str
)
def test_dumps_other_kinds(options):
    values = [math.nan, [math.inf, -math.inf], np.float64(0.5), np.int64(1), Row(a=1, b="x")]
    values += [{2: 0, 1.5: 0, True: 0, 10**30: 0}, {None: 0, "a": 0}, {(1,): 0}, {math.inf: 0}]
    values += [Counter("abb"), OrderedDict(b=1, a=2), defaultdict(list, a=[]), {1}, b"a"]
    for value in [*values, {"date": datetime.date(2024, 2, 29), "price": Decimal("1.50")}]:
        check_entry("json.dumps", value, **options)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("case_count", CASE_COUNTS)
def test_literal_eval_random_literals(case_count):
    rng = random.Random(case_count)
    for _ in range(case_count):
        text = repr(generate_value(rng, 3, has_tuples=True))
        check_entry("ast.literal_eval", text)
        check_entry("ast.literal_eval", mutate_text(rng, text), may_fall_back=True)


def test_literal_eval_edge_cases():
    for text in [None, 1.5, [1], " [u'a',\n (1), (2,),] \n", "{1: 'a', 1.0: 'b', None: ()}"]:
        check_entry("ast.literal_eval", text)
    for text in [
        "",
        "'''a'''",
        "'a' 'b'",
        "1, 2",
        "{1}",
        "\n 1",
        "01",
        "1j",
        "Nonesuch",
        "{[]: 1}",
    ]:
        assert not check_entry("ast.literal_eval", text, may_fall_back=True)
