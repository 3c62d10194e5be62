"""Compares the methods and operators of str and bytes with CPython."""

import ctypes
import itertools
import operator
import random
import string
import sys
import unicodedata

import pytest

from iodc_spark.codegen.frontend.python.library.strings import capitalize_words
from tests.python.runtime.harness import Session, check_entry, load_c_source
from tests.python.runtime.random_strings import create_samplers, repeat_cases

CONVERSIONS = ["lower", "upper", "title", "capitalize", "swapcase", "casefold"]
PREDICATES = [name for name in dir(str) if name.startswith("is")]


def draw_affix_arguments(sampler):
    size = sampler.randint(0, 20)
    affixes = (sampler.draw_needle(), sampler.string[:size], sampler.string[-size:])
    affix = sampler.choice([*affixes, affixes[: sampler.randint(0, 3)]])
    return [affix, *sampler.draw_range()]


ARGUMENT_GENERATORS = {
    " ".join(CONVERSIONS + PREDICATES): lambda s: [],
    "find rfind index rindex count": lambda s: [s.draw_needle(), *s.draw_range()],
    "startswith endswith": draw_affix_arguments,
    "partition rpartition removeprefix removesuffix": lambda s: [s.draw_needle()],
    "replace": lambda s: [s.draw_needle(), s.draw_string([0, 1, 1, 2, 40]), *s.draw_count()],
    "split rsplit": lambda s: [s.choice([None, s.draw_needle()]), *s.draw_count()],
    "splitlines": lambda s: s.choice([[], [True], [0]]),
    "strip lstrip rstrip": lambda s: s.choice([[], [None], [s.draw_needle()]]),
    "ljust rjust center": lambda s: [s.randint(-1, 40), *s.choice([[], [s.draw_needle()]])],
    "zfill": lambda s: [s.randint(-1, 40)],
    "expandtabs": lambda s: s.draw_count(),
    "join": lambda s: [s.choice([list, tuple])(s.draw_string() for _ in range(s.randint(0, 4)))],
}
METHODS = {name: draw for names, draw in ARGUMENT_GENERATORS.items() for name in names.split()}


def get_slice(value, *bounds):
    return value[slice(*bounds)]


@repeat_cases(50)
@pytest.mark.parametrize("name", METHODS)
def test_method_matches_cpython(name, case_count):
    for sampler in create_samplers(name, case_count, allows_bytes=hasattr(bytes, name)):
        check_entry(f".{name}", sampler.string, *METHODS[name](sampler))


@repeat_cases(60)
@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "contains", "add"])
def test_binary_operator_matches_cpython(name, case_count):
    for sampler in create_samplers(name, case_count):
        left, index = sampler.string, sampler.randint(0, len(sampler.string))
        edited = left[:index] + sampler.draw_string([0, 1]) + left[index + 1 :]
        right = sampler.choice([left, edited, edited, sampler.draw_needle()])
        check_entry(f"operator.{name}", left, right)


@repeat_cases(100)
def test_sequence_operations_match_cpython(case_count):
    for sampler in create_samplers("sequence", case_count):
        value = sampler.string
        check_entry("builtins.len", value)
        check_entry("builtins.ord", value)
        check_entry("operator.truth", value)
        check_entry("operator.getitem", value, sampler.draw_index())
        check_entry("operator.mul", *sampler.sample([value, sampler.randint(-1, 7)], 2))
        for step in None, sampler.choice([1, -1, -1, 2, -2, 7, sampler.draw_index()]):
            bounds = sampler.draw_bound(), sampler.draw_bound(), step
            check_entry("getslice", value, *bounds, reference=get_slice)


def test_edge_cases_match_cpython():
    for code_point in 0, 0xE9, 0xD7FF, 0xE000, 0x10FFFF, 0x110000, -1, 2**40, -(2**40):
        check_entry("builtins.chr", code_point)
    for byte in -1, 0, 97, 255, 256:
        check_entry("operator.contains", b"a\xff", byte)
    for iterable in "aé", {"a": 1, "é": 2}, ["a", None], [1], b"ab":
        check_entry(".join", "-", iterable)
    for text in "-1", "+", "é-":
        check_entry(".zfill", text, 5)
    check_entry(".split", "a,b,c", maxsplit=1, sep=",")
    check_entry(".replace", "aaa", "a", "b", count=2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("builtins.chr", [0xD800]),
        ("operator.mul", ["ab", 2**40]),
        (".center", ["ab", 2**62]),
        (".expandtabs", ["a", 2**40]),
        (".startswith", ["a", (1,)]),
        (".translate", ["a", {97: 0xD800}]),
        (".translate", ["a", {97: 1.0}]),
    ],
)
def test_unrepresentable_result_falls_back(name, args):
    assert not check_entry(name, *args, may_fall_back=True)


