"""Lowering of the constructs that are common in third-party C."""

import pytest

from iodc_spark.codegen import exports, ir
from iodc_spark.codegen.errors import VectorizationError
from tests.frontend.test_lowering import find_statements, lower_function


@pytest.mark.parametrize("use", ["t[x & 1]++", "*&t[0] = x", "memset(t, x, 1)", "*t = x"])
def test_a_static_local_that_may_be_written_is_not_a_constant(use):
    assert lower_function(f"static int t[2]; if (x) {use}; return t[0];").fallback_error


def test_a_static_local_that_is_only_read_is_a_constant():
    assert not lower_function("static int t[2] = {1}; return t[x] + sizeof t;").fallback_error


@pytest.mark.parametrize(
    "body",
    [
        'if (x >= 0) return x; fprintf(stderr, "negative: %d", x); exit(1);',
        'x >= 0 || perror("negative"); return x;',
        "switch (x) { case 1: return 2; case 7: return rand(); } return x;",
        "if (x < 100) return abs(x); return rand();",
    ],
)
def test_an_unsupported_rare_path_is_a_fallback(body):
    assert find_statements(lower_function(body), ir.ScalarFallback)


@pytest.mark.parametrize(
    "body",
    [
        "if (x < 0) return 0; return rand();",
        "switch (x) { case 1: rand(); int k; case 2: k = 1; } return x;",
    ],
)
def test_an_unsupported_main_path_is_refused(body):
    with pytest.raises(VectorizationError):
        lower_function(body, "int k;")


def test_a_helper_that_cannot_be_scalarized_keeps_its_supported_branches():
    helper = "int *g(int *p) { if (*p < 0) { __int128 wide = *p; } return p; }"
    assert find_statements(lower_function("return *g(&x);", helper), ir.ScalarFallback)


def test_a_null_test_of_a_local_address_is_folded():
    function = lower_function("g(&x); return x;", "void g(int *p) { if (!p) rand(); }")
    assert not find_statements(function, ir.If)


def test_many_math_calls_do_not_exceed_the_inlining_limit():
    function = lower_function(f"return {' + '.join(['fmod(x, 3)'] * 700)};")
    assert len(find_statements(function, ir.Call)) == 700


def test_another_files_static_is_exported_by_that_file():
    other_file = "static int t[2]; int g(int x) { return t[x]; }"
    code = "\n".join(lower_function("return g(x);", "int g(int);", other_file).table_definitions)
    assert "&t;" in exports.emit_export_definitions(code, 1)
    assert not exports.emit_export_definitions(code, 2)
