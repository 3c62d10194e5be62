"""Lowering from C to the IR, with no compiler and no back end."""

import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import calls
from iodc_spark.codegen.frontend.c.context import LoweringContext, RValue
from iodc_spark.codegen.ir_builder import IRBuilder


def lower_function(body: str, declarations: str = "", *other_files: str) -> ir.KernelFunction:
    """Returns the IR of `int f(int x) { body }`, which is in line 2 of f.c."""
    text = f'# 1 "f.c"\n{declarations}\nint f(int x) {{ {body} }}'
    context = LoweringContext([text, *other_files], "f.c:2", is_gcc=False)
    argument = RValue(ir.Var(ir.I32, "x"), ir.I32)
    calls.inline_function(context, context.main_unit.find_declaration("f"), [argument])
    return context.builder.function


def find_statements[T](function: ir.KernelFunction, statement_type: type[T]) -> list[T]:
    return [node for node in ir.walk_statements(function.body) if isinstance(node, statement_type)]


def list_assigned_constants(function: ir.KernelFunction) -> list[int]:
    values = [assignment.value for assignment in find_statements(function, ir.Assign)]
    return [value.value for value in values if isinstance(value, ir.Const)]


@pytest.mark.parametrize(
    ("body", "declarations", "expected"),
    [
        ("return sizeof(struct { char c; double d; });", "", 16),
        ("return B * scale;", "enum { A = 4, B }; static const int scale = 3;", 15),
        ("int k = 1; { int k = 2; } return k;", "", 1),
        ("return -1 < 0u;", "", 0),
    ],
)
def test_constant_result_is_folded(body, declarations, expected):
    assert list_assigned_constants(lower_function(body, declarations)) == [expected]


def test_inlined_callee_does_not_see_the_callers_locals():
    function = lower_function("int k = 1; return g();", "enum { k = 7 }; int g() { return k; }")
    assert list_assigned_constants(function) == [7]


def test_function_from_another_file_is_inlined():
    function = lower_function("return g();", "int g(void);", "int g(void) { return 9; }")
    assert list_assigned_constants(function) == [9]


def test_division_is_checked_unless_the_divisor_is_a_positive_constant():
    assert len(find_statements(lower_function("return 100 / x;"), ir.Check)) == 1
    assert find_statements(lower_function("return x / 100;"), ir.Check) == []


def test_recursive_callee_is_scalarized():
    function = lower_function("return g(x);", "int g(int n) { return n ? g(n - 1) : 0; }")
    assert [call.function for call in find_statements(function, ir.Call)] == ["g"]


def test_unsupported_branch_becomes_a_scalar_fallback():
    (fallback,) = find_statements(lower_function("if (x) rand(); return x;"), ir.ScalarFallback)
    assert fallback.reason == "f.c:2: `rand` may have side effects"


def test_unsupported_statement_is_reported_with_its_location():
    with pytest.raises(VectorizationError, match=r"^f\.c:2: `rand` may have side effects"):
        lower_function("return rand();")


def test_generated_names_skip_reserved_suffixes():
    builder = IRBuilder("f.c:1", {"_2"})
    assert [builder.create_name("t") for _ in range(2)] == ["t_1", "t_3"]
