"""What a translation takes from outside the function, and what it refuses."""

import decimal
import functools
import math
import random
import sys
import types
from collections import defaultdict
from unittest import mock

import numpy as np
import pytest

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import _index_library
from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from iodc_spark.codegen.frontend.python.function_key import compute_function_key
from iodc_spark.codegen.frontend.python.pipeline import translate_function
from tests.python.differential import check_function

call_count = 0
SEEN = []


def translate_for_kinds(function, kinds="int None"):
    return translate_function(function, [vt.Type(vt.get_mask(kinds))])


def create_classifier(threshold, labels, salt):
    return lambda number: labels.get(number > threshold, salt) + salt


def test_captured_values_are_not_in_the_key_or_the_c():
    first = create_classifier(123456, {True: "secret-a"}, "pepper")
    second = create_classifier(7, {False: "b", True: "é"}, "x")
    assert compute_function_key(first) == compute_function_key(second)
    assert translate_for_kinds(first).c_text == translate_for_kinds(second).c_text
    assert (
        translate_for_kinds(first).encode_constants()
        != translate_for_kinds(second).encode_constants()
    )


def test_key_covers_literals_and_callees():
    def create_caller(callee):
        return lambda number: callee(number)

    functions = [lambda x: x + 1, lambda x: x + 2, lambda x: x - 1]
    functions += map(create_caller, functions.copy())
    assert len(set(map(compute_function_key, functions))) == len(functions)


def test_literal_stays_text_in_the_c():
    literal = '"); abort(); /* \\ ??/ \n é {0}'
    namespace = {}
    exec(compile(f"f = lambda s: s + {literal!r}", 'a"\nb.py', "exec"), namespace)
    check_function(namespace["f"], ["x"])


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.table.update(b=[2]),
        lambda state: state.table["a"].append(2),
        lambda state: state.table["a"].__setitem__(0, 1.0),
        lambda state: state.words.add("b"),
        lambda state: state.weights.fill(2),
        lambda state: setattr(state, "offset", 2),
    ],
)
def test_snapshot_detects_and_undoes_a_change(change):
    state = types.SimpleNamespace(table={"a": [1]}, words={"a"}, weights=np.ones(2), offset=1)
    expected = repr(state)

    def read_state(key):
        return state.table[key], key in state.words, state.weights[len(key)], state.offset

    snapshot = translate_for_kinds(read_state, "str").snapshot
    assert not snapshot.has_changed()
    change(state)
    assert snapshot.has_changed()
    snapshot.restore_values()
    assert repr(state) == expected
    assert not snapshot.has_changed()


def test_snapshot_detects_a_rebound_cell_and_a_shadowed_builtin(monkeypatch):
    offset = 1
    snapshot = translate_for_kinds(lambda number: abs(number) + offset).snapshot
    monkeypatch.setitem(globals(), "abs", float)
    assert snapshot.has_changed()
    monkeypatch.undo()
    offset = 2
    assert snapshot.has_changed()


def count_calls(number):
    global call_count
    if number < 0:
        call_count += 1
    return number


def remember_number(number):
    if number < 0:
        SEEN.append(number)
    return number


def print_number(number):
    if number is None:
        return None
    print(number)
    return number


@pytest.mark.parametrize(
    ("function", "line_offset", "reason"),
    [
        (count_calls, 3, "the assignment to `call_count` outlives the call"),
        (remember_number, 2, "`append` changes a captured object"),
        (print_number, 3, "the call of `print` is not supported"),
        (lambda number: number + random.random(), 0, "the method `random` of a `Random` object"),
        (lambda number: number + "a", 0, r"`operator.add` fails for \(int, char\)"),
        (lambda number: complex(number), 0, "the call of `complex`"),
    ],
)
def test_refusal_gives_the_line_and_the_reason(function, line_offset, reason):
    with pytest.raises(UnsupportedFunctionError, match=reason) as error:
        translate_for_kinds(function)
    assert error.value.site[:2] == (__file__, function.__code__.co_firstlineno + line_offset)


def test_cached_and_patched_functions_are_not_taken_for_the_originals():
    cached = functools.cache(lambda number: number)
    with pytest.raises(UnsupportedFunctionError):
        translate_for_kinds(lambda number: cached(number))
    with mock.patch("math.sqrt", lambda number: -1):
        check_function(lambda number: math.sqrt(number), [4])


def test_a_jobs_own_module_is_not_taken_for_the_standard_one(monkeypatch, tmp_path):
    module = types.ModuleType("statistics")
    module.__file__ = str(tmp_path / "statistics.py")
    exec("def fmean(numbers): return -1", vars(module))
    monkeypatch.setitem(sys.modules, "statistics", module)
    _index_library.cache_clear()
    check_function(lambda number: module.fmean([number]), [4])
    monkeypatch.undo()
    _index_library.cache_clear()


def test_side_effect_on_a_rare_path_falls_back():
    def log_negative(number):
        if number < 0:
            print(number)
        return number

    assert check_function(log_negative, [1, 2, -1], ["UNSUPPORTED"]).total() == 1


def test_change_that_inference_cannot_see_falls_back_before_it_happens():
    groups, shared = defaultdict(list, a=[1]), [0]

    def append_item(key):
        target = shared if key == "shared" else list(groups[key])
        target.append(key)
        return len(target)

    assert check_function(append_item, ["a", "b", "shared"], ["MUTATION"]).total() == 2


def test_exponential_inlining_is_refused():
    namespace = {"f0": abs}
    for depth in range(20):
        exec(f"def f{depth + 1}(x): return f{depth}(f{depth}(x))", namespace)
    with pytest.raises(UnsupportedFunctionError, match="over 40,000 instructions"):
        translate_for_kinds(namespace["f20"])


def count_down(number):
    return 1 // number if number < 1 else count_down(number - 1)


def sum_caught(number):
    try:
        inner = count_down(number)
    except ZeroDivisionError:
        inner = 1
    return inner + sum_caught(number - 1) if number else 0


def test_recursion_falls_back_where_the_stack_would_be_wrong_or_too_deep():
    assert check_function(sum_caught, [0, 3], ["UNSUPPORTED"]).total() == 1
    assert check_function(count_down, [-1, 0, 5000], ["EXCEPTION", "RECURSION"])["RECURSION"] == 1


def test_decimal_context_is_part_of_the_snapshot():
    snapshot = translate_for_kinds(lambda number: decimal.Decimal(number) / 3).snapshot
    with decimal.localcontext(prec=5):
        assert snapshot.has_changed()
        with pytest.raises(UnsupportedFunctionError, match="decimal context"):
            translate_for_kinds(lambda number: decimal.Decimal(number) / 3)
