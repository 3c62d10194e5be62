"""What the compiler assumes of every library entry holds for its C definition and for CPython."""

import random
import warnings

import pytest

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.constants import find_kind
from iodc_spark.codegen.frontend.python.entry_calls import format_declaration
from iodc_spark.codegen.frontend.python.library.registry import (
    UnsupportedConstantError,
    load_library,
)
from iodc_spark.codegen.frontend.python.overloads import resolve_operation
from tests.python.fuzzing.library_calls import (
    draw_argument_types,
    format_call,
    has_comparable_result,
    list_public_entries,
)
from tests.python.fuzzing.samples import draw_sample, evaluate_sample
from tests.python.runtime import test_arrays  # noqa: F401 (it registers describers)
from tests.python.runtime.harness import NATIVE_DIRECTORY, Fallback, check_entry, run_compiler


def test_prototypes_match_definitions(tmp_path):
    entries = [entry for overloads in load_library().entries.values() for entry in overloads]
    declarations = dict.fromkeys(map(format_declaration, entries))
    prototypes = [line for line in declarations if line.endswith(";")]
    # After the file, so that its feature macros precede every header.
    (header := tmp_path / "prototypes.h").write_text("\n".join(prototypes))
    units = []
    for source in sorted(NATIVE_DIRECTORY.glob("python/*.c")):
        units.append(tmp_path / source.name)
        lines = (source, "iodc_python/operators.h", header)
        units[-1].write_text("".join(f'#include "{path}"\n' for path in lines))
    include_option = f"-I{NATIVE_DIRECTORY / 'include'}"
    run_compiler(["-std=gnu11", "-fsyntax-only", include_option, *map(str, units)])


def is_type_error_assumed(name, arguments, keywords):
    kinds = [find_kind(evaluate_sample(text)) for text in [*arguments, *keywords.values()]]
    if None in kinds:
        return False
    dispatch = resolve_operation(name, tuple(keywords), None, tuple(map(vt.get_mask, kinds)))
    return [case.exception for case in dispatch.cases] == ["PY_TYPE_ERROR"]


def list_calls_with_none(rng, name, entry):
    """Yields calls of `entry` with None for each argument in turn, if assumed to be rejected."""
    positional, named = draw_argument_types(rng, name, entry, 0)
    texts = [f"({draw_sample(rng, each, 0.5)})" for each in [*positional, *named.values()]]
    for index in range(name[0] in ".@", len(texts)):
        changed = [*texts[:index], "None", *texts[index + 1 :]]
        arguments = changed[: len(positional)]
        keywords = dict(zip(named, changed[len(positional) :], strict=True))
        if is_type_error_assumed(name, arguments, keywords):
            yield format_call(name, arguments, keywords)


@pytest.mark.parametrize("repeat_count", [3, pytest.param(150, marks=pytest.mark.slow)])
def test_none_raises_type_error_where_assumed(repeat_count):
    rng, counterexamples, call_count = random.Random(0), {}, 0
    calls = (
        (entry, call)
        for name, entries in list_public_entries().items()
        for entry in entries * (repeat_count if "operator." not in name else repeat_count // 3)
        for call in list_calls_with_none(rng, name, entry)
    )
    with warnings.catch_warnings(action="ignore"):
        for entry, call in calls:
            call_count += 1
            try:
                outcome = repr(evaluate_sample(call))
            except TypeError:
                continue
            except Exception as error:
                outcome = repr(error)
            counterexamples[entry.text] = f"{entry.text}\n  {call} gives {outcome:.80}"
    assert call_count > 1000
    assert not counterexamples, "\n".join(["set rejects_none=False:", *counterexamples.values()])


def list_mismatches(rng, name, entry, call_count):
    """Yields the generated calls of `entry` whose native outcome is not CPython's."""
    for _ in range(call_count):
        positional, named = draw_argument_types(rng, name, entry, 0.1)
        texts = [f"({draw_sample(rng, each, 0.4)})" for each in [*positional, *named.values()]]
        values = list(map(evaluate_sample, texts))
        keywords = dict(zip(named, values[len(positional) :], strict=True))
        try:
            check_entry(name, *values[: len(positional)], may_fall_back=True, **keywords)
        except UnsupportedConstantError, Fallback:  # a set may have no known order to describe
            pass
        except AssertionError as error:
            yield f"{entry.text}\n  {texts} {list(named)}: {error}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("call_count", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_entries_match_cpython_on_generated_arguments(call_count):
    rng = random.Random(0)
    mismatches = [
        next(list_mismatches(rng, name, entry, call_count), None)
        for name, entries in list_public_entries().items()
        for entry in entries
        if has_comparable_result(name, entry) and name != "getslice"
    ]
    assert not any(mismatches), "\n".join(filter(None, mismatches))
