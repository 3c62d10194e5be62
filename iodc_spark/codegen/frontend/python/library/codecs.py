"""Conversions of strings: encodings, Base64, URLs, HTML, paths and Unicode normalization."""

import html
from html.entities import html5
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    define_function,
    define_intrinsic,
    define_method,
    define_property,
    implement_function,
)

_CODEC = "encoding: str = ..., errors: str = ..."
define_method(
    f"str.encode(self, {_CODEC}) -> bytes", "py_str_encode", raises=True, rejects_none=False
)
define_method(
    f"bytes.decode(self, {_CODEC}) -> str", "py_bytes_decode", raises=True, rejects_none=False
)
define_function(
    "builtins.str(object: bytes, encoding: str, errors: str = ...) -> str",
    "py_bytes_decode",
    raises=True,
    rejects_none=False,
)
define_function("builtins.bytes() -> bytes", "py_make_object(PY_BYTES, py_ascii_chars, 0)")
define_function(
    "builtins.bytes(source: str, encoding: str, errors: str = ...) -> bytes",
    "py_str_encode",
    raises=True,
    rejects_none=False,
)
define_function("builtins.bytes(source: int) -> bytes", "py_bytes_create_zeros", raises=True)
define_function(
    "builtins.bytes(source: iterable[T]) -> bytes", "py_bytes_convert_items", raises=True
)

define_method("bytes.hex(self, sep: str | bytes = ...) -> str", "py_bytes_hex")
define_function(
    "builtins.bytes.fromhex(string: str | bytes, /) -> bytes", "py_bytes_fromhex", raises=True
)
for _name in "hexlify", "b2a_hex":
    define_function(f"binascii.{_name}(data: bytes, sep: str | bytes = ...) -> bytes", "py_hexlify")
for _name in "unhexlify", "a2b_hex":
    define_function(
        f"binascii.{_name}(hexstr: str | bytes, /) -> bytes", "py_unhexlify", raises=True
    )
for _prefix, _requires_padding in ("", True), ("urlsafe_", False):
    define_function(
        f"base64.{_prefix}b64encode(s: bytes, *, padded: bool = True) -> bytes",
        f"py_{_prefix}b64encode",
        rejects_none=False,
    )
    define_function(
        f"base64.{_prefix}b64decode(s: str | bytes, *, padded: bool = {_requires_padding})"
        " -> bytes",
        f"py_{_prefix}b64decode",
        raises=True,
        rejects_none=False,
    )
    for _name in "b64encode", "b64decode":
        define_function(
            f"base64.{_prefix}{_name}(s: None) -> bytes", "py_raise(cx, PY_TYPE_ERROR)", raises=True
        )

for _suffix, _safe in ("", "/"), ("_plus", ""):
    define_function(
        f"urllib.parse.quote{_suffix}(string: str | bytes, safe: str | bytes = {_safe!r},"
        " encoding: str | None = None) -> str",
        f"py_url_quote{_suffix}",
        raises=True,
        rejects_none=False,  # `safe` is not read if `string` is empty
    )
    define_function(
        f"urllib.parse.unquote{_suffix}(string: str, encoding: str = 'utf-8',"
        " errors: str = 'replace') -> str",
        f"py_url_unquote{_suffix}",
        raises=True,
        rejects_none=False,
    )
for _name, _result in ("parse_qs", "dict[str, list[str]]"), ("parse_qsl", "list[tuple[str, str]]"):
    define_function(
        f"urllib.parse.{_name}(qs: str | None, keep_blank_values: int = 0) -> {_result}",
        f"py_url_{_name}",
        rejects_none=False,
    )
for _name in "urlsplit", "urlparse":
    define_function(f"urllib.parse.{_name}(url: str | None) -> namedtuple[str, ...]", f"py_{_name}")
define_property("namedtuple.hostname(self) -> str | None", "py_url_get_hostname")
define_property("namedtuple.port(self) -> int | None", "py_url_get_port", raises=True)

define_function("html.escape(s: str, quote: int = 1) -> str", "py_html_escape", rejects_none=False)
_unescape_html = define_intrinsic(
    "unescape_html(s: str, references: dict) -> str", "py_html_unescape"
)
# HTML remaps or drops many of the code points below U+00A0.
HTML_REFERENCES = html5 | {code: html.unescape(f"&#{code};") for code in range(0xA0)}


@implement_function("html.unescape")
def unescape_html(s: Any) -> Any:
    return _unescape_html(s, HTML_REFERENCES)


# These functions have `rejects_none=False`, for other parameters or for another exception class.
for _call, _exception in (
    ("urllib.parse.quote(string: None, safe=...)", "PY_TYPE_ERROR"),
    ("urllib.parse.quote_plus(string: None)", "PY_TYPE_ERROR"),
    ("urllib.parse.unquote(string: None)", "PY_TYPE_ERROR"),
    ("urllib.parse.unquote_plus(string: None)", "PY_ATTRIBUTE_ERROR"),
    ("html.escape(s: None, quote=...)", "PY_ATTRIBUTE_ERROR"),
):
    define_function(f"{_call} -> str", f"py_raise(cx, {_exception})", raises=True)

for _name in "basename", "dirname":
    define_function(f"posixpath.{_name}(p: str, /) -> str", f"py_path_{_name}")
for _name in "split", "splitext":
    define_function(f"posixpath.{_name}(p: str, /) -> tuple[str, str]", f"py_path_{_name}")
define_function("posixpath.join(a: str, /, *p: str) -> str", "py_path_join")

define_function("unicodedata.normalize(form: str, unistr: str, /) -> str", "py_unicode_normalize")
for _kind, _code_point in ("char", "{chr}"), ("str", "py_str_get_ordinal(cx, {chr})"):
    _record = f"py_unicode_get_record({_code_point})"
    for _name, _result, _expression in (
        ("category", "str", f"py_make_str({_record}->category, 2, true)"),
        ("combining", "int", f"(int64_t){_record}->combining_class"),
    ):
        define_function(
            f"unicodedata.{_name}(chr: {_kind}, /) -> {_result}",
            _expression,
            header="strings.h",
            raises=_kind == "str",
        )
