/* str.format and the % operator. A malformed template falls back. */
#include <iodc_python/containers.h>
#include <iodc_python/decimals.h>
#include <iodc_python/strings.h>

#include "byte_blocks.h"
#include "format_spec.h"

/* Returns the first of the bytes `a` and `b` from `cursor`, or `end`. */
static inline const uint8_t *find_either(const uint8_t *cursor, const uint8_t *end, uint8_t a,
                                         uint8_t b) {
    for (; end - cursor >= BLOCK_SIZE; cursor += BLOCK_SIZE) {
        byte_block block = load_block(cursor, BLOCK_SIZE);
        uint32_t mask = get_bit_mask(match_byte(block, a) | match_byte(block, b));
        if (mask) return cursor + __builtin_ctz(mask);
    }
    while (cursor < end && *cursor != a && *cursor != b) cursor++;
    return cursor;
}

static inline py_value make_substring(const uint8_t *start, const uint8_t *end) {
    return py_make_str(start, end - start, py_scan_ascii(start, end - start));
}

static inline void require_supported(py_context *cx, bool is_supported) {
    if (PY_UNLIKELY(!is_supported)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

static py_value look_up_key(py_context *cx, py_value mapping, py_value key) {
    require_supported(cx, py_is_any(mapping, PY_DICTS));
    const py_value *value = py_dict_find(cx, mapping, key);
    if (value) return *value;
    require_supported(cx, py_is(mapping, PY_DICT) || py_is(mapping, PY_ORDEREDDICT));
    return py_raise_message(cx, PY_KEY_ERROR, py_convert_to_text(cx, key, 'r'));
}

/* --- str.format --- */

typedef struct {
    py_value positional; /* a tuple, or None for format_map */
    py_value keywords;   /* a mapping, or None if there are none */
    int64_t next_index;  /* of automatic numbering; -1 once a field has had an explicit index */
} field_arguments;

/* Returns the field name or the key from `start` to `end`: an int if it is all digits. */
static py_value parse_key(py_context *cx, const uint8_t *start, const uint8_t *end) {
    require_supported(cx, start < end);
    const uint8_t *cursor = start;
    int32_t index = read_count(cx, &cursor, end);
    if (cursor == end) return py_make_int(index);
    require_supported(cx, *cursor < 0x80); /* it could be a Unicode digit */
    return make_substring(start, end);
}

static py_value get_indexed_item(py_context *cx, py_span items, int64_t index) {
    return index < items.size ? items.items[index] : py_raise(cx, PY_INDEX_ERROR);
}

static py_value get_subscript(py_context *cx, py_value container, py_value key) {
    if (py_is(key, PY_INT) && py_is_any(container, PY_TUPLES | PY_BIT(PY_LIST)))
        return get_indexed_item(cx, py_get_items(cx, container), key.integer);
    if (!py_is(container, PY_ROW)) return look_up_key(cx, container, key);
    int64_t index = py_row_find_field(cx, container, key);
    require_supported(cx, py_is_index_valid(index, py_get_size(container)));
    return container.items[index];
}

/* Consumes a field name with its subscripts, and returns its value. */
PY_INLINE py_value read_field(py_context *cx, const uint8_t **cursor, const uint8_t *end,
                              field_arguments *arguments) {
    const uint8_t *start = *cursor, *stop = start;
    while (stop < end && !READ_CHOICE(&(const uint8_t *){stop}, end, "}:![.{")) stop++;
    require_supported(cx, stop < end && *stop != '.' && *stop != '{');
    py_value key =
        stop == start ? py_make_int(arguments->next_index++) : parse_key(cx, start, stop);
    py_value value, positional = arguments->positional;
    if (py_is(key, PY_INT)) {
        require_supported(cx, py_is(positional, PY_TUPLE) && key.integer >= 0);
        if (stop > start) {
            require_supported(cx, arguments->next_index <= 0);
            arguments->next_index = -1;
        }
        value =
            get_indexed_item(cx, (py_span){positional.items, py_get_size(positional)}, key.integer);
    } else
        value = look_up_key(cx, arguments->keywords, key);
    while (!cx->exception && READ_CHOICE(&stop, end, "[")) {
        start = stop, stop = find_either(start, end, ']', ']');
        require_supported(cx, stop < end);
        value = get_subscript(cx, value, parse_key(cx, start, stop++));
    }
    *cursor = stop;
    return value;
}

/* Writes the field `{}` and returns true, if its argument is a str, an int or a float. */
PY_INLINE bool write_next_argument(py_context *cx, py_buffer *buffer, field_arguments *arguments,
                                   bool *is_ascii) {
    int64_t index = arguments->next_index;
    if (index < 0 || index >= py_get_size(arguments->positional)) return false;
    py_value value = arguments->positional.items[index];
    if (py_is(value, PY_STR)) py_write_bytes(cx, buffer, value.bytes, py_get_size(value));
    else if (py_is(value, PY_INT)) py_write_int(cx, buffer, value.integer);
    else if (py_is(value, PY_FLOAT)) py_write_float_repr(cx, buffer, value.real);
    else return false;
    *is_ascii &= has_ascii_text(value), arguments->next_index++;
    return true;
}

/* `is_nested` is true if `template` is the spec of another field. */
static py_value expand_fields(py_context *cx, py_value template, field_arguments *arguments,
                              bool is_nested) {
    const uint8_t *cursor = template.bytes, *end = cursor + py_get_size(template);
    py_buffer buffer = py_create_text_buffer(cx, end - cursor);
    bool is_ascii = py_is_ascii(template);
    while (cursor < end) {
        const uint8_t *brace = find_either(cursor, end, '{', '}');
        bool is_escape = end - brace > 1 && brace[0] == brace[1];
        py_write_bytes(cx, &buffer, cursor, brace - cursor + is_escape);
        if (brace == end) break;
        cursor = brace + 1 + is_escape;
        if (is_escape) continue;
        require_supported(cx, *brace == '{');
        if (cursor < end && *cursor == '}' &&
            write_next_argument(cx, &buffer, arguments, &is_ascii)) {
            cursor++;
            continue;
        }
        py_value value = read_field(cx, &cursor, end, arguments);
        uint8_t conversion = 0;
        /* The field is parsed even after an exception, since a syntax error takes precedence. */
        if (READ_CHOICE(&cursor, end, "!")) {
            conversion = READ_CHOICE(&cursor, end, "sra");
            require_supported(cx, conversion);
        }
        bool has_spec = READ_CHOICE(&cursor, end, ":"), has_fields = false;
        const uint8_t *spec_start = cursor;
        for (int depth = 0; has_spec && cursor < end && (depth || *cursor != '}'); cursor++)
            depth += (*cursor == '{') - (*cursor == '}'), has_fields |= depth;
        py_value spec = make_substring(spec_start, cursor);
        require_supported(cx, READ_CHOICE(&cursor, end, "}") && !(has_fields && is_nested));
        if (conversion && !cx->exception) value = py_convert_to_text(cx, value, conversion);
        if (has_fields && !cx->exception) spec = expand_fields(cx, spec, arguments, true);
        if (!cx->exception) py_write_formatted(cx, &buffer, value, spec);
        if (cx->exception) break;
        is_ascii &= is_ascii_when_formatted(value, spec);
    }
    return py_finish_text(cx, &buffer, is_ascii);
}

py_value py_str_format(py_context *cx, py_value self, py_value args, py_value kwargs) {
    return expand_fields(cx, self, &(field_arguments){args, kwargs, 0}, false);
}

py_value py_str_format_positional(py_context *cx, py_value self, py_value args) {
    return py_str_format(cx, self, args, py_make_none());
}

py_value py_str_format_map(py_context *cx, py_value self, py_value mapping) {
    return py_str_format(cx, self, py_make_none(), mapping);
}

/* --- The % operator --- */

static inline py_value take_argument(py_context *cx, py_span *arguments) {
    if (!arguments->size) return py_raise(cx, PY_TYPE_ERROR);
    return arguments->size--, *arguments->items++;
}

/* Consumes a width or a precision, which `*` takes from `arguments`. Returns 0 if it is absent. */
PY_INLINE int32_t read_dimension(py_context *cx, const uint8_t **cursor, const uint8_t *end,
                                 py_span *arguments) {
    int32_t count = read_count(cx, cursor, end);
    if (count >= 0) return count;
    if (!READ_CHOICE(cursor, end, "*")) return 0;
    py_value argument = take_argument(cx, arguments);
    require_supported(cx, py_is(argument, PY_INT) && get_magnitude(argument.integer) < 1 << 26);
    return argument.integer;
}

PY_INLINE format_spec read_conversion(py_context *cx, const uint8_t **cursor, const uint8_t *end,
                                      py_span *arguments) {
    format_spec spec = {.fill = ' ', .align = '>', .precision = -1};
    if ((spec.type = READ_CHOICE(cursor, end, "sd"))) return spec;
    bool pads_with_zeros = false;
    for (uint8_t flag; (flag = READ_CHOICE(cursor, end, "0-+ #"));)
        if (flag == '0') pads_with_zeros = true;
        else if (flag == '-') spec.align = '<';
        else if (flag == '#') spec.is_alternate = true;
        else if (spec.sign != '+') spec.sign = flag;
    spec.width = read_dimension(cx, cursor, end, arguments);
    if (spec.width < 0) spec.width = -spec.width, spec.align = '<';
    if (READ_CHOICE(cursor, end, ".")) {
        int32_t precision = read_dimension(cx, cursor, end, arguments);
        spec.precision = precision < 0 ? 0 : precision;
    }
    READ_CHOICE(cursor, end, "hlL");
    if (!(spec.type = READ_CHOICE(cursor, end, "srac"))) {
        spec.type = READ_CHOICE(cursor, end, "dfixXeEgGFou");
        require_supported(cx, spec.type);
        if (pads_with_zeros && spec.align == '>') spec.fill = '0', spec.align = '=';
    }
    return spec;
}

static void write_number(py_context *cx, py_buffer *buffer, py_value value,
                         const format_spec *spec) {
    int letter = spec->type | 32;
    bool is_decimal = py_is(value, PY_DECIMAL), needs_index = letter == 'x' || letter == 'o';
    if (!is_decimal && !py_is_any(value, PY_INTEGERS | PY_BIT(PY_FLOAT) | PY_NUMPY_NUMBERS)) {
        require_supported(cx, !py_is_any(value, ARRAY_KINDS | PY_BIT(PY_UUID)));
        py_raise(cx, PY_TYPE_ERROR);
    } else if (letter >= 'e' && letter <= 'g') {
        double real = is_decimal ? py_decimal_to_float(cx, value) : py_convert_to_float(cx, value);
        py_write_padded_float(cx, buffer, real, spec);
    } else if (needs_index && (is_decimal || py_is_any(value, PY_FLOATS | PY_BIT(PY_NP_BOOL))))
        py_raise(cx, PY_TYPE_ERROR);
    else {
        if (is_decimal) value = py_decimal_to_int(cx, value);
        else if (py_is_any(value, PY_FLOATS)) value = py_truncate_float(cx, value.real);
        if (!cx->exception) py_write_padded_int(cx, buffer, value, spec);
    }
}

static inline void write_conversion(py_context *cx, py_buffer *buffer, py_value value,
                                    format_spec *spec) {
    bool is_plain = !spec->width && !spec->sign && !spec->is_alternate;
    if (is_plain && spec->precision < 0 &&
        (spec->type == 's' || (spec->type == 'd' && py_is(value, PY_INT))))
        py_write_str(cx, buffer, value);
    else if (is_plain && spec->type == 'f' && py_is(value, PY_FLOAT))
        py_write_fixed(cx, buffer, value.real, spec->precision < 0 ? 6 : spec->precision);
    else if (spec->type == 's' || spec->type == 'r' || spec->type == 'a')
        py_write_padded_str(cx, buffer, py_convert_to_text(cx, value, spec->type), spec);
    else if (spec->type == 'c') {
        if (py_is_any(value, PY_INTEGERS)) value = py_convert_to_char(cx, value);
        require_supported(cx, py_is(value, PY_STR) && py_str_length(cx, value) == 1);
        spec->precision = -1;
        py_write_padded_str(cx, buffer, value, spec);
    } else
        write_number(cx, buffer, value, spec);
}

py_value py_str_interpolate(py_context *cx, py_value template, py_value operand) {
    const uint8_t *cursor = template.bytes, *end = cursor + py_get_size(template);
    bool is_tuple = py_is_any(operand, PY_TUPLES);
    py_span arguments = {is_tuple ? operand.items : &operand, is_tuple ? py_get_size(operand) : 1};
    py_buffer buffer = py_create_text_buffer(cx, end - cursor);
    bool has_keys = false, is_ascii = py_is_ascii(template);
    while (cursor < end && !cx->exception) {
        const uint8_t *percent = find_either(cursor, end, '%', '%');
        bool is_escape = end - percent > 1 && percent[1] == '%';
        py_write_bytes(cx, &buffer, cursor, percent - cursor + is_escape);
        if (percent == end) break;
        cursor = percent + 1 + is_escape;
        if (is_escape) continue;
        py_value value = py_make_none();
        if (READ_CHOICE(&cursor, end, "(")) {
            const uint8_t *key_end = find_either(cursor, end, '(', ')');
            require_supported(cx, key_end < end && *key_end == ')');
            value = look_up_key(cx, operand, make_substring(cursor, key_end));
            cursor = key_end + 1, has_keys = true, arguments.size = 0;
        } else
            require_supported(cx, !has_keys);
        format_spec spec = read_conversion(cx, &cursor, end, &arguments);
        if (!has_keys) value = take_argument(cx, &arguments);
        if (!cx->exception) write_conversion(cx, &buffer, value, &spec);
        is_ascii &= has_ascii_text(value) && spec.type != 'c';
    }
    /* An unused operand is an error unless it is subscriptable, and not a tuple or a str. */
    if (arguments.size && !py_is_any(operand, PY_DICTS | PY_BIT(PY_LIST))) {
        require_supported(cx, is_tuple || py_is_any(operand, PY_INTEGERS | PY_BIT(PY_FLOAT) |
                                                                 PY_BIT(PY_STR) | PY_BIT(PY_NONE)));
        py_raise(cx, PY_TYPE_ERROR);
    }
    return py_finish_text(cx, &buffer, is_ascii);
}
