"""Compares lists, tuples, dicts, comparison and sorting with CPython."""

import bisect
import collections
import copy
import heapq
import math
import operator
import random

import pytest
from pyspark.sql import Row

from tests.python.runtime.harness import Fallback, Session, check_entry, describe_object

Point = collections.namedtuple("Point", "x y")
WORDS = ["", "a", "b", "ab", "a\0", "é", "naïve", "日本語", "😀", "abcdefgh", "abcdefghi", "x" * 16]
WORDS += ["x" * 17, "x" * 40 + "a", "x" * 40 + "b"]
NUMBERS = [0, 1, -1, -2, 7, True, False, 1.0, 0.0, -0.0, 2.5, 2**53 + 1, 2.0**53, 2**61 - 1]
NUMBERS += [2**63 - 1, -(2**63), 2**64, 2.0**64, math.inf]
KEYS = [*WORDS, *NUMBERS, None, b"a", (), (1, "a"), (1.0, "a"), Point(1, "a"), frozenset([1, "é"])]


@pytest.fixture(params=[pytest.param(6, id="short"), pytest.param(200, marks=pytest.mark.slow)])
def generators(request):
    return map(random.Random, range(request.param))


def draw_list(generator, pool=KEYS, max_size=9):
    return generator.choices(pool, k=generator.randint(0, max_size))


def draw_dict(generator, cls=dict):
    items = {key: generator.randint(-2, 4) for key in draw_list(generator, max_size=20)}
    return cls(int, items) if cls is collections.defaultdict else cls(items)


def check_copies(name, *args, **kwargs):
    """Calls `check_entry` on copies of `args`, since CPython may change them."""
    return check_entry(name, *map(copy.copy, args), **kwargs)


def test_sequence_operations(generators):
    for generator in generators:
        items, others = draw_list(generator), draw_list(generator)
        index, item = generator.randint(-10, 10), generator.choice(KEYS)
        for sequence in (items, tuple(items), Point(item, index), Row(*items)):
            for name in ("builtins.len", "operator.truth", "builtins.list", "builtins.tuple"):
                check_entry(name, sequence)
            for name in ("operator.contains", ".count", ".index"):
                check_entry(name, sequence, item)
            check_entry(".index", sequence, item, index, generator.randint(-10, 10))
            check_entry("operator.getitem", sequence, index)
            check_entry("operator.mul", sequence, index)
            check_entry("operator.mul", index, sequence)
            check_entry("operator.add", sequence, others if sequence is items else (*others,))
        for name, *args in [
            *((name,) for name in (".pop", ".reverse", ".clear", ".copy")),
            *((name, index) for name in (".pop", "operator.delitem", "operator.imul")),
            *((name, index, item) for name in (".insert", "operator.setitem")),
            *((name, item) for name in (".append", ".remove")),
            (".extend", generator.choice([others, set(others), "né😀", b"ab"])),
            ("operator.iadd", generator.choice([others, dict.fromkeys(others), "né"])),
        ]:
            check_entry(name, items.copy(), *args)


def test_long_constants_are_searched_by_hash():
    items = [*WORDS, None, 0, 7]
    session = Session([items, tuple(items)], 0, 1, *KEYS)
    outer, *values = session.values
    for index in values[:2]:
        constant = session.call_entry("operator.getitem", outer, index)
        for key, native_key in zip(KEYS, values[2:], strict=True):
            assert session.call_entry("operator.contains", constant, native_key).bits == (
                key in items
            )


def test_slices(generators):
    bounds = [None, None, None, *range(-8, 9), 2**63 - 1, -(2**63)]
    for generator in generators:
        for _ in range(5):
            items = draw_list(generator)
            parts = *generator.choices(bounds, k=2), generator.choice([*bounds, 1, -1, None, None])
            for sequence in (items, tuple(items)):
                check_entry("getslice", sequence, *parts, reference=lambda a, *p: a[slice(*p)])
            size = len(items[slice(*parts)]) if parts[2] and generator.random() < 0.8 else 3
            check_entry(
                "setslice",
                *(items.copy(), *parts, generator.choices(KEYS, k=size)),
                reference=lambda a, *p: operator.setitem(a, slice(*p[:3]), p[3]),
            )
            check_entry(
                "delslice", items, *parts, reference=lambda a, *p: operator.delitem(a, slice(*p))
            )


