"""Translates cases, compiles them in batches, and compares native results with CPython's."""

import ast
import os
import pickle
import random
import signal
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from tests.python.differential import compile_translations, translate_for_rows
from tests.python.fuzzing.samples import define_function, evaluate_sample
from tests.python.runtime import test_arrays  # noqa: F401 (it registers describers)
from tests.python.runtime.harness import (
    EXCEPTIONS,
    Fallback,
    NativeValue,
    Session,
    describe_object,
    load_c_source,
)

_TIMEOUT_SECONDS = 20  # of CPU time, for one function
_REFERENCE_TIMEOUT_SECONDS = 1  # for one row
_CYCLIC_RESULT = "a container that contains itself"
_ARENA_SIZE = 1 << 20
_MEMORY_SOURCE = f"""
#include <iodc_python.h>
#include <stdlib.h>
#include <string.h>
/* Starts a row in an arena that ends with a heap block, so that the sanitizer sees an overrun.
   Its contents are not zero, so that a read of uninitialized memory changes the result. */
py_value begin_row(py_context *cx, py_value *size) {{
    static uint8_t *block;
    if (!block) block = malloc({_ARENA_SIZE} + PY_SLACK);
    cx->limit = block + {_ARENA_SIZE}, cx->arena = cx->limit - size->integer;
    memset(cx->arena, 0xA5, size->integer < 8192 ? size->integer : 8192);
    py_begin_row(cx);
    return *size;
}}
/* Moves each string in `value` to a heap block of its exact size. */
py_value move_strings(py_context *cx, py_value *value) {{
    int64_t size = py_get_size(*value);
    if (py_is(*value, PY_STR) || py_is(*value, PY_BYTES))
        value->object = memcpy(malloc(size), value->bytes, size);
    else if (py_is_any(*value, PY_TUPLES | PY_BIT(PY_LIST))) {{
        py_span span = py_get_items(cx, *value);
        for (int64_t i = 0; i < span.size; i++) move_strings(cx, (py_value *)span.items + i);
    }}
    return *value;
}}
"""


@dataclass
class Report:
    """The outcome of a run."""

    failures: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)  # of functions and of rows, by outcome
    reasons: Counter = field(default_factory=Counter)  # for refusals and fallbacks
    seconds: Counter = field(default_factory=Counter)  # of CPU time, by stage

    @property
    def native_share(self):
        """The share of all rows, those of refused functions included, that ran natively."""
        return self.counts["native rows"] / max(self.counts["rows"], 1)

    def record_failure(self, seed, case, problem):
        self.failures.append(f"# seed {seed}\n{ast.unparse(ast.parse(case.source))}\n{problem}\n")

    def add_report(self, other):
        self.failures += other.failures
        self.counts += other.counts
        self.reasons += other.reasons
        self.seconds += other.seconds

    @contextmanager
    def measure_stage(self, stage):
        start = _read_cpu_seconds()
        yield
        self.seconds[stage] += _read_cpu_seconds() - start


def _read_cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@cache
def _load_memory_functions():
    return load_c_source(_MEMORY_SOURCE)


class ReferenceTimeout(BaseException):
    """The interpreter is too slow, as when it squares an int that native code keeps in 64 bits."""


def _raise_timeout(*_):
    raise ReferenceTimeout


def call_with_timeout(function, *arguments):
    signal.signal(signal.SIGVTALRM, _raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, _REFERENCE_TIMEOUT_SECONDS)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def evaluate_rows(case):
    return [tuple(map(evaluate_sample, row)) for row in case.rows]


def check_batch(cases, options):
    """Returns the report for `cases`, a dict by seed, compiled together with `options`."""
    report, translations = Report(), {}
    with report.measure_stage("translation"):
        for seed, case in cases.items():
            report.counts.update(functions=1, rows=len(case.rows))
            try:
                function = define_function(case.source)
                translations[seed] = translate_for_rows(function, evaluate_rows(case))
            except UnsupportedFunctionError as error:
                report.counts["refused functions"] += 1
                report.reasons[f"refused: {error.reason.partition(' for (')[0]}"] += 1
            except Exception:
                report.record_failure(seed, case, traceback.format_exc(-4))

    def compile_all(units):
        return compile_translations(list(units.values()), *options)

    with report.measure_stage("compilation"):
        _load_memory_functions()
        entry_points = compile_batch(compile_all, translations, cases, report)

    def check_seed(seed):
        return _compare_rows(seed, cases[seed], translations[seed], entry_points[seed])

    with report.measure_stage("execution"):
        run_isolated(check_seed, {seed: cases[seed] for seed in entry_points}, report)
    return report


