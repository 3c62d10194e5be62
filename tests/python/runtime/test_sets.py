"""Compares sets with CPython's, including their iteration order."""

import operator
import random

import pytest

from tests.python.runtime.harness import NativeError, Session, check_entry, describe_object
from tests.python.runtime.test_containers import KEYS

METHODS = [".union", ".intersection", ".difference", ".symmetric_difference"]
PREDICATES = [".issubset", ".issuperset", ".isdisjoint"]
UPDATES = [".update", *(f"{name}_update" for name in METHODS[1:])]
OPERATORS = [f"operator.{name}" for name in ("or_", "and_", "sub", "xor")]
AUGMENTED_OPERATORS = [f"operator.{name}" for name in ("ior", "iand", "isub", "ixor")]


def test_hashes_equal_those_of_cpython():
    for value in [*KEYS, *("aé€😀"[:size] * 3 for size in range(5)), *("y" * n for n in range(20))]:
        check_entry("builtins.hash", value)
    assert not check_entry("builtins.hash", float("nan"), may_fall_back=True)


def test_constant_keeps_its_deleted_slots():
    for size in range(0, 60, 7):
        items = set(range(0, 8 * size, 8))
        for item in range(0, 8 * size, 32):
            items.discard(item)
        check_entry(".update", items, list(range(0, 200, 24)))
        check_entry(".pop", items)
        check_entry(".pop", items)


class Program:
    """Applies operations to CPython's objects and to native ones. Each operand is such a pair."""

    def __init__(self, generator):
        pool = generator.choice([KEYS, range(0, 400, 4), [f"wörd{n}" for n in range(120)]])
        sizes = [0, 1, 3, 5, 8, 20, 70]
        lists = [generator.choices(pool, k=generator.choice(sizes)) for _ in range(6)]
        constants = [*lists, *map(dict.fromkeys, lists[:3]), frozenset(lists[3])]
        items = generator.choices(pool, k=8)
        self.session = Session(*constants, *items)
        pairs = list(zip([*constants, *items], self.session.values, strict=True))
        self.iterables, self.items = pairs[: len(constants)], pairs[len(constants) :]
        self.views = [self.call_entry(".keys", pair) for pair in self.iterables[6:9]]
        self.sets = [self.iterables[-1], self.call_entry("builtins.set")]

    def call_entry(self, name, *operands):
        objects, values = [pair[0] for pair in operands], [pair[1] for pair in operands]
        module, _, attribute = name.partition(".")
        try:
            actual = self.session.call_entry(name, *values)
        except NativeError:
            assert name == ".pop" and not objects[0]
            return None
        if not module:
            return getattr(objects[0], attribute)(*objects[1:]), actual
        function = {"set": set, "frozenset": frozenset}.get(attribute) or getattr(
            operator, attribute
        )
        return function(*objects), actual

    def check_pair(self, pair):
        assert self.session.describe_value(pair[1]) == describe_object(pair[0])

    def run_step(self, generator):
        choose = generator.choice
        first, second = choose(self.sets), choose(self.sets)
        target = choose([pair for pair in self.sets if type(pair[0]) is set])
        iterable = choose(choose([self.iterables, self.sets, self.views]))
        call = choose(
            [
                (choose(["builtins.set", "builtins.frozenset"]), iterable),
                ("builtins.set", choose(self.iterables)),
                (choose(METHODS + PREDICATES), first, iterable),
                (choose(METHODS[:3]), first, *[second, iterable][: generator.randint(0, 2)]),
                (choose(OPERATORS), first, second),
                (choose(OPERATORS), *generator.sample([choose(self.views), first], 2)),
                (choose(OPERATORS), choose(self.views), choose(self.views + self.iterables[:6])),
                (choose(UPDATES), target, iterable),
                (choose(AUGMENTED_OPERATORS), target, second),
                (choose([".add", ".add", ".discard"]), target, choose(self.items)),
                (choose([".pop", ".pop", ".copy", ".clear"]), target),
            ]
        )
        if (result := self.call_entry(*call)) is None:
            return
        if isinstance(result[0], set | frozenset):
            self.sets.append(result)
        else:
            self.check_pair(result)


@pytest.mark.parametrize("seed_count", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_order_after_random_operations(seed_count):
    for generator in map(random.Random, range(seed_count)):
        program = Program(generator)
        # The order is computed when it is observed, so most steps must not observe it.
        for _ in range(generator.randint(1, 40)):
            program.run_step(generator)
        for pair in generator.sample(program.sets, len(program.sets)):
            program.check_pair(pair)


def test_long_chain_of_unions():
    session = Session(*({f"item{index}"} for index in range(150)))
    actual, expected = session.values[0], {"item0"}
    for index, value in enumerate(session.values):
        actual = session.call_entry("operator.or_", actual, value) if index else actual
        expected = expected | {f"item{index}"} if index else expected
    assert session.describe_value(actual) == describe_object(expected)
