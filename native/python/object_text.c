/* str(), repr() and ascii() of values of any kind. */
#include <iodc_python/arrays.h>
#include <iodc_python/containers.h>
#include <iodc_python/datetimes.h>
#include <iodc_python/decimals.h>
#include <iodc_python/hashes.h>
#include <iodc_python/unicode.h>
#include <string.h>

#include "format_spec.h"
#include "json_text.h"

static inline void write_text(py_context *cx, py_buffer *buffer, py_value text) {
    py_write_bytes(cx, buffer, text.bytes, py_get_size(text));
}

static void write_escape(py_context *cx, py_buffer *buffer, int32_t code_point) {
    int count = code_point < 0x100 ? 2 : code_point < 0x10000 ? 4 : 8;
    uint8_t *text = py_reserve_bytes(cx, buffer, 10);
    *text++ = '\\', *text++ = count == 2 ? 'x' : count == 4 ? 'u' : 'U';
    buffer->size += 2 + count;
    while (count--) *text++ = "0123456789abcdef"[code_point >> 4 * count & 15];
}

/* Writes a str or bytes as a literal, without the prefix `b`. */
static void write_quoted(py_context *cx, py_buffer *buffer, py_value text) {
    if (write_plain_quoted(cx, buffer, text, '\'')) return;
    int64_t size = py_get_size(text);
    const uint8_t *cursor = text.bytes, *end = cursor + size;
    bool uses_double_quote = py_str_contains_byte(text, '\'') && !py_str_contains_byte(text, '"');
    uint8_t quote = uses_double_quote ? '"' : '\'';
    py_write_byte(cx, buffer, quote);
    while (cursor < end) {
        const uint8_t *start = cursor;
        cursor = skip_plain_text(cursor, end, quote, true);
        py_write_bytes(cx, buffer, start, cursor - start);
        if (cursor == end) break;
        uint8_t byte = *cursor;
        int sequence_size = py_is(text, PY_STR) ? py_get_sequence_size(byte) : 1;
        int32_t code_point = sequence_size > 1 ? py_decode_char(cursor) : byte;
        uint8_t letter = byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte == '\t' ? 't' : byte;
        if (letter >= ' ' && letter < 0x7F)
            py_write_bytes(cx, buffer, (uint8_t[]){'\\', letter}, 2);
        else if (sequence_size > 1 && py_unicode_is_printable(code_point))
            py_write_bytes(cx, buffer, cursor, sequence_size);
        else
            write_escape(cx, buffer, code_point);
        cursor += sequence_size;
    }
    py_write_byte(cx, buffer, quote);
}

/* Writes the items with commas between them, each after its name if `names` is not NULL. */
static void write_items(py_context *cx, py_buffer *buffer, py_span items, const py_value *names,
                        const char *opening, const char *closing) {
    py_write_bytes(cx, buffer, opening, strlen(opening));
    for (int64_t i = 0; i < items.size; i++) {
        if (i) WRITE_LITERAL(cx, buffer, ", ");
        if (names) py_write_str(cx, buffer, names[i]), py_write_byte(cx, buffer, '=');
        py_write_repr(cx, buffer, items.items[i]);
    }
    py_write_bytes(cx, buffer, closing, strlen(closing));
}

static void write_entries(py_context *cx, py_buffer *buffer, const py_table_entry *entries,
                          int64_t count) {
    py_write_byte(cx, buffer, '{');
    for (int64_t i = 0; i < count; i++) {
        if (i) WRITE_LITERAL(cx, buffer, ", ");
        py_write_repr(cx, buffer, entries[i].key);
        WRITE_LITERAL(cx, buffer, ": ");
        py_write_repr(cx, buffer, entries[i].value);
    }
    py_write_byte(cx, buffer, '}');
}

