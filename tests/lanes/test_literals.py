"""Literals and constants have the baseline's value in lanes."""

import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from tests.lanes.compare import get_vectorizer_notes
from tests.lanes.kernels import BUILDS, create_kernel
from tests.support import run_build

ROW_COUNT = 32


def assert_result(kernel, text, expected):
    table = pa.table({"a": pa.array([1] * ROW_COUNT, pa.int32()), "s": [text] * ROW_COUNT})
    assert get_vectorizer_notes(kernel) == []
    for build in BUILDS:
        assert run_build(kernel, table, ["a", "s"], build).to_pylist() == [expected] * ROW_COUNT


def test_adjacent_string_literals_are_unescaped_and_then_joined():
    kernel = create_kernel(r"""
        char words[] = "one\0" "2nd";
        return !strncmp(s, "\x7f" "ELF", 4) + 10 * sizeof("\x1b" "c") + 100 * words[3 + a];""")
    assert_result(kernel, "\x7fELF", 1 + 10 * 3 + 100 * ord("2"))


def test_gnu_escapes_and_hexadecimal_floats():
    kernel = create_kernel(r"""return "\E\e"[a] + '\E' + "\\u("[a] + 0x1.8p1f + '\377';""")
    assert_result(kernel, "", 27 + 27 + ord("u") + 3 - 1)


def test_the_minimum_int64_converts_to_a_negative_double():
    kernel = create_kernel("if (a <= (double)INT64_MIN) return 0; return INT64_MIN;")
    assert_result(kernel, "", -(2.0**63))


@pytest.mark.parametrize("literal", [r'"\u00e9"[a]', 'L"x"[a]', "'ab'", r'"\x100"[a]'])
def test_a_literal_that_is_not_modelled_is_refused(literal):
    with pytest.raises(VectorizationError):
        get_vectorizer_notes(create_kernel(f"return {literal};"))


def load_latin1_kernel(directory, body):
    text = f"#include <string.h>\ndouble f(int a, const char *s) {{ {body} }}\n"
    (directory / "latin1.c").write_bytes(text.encode("latin-1"))
    return iodc.kernel(directory / "latin1.c", "f")


def test_source_that_is_not_utf8_keeps_its_bytes(tmp_path):
    body = """return !!strchr("éèà", 0xe7 + a) + 10 * sizeof "éèà" + 100 * (unsigned char)'é';"""
    assert_result(load_latin1_kernel(tmp_path, body), "", 1 + 10 * 4 + 100 * 0xE9)


def test_messages_escape_source_that_is_not_utf8(tmp_path):
    with pytest.raises(VectorizationError, match=r"'\\xe9\\xe8' is not a single byte"):
        get_vectorizer_notes(load_latin1_kernel(tmp_path, "return 'éè';"))
    (note,) = get_vectorizer_notes(load_latin1_kernel(tmp_path, "if (a) return 'éè'; return 0;"))
    assert r"'\xe9\xe8'" in note
