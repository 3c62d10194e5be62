"""Reads constants in place, from the objects that the scalar build reads."""

from dataclasses import replace

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.conversions import format_string_literal
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.descriptions import SCALARS, Table
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    DICT,
    INTEGERS,
    LIST,
    NARROW,
    TEXTS,
    TUPLE,
    Atom,
    UnmodeledError,
    Value,
    create_bool,
    create_char,
    create_constant,
    create_float,
    create_int,
)

TEXT_TABLE = Table(TEXTS)  # ASCII strings, or bytes
DICT_VALUES, DICT_ITEMS = vt.get_mask("dict_values"), vt.get_mask("dict_items")


def load_unsigned(builder: FormBuilder, source: str) -> Value:
    """Returns a constant from 2 ** 63 to 2 ** 64 - 1, which is encoded as a negative int."""
    return create_int(builder.emit_integer(f"{source}.integer", 0, 2**64 - 1, True))


def load_constant(builder: FormBuilder, table: Table | None, source: str) -> Value:
    """Returns the `py_value` `source`, which is one of the constants that `table` describes."""
    if not table or not table.mask:
        raise UnmodeledError
    if not table.mask & ~SCALARS:
        return _load_scalar(builder, table, source)
    if table.mask == vt.STR and table.bounds == (1, 1):
        return create_char(builder.emit_integer(f"{source}.bytes[0]", 0, 127))
    start, size = Atom(f"{source}.items", "py_items"), f"{source}.meta >> 32"
    if table.mask == LIST:
        start, size = Atom(f"{source}.list->items", "py_items"), f"{source}.list->size"
    elif table.mask == DICT:
        entries = f"((const py_table *){source}.object)"
        start, size = Atom(f"{entries}->entries", "py_entries"), f"{entries}->size"
    elif table.mask & TEXTS:
        start = Atom(f"{source}.bytes", "py_bytes")
    parts = {
        "start": builder.emit_variable(start),
        "size": builder.emit_integer(size, *table.bounds),
    }
    return Value(table.mask, parts, memory=TEXT_TABLE if table.mask & TEXTS else table)


def _load_scalar(builder: FormBuilder, table: Table, source: str) -> Value:
    parts = {}
    if table.mask.bit_count() > 1:
        parts["tag"] = builder.emit_integer(f"(uint8_t){source}.meta", 0, vt.TAGS["float"])
    if table.mask & INTEGERS == vt.BOOL:
        parts["integer"] = builder.emit_variable(Atom(f"{source}.integer != 0", "bool", 0, 1))
    elif table.mask & INTEGERS:
        is_wide = table.bounds[1] > NARROW[1]
        parts["integer"] = builder.emit_integer(f"{source}.integer", *table.bounds, is_wide)
    if table.mask & vt.FLOAT:
        text = f"{source}.real"
        if "integer" in parts:
            text = f"{parts['tag'].text} == PY_FLOAT ? {text} : (double){parts['integer'].text}"
        parts["real"] = builder.emit_variable(Atom(text, "double"))
    return Value(table.mask, parts)


def load_element(builder: FormBuilder, sequence: Value, table: Table, index: Atom) -> Value:
    """Returns what iteration yields at a valid `index`, but for a string its code point."""
    source = f"{sequence['start'].text}[{index.text}]"
    if table is TEXT_TABLE:
        return create_int(builder.emit_integer(source, 0, 255 if sequence.mask & BYTES else 127))
    if table.mask != DICT:
        has_field = table.fields and index.constant is not None and index.low < len(table.fields)
        item = table.fields[index.low] if table.fields and has_field else table.item
        return load_constant(builder, item, source)
    if sequence.mask == DICT_VALUES:
        return load_constant(builder, table.value, f"{source}.value")
    key = load_constant(builder, table.item, f"{source}.key")
    if sequence.mask != DICT_ITEMS:
        return key
    return Value(TUPLE, fields=(key, load_constant(builder, table.value, f"{source}.value")))


def create_literal(value: object, text: str) -> Value:
    """Returns a constant of the function's code, which the scalar build spells as `text`."""
    match value:
        case bool():
            return create_bool(create_constant(value))
        case int():
            return create_int(create_constant(value))
        case float():
            return create_float(text)
        case str():
            return _create_text_literal(value)
    return Value(vt.NONE if value is None else vt.UNBOUND)


def _create_text_literal(text: str) -> Value:
    """Unless `text` is ASCII or one character, the result has its characters as `fields`."""
    chars = tuple(create_char(create_constant(ord(char))) for char in text)
    if len(chars) == 1:
        return replace(chars[0], literal=text)
    if not text.isascii():
        return Value(vt.STR, fields=chars, literal=text)
    quoted = format_string_literal(text).split('"')[1]
    start = Atom(f'((py_bytes)"{quoted}")', "py_bytes")
    parts = {"start": start, "size": create_constant(len(text))}
    return Value(vt.STR, parts, memory=TEXT_TABLE, literal=text)