/* Returns the entries of a small Counter of ints in the order of most_common(). */
static const py_table_entry *sort_counts(py_context *cx, const py_table_entry *entries,
                                         int64_t count) {
    if (count > 256) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_table_entry *sorted = py_allocate_array(cx, count, sizeof *sorted);
    for (int64_t i = 0, j; i < count; i++) {
        if (!py_is(entries[i].value, PY_INT)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        for (j = i; j && sorted[j - 1].value.integer < entries[i].value.integer; j--)
            sorted[j] = sorted[j - 1];
        sorted[j] = entries[i];
    }
    return sorted;
}

static void write_class(py_context *cx, py_buffer *buffer, py_tag tag) {
    static const char *const names[PY_EXCEPTION + 1] = {
        [PY_NONE] = "NoneType",
        [PY_BOOL] = "bool",
        [PY_INT] = "int",
        [PY_FLOAT] = "float",
        [PY_DATE] = "datetime.date",
        [PY_DATETIME] = "datetime.datetime",
        [PY_TIME] = "datetime.time",
        [PY_TIMEDELTA] = "datetime.timedelta",
        [PY_TYPE] = "type",
        [PY_STR] = "str",
        [PY_BYTES] = "bytes",
        [PY_BIGINT] = "int",
        [PY_DECIMAL] = "decimal.Decimal",
        [PY_TUPLE] = "tuple",
        [PY_ROW] = "pyspark.sql.types.Row",
        [PY_LIST] = "list",
        [PY_DICT] = "dict",
        [PY_SET] = "set",
        [PY_FROZENSET] = "frozenset",
    };
    if (tag > PY_EXCEPTION || !names[tag]) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    WRITE_LITERAL(cx, buffer, "<class '");
    py_write_bytes(cx, buffer, names[tag], strlen(names[tag]));
    WRITE_LITERAL(cx, buffer, "'>");
}

static void write_mapping(py_context *cx, py_buffer *buffer, py_value mapping) {
    const py_table_entry *entries = py_dict_get_entries(mapping);
    int64_t count = py_dict_get_size(mapping);
    if (py_is(mapping, PY_DICT)) return write_entries(cx, buffer, entries, count);
    if (py_is(mapping, PY_COUNTER)) {
        WRITE_LITERAL(cx, buffer, "Counter(");
        entries = sort_counts(cx, entries, count);
    } else
        WRITE_LITERAL(cx, buffer, "OrderedDict(");
    if (count) write_entries(cx, buffer, entries, count);
    py_write_byte(cx, buffer, ')');
}

static void write_collection(py_context *cx, py_buffer *buffer, py_value collection) {
    py_span items = py_get_items(cx, collection);
    bool is_empty = !items.size;
    switch (py_get_tag(collection)) {
    case PY_LIST: return write_items(cx, buffer, items, NULL, "[", "]");
    case PY_TUPLE: return write_items(cx, buffer, items, NULL, "(", items.size == 1 ? ",)" : ")");
    case PY_SET:
        return write_items(cx, buffer, items, NULL, is_empty ? "set(" : "{", is_empty ? ")" : "}");
    case PY_FROZENSET:
        return write_items(cx, buffer, items, NULL, is_empty ? "frozenset(" : "frozenset({",
                           is_empty ? ")" : "})");
    default: break;
    }
    py_value names = collection.items[-1];
    if (py_is(names, PY_NONE)) return write_items(cx, buffer, items, NULL, "<Row(", ")>");
    if (py_get_size(names) < items.size) items.size = py_get_size(names);
    write_text(cx, buffer, py_is(collection, PY_ROW) ? PY_LITERAL("Row") : collection.items[-2]);
    write_items(cx, buffer, items, names.items, "(", ")");
}

void py_write_repr(py_context *cx, py_buffer *buffer, py_value value) {
    switch (py_get_tag(value)) {
    case PY_NONE: return WRITE_LITERAL(cx, buffer, "None");
    case PY_BOOL:
        return write_text(cx, buffer, value.integer ? PY_LITERAL("True") : PY_LITERAL("False"));
    case PY_INT: return py_write_int(cx, buffer, value.integer);
    case PY_FLOAT: return py_write_float_repr(cx, buffer, value.real);
    case PY_BIGINT:
        if (value.meta & PY_NEGATIVE) py_write_byte(cx, buffer, '-');
        return py_write_magnitude(cx, buffer, value, 10);
    case PY_BYTES: py_write_byte(cx, buffer, 'b'); /* fall through */
    case PY_STR: return write_quoted(cx, buffer, value);
    case PY_TYPE: return write_class(cx, buffer, value.integer);
    case PY_DECIMAL: return py_write_decimal_repr(cx, buffer, value);
    case PY_UUID: return py_write_uuid_repr(cx, buffer, value);
    default: break;
    }
    if (py_is_any(value, DATETIME_KINDS)) return py_write_datetime_repr(cx, buffer, value);
    if (py_is_any(value, ARRAY_KINDS)) return py_write_array_repr(cx, buffer, value);
    py_enter(cx);
    if (py_is_any(value, PY_TUPLES | PY_SETS | PY_BIT(PY_LIST)))
        write_collection(cx, buffer, value);
    else if (py_is_any(value, PY_DICTS & ~PY_BIT(PY_DEFAULTDICT))) write_mapping(cx, buffer, value);
    else py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_leave(cx);
}

void py_write_str(py_context *cx, py_buffer *buffer, py_value value) {
    if (py_is(value, PY_STR)) write_text(cx, buffer, value);
    else if (py_is(value, PY_INT)) py_write_int(cx, buffer, value.integer);
    else if (py_is(value, PY_FLOAT)) py_write_float_repr(cx, buffer, value.real);
    else if (py_is_any(value, DATETIME_KINDS)) py_write_datetime_str(cx, buffer, value);
    else if (py_is_any(value, ARRAY_KINDS)) py_write_array_str(cx, buffer, value);
    else if (py_is(value, PY_DECIMAL)) py_write_decimal_str(cx, buffer, value);
    else if (py_is(value, PY_UUID)) py_write_uuid_str(cx, buffer, value);
    else if (py_is(value, PY_EXCEPTION) && value.items) write_text(cx, buffer, *value.items);
    else py_write_repr(cx, buffer, value);
}

py_value py_int_to_str(py_context *cx, int64_t value) {
    uint8_t *text = py_allocate(cx, 1 + WORD_TEXT_CAPACITY);
    *text = '-';
    int size = (value < 0) + store_decimal(text + (value < 0), get_magnitude(value));
    cx->top = text + size;
    return py_make_str(text, size, true);
}

py_value py_convert_to_text(py_context *cx, py_value value, int conversion) {
    if (py_is(value, PY_STR) && conversion == 's') return value;
    if (py_is(value, PY_INT)) return py_int_to_str(cx, value.integer);
    py_buffer buffer = py_create_text_buffer(cx, 0);
    if (conversion == 's') py_write_str(cx, &buffer, value);
    else py_write_repr(cx, &buffer, value);
    py_value text = py_finish_text(cx, &buffer, has_ascii_text(value));
    if (conversion != 'a' || py_is_ascii(text)) return text;
    py_buffer escaped = py_create_text_buffer(cx, buffer.size);
    for (int64_t i = 0; i < buffer.size; i += py_get_sequence_size(text.bytes[i]))
        if (text.bytes[i] < 0x80) py_write_byte(cx, &escaped, text.bytes[i]);
        else write_escape(cx, &escaped, py_decode_char(text.bytes + i));
    return py_finish_text(cx, &escaped, true);
}

py_value py_to_str(py_context *cx, py_value value) { return py_convert_to_text(cx, value, 's'); }
py_value py_to_repr(py_context *cx, py_value value) { return py_convert_to_text(cx, value, 'r'); }
py_value py_to_ascii(py_context *cx, py_value value) { return py_convert_to_text(cx, value, 'a'); }
