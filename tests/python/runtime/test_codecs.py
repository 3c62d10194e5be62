"""Compares encodings, URLs, HTML, paths and Unicode normalization with CPython."""

import collections
import html
import random
import sys
import unicodedata
import urllib.parse

import pytest

from iodc_spark.codegen.frontend.python.library.codecs import HTML_REFERENCES
from tests.python.runtime.harness import NativeError, Session, check_entry, describe_object
from tests.python.runtime.random_strings import create_samplers, create_texts, repeat_cases

ENCODINGS = ["utf-8", "UTF8", "utf_8", "ascii", "US-ASCII", "latin-1", "latin1", "ISO-8859-1"]
HANDLERS = ["strict", "ignore", "replace"]
UTF8_FRAGMENTS = [
    *(char.encode() for char in "aé€😀"),
    *(bytes([byte]) for byte in bytes.fromhex("80 8f 90 9f a0 bf c0 c1 c2 e0 e1 ed f0 f4 f5 ff")),
]
URL_FRAGMENTS = [
    *("http://", "HTTPS://", "s3://", "//", "Example.COM", "é", ":80", ":99999", "a=1", "%41"),
    *"/:;?#@.%\t\n 1",
]
QUERY_FRAGMENTS = ["a", "b=", "&", "&a=", "=", "+", "%", "%2", "%20", "%c3", "%A9", "é", "/~_.-"]
FORMS = ["NFC", "NFD", "NFKC", "NFKD"]


@repeat_cases(100)
def test_encodings_match_cpython(case_count):
    samplers = create_samplers("encode", case_count, allows_bytes=False)
    for sampler, data in zip(samplers, create_texts(UTF8_FRAGMENTS, case_count), strict=True):
        codec = [sampler.choice(ENCODINGS), sampler.choice(HANDLERS)]
        check_entry(".encode", sampler.string, *codec[: sampler.randint(0, 2)])
        check_entry(".decode", data, *codec[: sampler.randint(0, 2)])
        check_entry(".decode", data, errors="replace")
        check_entry(".decode", sampler.string.encode())


def test_constructors_match_cpython():
    for args in [], [3], [-1], [b"a"], ["a"], ["é", "utf-8"], [[0, True, 255]], [(256,)]:
        check_entry("builtins.bytes", *args)
    check_entry("builtins.str", "é".encode(), encoding="utf-8")


@repeat_cases(30)
def test_binary_to_text_matches_cpython(case_count):
    generator = random.Random(0)
    for _ in range(case_count):
        data = generator.randbytes(generator.randrange(40))
        check_entry(".hex", data, *generator.choice([[], [":"]]))
        check_entry("binascii.hexlify", data)
        check_entry("base64.b64encode", data)
        check_entry("base64.urlsafe_b64encode", data, padded=generator.random() < 0.5)


@repeat_cases(60)
@pytest.mark.parametrize(
    ("name", "fragments"),
    [
        ("builtins.bytes.fromhex", ["0f", "A9", "7c", "Fa", "00", "1", " ", "g", "é"]),
        ("binascii.unhexlify", ["0f", "A9", "7c", "Fa", "00", "1", " ", "g", "é"]),
        ("base64.b64decode", ["AZaz", "09+/", "Q", "YW", "=", "==", "\n", "-", "é"]),
        ("base64.urlsafe_b64decode", [b"AZaz", b"09-_", b"Q", b"YW", b"=", b"\xff"]),
        ("urllib.parse.quote", [*QUERY_FRAGMENTS, " "]),
        ("urllib.parse.quote_plus", [*QUERY_FRAGMENTS, " "]),
        ("urllib.parse.unquote", QUERY_FRAGMENTS),
        ("urllib.parse.unquote_plus", QUERY_FRAGMENTS),
        ("urllib.parse.parse_qs", QUERY_FRAGMENTS),
        ("urllib.parse.parse_qsl", QUERY_FRAGMENTS),
        ("html.escape", [*"&<>\"'é", "plain text"]),
        *(
            (f"posixpath.{name}", ["/", ".", "a", "é", "long-file-name"])
            for name in ("basename", "dirname", "split", "splitext")
        ),
    ],
)
def test_function_of_one_string_matches_cpython(name, fragments, case_count):
    for text in create_texts(fragments, case_count):
        check_entry(name, text)


