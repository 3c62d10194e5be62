/* json.dumps. */
#include "json_text.h"
#include <iodc_python/containers.h>
#include <iodc_python/numbers.h>
#include <iodc_python/strings.h>
#include <string.h>

typedef struct {
    py_context *cx;
    py_buffer output;
    py_value item_separator, key_separator;
    py_value indent; /* a str, or None */
    int64_t level;
    bool ensures_ascii, allows_nan, sorts_keys;
    bool converts_to_str; /* `default=str` */
} json_writer;

#define PY_JSON_SCALARS (PY_BIT(PY_NONE) | PY_INTEGERS | PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT64))

PY_INLINE void write_text(json_writer *writer, py_value text) {
    py_write_bytes(writer->cx, &writer->output, text.bytes, py_get_size(text));
}

PY_INLINE void write_byte(json_writer *writer, uint8_t byte) {
    py_write_byte(writer->cx, &writer->output, byte);
}

static void write_escape(json_writer *writer, int32_t code_point) {
    if (code_point > 0xFFFF) {
        write_escape(writer, 0xD800 + ((code_point - 0x10000) >> 10));
        code_point = 0xDC00 + (code_point & 1023);
    }
    static const char values[] = ESCAPE_VALUES;
    const char *value = code_point < 128 ? memchr(values, code_point, sizeof values - 1) : NULL;
    uint8_t *target = py_reserve_bytes(writer->cx, &writer->output, 6);
    target[0] = '\\', target[1] = value ? ESCAPE_NAMES[value - values] : 'u';
    for (int i = 0; i < 4; i++) target[5 - i] = "0123456789abcdef"[code_point >> 4 * i & 15];
    writer->output.size += value ? 2 : 6;
}

static void write_escaped_string(json_writer *writer, py_value text) {
    const uint8_t *position = text.bytes, *end = position + py_get_size(text);
    write_byte(writer, '"');
    for (;;) {
        const uint8_t *stop = writer->ensures_ascii ? skip_plain_text(position, end, '"', true)
                                                    : skip_plain_text(position, end, '"', false);
        py_write_bytes(writer->cx, &writer->output, position, stop - position);
        if (stop == end) break;
        write_escape(writer, py_decode_char(stop));
        position = stop + py_get_sequence_size(*stop);
    }
    write_byte(writer, '"');
}

static void write_string(json_writer *writer, py_value text) {
    if (!write_plain_quoted(writer->cx, &writer->output, text, '"'))
        write_escaped_string(writer, text);
}

static void write_scalar(json_writer *writer, py_value value) {
    py_context *cx = writer->cx;
    if (py_is(value, PY_INT)) py_write_int(cx, &writer->output, value.integer);
    else if (py_is(value, PY_NONE)) write_text(writer, PY_LITERAL("null"));
    else if (py_is(value, PY_BOOL))
        write_text(writer, value.integer ? PY_LITERAL("true") : PY_LITERAL("false"));
    else if (py_is(value, PY_BIGINT)) py_write_repr(cx, &writer->output, value);
    else if (__builtin_isfinite(value.real)) py_write_float_repr(cx, &writer->output, value.real);
    else if (!writer->allows_nan) py_raise(cx, PY_VALUE_ERROR);
    else if (value.real != value.real) write_text(writer, PY_LITERAL("NaN"));
    else write_text(writer, value.real > 0 ? PY_LITERAL("Infinity") : PY_LITERAL("-Infinity"));
}

PY_INLINE void write_line_break(json_writer *writer) {
    if (PY_LIKELY(py_is(writer->indent, PY_NONE))) return;
    write_byte(writer, '\n');
    for (int64_t i = 0; i < writer->level; i++) write_text(writer, writer->indent);
}

static void write_key(json_writer *writer, py_value key) {
    if (PY_LIKELY(py_is(key, PY_STR))) write_string(writer, key);
    else if (py_is_any(key, PY_JSON_SCALARS))
        write_byte(writer, '"'), write_scalar(writer, key), write_byte(writer, '"');
    else py_raise(writer->cx, PY_TYPE_ERROR);
    write_text(writer, writer->key_separator);
}

static void write_value(json_writer *writer, py_value value);

/* Returns the (key, value) tuples of `dict`, sorted as json sorts them. */
static const py_value *sort_items(py_context *cx, py_value dict) {
    py_value view = py_make_object(PY_DICT_ITEMS, dict.object, 0);
    py_value sorted = py_sort_iterable(cx, view, py_make_none(), false);
    return cx->exception ? NULL : sorted.list->items;
}

static void write_container(json_writer *writer, py_value container) {
    py_context *cx = writer->cx;
    bool is_dict = py_is_any(container, PY_DICTS);
    py_span items =
        is_dict ? (py_span){NULL, py_dict_get_size(container)} : py_get_items(cx, container);
    if (is_dict && writer->sorts_keys) items.items = sort_items(cx, container);
    write_byte(writer, is_dict ? '{' : '[');
    py_enter(cx), writer->level++;
    for (int64_t i = 0; i < items.size && !cx->exception; i++) {
        if (i) write_text(writer, writer->item_separator);
        write_line_break(writer);
        if (!is_dict) {
            write_value(writer, items.items[i]);
            continue;
        }
        const py_value *pair = writer->sorts_keys ? items.items[i].items : NULL;
        write_key(writer, pair ? pair[0] : py_dict_key_at(container, i));
        if (!cx->exception) write_value(writer, pair ? pair[1] : py_dict_value_at(container, i));
    }
    py_leave(cx), writer->level--;
    if (items.size) write_line_break(writer);
    write_byte(writer, is_dict ? '}' : ']');
}

static void write_value(json_writer *writer, py_value value) {
    if (py_is(value, PY_STR)) write_string(writer, value);
    else if (py_is_any(value, PY_JSON_SCALARS)) write_scalar(writer, value);
    else if (py_is_any(value, PY_DICTS | PY_TUPLES | PY_BIT(PY_LIST)))
        write_container(writer, value);
    else if (!writer->converts_to_str) py_raise(writer->cx, PY_TYPE_ERROR);
    else {
        py_buffer text = {0};
        py_write_str(writer->cx, &text, value);
        write_string(writer, py_finish_str(&text));
    }
}

py_value py_json_dumps(py_context *cx, py_value value, int64_t ensure_ascii, int64_t allow_nan,
                       py_value indent, py_value separators, py_value default_function,
                       int64_t sort_keys) {
    json_writer writer = {cx, .item_separator = PY_LITERAL(", "), .key_separator = PY_LITERAL(": "),
                          .indent = indent, .ensures_ascii = ensure_ascii, .allows_nan = allow_nan,
                          .sorts_keys = sort_keys,
                          .converts_to_str = py_is(default_function, PY_TYPE)};
    if (writer.converts_to_str && default_function.integer != PY_STR)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (py_is(indent, PY_INT)) writer.indent = py_str_repeat(cx, PY_LITERAL(" "), indent.integer);
    if (!py_is(indent, PY_NONE)) writer.item_separator = PY_LITERAL(",");
    if (!py_is(separators, PY_NONE)) {
        py_span pair = py_get_items(cx, separators);
        if (pair.size != 2 || !py_is(pair.items[0], PY_STR) || !py_is(pair.items[1], PY_STR))
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        writer.item_separator = pair.items[0], writer.key_separator = pair.items[1];
    }
    writer.output.bytes = py_allocate(cx, writer.output.capacity = 256);
    write_value(&writer, value);
    return py_finish_str(&writer.output);
}
