"""Forms that are easy to translate wrongly. Each gives CPython's result, or falls back."""

import math
import operator
from collections import deque

import pytest
from pyspark.sql import Row

from tests.python.differential import compare_rows, compile_translations, translate_for_rows


def clamp_value(value, low=0, high=7):
    return max(low, min(value, high))


def pass_changed_keywords(numbers):
    options = {"low": 1}
    if not numbers:
        return 0
    options["low"] = numbers[0]
    return clamp_value(0, **options) if numbers[0] else clamp_value(0, **options, **{"high": 5})  # noqa: PIE804


def unpack_part_of_iterator(numbers):
    iterator = iter(numbers)
    try:
        _, _ = iterator
    except ValueError:
        return list(iterator)


def reject_item_before_iterator_raises(numbers):
    try:
        return math.fsum(None if number != 2 else 1 // 0 for number in numbers)
    except Exception as error:
        return type(error).__name__


def resume_map_after_exception(numbers):
    iterator, results = map(lambda number: 1 // number, numbers), []  # noqa: C417
    for _ in numbers:
        try:
            results.append(next(iterator, None))
        except ZeroDivisionError:
            results.append(-1)
    return results


def resume_finished_zip(numbers):
    iterator = iter(numbers)
    pairs = zip(iterator, [], strict=False)
    return list(pairs), list(pairs), list(iterator)


def misuse_builtins(numbers):
    try:
        match len(numbers):
            case 1:
                return isinstance(numbers, (int, None))
            case 2:
                return isinstance(numbers, [list])
            case 3:
                return operator.attrgetter("x")(None if numbers else numbers)
            case 4:
                raise ValueError from numbers
            case 5:
                return hasattr(deque(numbers), "_items")
            case 7:
                return Row(a=numbers).strip(numbers[0])
            case 6:
                return (numbers[0] << numbers[1]) & 255
    except Exception as error:
        return type(error).__name__


def drain_iterators(numbers):
    if len(numbers) == 1:
        return numbers[iter(numbers) : 5 : 2]
    return dict(zip("ab", numbers, strict=False), c=1)


def recurse_on_no_path(numbers):
    def add_none(count):
        return (None + 1) + add_none(count - 1) if count else count

    return add_none(len(numbers))


FUNCTIONS = [
    pass_changed_keywords,
    unpack_part_of_iterator,
    reject_item_before_iterator_raises,
    resume_map_after_exception,
    resume_finished_zip,
    misuse_builtins,
    drain_iterators,
    recurse_on_no_path,
]
LISTS = [[], [0] * 7, [-2], [1, 2], [0, 1, 2], [9, 8, 7, 1], [1] * 5, [1, 2**63 - 1, 0, 0, 0, 0]]
ROWS = [(numbers,) for numbers in LISTS]


@pytest.fixture(scope="module")
def compiled_functions():
    translations = [translate_for_rows(function, ROWS) for function in FUNCTIONS]
    pairs = zip(translations, compile_translations(translations), strict=True)
    return dict(zip(FUNCTIONS, pairs, strict=True))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_native_rows_match_cpython(function, compiled_functions):
    assert compare_rows(function, *compiled_functions[function], ROWS).total() < len(ROWS)
