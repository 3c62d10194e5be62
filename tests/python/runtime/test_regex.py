"""Compares the regular expression entries with CPython, on fixed and on random patterns."""

import random
import re
import sys
from types import SimpleNamespace

import pytest

from iodc_spark.codegen.frontend.python.library import regex
from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from iodc_spark.codegen.frontend.python.regex_program import compile_program
from tests.python.runtime.harness import (
    Fallback,
    NativeError,
    Session,
    check_entry,
    describe_object,
)

ALPHABETS = [
    "ab",
    "abc ",
    "aAb1 \n",
    "aé٣_ \u2003€😀",
    "kK\u212as\u017fSİ\u0131iIßẞ\u03c3ςΣ𐐀𐐨",
    "ab.-@,1",
]
CLASSES = r". \d \D \w \W \s \S [a-c] [^a] [^\W\d] [\s\S] [^\x00-\x7f] [A-Zà-ÿ] [\w€] [^é-ω\s]"
CLASSES = [*CLASSES.split(), r"[\U00010400-\U0001f600]", r"[\ud800-\udfff]", r"\ud83d"]
ASSERTIONS = [r"^", r"$", r"\A", r"\Z", r"\b", r"\B", r"\b", r"(?!)"]
QUANTIFIERS = ["*", "+", "?", "*", "+", "?", "{2}", "{0}", "{1}", "{1,2}", "{,2}", "{2,}"]
FLAGS = [0, 0, 0, re.I, re.M, re.S, re.A, re.I | re.A, re.M | re.S | re.I]
COMMON_PATTERNS = [
    r"\s+",
    r"\w+",
    r"[^a-zA-Z0-9 ]",
    r"\W",
    r",",
    r"",
    r"\b\w+\b",
    r"(?P<user>[\w.+-]+)@(?P<host>[\w-]+(?:\.[\w-]+)+)",
    r"https?://\S+|www\.\S+",
    r"^(\d{1,3}\.){3}\d{1,3}$",
    r"(\d{4})-(\d\d)-(\d\d)",
    r"<.*?>",
    r"(?i)\b(?:the|then|this|to|a|an|and|straße|is|kelvin)\b",
    r"(?<=[a-z])(?=[A-Z])",
    r"(\w)\1+",
    r"(?x) [-+]? \d+ (\.\d*)?  # a number",
]
COMMON_SUBJECTS = [
    "",
    "10.0.12.255",
    "Then mail josé.a@example.co.uk,  or see <b>http://x.org/é</b> on 2024-02-29\n",
    "camelCase  STRAẞE \u017fo goood\u2003and -3.50 ٣٤ 😀 this",
]


def generate_pattern(rng, alphabet, depth):
    def generate_atom():
        roll = rng.random()
        if roll < 0.35:
            return re.escape(rng.choice(alphabet))
        if roll < 0.45:
            return f"[{rng.choice(['', '^'])}{re.escape(''.join(rng.sample(alphabet, 2)))}]"
        if roll < 0.65 or not depth:
            return rng.choice(CLASSES)
        if roll < 0.69:
            return rng.choice([r"\1", r"\2", "(?(1)a|b)", "(?(2)b)"])
        if roll < 0.73:
            return f"(?<{rng.choice('=!')}{rng.choice([*CLASSES, 'ab', '(a|b)', '(.).'])})"
        if roll < 0.78:
            words = ("".join(rng.choices(alphabet, k=rng.randint(1, 3))) for _ in range(6))
            return f"(?:{'|'.join(map(re.escape, words))})"
        prefix = rng.choice(["", "", "", "", "?:", "?:", "?>", "?=", "?!", "?i:", "?-i:"])
        return f"({prefix}{generate_pattern(rng, alphabet, depth - 1)})"

    def generate_term():
        if rng.random() < 0.1:
            return rng.choice(ASSERTIONS)
        quantifier = rng.choice(QUANTIFIERS) + rng.choice(["", "", "", "?", "+"])
        return generate_atom() + (quantifier if rng.random() < 0.5 else "")

    lengths = rng.choices([0, 1, 1, 2, 2, 3, 4], k=rng.choice([1, 1, 1, 1, 2, 2, 4]))
    return "|".join("".join(generate_term() for _ in range(length)) for length in lengths)


