/* ast.literal_eval, for literals as repr writes them. Any other text falls back, valid or not. */
#include "json_text.h"

#include "containers.h"
#include <iodc_python/strings.h>
#include <string.h>

PY_INLINE void require_syntax(text_reader *reader, bool condition) {
    if (PY_UNLIKELY(!condition)) py_fall_back(reader->cx, PY_FALLBACK_UNSUPPORTED);
}

/* Reads what follows a backslash. */
static int32_t read_escape(text_reader *reader) {
    static const char names[] = ESCAPE_NAMES "'av", values[] = ESCAPE_VALUES "'\a\v";
    require_syntax(reader, reader->position < reader->end);
    uint8_t letter = *reader->position++;
    const char *name = memchr(names, letter, sizeof names - 1);
    if (name) return values[name - names];
    require_syntax(reader, letter == 'x' || letter == 'u' || letter == 'U');
    int64_t value = read_hex_digits(reader, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    require_syntax(reader, value >= 0 && value <= 0x10FFFF && (value < 0xD800 || value > 0xDFFF));
    return value;
}

/* A triple quote reads as an empty string and a stray quote, which the caller rejects. */
static py_value read_string(text_reader *reader) {
    uint8_t quote = *reader->position++;
    py_buffer text = {0};
    for (;;) {
        const uint8_t *start = reader->position;
        const uint8_t *stop = skip_plain_text(start, reader->end, quote, false);
        require_syntax(reader, stop < reader->end && *stop >= ' ');
        reader->position = stop + 1;
        if (*stop == quote && !text.size) return slice_text(reader, start, stop);
        py_write_bytes(reader->cx, &text, start, stop - start);
        if (*stop == quote) return py_finish_str(&text);
        py_write_char(reader->cx, &text, read_escape(reader));
    }
}

static py_value read_literal(text_reader *reader);

/* Reads the comma or the `closer` after an item. Returns whether another item follows. */
static bool read_separator(text_reader *reader, uint8_t closer) {
    bool has_comma = accept_token(reader, ',');
    if (accept_token(reader, closer)) return false;
    require_syntax(reader, has_comma);
    return true;
}

static py_value read_sequence(text_reader *reader, uint8_t closer) {
    py_value list = py_new_list(reader->cx, 4);
    if (!accept_token(reader, closer)) do {
            py_value item = read_literal(reader);
            if (closer == ')' && !list.list->size && accept_token(reader, ')')) return item;
            py_append(reader->cx, list.list, item);
        } while (read_separator(reader, closer));
    return closer == ']' ? list : py_make_object(PY_TUPLE, list.list->items, list.list->size);
}

static py_value read_dict(text_reader *reader) {
    py_value dict = py_new_dict(reader->cx, PY_DICT, 8);
    if (!accept_token(reader, '}')) do {
            py_value key = read_literal(reader);
            /* A container may be unhashable, and a later syntax error would take precedence. */
            require_syntax(reader, py_get_tag(key) < PY_TUPLE && accept_token(reader, ':'));
            py_value value = read_literal(reader);
            py_store_value(&py_insert_entry(reader->cx, dict.object, key)->value, value);
        } while (read_separator(reader, '}'));
    return dict;
}

static py_value read_literal(text_reader *reader) {
    uint8_t first = peek_token(reader);
    if (accept_text(reader, "u'") || accept_text(reader, "u\"")) first = *--reader->position;
    if (first == '\'' || first == '"') return read_string(reader);
    if (first == '[' || first == '(' || first == '{') {
        reader->position++;
        py_enter(reader->cx);
        py_value container =
            first == '{' ? read_dict(reader) : read_sequence(reader, first == '[' ? ']' : ')');
        py_leave(reader->cx);
        return container;
    }
    if (accept_text(reader, "None")) return py_make_none();
    if (accept_text(reader, "True")) return py_make_bool(true);
    if (accept_text(reader, "False")) return py_make_bool(false);
    py_value number = py_json_read_number(reader);
    require_syntax(reader, !py_is(number, PY_UNBOUND));
    return number;
}

py_value py_literal_eval(py_context *cx, py_value text) {
    if (!py_is(text, PY_STR)) return py_raise(cx, PY_VALUE_ERROR);
    text_reader reader = {cx, text.bytes, text.bytes + py_get_size(text), text};
    /* Outside brackets, a line break makes indentation significant. */
    while (accept_text(&reader, " ")) continue;
    require_syntax(&reader, peek_byte(&reader) > ' ');
    py_value value = read_literal(&reader);
    while (accept_text(&reader, " ")) continue;
    accept_text(&reader, "\n");
    require_syntax(&reader, reader.position == reader.end);
    return value;
}
