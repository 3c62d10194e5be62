"""Models of the entries for strings and bytes."""

import re
from functools import partial

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers, memory, sequences, tables
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.dispatch import define_model
from iodc_spark.codegen.frontend.python.lanes.memory import get_size
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    CAPACITY,
    INT64,
    MAX_CODE_POINT,
    NARROW,
    ONE,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    choose_integer_type,
    create_bool,
    create_char,
    create_condition,
    create_constant,
    create_int,
)
from iodc_spark.codegen.frontend.python.library.operators import COMPARISONS

_INT_SPECIFICATION = re.compile(r"(?:0([0-9]{1,2}))?([dxXob]?)")
_BASES = {"": 10, "d": 10, "x": 16, "X": 16, "o": 8, "b": 2}
# The ASCII ranges for which each predicate of one character holds.
_DIGITS, _LOWER, _UPPER, _SPACES = ["09"], ["az"], ["AZ"], ["\t\r", "\x1c "]
_PREDICATES = {
    "isdigit": (_DIGITS, "DIGIT"),
    "isdecimal": (_DIGITS, "DECIMAL"),
    "isnumeric": (_DIGITS, "NUMERIC"),
    "isalpha": (_LOWER + _UPPER, "ALPHA"),
    "isalnum": (_DIGITS + _LOWER + _UPPER, "ALNUM"),
    "isspace": (_SPACES, "SPACE"),
    "islower": (_LOWER, "LOWER"),
    "isupper": (_UPPER, "UPPER"),
}


def _load_code(builder: FormBuilder, text: Value, index: Atom) -> Atom:
    return memory.load_element(builder, text, index)["integer"]


def _get_char(builder: FormBuilder, text: Value) -> Atom:
    """Returns the code point of a string, and reruns the records in which its length is not 1."""
    builder.rerun_if(builder.compare_integers(get_size(builder, text), "!=", ONE))
    return _load_code(builder, text, ZERO)


def _format_range_test(code: Atom, ranges: list[str]) -> str:
    pairs = (map(ord, each) for each in ranges)
    return f"({' | '.join(f'({code.text} >= {a}) & ({code.text} <= {b})' for a, b in pairs)})"


def _compare_texts(symbol: str, builder: FormBuilder, left: Value, right: Value) -> Value:
    if left.mask != right.mask or left.mask.bit_count() > 1:
        raise UnmodeledError
    if "char" in left.parts and "char" in right.parts:
        return create_bool(builder.compare_integers(left["char"], symbol, right["char"]))
    if symbol not in ("==", "!="):
        first, second = _get_char(builder, left), _get_char(builder, right)
        return create_bool(builder.compare_integers(first, symbol, second))
    sizes = sorted((get_size(builder, left), get_size(builder, right)), key=lambda size: size.high)
    has_same_size = builder.compare_integers(sizes[0], "==", sizes[1])
    is_equal = builder.emit_variable(create_condition(has_same_size.text))
    with builder.emit_if(has_same_size), builder.emit_loop(sizes[0]) as index:
        codes = (_load_code(builder, each, index).text for each in (left, right))
        builder.emit_line(f"{is_equal.text} = {is_equal.text} & ({' == '.join(codes)});")
    return create_bool(is_equal if symbol == "==" else builder.negate_condition(is_equal))


for _name, _symbol in COMPARISONS.items():
    define_model(f"operator.{_name}", "text text")(partial(_compare_texts, _symbol))


@define_model("operator.contains", "str str")
def _test_substring(builder: FormBuilder, text: Value, item: Value) -> Value:
    code = _get_char(builder, item)
    if text.literal is not None and len(text.literal) <= 16:
        tests = [f"({code.text} == {ord(char)})" for char in text.literal] or ["false"]
        return create_bool(create_condition(f"({' | '.join(tests)})"))
    index = sequences.find_item(builder, text, create_char(code))
    return create_bool(builder.compare_integers(index, ">=", ZERO))


@define_model("str.find", "str str None None")
def _find_char(builder: FormBuilder, text: Value, item: Value, *_: Value) -> Value:
    return create_int(sequences.find_item(builder, text, create_char(_get_char(builder, item))))


@define_model("str.index", "str str None None")
def _find_required_char(builder: FormBuilder, text: Value, item: Value, *_: Value) -> Value:
    index = _find_char(builder, text, item)["integer"]
    return create_int(builder.require_range(index, 0, NARROW[1]))


@define_model("str.count", "str str None None")
def _count_chars(builder: FormBuilder, text: Value, item: Value, *_: Value) -> Value:
    return sequences.count_items(builder, text, create_char(_get_char(builder, item)))


@define_model("builtins.ord", "text")
def _get_ordinal(builder: FormBuilder, text: Value) -> Value:
    return create_int(_get_char(builder, text))


@define_model("builtins.chr", "int")
def _create_char(builder: FormBuilder, code: Value) -> Value:
    atom = builder.require_range(code["integer"], 0, MAX_CODE_POINT)
    return create_char(builder.emit_integer(atom.text, atom.low, atom.high))