@repeat_cases(20)
def test_optional_parameters_match_cpython(case_count):
    for text in create_texts(QUERY_FRAGMENTS, case_count):
        check_entry("urllib.parse.quote", text, safe="=é", encoding="latin-1")
        check_entry("urllib.parse.quote_plus", text.encode(), "&")
        check_entry("urllib.parse.unquote", text, errors="strict")
        check_entry("urllib.parse.unquote", text.replace("é", ""), "latin-1")
        check_entry("urllib.parse.parse_qsl", text, keep_blank_values=True)
        check_entry("html.escape", f"'{text}", quote=False)
        check_entry("posixpath.join", *text.replace("+", "/").split("&"))


def test_none_matches_cpython():
    for name in "quote", "quote_plus", "unquote", "unquote_plus", "parse_qs", "parse_qsl":
        check_entry(f"urllib.parse.{name}", None)
    check_entry("html.escape", None)


@repeat_cases(150)
@pytest.mark.parametrize("name", ["urlparse", "urlsplit"])
def test_url_parts_match_cpython(name, case_count):
    schemes = [*urllib.parse.uses_params, *urllib.parse.uses_netloc]
    urls = [None, *(f"{scheme}://host/a;b" for scheme in schemes)]
    for url in *urls, *create_texts(URL_FRAGMENTS, case_count):
        expected, session = getattr(urllib.parse, name)(url), Session(url)
        actual = session.call_entry(f"urllib.parse.{name}", *session.values)
        plain_class = collections.namedtuple(type(expected).__name__, expected._fields)
        assert session.describe_value(actual) == describe_object(plain_class(*expected)), url
        for attribute in "hostname", "port":
            try:
                value = getattr(expected, attribute)
            except ValueError:
                with pytest.raises(NativeError, match="ValueError"):
                    session.call_entry(f"@{attribute}", actual)
            else:
                native_value = session.call_entry(f"@{attribute}", actual)
                assert session.describe_value(native_value) == describe_object(value), url


@repeat_cases(300)
def test_html_unescape_matches_cpython(case_count):
    fragments = ["&", "&", "&#", "&#x", "&#X", ";", "amp", "lt", "not", "in", "é", "1", "38", "D8"]
    numbers = [*range(200), 0xD800, 0xFDD0, 0xFDEF, 0xFFFF, 0x1FFFE, 0x10FFFF, 0x11FFFF]
    references = [*(f"&{name}" for name in html.entities.html5), *(f"&#{n};" for n in numbers)]
    for text in " ".join([*create_texts(fragments, case_count), *references]), "", "&", "&#", "&#x":
        check_entry("unescape_html", text, HTML_REFERENCES, reference=lambda s, _: html.unescape(s))


@pytest.mark.parametrize("step", [101, pytest.param(1, marks=pytest.mark.slow)])
def test_normalization_matches_cpython(step):
    chars = map(chr, range(0, sys.maxunicode + 1, step))
    assigned = "".join(c for c in chars if unicodedata.category(c) not in ("Cn", "Co", "Cs"))
    marks = "\u0301\u0323\u0307\u0328\u0344\u0345\u0f73\u0cc6\u0cc2\u0cd5\u1100\u1161\u11a7\u11a8"
    mixed = " ".join(create_texts([*"aeosé가ﬁ\u1e9b\u212b", *marks], 20_000 // step))
    for text in assigned, unicodedata.normalize("NFD", assigned), mixed, "\u0301a", "ascii", "":
        for form in FORMS:
            check_entry("unicodedata.normalize", form, text)


def test_character_properties_match_cpython():
    for text in *"aZ1 é\u0301\u0323一😀\ue000\U0010ffff", "", "ab":
        check_entry("unicodedata.category", text)
        check_entry("unicodedata.combining", text)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        (".encode", ["a", "utf-16"]),
        (".encode", ["a", "utf8\0"]),
        (".encode", ["é", "ascii", "xmlcharrefreplace"]),
        ("base64.urlsafe_b64decode", ["ab+/"]),
        ("urllib.parse.urlparse", ["http://[::1]/"]),
        ("urllib.parse.urlparse", ["http://a\u2100b/"]),
        ("@port", [collections.namedtuple("Address", "host port")("a", 1)]),
        ("unicodedata.normalize", ["NFK", "a"]),
    ],
)
def test_unmodeled_input_falls_back(name, args):
    assert not check_entry(name, *args, may_fall_back=True)
