"""Decision trees in Python functions, compared with CPython on seeded random ensembles."""

import math
import random
from textwrap import indent

import numpy as np
import pytest

from iodc_spark.codegen.frontend.python.lowering.bytecode import decode_code
from tests.python.differential import check_function

THRESHOLDS = [0, -0.0, 1, -2, 0.1, 5e-324, -1.5]


def generate_tree(rng, generate_leaf, depth=5):
    if not depth or (depth < 3 and rng.random() < 0.3):
        return generate_leaf()
    threshold = rng.choice(THRESHOLDS) if rng.random() < 0.4 else rng.gauss(0, 1)
    operand = rng.choice(["x[0]", "x[1]", "x[-1]", "n"])
    condition = f"{rng.choice(['', '', 'not '])}{operand} {rng.choice(['<', '<=', '>', '>='])}"
    branches = (indent(generate_tree(rng, generate_leaf, depth - 1), " ") for _ in range(2))
    return "if {} {!r}:\n{}\nelse:\n{}".format(condition, threshold, *branches)


def define_function(*statements):
    namespace = {}
    exec("def score(x, n):\n" + indent("\n".join(statements), " "), namespace)
    return namespace["score"]


def count_forests(function):
    return sum(each.name == "FIND_LEAVES" for each in decode_code(function.__code__).instructions)


def generate_sums(rng, count=12):
    return [generate_tree(rng, lambda: f"total += {rng.gauss(0, 1)}") for _ in range(count)]


def generate_rows(rng, count=200):
    edges = [math.nextafter(each, to) for each in THRESHOLDS for to in (-9, each, 9)]
    edges += math.nan, math.inf, -math.inf
    return [
        ([rng.choice([rng.gauss(0, 1), rng.choice(edges)]) for _ in range(3)], rng.randint(-3, 3))
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_random_ensembles_match_cpython(seed):
    rng = random.Random(seed)
    labels = ["'low'", "'high'", "3", "0.5"]
    function = define_function(
        "total = 0.0",
        *generate_sums(rng),
        "half = total / 2",
        *generate_sums(rng, 2),
        generate_tree(rng, lambda: f"pair = [{rng.random()}, {rng.randrange(9)}]"),
        generate_tree(rng, lambda: f"triple = [{rng.random()}, 1.0, 0.0]"),
        generate_tree(rng, lambda: f"return total, half, pair, triple, {rng.choice(labels)}"),
    )
    assert count_forests(function) == 1
    check_function(function, generate_rows(rng), allowed_fallbacks=())


def test_changed_feature_starts_another_forest():
    rng = random.Random(0)
    change = generate_tree(rng, lambda: f"n = {rng.random()}")
    trees = [*generate_sums(rng), change, *generate_sums(rng)]
    function = define_function(
        "total = 0.0", "for _ in range(2):", indent("\n".join(trees), " "), "return total"
    )
    assert count_forests(function) == 2
    check_function(function, generate_rows(rng), allowed_fallbacks=())


def test_feature_that_is_not_a_double_falls_back_inside_try():
    rng = random.Random(0)
    trees = indent("\n".join(generate_sums(rng)), " ")
    function = define_function(
        "total = 0.0", "try:", trees, "except Exception:", " pass", "return total"
    )
    assert count_forests(function) == 1
    rows = [([0.5, None, 1.0], 1), ([0.5, np.float32(0.1), 1.0], 1), ([0.5, 0.5], 1)]
    assert check_function(function, rows, allowed_fallbacks=("UNSUPPORTED",)).total() == 2
