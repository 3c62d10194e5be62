"""C for literals, for tests of a value's kind, and for conversions between representations."""

import math
import struct

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.value_types import Representation

_R = Representation
_REAL_KINDS = vt.get_mask("float np_float32 np_float64")
# By source and target. `{0}` is the value.
_CONVERSIONS = {
    (_R.BOOL, _R.INT): "(int64_t){0}",
    (_R.BOOL, _R.FLOAT): "(double){0}",
    (_R.BOOL, _R.SCALAR): "py_make_scalar(PY_BOOL, {0}, {0})",
    (_R.BOOL, _R.BOXED): "py_make_bool({0})",
    (_R.INT, _R.UINT): "(uint64_t){0}",
    (_R.INT, _R.FLOAT): "(double){0}",
    (_R.INT, _R.SCALAR): "py_make_scalar(PY_INT, {0}, {0})",
    (_R.INT, _R.BOXED): "py_make_int({0})",
    (_R.UINT, _R.INT): "(int64_t){0}",
    (_R.UINT, _R.FLOAT): "(double){0}",
    (_R.UINT, _R.BOXED): "py_box_uint(cx, {0})",
    (_R.FLOAT, _R.SCALAR): "py_make_scalar(PY_FLOAT, 0, {0})",
    (_R.FLOAT, _R.BOXED): "py_make_float({0})",
    (_R.CHAR, _R.BOXED): "py_box_char(cx, {0})",
    (_R.SCALAR, _R.BOXED): "py_box_scalar({0})",
    (_R.BOXED, _R.SCALAR): "py_unbox_scalar({0})",
    **{(source, _R.BOOL): "{0}.integer != 0" for source in (_R.SCALAR, _R.BOXED)},
    **{(source, _R.INT): "{0}.integer" for source in (_R.SCALAR, _R.BOXED)},
    **{(source, _R.UINT): "(uint64_t){0}.integer" for source in (_R.SCALAR, _R.BOXED)},
    (_R.SCALAR, _R.FLOAT): "{0}.real",
}


def format_conversion(source: Representation, mask: int, target: Representation) -> str:
    """Returns the template that converts a value whose kinds are in `mask`."""
    if (source, target) != (_R.BOXED, _R.FLOAT):
        return _CONVERSIONS[source, target]
    if not mask & ~_REAL_KINDS:
        return "{0}.real"
    return "py_unbox_real({0})" if mask & _REAL_KINDS else "(double){0}.integer"


def is_conversion(template: str, source: Representation, target: Representation) -> bool:
    """Returns whether `format_conversion` may give `template` for these representations."""
    if (source, target) == (_R.BOXED, _R.FLOAT):
        masks = vt.FLOAT, vt.INT, vt.INT | vt.FLOAT
        return any(template == format_conversion(source, mask, target) for mask in masks)
    return template == _CONVERSIONS.get((source, target))


def format_kind_test(operand: str, representation: Representation, mask: int) -> str:
    """Returns C for whether `operand`, which is boxed or a scalar, has a kind in `mask`."""
    tags = [f"PY_{kind.upper()}" for kind in vt.list_kinds(mask)]
    if representation is _R.SCALAR:
        return f"({' | '.join(f'({operand}.tag == {tag})' for tag in tags)})"
    return (
        f"py_is({operand}, {tags[0]})" if len(tags) == 1 else f"py_is_any({operand}, {mask:#x}ull)"
    )


def format_string_literal(text: str) -> str:
    """Returns `text` as a `py_value`. Every byte but a letter, digit or space is escaped."""
    data = text.encode()
    escaped = "".join(
        chr(byte) if byte < 128 and (chr(byte).isalnum() or byte == 32) else f"\\{byte:03o}"
        for byte in data
    )
    return f'py_make_str("{escaped}", {len(data)}, {str(text.isascii()).lower()})'


def format_literal(value: object, representation: Representation) -> str | None:
    """Returns C for `value`, or None if it must be loaded from the constants."""
    match value:
        case bool():
            return str(value).lower()
        case int() if representation is _R.UINT:
            return f"{value:#x}ul"
        case int() if representation is _R.INT:
            return "INT64_MIN" if value == -(2**63) else f"({value}l)" if value < 0 else f"{value}l"
        case float() if representation is _R.FLOAT and math.isfinite(value):
            return f"({value.hex()})"
        case float() if representation is _R.FLOAT and math.isinf(value):
            return f"({'-' * (value < 0)}__builtin_inf())"
        case float() if struct.pack("d", value) == struct.pack("d", math.nan):
            return '__builtin_nan("")' if representation is _R.FLOAT else None
        case str() if representation is _R.CHAR:
            return str(ord(value))
        case str() if len(value) <= 256:
            return format_string_literal(value)
    if value is None or value is ...:
        return f"py_make_scalar({'PY_NONE' if value is None else 'PY_UNBOUND'}, 0, 0)"
    return None