@repeat_cases(40)
def test_translate_matches_cpython(case_count):
    for sampler in create_samplers("translate", case_count, allows_bytes=False):
        values = [None, 0, 65, 0x20AC, "", "x", "é", "long"]
        table = {char: sampler.choice(values) for char in sampler.draw_string([0, 3, 9])}
        check_entry("builtins.str.maketrans", table)
        check_entry(".translate", sampler.string, str.maketrans(table))
        deletions = str.maketrans("", "", sampler.draw_string([1, 3]))
        check_entry(".translate", sampler.string, deletions)
        check_entry("builtins.str.maketrans", *(sampler.draw_string([2, 2, 3]) for _ in range(3)))


def test_capwords_matches_cpython():
    for text, separator in itertools.product(["", " aB  éc-d "], [None, "-", " "]):
        assert capitalize_words(text, separator) == string.capwords(text, separator)


@pytest.mark.parametrize("text_count", [2, 12])
def test_interleaved_indexing_uses_the_right_offsets(text_count):
    generator = random.Random(0)
    texts = ["".join(generator.choices("aé€😀", k=5 + 20 * size)) for size in range(text_count)]
    session = Session(*texts, *range(250))
    for _ in range(400):
        choice = generator.randrange(text_count)
        index = generator.randrange(len(texts[choice]))
        arguments = session.values[choice], session.values[text_count + index]
        item = session.call_entry("operator.getitem", *arguments)
        assert session.describe_value(item) == ("str", texts[choice][index])


@repeat_cases(300)
def test_concatenation_preserves_aliases(case_count):
    generator, pieces = random.Random(0), ["", "a", "é€", "x" * 70]
    session = Session(*pieces)
    initial_pairs = list(zip(pieces, session.values, strict=True))
    pairs = list(initial_pairs)
    for _ in range(case_count):
        left = generator.choice([each for each in pairs[-12:] if len(each[0]) < 2000] or pairs[:4])
        right = generator.choice(initial_pairs)
        result = session.call_entry(generator.choice(["operator.add", "concat"]), left[1], right[1])
        pairs.append((left[0] + right[0], result))
        assert session.call_entry("builtins.len", result).bits == len(pairs[-1][0])
    for expected, actual in pairs:
        assert session.describe_value(actual) == ("str", expected)


def test_appending_in_a_loop_takes_linear_memory():
    library = load_c_source("""
        #include <iodc_python/strings.h>
        py_value py_str_add(py_context *, py_value, py_value);
        py_value append_chars(py_context *cx, py_value *arguments) {
            py_value a = PY_LITERAL(""), b = a;
            while (py_str_length(cx, a) < 200000) {
                a = py_str_add(cx, a, py_char_upper(cx, 0xE9));
                b = py_str_add(cx, b, PY_LITERAL("x"));
            }
            return py_str_add(cx, a, b);
        }""")
    session = Session()
    result = session.call_function(library.append_chars, [])
    assert session.describe_value(result) == ("str", "É" * 200_000 + "x" * 200_000)


@pytest.mark.parametrize("step", [97, pytest.param(1, marks=pytest.mark.slow)])
def test_every_character_has_cpythons_properties(step):
    chars = [chr(code) for code in range(0, sys.maxunicode + 1, step) if code >> 11 != 0x1B]
    assigned = [char for char in chars if unicodedata.category(char) not in ("Cn", "Co")]
    text = "".join(f"{char}a{char}\u03a3 {char}\u03a3 " for char in assigned)
    for name in *CONVERSIONS, "split", "splitlines":
        check_entry(f".{name}", text if name in CONVERSIONS else "".join(assigned))
    get_flags = load_c_source("""
        #include <iodc_python/unicode.h>
        int get_flags(int32_t c) { return py_unicode_get_flags(c); }""").get_flags
    flags = [get_flags(ctypes.c_int32(ord(char))) for char in chars]
    names = "alpha alnum decimal digit numeric space printable lower upper title identifier"
    for bit, name in enumerate(names.split()):
        expected = list(map(operator.methodcaller(f"is{name}"), chars))
        assert [bool(each >> bit & 1) for each in flags] == expected, name
