"""The batch loop of a Python function, and its kernel in the builder and in trials."""

import random

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import types as T

from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from iodc_spark.model.combination import COMPILER, LANES, LEVEL, SPECIALIZATION, Combination
from iodc_spark.model.kernel_spec import Buffers
from iodc_spark.model.layout import Form, Parameter, Role, Slot
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.model.settings import read_settings
from iodc_spark.model.udf_status import SITE_SHIFT, RowStatus
from iodc_spark.toolchain import python_runtime
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.call_frame import CallFrame, create_initial_states
from iodc_spark.worker.native import DONE
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.target import TrialError
from iodc_spark.worker.tuning.trial_runner import run_trial
from iodc_spark.worker.udf.edge_records import create_edge_records
from iodc_spark.worker.udf.native_function import create_native_function
from tests.python.columns.support import (
    create_c_function,
    create_random_column,
    create_random_type,
    load_baseline,
    run_function,
    to_field,
)
from tests.support import get_host

INTEGER, TEXT = pa.field("x", pa.int64()), pa.field("text", pa.string())
COUNTS = Slot(Parameter("counts", "int64_t", pointer=True), Role.STATE, Form.ARRAY, merge="sum")
STATES = {"counts": (COUNTS, Buffers(np.zeros(2, np.int64), length=2))}
COUNT_BODY = """
    py_set_array_item(cx, a1, 0, py_make_int(py_get_array_item(cx, a1, 0).integer + a0.integer));
    if (a0.integer < 0) py_fall_back(cx, PY_FALLBACK_EXCEPTION);
    return a0;"""


def create_counter(body=COUNT_BODY):
    return create_c_function(body, [INTEGER], None, states=STATES)


def create_target(function, columns):
    spec, batch = function.spec, function.create_batch(columns)
    builder = KernelBuilder(get_host(), spec.source, spec.layout)
    return KernelTarget(builder, spec, read_settings(), batch, {}, 1e-7, np.random.default_rng(0))


def test_a_translated_function_gets_columns_keywords_and_bound_values():
    def scale_row(row, *, suffix, count):
        return {"name": row.name + suffix, "values": [value * count for value in row.values]}

    field = to_field(T.StructType().add("name", "string").add("values", T.ArrayType(T.LongType())))
    function = create_native_function(
        "f",
        scale_row,
        [field, INTEGER],
        field,
        keywords=["count"],
        bound={"suffix": "!"},
        key="key",
    )
    rows = pa.array([("é", [1, 2]), None, ("b", [None])], field.type)
    actual, statuses = run_function(function, [rows, pa.array([3, 3, 3])])
    assert actual.to_pylist() == [{"name": "é!", "values": [3, 6]}, None, None]
    assert (statuses & 255).tolist() == [0, RowStatus.EXCEPTION, RowStatus.EXCEPTION]


def test_a_translated_reduce_updates_its_state():
    def count_parity(value, counts):
        counts[value % 2] += 1

    function = create_native_function("f", count_parity, [INTEGER], None, states=STATES, key="key")
    batch = function.create_batch([pa.array([1, 2, 3])])
    frame = CallFrame(function.spec, batch.inputs, 3)
    assert load_baseline(function).call_entry(frame.c_frame, 0, 3).status == DONE
    assert frame.take_outputs()["counts"].values.tolist() == [1, 2]


def test_a_column_that_is_not_modeled_leaves_the_function_to_the_interpreter():
    with pytest.raises(UnsupportedFunctionError, match="the type halffloat is not supported"):
        create_native_function("f", lambda x: x, [pa.field("x", pa.float16())], TEXT, key="key")


def test_a_fallback_has_its_site_and_leaves_no_output():
    row_type = T.StructType().add("words", T.ArrayType(T.StringType())).add("n", "byte")
    body = """
        cx->site = 5;
        if (a0.integer == 1) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
        return cx->constants[a0.integer];"""
    constants = [(["a"], 1), None, (["partial"], 300), (["b", "c"], 2)]
    function = create_c_function(body, [INTEGER], to_field(row_type), constants)
    actual, statuses = run_function(function, [pa.array([2, 0, 1, 2, 3, 2])])
    overflow, result = RowStatus.OVERFLOW | 5 << SITE_SHIFT, RowStatus.RESULT
    assert statuses.tolist() == [result, 0, overflow, result, 0, result]
    assert actual.null_count == 4
    assert actual.field("words").values.to_pylist() == ["a", "b", "c"]