def test_rows_and_named_tuples():
    row = Row(name="é", nested=[Row(a=1), {"k": Row(b=None)}], count=2)
    check_entry("operator.getitem", row, "nested")
    assert not check_entry("operator.getitem", row, "missing", may_fall_back=True)
    assert not check_entry("operator.getitem", row, None, may_fall_back=True)
    for item in ("name", "é", 2):
        check_entry("operator.contains", row, item)
    check_entry(".asDict", row)
    check_entry(".asDict", row, recursive=True)
    check_entry("._asdict", Point(1, "a"))
    check_entry("@_fields", Point(1, "a"))


@pytest.mark.parametrize(
    "cls", [dict, collections.OrderedDict, collections.Counter, collections.defaultdict]
)
def test_dict_operations(generators, cls):
    for generator in generators:
        mapping, key = draw_dict(generator, cls), generator.choice(KEYS)
        for name, *args in [
            *((name,) for name in (".keys", ".values", ".items", ".copy", ".popitem", ".clear")),
            *((name,) for name in ("builtins.len", "builtins.dict", "collections.OrderedDict")),
            *((f"operator.{name}", key) for name in ("getitem", "delitem", "contains")),
            *((name, key) for name in (".get", ".pop", ".setdefault")),
            *((name, key, "default") for name in (".get", ".pop", "operator.setitem")),
            (".update", draw_dict(generator)),
        ]:
            if cls is not collections.OrderedDict or name not in (".keys", ".values", ".items"):
                check_entry(name, mapping.copy(), *args)


def test_dict_constructors():
    for source in ([], [(1, 2), [1.0, 3], "ab"], ["abc"], [1], {"a": 1}, [Point("a", [])]):
        check_entry("builtins.dict", source)
        check_entry("builtins.dict", source, a=2, b=3)
        check_entry(".update", {"a": 0}, source)
        check_entry("operator.ior", {"a": 0}, source)
    check_entry("builtins.dict")
    check_entry("builtins.dict", a=1)
    check_entry(".update", {"a": 0, "b": 1}, a=1)
    check_entry("operator.or_", {"a": 0, 1: 1}, {True: 2, "b": 3})
    check_entry("builtins.dict.fromkeys", "héllo")
    check_entry("collections.OrderedDict.fromkeys", [1, 1.0, 2], 0)
    for factory in (None, bool, float, str, tuple, list, set, dict):
        check_entry("operator.getitem", collections.defaultdict(factory), "key")
    unknown_factory = collections.defaultdict(lambda: 1, a=2)
    check_entry("operator.getitem", unknown_factory, "a")
    assert not check_entry("operator.getitem", unknown_factory, "b", may_fall_back=True)


def test_dict_keeps_order_through_deletions(generators):
    for generator in generators:
        expected = collections.OrderedDict()
        keys = [*KEYS, *range(generator.choice([0, 100]))]
        session = Session(expected, False, True, *keys)
        actual, *values = session.values
        for _ in range(150):
            index, is_last = generator.randrange(len(keys)), generator.random() < 0.5
            key, native_key, choice = keys[index], values[index + 2], generator.random()
            if choice < 0.55 or not expected:
                expected[key] = key
                session.call_entry("operator.setitem", actual, native_key, native_key)
            elif choice < 0.7:
                expected.popitem(is_last)
                session.call_entry(".popitem", actual, values[is_last])
            elif choice < 0.8 and key in expected:
                expected.move_to_end(key, is_last)
                session.call_entry(".move_to_end", actual, native_key, values[is_last])
            else:
                result = session.call_entry(".pop", actual, native_key, values[0])
                assert session.describe_value(result) == describe_object(expected.pop(key, False))
        assert session.describe_value(actual) == describe_object(expected)


def test_counters(generators):
    for generator in generators:
        first, second = (draw_dict(generator, collections.Counter) for _ in range(2))
        for source in (draw_list(generator), "mississippié", second, {"a": 0.5}, None):
            check_entry("collections.Counter", source)
            check_copies(".update", first, source)
            check_copies(".subtract", first, source)
        for name in ("add", "sub", "or_", "and_", "iadd", "isub", "ior", "iand"):
            check_copies(f"operator.{name}", first, second)
        for count in (None, -1, 0, 1, 3, 100):
            check_entry(".most_common", first, count)


def test_comparisons(generators):
    dict_classes = [dict, collections.OrderedDict, collections.Counter]
    for generator in generators:
        pool = generator.choices([*KEYS, [1], {"a": 1}], k=2)
        for create in (list, tuple, lambda items: items[0] if items else None):
            a, b = (create(draw_list(generator, pool, 3)) for _ in range(2))
            compare_both_ways(a, b)
        for _ in range(3):
            a, b = (draw_list(generator, "abc", 4) for _ in range(2))
            compare_both_ways(set(a), frozenset(b))
            a, b = (generator.choice(dict_classes)(collections.Counter(items)) for items in (a, b))
            compare_both_ways(a, b)


