"""Numeric, character and string literals."""

import re

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c.c_types import UnsupportedConstructError

_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|\d+)([ul]*)")
_FLOAT = re.compile(r"(?:0x[0-9a-f.]+p[-+]?\d+|[\d.]+(?:e[-+]?\d+)?)([fl]?)")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]+)|(.))", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip(b"abeEfnrtv", b"\a\b\x1b\x1b\f\n\r\t\v", strict=True))
# Compilers give these a meaning that is not one byte, or that depends on their version.
_UNSUPPORTED_ESCAPES = b"uUNox"


def parse_number(text: str) -> ir.Expr:
    """Returns the value of a numeric or character literal."""
    if text.endswith("'"):
        content = _unescape_literal(text)
        if len(content) != 1:
            raise UnsupportedConstructError(f"{text} is not a single byte")
        return ir.Const(ir.I32, ir.I8.wrap_value(content[0]))
    if integer_match := _INTEGER.fullmatch(text.lower()):
        digits, suffix = integer_match.groups()
        value = int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
        for scalar in (ir.I32, ir.U32, ir.I64, ir.U64):
            is_allowed = (
                "u" not in suffix if scalar.is_signed else "u" in suffix or digits[0] == "0"
            )
            if (
                is_allowed
                and scalar.wrap_value(value) == value
                and (scalar.size == 8 or "l" not in suffix)
            ):
                return ir.Const(scalar, value)
    elif float_match := _FLOAT.fullmatch(text.lower()):
        return ir.OpaqueExpr({"": ir.F64, "f": ir.F32, "l": ir.LONG_DOUBLE}[float_match[1]], text)
    raise UnsupportedConstructError(f"the type of {text} has no vector form")


def parse_string(text: str) -> bytes:
    """Returns the bytes of a string literal, without the terminator."""
    # The parser keeps adjacent literals apart where joining them would extend an escape.
    return b"".join(map(_unescape_literal, re.findall(r'\w*"(?:[^"\\]|\\.)*"', text)))


def format_string(content: bytes) -> str:
    """Returns a string literal for `content`, with no character that is C punctuation."""
    escaped = re.sub(rb"[^\w ]", lambda match: b"\\%03o" % match[0][0], content)
    return f'"{escaped.decode("ascii")}"'


def _unescape_literal(literal: str) -> bytes:
    if literal[0] not in "'\"":
        raise UnsupportedConstructError("wide and Unicode literals are not supported")
    return _ESCAPE.sub(_decode_escape, literal[1:-1].encode("utf-8", "surrogateescape"))


def _decode_escape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, character = match.groups()
    if character and character not in _UNSUPPORTED_ESCAPES:
        return bytes([_SIMPLE_ESCAPES.get(character[0], character[0])])
    if not character and (value := int(octal, 8) if octal else int(hexadecimal, 16)) < 256:
        return bytes([value])
    raise UnsupportedConstructError(
        f"the escape sequence `{match[0].decode()}` is not a single byte"
    )
