import pytest

from iodc_spark.codegen.frontend.c import libc_model
from iodc_spark.codegen.frontend.c.symbol_index import (
    SymbolIndex,
    find_reachable,
    is_self_contained,
)
from iodc_spark.codegen.frontend.c.translation_unit import TranslationUnit
from iodc_spark.errors import CompileError


def find_mutable_state(*files, imports=()):
    return SymbolIndex(files, imports).find_reachable_symbols(["f"]).mutable_state


def test_traversal_visits_each_node_of_a_cycle_once():
    graph = {1: [2, 2], 2: [1, 3], 3: [], 4: [1]}
    assert sorted(find_reachable([1], graph.__getitem__)) == [1, 2, 3]


def test_only_reachable_writable_variables_are_mutable_state():
    text = """int total; int unused; const int step = 2;
        int add(void) { return total += step; } int f(void) { return add(); }"""
    assert find_mutable_state(text) == {"total"}


def test_static_resolves_in_its_own_file():
    files = (
        "static int count; int g(void); int f(void) { return g(); }",
        "int h(void) { return 0; }",
        "static int count; int g(void) { return count++; }",
    )
    symbols = SymbolIndex(files, ()).find_reachable_symbols(["f"])
    assert symbols.mutable_state == {"2:count"}
    assert symbols.unit_indexes == {0, 2}


@pytest.mark.parametrize(
    ("imports", "is_stateful"),
    [(["log"], False), (["strlen"], False), (["rand"], True), (["log", "__errno_location"], True)],
)
def test_library_call_is_stateful_unless_the_libc_model_says_otherwise(imports, is_stateful):
    text = f"int f(void) {{ return {imports[0]}(); }}"
    assert bool(find_mutable_state(text, imports=imports)) == is_stateful


def test_constructor_is_rejected():
    with pytest.raises(CompileError, match="constructor"):
        find_mutable_state("__attribute__((constructor)) void start(void) {}")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return x ? f(x - 1) : limit;", True),
        ("return sqrt(x);", True),
        ("int total = x; return total;", True),
        ("struct { int total; } s = {.total = x}; return s.total;", True),
        ("{ int total = x; } return total;", False),
        ("return get_total();", False),
        ("static int count; return count++;", False),
        ("return rand();", False),
    ],
)
def test_self_containment_follows_calls_and_scopes(body, expected):
    unit = TranslationUnit(f"""int total; const int limit = 3;
        int get_total(void) {{ return total; }} int f(int x) {{ {body} }}""")
    assert is_self_contained(unit, "f", libc_model.is_builtin, lambda _: False) == expected
