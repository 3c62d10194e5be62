"""Encodes constants for `py_open_context`, which loads them once into native objects."""

import ctypes
import hashlib
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    load_library,
)
from iodc_spark.codegen.frontend.python.value_types import KINDS, TAGS, find_kind_class

MAX_ENCODED_BYTES = 256 << 20
_MAX_DEPTH = 50
_ASCII_FLAG = 1 << 8
_pack_integer, _pack_real = struct.Struct("<qQ").pack, struct.Struct("<dQ").pack
_kinds_by_class: dict[type, str] = {}


def find_class_kind(cls: type) -> str | None:
    """Returns the kind of the instances of `cls`. Subclasses have none, except named tuples."""
    if cls not in _kinds_by_class:
        # Two kinds may have one class, and then the first is the general one.
        kinds = (kind for kind, path in KINDS.items() if path.endswith(f".{cls.__name__}"))
        kind = next((kind for kind in kinds if find_kind_class(kind) is cls), None)
        if kind is None:
            return "namedtuple" if is_plain_namedtuple(cls) else None
        _kinds_by_class[cls] = kind
    return _kinds_by_class[cls]


def is_plain_namedtuple(cls: Any) -> bool:
    """Returns whether `cls` is a named tuple that overrides none of a tuple's behavior."""
    if not isinstance(cls, type) or cls.__bases__ != (tuple,) or "_fields" not in vars(cls):
        return False
    members = (member for name, member in vars(cls).items() if not name.startswith("__annotate"))
    codes = (getattr(member, "__code__", None) for member in members)
    return all(code.co_qualname.startswith("namedtuple.") for code in codes if code)


def find_kind(value: object) -> str | None:
    """Returns the kind of `value`, or None if native code has no such objects."""
    if type(value) is int:
        return "int" if -(2**63) <= value < 2**63 else "bigint"
    return find_class_kind(type(value))


def get_encoding(value: Any) -> tuple[str, Encoding]:
    """Returns the kind and the encoding of `value`, or raises `UnsupportedConstantError`."""
    match kind := find_kind(value):
        case "None":
            return kind, Encoding(0)
        case "bool" | "int" | "float" | "bytes":
            return kind, Encoding(value)
        case "str":
            try:
                return kind, Encoding(value.encode(), _ASCII_FLAG * value.isascii())
            except UnicodeEncodeError:
                raise UnsupportedConstantError("a string has a lone surrogate") from None
        case "tuple" | "list":
            return kind, Encoding(list(value))
        case "row":
            names = vars(value).get("__fields__")
            return kind, Encoding([None if names is None else tuple(names), *value])
        case "namedtuple":
            return kind, Encoding([type(value).__name__, value._fields, *value])
        case "dict" | "counter" | "ordereddict":
            return kind, Encoding([part for item in value.items() for part in item])
        case "type" if instance_kind := find_class_kind(value):
            return kind, Encoding(TAGS[instance_kind])
    if kind is None or (encode := load_library().encoders.get(kind)) is None:
        raise UnsupportedConstantError(f"`{type(value).__name__}` objects are not supported")
    return kind, encode(value)


def encode_constants(values: Sequence[object]) -> bytes:
    """Returns `values` in the form that `native/python/context.c` reads."""
    return join_constants(list(map(encode_value, values)))


def encode_value(value: object) -> bytes:
    """Returns one element of the argument of `join_constants`."""
    output = bytearray()
    _write_values(output, [value], 0)
    return bytes(output)


def join_constants(encoded_values: Sequence[bytes]) -> bytes:
    sizes = struct.pack("<qq", sum(map(len, encoded_values)), len(encoded_values))
    body = b"".join([_read_hash_secret(), sizes, *encoded_values])
    return hashlib.sha256(body).digest()[:16] + body


def _write_values(output: bytearray, values: Sequence[Any], depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise UnsupportedConstantError(f"a constant is nested over {_MAX_DEPTH} levels deep")
    for value in values:
        if type(value) is str and value.isascii():  # most of a large table, as a rule
            output += _pack_integer(0, TAGS["str"] | _ASCII_FLAG | len(value) << 32)
            output += value.encode()
            continue
        kind, (payload, meta) = get_encoding(value)
        meta |= TAGS[kind]
        if isinstance(payload, float):
            output += _pack_real(payload, meta)
        elif isinstance(payload, int):
            output += _pack_integer(payload, meta)
        elif len(output) + len(payload) > MAX_ENCODED_BYTES:
            raise UnsupportedConstantError(f"the constants exceed {MAX_ENCODED_BYTES >> 20} MiB")
        else:
            output += _pack_integer(0, meta | len(payload) << 32)
            if isinstance(payload, bytes):
                output += payload
            else:
                _write_values(output, payload, depth + 1)


@cache
def _read_hash_secret() -> bytes:
    """Returns the key of this interpreter's string hash, on which the order of a set depends."""
    return bytes((ctypes.c_ubyte * 16).in_dll(ctypes.pythonapi, "_Py_HashSecret"))
