"""The front end's passes, each on a small function and without a C compiler."""

import pytest

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Return, Value, list_blocks
from iodc_spark.codegen.frontend.python.inference import TypeInference
from iodc_spark.codegen.frontend.python.integer_widths import choose_integer_widths
from iodc_spark.codegen.frontend.python.lowering.context import Lowering
from iodc_spark.codegen.frontend.python.lowering.driver import lower_call
from iodc_spark.codegen.frontend.python.overloads import resolve_operation
from iodc_spark.codegen.frontend.python.pipeline import translate_function
from iodc_spark.codegen.frontend.python.simplification import simplify_graph
from iodc_spark.model.udf_status import FallbackSite


def parse_types(*kinds):
    return [vt.Type(vt.get_mask(each)) for each in kinds]


def lower_function(function, *kinds):
    lowering = Lowering(FallbackSite("", 0, ""))
    lowering.entry.parameters = list(map(Value, parse_types(*kinds)))
    lower_call(lowering, lowering.capture.convert_object(function), lowering.entry.parameters, {})
    simplify_graph(lowering.entry)
    return lowering.entry


def list_operations(entry):
    return [operation.name for block in list_blocks(entry) for operation in block.body]


def infer_result(function, *kinds):
    inference = TypeInference(lower_function(function, *kinds), [])
    ends = inference.terminator_types.items()
    return str(vt.join_types(types[0] for block, types in ends if type(block.terminator) is Return))


def test_generators_and_their_tuples_leave_one_plain_loop():
    def count_matches(a, b):
        return [x == y for _, (x, y) in enumerate(zip(a, b, strict=False))]

    names = list_operations(lower_function(count_matches, "str", "str"))
    assert (names.count("operator.eq"), names.count("get_current_item")) == (1, 2)
    assert "build_tuple" not in names


def test_constants_are_folded_across_branches():
    def search_text(text):
        import re

        pattern = "a+" + "b"
        if not text:
            return None
        return re.compile(pattern).search(text)

    assert "re.compile" not in list_operations(lower_function(search_text, "str"))


def test_only_a_display_that_is_never_changed_becomes_a_constant():
    def look_up(key):
        fixed, changed = {"a": 1, "b": 2}, {"c": 3}
        changed[key] = fixed[key]
        return changed

    constants = translate_function(look_up, parse_types("str")).function.constants
    assert [constant.value for constant in constants] == [{"a": 1, "b": 2}]


def test_a_long_display_becomes_one_constant():
    table = {f"key {index}": [index] for index in range(50)}
    function = eval(f"lambda key: {table}[key][0]")
    constants = translate_function(function, parse_types("str")).function.constants
    assert [constant.value for constant in constants] == [table]


@pytest.mark.parametrize(
    ("function", "kinds", "expected"),
    [
        (lambda x: x + 1, "int None", "int"),
        (lambda x: 0 if x is None else x, "int None", "int"),
        (lambda x: x or "none", "str None", "str"),
        (lambda x: x if isinstance(x, float) else None, "int float str", "None | float"),
        (lambda x: max(x, 1.0), "int", "int | float"),
        (lambda x: [len(word) for word in x.split()][0], "str", "int"),  # noqa: RUF015
        (lambda x: (x, 1.5)[len(x) > 1], "str", "float | str"),
        (lambda x: x[0], "str", "char"),
        (lambda x: x.missing, "str", "never"),
    ],
)
def test_result_type(function, kinds, expected):
    assert infer_result(function, kinds) == expected


def test_overloads_cover_nullable_operands_without_a_spurious_float():
    nullable_int = vt.get_mask("int None")
    dispatch = resolve_operation("operator.add", (), None, (nullable_int, nullable_int))
    assert [case.masks for case in dispatch.calls] == [(vt.INT, vt.INT)]
    assert {case.exception for case in dispatch.cases[1:]} == {"PY_TYPE_ERROR"}
    assert dispatch.is_exhaustive


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (a * b + 1) & 0xFFFF, "wrapping_mul"),
        (lambda a, b: a * b % 2**64, "wrapping_mul"),
        (lambda a, b: (a * b + 1) % 1_000_003, "wide_mul"),
        (lambda a, b: a * b & -2, "wide_mul"),
        (lambda a, b: ((product := a * b) & 0xFFFF) + product, "operator.mul"),
        (lambda a, b: (1 << a * b) & 0xFFFF, "operator.mul"),
    ],
)
def test_width_of_a_product(function, expected):
    entry = lower_function(function, "int", "int")
    choose_integer_widths(TypeInference(entry, []))
    assert [name for name in list_operations(entry) if name.endswith("mul")] == [expected]