@define_model("builtins.int", "str")
def _parse_digits(builder: FormBuilder, text: Value, base: Value | None = None) -> Value:
    if base:
        raise UnmodeledError

    def load_digit(index: Atom) -> Atom:
        code = builder.require_range(_load_code(builder, text, index), ord("0"), ord("9"))
        return integers.emit_offset(builder, code, -ord("0"))

    if "char" in text.parts:
        return create_int(load_digit(ZERO))
    size = builder.require_range(get_size(builder, text), 1, 18)
    result = builder.emit_variable(Atom("0", "int64_t", 0, 10**size.high - 1))
    with builder.emit_loop(size) as index:
        builder.emit_line(f"{result.text} = {result.text} * 10 + {load_digit(index).text};")
    return create_int(result)


def _test_chars(name: str, builder: FormBuilder, text: Value) -> Value:
    ranges, flag = _PREDICATES[name]

    def test_char(code: Atom) -> Atom:
        result = builder.emit_variable(create_condition(_format_range_test(code, ranges)))
        if code.high > 127:
            call = f"iodc_scalar_has_flag({code.text}, PY_UNICODE_{flag})"
            builder.emit_line(f"if (PY_UNLIKELY({code.text} > 127)) {result.text} = {call};")
        return result

    if "char" in text.parts:
        return create_bool(test_char(text["char"]))
    if name in ("islower", "isupper"):  # these ignore characters that have no case
        raise UnmodeledError
    size = get_size(builder, text)
    result = builder.emit_variable(create_condition(f"{size.text} > 0"))
    with builder.emit_loop(size) as index:
        is_match = test_char(_load_code(builder, text, index))
        builder.emit_line(f"{result.text} = {result.text} & {is_match.text};")
    return create_bool(result)


for _name in _PREDICATES:
    define_model(f"str.{_name}", "str")(partial(_test_chars, _name))


def _change_case(mapping: str, builder: FormBuilder, text: Value) -> Value:
    letters, offset = (_LOWER, -32) if mapping == "PY_UPPER_CASE" else (_UPPER, 32)

    def map_char(code: Atom) -> Atom:
        mapped = f"{code.text} + ({_format_range_test(code, letters)} ? {offset} : 0)"
        result = builder.emit_integer(mapped, 0, MAX_CODE_POINT if code.high > 127 else 127)
        if code.high > 127:
            with builder.emit_block(f"if (PY_UNLIKELY({code.text} > 127))"):
                builder.emit_line(f"{result.text} = iodc_scalar_map_case({code.text}, {mapping});")
                builder.rerun_if(f"{result.text} < 0")
        return result

    if "char" in text.parts:
        return create_char(map_char(text["char"]))
    result = memory.allocate_sequence(builder, vt.STR, get_size(builder, text))
    with builder.emit_loop(result["size"]) as index:
        code = map_char(_load_code(builder, text, index))
        memory.store_element(builder, result, index, create_int(code))
    return result


for _name, _case in ("lower", "LOWER"), ("upper", "UPPER"), ("casefold", "FOLDED"):
    define_model(f"str.{_name}", "str")(partial(_change_case, f"PY_{_case}_CASE"))


@define_model("str.strip", "str None")
def _strip_spaces(builder: FormBuilder, text: Value, chars: Value) -> Value:
    size = get_size(builder, text)
    start = builder.emit_variable(Atom("0", "int32_t", 0, max(size.high, 1)))
    end = builder.emit_variable(start._replace(text="0"))
    with builder.emit_loop(size) as index:
        is_space = _test_chars("isspace", builder, memory.load_item(builder, text, index))
        with builder.emit_block(f"if (!{is_space['integer'].text})"):
            builder.emit_line(f"if (!{end.text}) {start.text} = {index.text};")
            builder.emit_line(f"{end.text} = {index.text} + 1;")
    # A copy, whose start is uniform.
    result = memory.allocate_sequence(
        builder, vt.STR, builder.emit_integer(f"{end.text} - {start.text}", *end[2:4])
    )
    with builder.emit_loop(result["size"]) as index:
        code = _load_code(builder, text, integers.emit_sum(builder, start, index))
        memory.store_element(builder, result, index, create_int(code))
    return result


def _begin_text(builder: FormBuilder) -> Value:
    """Returns an empty string for `_append_text`."""
    size = builder.emit_variable(Atom("0", "int32_t", 0, CAPACITY))
    return memory.allocate_sequence(
        builder, vt.STR, size._replace(text=str(CAPACITY))
    ).replace_parts(size=size)


def _append_text(builder: FormBuilder, target: Value, text: Value) -> None:
    size, count = builder.emit_variable(target["size"]), get_size(builder, text)
    total = builder.require_range(integers.emit_sum(builder, size, count), 0, CAPACITY)
    memory.copy_elements(builder, target, size, text, count)
    builder.emit_line(f"{target['size'].text} = {total.text};")