def check_match(session, actual, expected, group_numbers, context):
    assert (actual.kind == "match") == (expected is not None), context
    if expected is None:
        return
    for group, native_group in enumerate(group_numbers):
        span = session.describe_value(session.call_entry(".span", actual, native_group))
        assert span == describe_object(expected.span(group)), (context, group)
    last_index = session.describe_value(session.call_entry("@lastindex", actual))
    assert last_index == describe_object(expected.lastindex), context


def check_pattern(pattern, subjects, rng):
    template = rng.choice(["", "-", "é", "<>", r"[\g<0>]", r"\1" if pattern.groups else r"\n"])
    count = rng.choice([0, 0, 0, 0, 1, 2, -1])
    bounds = sorted(rng.choices(range(-1, 8), k=2)) if rng.random() < 0.2 else [0, sys.maxsize]
    session = Session(pattern, template, count, *bounds, *subjects, *range(pattern.groups + 1))
    native_pattern, native_template, native_count, *values = session.values
    native_bounds, group_numbers = values[:2], values[2 + len(subjects) :]
    for subject, native_subject in zip(subjects, values[2:], strict=False):
        context = pattern, subject, bounds, template, count
        arguments = native_pattern, native_subject, *native_bounds
        for name in ("match", "fullmatch", "search"):
            match = session.call_entry(f".{name}", *arguments)
            expected = getattr(pattern, name)(subject, *bounds)
            check_match(session, match, expected, group_numbers, (name, context))
        for expected in list(pattern.finditer(subject, *bounds))[1:3]:
            match = session.call_entry("find_next_match", match)
            check_match(session, match, expected, group_numbers, context)
        replacement = native_pattern, native_template, native_subject, native_count
        for name, native_arguments, expected in [
            (".findall", arguments, pattern.findall(subject, *bounds)),
            (".split", (*arguments[:2], native_count), pattern.split(subject, count)),
            ("replace_matches", replacement, pattern.sub(template, subject, count)),
            ("replace_and_count_matches", replacement, pattern.subn(template, subject, count)),
        ]:
            actual = session.describe_value(session.call_entry(name, *native_arguments))
            assert actual == describe_object(expected), (name, context)


@pytest.mark.parametrize("pattern_count", [150, pytest.param(4000, marks=pytest.mark.slow)])
def test_random_patterns(pattern_count):
    rng = random.Random(pattern_count)
    for _ in range(pattern_count):
        alphabet = rng.choice(ALPHABETS)
        source = generate_pattern(rng, alphabet, rng.randint(0, 2))
        try:
            pattern = re.compile(source, rng.choice(FLAGS))
            compile_program(pattern)
        except re.PatternError:
            continue
        except UnsupportedConstantError:
            assert "(?(" in source
            continue
        subjects = ["".join(rng.choices(alphabet, k=rng.randint(0, 9))) for _ in range(3)]
        check_pattern(pattern, subjects, rng)


@pytest.mark.parametrize("pattern_count", [100, pytest.param(6000, marks=pytest.mark.slow)])
def test_subjects_that_span_blocks(pattern_count):
    rng = random.Random(pattern_count)
    for _ in range(pattern_count):
        alphabet = rng.choice(ALPHABETS)
        # Repeats are not nested, since backtracking would take exponential time.
        atoms = rng.choices([*CLASSES, *map(re.escape, alphabet * 3)], k=rng.randint(1, 4))
        parts = [
            rng.choice(["{}", "{}", "({})"]).format(atom)
            + rng.choice(["", "", "", "", "+", "+", "*", "*?", "+?", "{2,}", "|"])
            for atom in atoms
        ]
        source = rng.choice(["", "", "", r"\b", "^", r"(?<=\w)"]) + "".join(parts)
        weights = [rng.choice([1, 20]) for _ in alphabet]
        subjects = ["".join(rng.choices(alphabet, weights, k=size)) for size in (16, 19, 40)]
        check_pattern(re.compile(source, rng.choice(FLAGS)), subjects, rng)


@pytest.mark.parametrize("source", COMMON_PATTERNS)
def test_common_patterns(source):
    check_pattern(re.compile(source), COMMON_SUBJECTS, random.Random(source))


@pytest.mark.parametrize("source", [r"\W", r"\W+", r"[^\x00-\x7f]+", "[é ]", r"(\s)+", r"(\d+)"])
def test_class_replacement(source):
    for template in ("", "_", r"\t"):
        arguments = re.compile(source), template, COMMON_SUBJECTS[3], 0
        check_entry("replace_matches", *arguments, reference=re.Pattern.sub)


