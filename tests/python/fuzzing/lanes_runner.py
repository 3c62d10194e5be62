"""Runs cases through Arrow in their lanes forms, and compares the results with CPython's.

A vectorized build takes about a second. So most forms run as plain C, with `single_lane.h`.
"""

import ctypes
import random
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.python.columns.kernel import CONSTANTS, STATUS
from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from iodc_spark.model.kernel_spec import PYTHON_LANES_FUNCTION, PYTHON_UNIT
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import KernelLibrary, ffi
from iodc_spark.worker.udf.native_function import create_native_function
from tests.python.columns.support import run_function
from tests.python.fuzzing.runner import (
    ReferenceTimeout,
    Report,
    call_with_timeout,
    compile_batch,
    evaluate_rows,
    run_isolated,
)
from tests.python.fuzzing.samples import define_function
from tests.python.runtime.harness import load_c_source
from tests.support import get_host

_ARROW_TYPES = {
    "bool": pa.bool_(),
    "small": pa.int32(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "ints": pa.list_(pa.int64()),
    "floats": pa.list_(pa.float64()),
}
_NO_RESULT = object()  # of a row that is left to the scalar loop or the interpreter
_FORM_TEMPLATE = """
{form}
void call_{seed}(form_result *result) {{ form_{seed}({arguments}); }}
"""
_FORM_OPTIONS = ("-O0", "-Dalways_inline=unused", "-g0", "-fno-builtin")


class _FormResult(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_int64),
        ("values", ctypes.c_int64 * 1024),
        ("validity", ctypes.c_bool * 1024),
        ("status", ctypes.c_uint32),
    )


def check_lanes_batch(cases, is_vectorized):
    """Returns the report for `cases`, a dict by seed."""
    report, functions = Report(), {}
    with report.measure_stage("translation"):
        for seed, case in cases.items():
            try:
                functions[seed] = _translate_case(seed, case)
            except UnsupportedFunctionError:
                report.counts["refused functions"] += 1
            except Exception:
                report.record_failure(seed, case, traceback.format_exc(-4))
    for seed in list(functions):
        if _emit_form(seed, functions[seed]):
            report.counts.update(functions=1, rows=len(cases[seed].rows))
        else:
            report.counts["functions without a lanes form"] += 1
            del functions[seed]
    with report.measure_stage("compilation"):
        if is_vectorized:
            report.counts["vectorized functions"] += len(functions)
            runners = {}
            for seed, function in functions.items():
                runners |= compile_batch(_build_vectorized, {seed: function}, cases, report)
        else:
            runners = compile_batch(_compile_forms, functions, cases, report)

    def check_seed(seed):
        return _compare_rows(seed, cases[seed], runners[seed])

    with report.measure_stage("execution"):
        run_isolated(check_seed, {seed: cases[seed] for seed in runners}, report)
    return report


def _translate_case(seed, case):
    fields = [pa.field("column", _ARROW_TYPES[name]) for name in case.parameter_types]
    result_field = pa.field("result", _ARROW_TYPES[case.result_type])
    function = define_function(case.source)
    return create_native_function("udf", function, fields, result_field, key=f"fuzz-{seed}")


def _choose_bit_count(seed):
    return random.Random(seed).choice(["32", "64"])


def _emit_form(seed, function):
    """Returns the C of the lanes form, or None."""
    form = function.spec.source.lanes_form
    try:
        return form and form.emit_source(int(_choose_bit_count(seed)))
    except VectorizationError:
        return None


