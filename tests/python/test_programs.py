"""Whole functions, compared with CPython in values, types and exceptions."""

import pytest

from tests.python.differential import compare_rows, compile_translations, translate_for_rows
from tests.python.programs import PROGRAMS

# NumPy's handling of None is not modeled, and a pattern built at run time must first be learned.
OTHER_FALLBACKS = {"compute_statistics": 1, "index_static_objects": 1, "search_text": 1}


@pytest.fixture(scope="module")
def compiled_programs():
    translations = [translate_for_rows(*program) for program in PROGRAMS.values()]
    pairs = zip(translations, compile_translations(translations), strict=True)
    return dict(zip(PROGRAMS, pairs, strict=True))


@pytest.mark.parametrize("name", PROGRAMS)
def test_function_runs_natively_with_cpython_results(name, compiled_programs):
    function, rows = PROGRAMS[name]
    fallbacks = compare_rows(function, *compiled_programs[name], rows)
    assert fallbacks.total() - fallbacks["EXCEPTION"] <= OTHER_FALLBACKS.get(name, 0)
    assert fallbacks.total() < len(rows) / 2