@pytest.mark.parametrize("source", [r"\b\w+\b", r"\w+", r"^\w|(?<=é)b"])
def test_search_that_starts_inside_a_word(source):
    pattern, subject = re.compile(source), "aéb cd ef"
    for start in range(9):
        check_entry(".findall", pattern, subject, start, 8)


def test_random_templates():
    rng, pattern = random.Random(0), re.compile(r"(?P<a>é)(x)?")
    tokens = [*"\\\\\\\\01237gnaq.é<>", r"\g<a>", r"\g<2>", r"\g<3>", r"\g<>", r"\g<1a>", r"\377"]
    for _ in range(400):
        template = "".join(rng.choices(tokens, k=rng.randint(1, 5)))
        arguments = pattern, template, "aébéx", 0
        if not check_entry(
            "replace_matches", *arguments, reference=re.Pattern.sub, may_fall_back=True
        ):
            with pytest.raises((re.PatternError, IndexError)):
                pattern.sub(template, "")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((".group", keys) for keys in [(), (0,), (2,), (True,), ("año",), (1, "n", 2)]),
        *((".group", keys) for keys in [(4,), (-1,), ("missing",), (1, 9)]),
        *((name, keys) for name in (".start", ".end") for keys in [(), (2,), ("n",), (7,)]),
        *((name, keys) for name in (".groups", ".groupdict") for keys in [(), ("",)]),
        (".expand", (r"\3/\g<año>\2",)),
        ("operator.getitem", ("n",)),
        ("@lastgroup", ()),
        ("@string", ()),
    ],
)
def test_match_methods(name, arguments):
    pattern, subject = re.compile(r"(?P<año>\w+)(x)?-(?P<n>\d)"), "€ niño-5"
    session = Session(pattern, subject, *arguments)
    match = session.call_entry(".search", *session.values[:2])
    attribute = "__getitem__" if name == "operator.getitem" else name[1:]
    try:
        actual = session.describe_value(session.call_entry(name, match, *session.values[2:]))
    except NativeError as error:
        actual = error.args
    try:
        member = getattr(pattern.search(subject), attribute)
        expected = describe_object(member(*arguments) if callable(member) else member)
    except IndexError as error:
        expected = IndexError, str(error)
    assert actual == expected


def test_pattern_properties_and_escape():
    for name in ("@pattern", "@groups", "@flags"):
        check_entry(name, re.compile("(é)(b)", re.I))
    check_entry("re.escape", "".join(map(chr, range(300))))


@pytest.mark.parametrize("subject", [None, 1, 1.5, ["a"], b"a", True])
def test_subject_that_is_no_str_raises(subject):
    pattern = re.compile("a")
    for name in (".search", ".findall", ".split"):
        check_entry(name, pattern, subject)
    check_entry("replace_matches", pattern, "", subject, 0, reference=re.Pattern.sub)


@pytest.mark.parametrize("count", [0, 2, -1])
def test_callback_replacement(monkeypatch, count):
    pattern, subject = re.compile(r"\d*"), "é12 b3"
    session = Session(pattern, subject)

    def call_entry(name, *arguments):
        result = session.call_entry(name, *arguments)
        if result.kind == "str":
            return session.describe_value(result)[1]
        return result if result.kind == "match" else None

    native_pattern = SimpleNamespace(search=lambda string: call_entry(".search", *session.values))
    for attribute in ("_find_next_match", "_get_text_before", "_get_text_after"):
        name = getattr(regex, attribute).name
        monkeypatch.setattr(regex, attribute, lambda match, name=name: call_entry(name, match))
    actual = regex.substitute_and_count(
        native_pattern, lambda match: call_entry(".group", match) * 2 or None, subject, count
    )
    assert actual == pattern.subn(lambda match: match.group() * 2 or None, subject, count)


@pytest.mark.parametrize("source", [b"a", r"(?a:\W)", "(a(?(1)b))"])
def test_unsupported_patterns(source):
    with pytest.raises(UnsupportedConstantError):
        compile_program(re.compile(source))


def test_backtrack_stack_overflow_falls_back():
    session = Session(re.compile("(?:(a)|ab)*c"), "a" * 1_000_000)
    with pytest.raises(Fallback, match="MEMORY"):
        session.call_entry(".match", *session.values)