def compile_batch(compile_all, units, cases, report):
    """Returns the results of `compile_all(units)` by seed. It bisects a batch that fails."""
    try:
        return dict(zip(units, compile_all(units), strict=True))
    except Exception as error:
        items = list(units.items())
        if not items:
            raise
        if len(items) == 1:
            report.record_failure(
                items[0][0], cases[items[0][0]], f"{error!r:.80}\n{error!s:.1500}"
            )
            return {}
    results = compile_batch(compile_all, dict(items[::2]), cases, report)
    return results | compile_batch(compile_all, dict(items[1::2]), cases, report)


def run_isolated(check_seed, cases, report):
    """Adds the report of `check_seed` for each case, from a child process, which may crash."""
    pending = list(cases)
    while pending:
        with tempfile.TemporaryFile(buffering=0) as results:
            if not (process_id := os.fork()):
                try:
                    for seed in pending:
                        signal.setitimer(signal.ITIMER_PROF, _TIMEOUT_SECONDS)
                        results.write(pickle.dumps(check_seed(seed)))
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
            size = results.tell()
            results.seek(0)
            while results.tell() < size:
                report.add_report(pickle.load(results))
                del pending[0]
        if pending:
            seed = pending.pop(0)
            outcome = "timed out" if exit_code == -signal.SIGPROF else f"exited with {exit_code}"
            report.record_failure(seed, cases[seed], f"{outcome} on one of {cases[seed].rows}")


def _compare_rows(seed, case, translation, entry_point):
    report, rng, memory = Report(), random.Random(seed), _load_memory_functions()
    function, rows = define_function(case.source), evaluate_rows(case)
    # The first rows run again in an arena that is likely to fill up.
    sizes = [_ARENA_SIZE] * len(rows) + [8 * rng.randrange(limit) for limit in (16, 80)]
    rows += evaluate_rows(case._replace(rows=case.rows[:2]))
    values = [value for row in rows for value in row]
    session = Session(*values, constants=translation.list_encoded_constants())
    width = len(case.parameter_types)
    for index, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        arguments = session.values[index * width : (index + 1) * width]
        arguments = [session.call_function(memory.move_strings, [each]) for each in arguments]
        session.call_function(memory.begin_row, [(size, 0)])
        try:
            actual = _describe_native_result(session, session.call_function(entry_point, arguments))
        except Fallback as fallback:
            if size == _ARENA_SIZE:
                report.counts[f"{fallback} fallbacks"] += 1
                site = translation.sites[session.get_site()]
                report.reasons[f"{fallback}: {site.operation}"] += 1
            # After another fallback, CPython may need unbounded time or memory.
            if str(fallback) != "EXCEPTION":
                continue
            actual = Exception
        except RecursionError:
            actual = _CYCLIC_RESULT
        except Exception as error:
            actual = f"an invalid result: {error!r}"
        else:
            report.counts["native rows"] += size == _ARENA_SIZE
        try:
            expected = call_with_timeout(function, *row)
        except ReferenceTimeout:
            report.counts["CPython timeouts"] += 1
            break
        except Exception as error:
            expected, is_equal = error, actual is Exception
        else:
            expected = _describe_result(expected, actual)
            is_equal = actual == expected
        if not is_equal:
            texts = ", ".join(case.rows[index % len(case.rows)])
            problem = f"udf({texts})\n  native:  {actual!r:.600}\n  CPython: {expected!r:.600}"
            report.record_failure(seed, case, problem)
            break
    return report


def _describe_native_result(session, value):
    """Describes a caught exception by its class, and by its message if native code knows that."""
    if value.kind != "exception":
        return session.describe_value(value)
    index = value.meta >> 32
    message = value.bits and session.describe_value(NativeValue.from_address(value.bits))
    return "exception", EXCEPTIONS[index] if index < len(EXCEPTIONS) else None, message


def _describe_result(value, actual):
    if isinstance(value, Exception):
        has_message = isinstance(actual, tuple) and actual[-1]
        cls = type(value) if type(value) in EXCEPTIONS else None
        return "exception", cls, describe_object(str(value)) if has_message else 0
    try:
        return describe_object(value)
    except RecursionError:
        return _CYCLIC_RESULT
    except Exception:
        return f"no native form: {value!r}"