def compare_both_ways(a, b):
    # In a list, the operands reach `py_compare` whatever their kinds.
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        check_entry(f"operator.{name}", [a], [copy.deepcopy(b)])


def test_nan_falls_back_only_where_identity_matters():
    for container in ([math.nan], {math.nan}, {math.nan: 1}):
        assert not check_entry("operator.contains", container, math.nan, may_fall_back=True)
        check_entry("operator.contains", container, 1.5)
    check_entry("operator.contains", {1.5}, math.nan)
    assert not check_entry("operator.contains", {1}, [1], may_fall_back=True)


def sort_by_keys(items, keys, is_reversed):
    key_iterator = iter(keys or ())
    key = None if keys is None else lambda _: next(key_iterator)
    return sorted(items, key=key, reverse=is_reversed)


def test_sorting(generators):
    pairs = [(a, b) for a in (1, 1.0, 2, -0.5) for b in ("a", "b")]
    pools = [
        WORDS,
        NUMBERS,
        KEYS[:-1],
        pairs,
        [*pairs, (1, None)],
        [[1], [1, 2], []],
        [b"", b"a", b"\xff"],
    ]
    pools += [range(-50, 50), [0.0, -0.0, -1.5, 2.5, -math.inf], [2**63 - 1, 2**63 - 2, -(2**63)]]
    pools += [[1, 1.0, 2**53 + 1, 2**53, 2.0**53], [(word, 1) for word in WORDS]]
    inconsistent_pools = [
        [math.nan, 1.0, 2.0, 3, -1],
        [*map(frozenset, ["a", "ab", "b", ""])],
        KEYS,
    ]
    for generator in generators:
        for pool in pools + inconsistent_pools:
            max_size = generator.choice([4, 20, 63 if pool in inconsistent_pools else 150])
            keys, is_reversed = draw_list(generator, pool, max_size), generator.random() < 0.5
            check_entry("sort_iterable", keys, None, is_reversed, reference=sort_by_keys)
            if list not in map(type, keys):
                items = set(keys) - {math.nan}
                check_entry("sort_iterable", items, None, True, reference=sort_by_keys)
            indexes = list(range(len(keys)))
            check_entry("sort_iterable", indexes, keys, is_reversed, reference=sort_by_keys)
    keys = [1.0, math.nan] * 40
    assert not check_entry("sort_iterable", keys, None, False, may_fall_back=True)


def test_heaps_and_binary_search(generators):
    for generator in generators:
        pool = generator.choice([WORDS, NUMBERS])
        items, item = draw_list(generator, pool, 30), generator.choice(pool)
        check_entry(
            "select_first",
            *(items, None, True, generator.randint(0, 5)),
            reference=lambda items, keys, is_reversed, count: heapq.nlargest(count, items),
        )
        check_entry("heapq.heapify", items)
        for name in ("heappush", "heapreplace", "heappushpop"):
            check_entry(f"heapq.{name}", items, item)
        check_entry("heapq.heappop", items)
        check_entry("sort_list", items, None, False, reference=lambda items, *_: items.sort())
        for name in ("bisect_left", "bisect_right", "insort_left", "insort_right"):
            check_entry(f"bisect.{name}", items, item)
            check_entry(f"bisect.{name}", items, None)
            check_copies(f"bisect.{name}", items, item, lo=1, hi=len(items) // 2)
    assert bisect.bisect is bisect.bisect_right


def test_copies():
    for value in ("a", [1, [2]], {"a": [Row(b={1: 2})]}, set(WORDS), collections.Counter("aab")):
        check_entry("copy.copy", value)
        check_entry("copy.deepcopy", value)
    # The constant may have had one list twice, which its encoding does not tell.
    assert not check_entry("copy.deepcopy", [[0]] * 2, may_fall_back=True)


@pytest.mark.parametrize(
    ("container", "name"), [([1], ".append"), ({1}, ".add"), ({1: 2}, ".pop"), ({}, ".setdefault")]
)
def test_constants_are_never_changed(container, name):
    session = Session([container], 0, 1)
    outer, zero, one = session.values
    constant = session.call_entry("operator.getitem", outer, zero)
    with pytest.raises(Fallback, match="MUTATION"):
        session.call_entry(name, constant, one)