def test_refreshed_constants_need_no_new_build():
    constants = ["old"]
    function = create_c_function("return cx->constants[0];", [], TEXT, constants)
    library, old_spec = load_baseline(function), function.spec
    assert not function.refresh_constants()
    constants[0] = "new"
    assert function.refresh_constants()
    assert function.spec.key == "key" and function.spec.binding_id != old_spec.binding_id
    assert run_function(function, [pa.nulls(2)], library)[0].to_pylist() == ["new", "new"]


@pytest.mark.slow
def test_rows_fall_back_once_a_result_buffer_has_a_gibibyte():
    function = create_c_function("return cx->constants[0];", [], TEXT, ["x" * (1 << 20)])
    _, statuses = run_function(function, [pa.nulls(1026)])
    assert statuses.tolist() == [0] * 1024 + [RowStatus.MEMORY] * 2


def test_a_reduce_reverts_a_fallback_and_skips_the_later_rows():
    function = create_counter()
    spec, library = function.spec, load_baseline(function)
    batch, states = (
        function.create_batch([pa.array([1, 2, 4, -8, 16, 32])]),
        create_initial_states(spec, 2),
    )
    frame = CallFrame(spec, batch.inputs, 6, states, np.array([0, 1, 0, 1, 0, 1]))
    assert library.call_entry(frame.c_frame, 0, 6, rows_per_step=5).status == DONE
    column, statuses = function.read_results(batch, frame)
    assert column is None
    assert statuses.tolist() == [0, 0, 0, RowStatus.EXCEPTION, *[RowStatus.SKIPPED] * 2]
    assert states["counts"].tolist() == [[5, 0], [2, 0]]

    frame = CallFrame(spec, {}, 2, states, np.array([0, 0]))
    assert library.call_entry(frame.c_frame, 0, 2, entry="merge").status == DONE
    assert states["counts"][0].tolist() == [7, 0]


def test_a_trial_times_and_verifies_a_tuned_build():
    field = to_field(T.ArrayType(T.StringType()))
    function = create_c_function("return a0;", [field], field)
    target = create_target(function, [pa.array([["a", None, "é"], None, []] * 2000)[1:]])
    assert SPECIALIZATION in target.space.parameters and LANES not in target.space.parameters
    assert not target.space.allows_regions
    choices = {COMPILER: list(get_host().compilers)[-1], LEVEL: "O1", SPECIALIZATION: "on"}
    choices = dict(target.space.normalize_choices(choices))
    result = run_trial(target, TrialRequest("trial", choices, {}, must_verify=True))
    assert result.verdict in (Verdict.TIMED, Verdict.INCONCLUSIVE), result.detail


# Only a build with -Os defines this macro.
DIFFERENCE = """
#ifdef __OPTIMIZE_SIZE__
    if (a0.integer == 77) a0.integer++;
#endif
"""


@pytest.mark.parametrize("is_reduce", [False, True])
def test_synthetic_records_find_a_difference_at_a_literal(is_reduce):
    function = (
        create_counter(DIFFERENCE + COUNT_BODY)
        if is_reduce
        else create_c_function(f"{DIFFERENCE} return a0;", [INTEGER], INTEGER)
    )
    columns = [pa.array([1000, 2000] * 50)]
    target, combination = create_target(function, columns), Combination({LEVEL: "Os"})
    target.check_outputs(combination)
    with pytest.raises(TrialError, match="on synthetic records"):
        target.check_synthetic_records(function.create_batch(columns), combination)


@pytest.mark.parametrize("seed", range(25))
def test_edge_records_have_the_types_of_the_sample(seed):
    rng = random.Random(seed)
    fields = [(each := create_random_type(rng, depth), to_field(each)) for depth in (0, 1, 3)]
    columns = [create_random_column(rng, each, field.type, seed) for each, field in fields]
    records = create_edge_records(
        columns, ["\ud800", b"\xff", 10**400, 2.5], np.random.default_rng(seed), 60
    )
    assert [(each.type, len(each)) for each in records] == [(each.type, 60) for each in columns]
    for column in records:
        column.validate(full=True)


def test_edge_records_have_the_literals_of_the_function():
    limits = {"captured": 1}
    function = create_native_function(
        "f", lambda text: text == "own" or text in limits, [TEXT], TEXT, key="key"
    )
    literals = function.literals
    [column] = create_edge_records([pa.array(["sample"])], literals, np.random.default_rng(0))
    assert {"own", "captured", "", None} <= set(column.to_pylist())


def test_the_name_of_the_runtime_library_depends_only_on_its_own_sources():
    files = {"python/a.c": b"1", "include/iodc_python/a.h": b"2", "guard.c": b"3"}
    name = python_runtime.get_library_name(files)
    is_renamed = [python_runtime.get_library_name(files | {path: b""}) != name for path in files]
    assert is_renamed == [True, True, False]