@define_model("str.replace", "str str str int")
def _replace_char(builder: FormBuilder, text: Value, old: Value, new: Value, count: Value) -> Value:
    builder.require_range(count["integer"], INT64[0], -1)
    code, result = _get_char(builder, old), _begin_text(builder)
    with builder.emit_loop(get_size(builder, text)) as index:
        char = memory.load_item(builder, text, index)
        with builder.emit_block(f"if ({char['char'].text} == {code.text})"):
            _append_text(builder, result, new)
        with builder.emit_block("else"):
            _append_text(builder, result, char)
    return result


@define_model("str.join", "str sequence")
def _join_texts(builder: FormBuilder, separator: Value, items: Value) -> Value:
    result = _begin_text(builder)
    with builder.emit_loop(get_size(builder, items)) as index:
        item = builder.require_kind(memory.load_item(builder, items, index), vt.STR)
        if get_size(builder, separator).high:
            with builder.emit_block(f"if ({index.text})"):
                _append_text(builder, result, separator)
        _append_text(builder, result, item)
    return result


@define_model("concat")
def _concatenate_parts(builder: FormBuilder, parts: Value) -> Value:
    if not parts.fields:
        raise UnmodeledError
    texts = [builder.require_kind(each, vt.STR) for each in parts.fields]
    return memory.concatenate_sequences(builder, texts, vt.STR)


def _format_int(builder: FormBuilder, value: Value, specification: str | None) -> Value:
    """Returns a natural number as `format` does, for a `specification` such as `08x`."""
    match = _INT_SPECIFICATION.fullmatch("?" if specification is None else specification)
    if not match or value.mask & ~(vt.INT | vt.BIGINT):
        raise UnmodeledError
    width, base = int(match[1] or 1), _BASES[match[2]]
    number = builder.require_range(value["integer"], 0, INT64[1] if base == 10 else 2**64 - 1)
    if number.high <= 9 and width <= 1 and base >= 10:
        return create_char(integers.emit_offset(builder, number, ord("0")))
    size = create_constant(max(width, 1))
    while base**size.high <= number.high:
        has_digit = builder.compare_integers(number, ">=", create_constant(base**size.high))
        size = integers.emit_sum(builder, size, has_digit)
    result = memory.allocate_sequence(builder, vt.STR, size)
    rest = builder.emit_variable(number._replace(low=0, c_type=choose_integer_type(0, number.high)))
    with builder.emit_loop(size) as index:
        if base == 10:
            quotient = integers.emit_division(builder, "/", rest, create_constant(base))
        else:
            quotient = integers.emit_right_shift(
                builder, rest, create_constant(base.bit_length() - 1)
            )
        digit = builder.emit_integer(f"{rest.text} - {base} * {quotient.text}", 0, base - 1).text
        first_letter = ord("A" if match[2] == "X" else "a")
        code = builder.emit_integer(f"{digit} + ({digit} < 10 ? '0' : {first_letter - 10})", 0, 127)
        position = Atom(f"({size.text} - 1 - {index.text})", "int32_t", 0, size.high)
        memory.store_element(builder, result, position, create_int(code))
        builder.emit_line(f"{rest.text} = {quotient.text};")
    return result


@define_model("builtins.str builtins.format")
def _convert_to_text(builder: FormBuilder, value: Value, *options: Value) -> Value:
    if len(options) > 1:
        raise UnmodeledError
    specification = options[0].literal if options else ""
    if value.mask == vt.STR and specification == "":
        return value
    return _format_int(builder, value, specification)


@define_model("operator.mod", "str int")
def _interpolate_int(builder: FormBuilder, template: Value, value: Value) -> Value:
    match = re.fullmatch(r"%(\d*[dxXo])", template.literal or "")
    return _format_int(builder, value, match[1] if match else None)


def _format_with_prefix(letter: str, builder: FormBuilder, value: Value) -> Value:
    parts = [tables.create_literal(f"0{letter}", ""), _format_int(builder, value, letter)]
    return memory.concatenate_sequences(builder, parts, vt.STR)


for _name, _letter in ("bin", "b"), ("oct", "o"), ("hex", "x"):
    define_model(f"builtins.{_name}", "int")(partial(_format_with_prefix, _letter))


@define_model("str.encode", "str")
def _encode_text(builder: FormBuilder, text: Value, encoding: Value, errors: Value) -> Value:
    is_utf8 = encoding.mask == vt.UNBOUND or (encoding.literal or "").lower() in ("utf-8", "utf8")
    if not is_utf8 or (errors.mask != vt.UNBOUND and errors.literal not in ("strict", "ignore")):
        raise UnmodeledError
    start, size = (text.parts.get(name, ZERO).text for name in ("start", "size"))
    if encoded := builder.encoded_columns.get((start, size)):
        return encoded
    result = memory.allocate_sequence(builder, BYTES, get_size(builder, text))
    with builder.emit_loop(result["size"]) as index:
        code = builder.require_range(_load_code(builder, text, index), 0, 127)
        memory.store_element(builder, result, index, create_int(code))
    return result