def _build_vectorized(functions):
    """Returns a function that runs a lanes build, whose choices depend on the seed."""
    ((seed, function),) = functions.items()
    rng, host, source = random.Random(-seed), get_host(), function.spec.source
    # In most builds the scalar loop falls back at once, so that each result comes from a lane.
    if rng.random() < 0.85:
        label, statement = b"\nblock_0:", b" py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);"
        assert label in source.files[PYTHON_UNIT]
        text = source.files[PYTHON_UNIT].replace(label, label + statement)
        source = replace(source, files={**source.files, PYTHON_UNIT: text})
    builder = KernelBuilder(host, source, function.spec.layout)
    choices = {
        "compiler": rng.choice(list(host.compilers)),
        "target": "native",
        "lanes": rng.choice(["8", "8", "16"]),
        "lanes:integers": _choose_bit_count(seed),
    }
    options = rng.choice([(), ("-O1",), ("-O1",)])
    build = builder.build_library(builder.space.normalize_choices(choices), extra_options=options)
    library = KernelLibrary(host, build.path)

    def run_build(columns, result_type):
        array, statuses = run_function(function, columns, library)
        pairs = zip(array.to_pylist(), statuses, strict=True)
        return [_NO_RESULT if status > RowStatus.NULL else value for value, status in pairs]

    return [run_build]


def _format_argument(name, layout):
    if name == CONSTANTS:
        return f"slots[{[slot.name for slot in layout.slots].index(name)}].values"
    if name == STATUS:
        return "&result->status"
    if not name.startswith("iodc_result"):
        return "0"  # a form reads its columns through `slots`
    member = {"len": "size", "validity": "validity"}.get(name.rpartition("_")[2], "values")
    return f"(void *)&result->{member}"


def _compile_forms(functions):
    """Returns a function for each lanes form, which runs it on one row at a time."""
    parts = [Path(__file__).with_name("single_lane.h").read_text()]
    for seed, function in functions.items():
        layout, form = function.spec.layout, _emit_form(seed, function)
        arguments = (_format_argument(each.name, layout) for each in layout.signature.parameters)
        parts.append(
            _FORM_TEMPLATE.format(
                form=form.replace(PYTHON_LANES_FUNCTION, f"form_{seed}"),
                seed=seed,
                arguments=", ".join(arguments),
            )
        )
    library = load_c_source("\n".join(parts), *_FORM_OPTIONS)
    library.run_form.restype = ctypes.c_bool
    return [partial(_run_form, library, seed, function) for seed, function in functions.items()]


def _run_form(library, seed, function, columns, result_type):
    batch, result = function.create_batch(columns), _FormResult()
    frame = CallFrame(function.spec, batch.inputs, batch.row_count)
    address = ctypes.c_void_p(int(ffi.cast("intptr_t", frame.c_frame)))
    run_row = partial(library.run_form, library[f"call_{seed}"], address)
    return [
        _read_result(result, result_type)
        if run_row(ctypes.c_int64(row), ctypes.byref(result))
        else _NO_RESULT
        for row in range(batch.row_count)
    ]


def _read_result(result, result_type):
    data = memoryview(result.values).cast("B")
    if result.status == RowStatus.NULL:
        return None
    if result_type == "str":
        return bytes(data[: result.size]).decode()
    items = data.cast({"bool": "?", "int": "q", "float": "d"}[result_type.removesuffix("s")])
    if not result_type.endswith("s"):
        return items[0]
    return [items[index] if result.validity[index] else None for index in range(result.size)]


def _compare_rows(seed, case, run_columns):
    report, function, rows = Report(), define_function(case.source), evaluate_rows(case)
    types = [_ARROW_TYPES[name] for name in case.parameter_types]
    results = run_columns(
        list(map(pa.array, zip(*rows, strict=True), types, strict=True)), case.result_type
    )
    for texts, row, actual in zip(case.rows, rows, results, strict=True):
        if actual is _NO_RESULT:
            continue
        report.counts["native rows"] += 1
        try:
            expected = call_with_timeout(function, *row)
            if repr(actual) != repr(expected):  # a column of floats also accepts an int
                expected = pa.scalar(expected, _ARROW_TYPES[case.result_type]).as_py()
        except ReferenceTimeout:
            report.counts["CPython timeouts"] += 1
            break
        except Exception as error:
            expected = error
        if repr(actual) != repr(expected):
            call = f"udf({', '.join(texts)}) with {_choose_bit_count(seed)}-bit integers"
            problem = f"{call}\n  native:  {actual!r:.600}\n  CPython: {expected!r:.600}"
            report.record_failure(seed, case, problem)
            break
    return report
