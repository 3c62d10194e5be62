/* urllib.parse, and the functions of os.path that do not access the file system. */
#include "string_support.h"

static bool is_url_safe(uint8_t byte, py_value safe) {
    if (is_ascii_alnum(byte) || byte == '_' || byte == '.' || byte == '-' || byte == '~')
        return true;
    return byte < 0x80 && find_byte(safe.bytes, get_end(safe), byte) != get_end(safe);
}

static py_value quote_string(py_context *cx, py_value string, py_value safe, py_value encoding,
                             bool uses_plus) {
    if (!py_is(encoding, PY_NONE)) {
        if (py_is(string, PY_BYTES)) return py_raise(cx, PY_TYPE_ERROR);
        string = py_str_encode(cx, string, encoding, py_make_none());
    }
    uint8_t *bytes = py_allocate(cx, 3 * py_get_size(string)), *output = bytes;
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end; cursor++) {
        uint8_t byte = *cursor;
        if (byte == ' ' && uses_plus) *output++ = '+';
        else if (is_url_safe(byte, safe)) *output++ = byte;
        else {
            output[0] = '%', output[1] = "0123456789ABCDEF"[byte >> 4];
            output[2] = "0123456789ABCDEF"[byte & 15], output += 3;
        }
    }
    cx->top = output;
    return py_make_str(bytes, output - bytes, true);
}

py_value py_url_quote(py_context *cx, py_value string, py_value safe, py_value encoding) {
    return quote_string(cx, string, safe, encoding, false);
}

py_value py_url_quote_plus(py_context *cx, py_value string, py_value safe, py_value encoding) {
    return quote_string(cx, string, safe, encoding, true);
}

py_value py_url_unquote(py_context *cx, py_value text, py_value encoding, py_value errors) {
    const uint8_t *cursor = text.bytes, *end = get_end(text);
    const uint8_t *percent = find_byte(cursor, end, '%');
    if (percent == end) return text;
    /* Only the escapes are in `encoding`, so the rest must be the same in it as in UTF-8. */
    if (!py_is_ascii(text) && !py_str_equals(encoding, PY_LITERAL("utf-8")))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    uint8_t *bytes = py_allocate(cx, py_get_size(text)), *output = bytes;
    for (;; percent = cursor < end && *cursor == '%' ? cursor : find_byte(cursor, end, '%')) {
        py_copy_bytes(output, cursor, percent - cursor);
        output += percent - cursor;
        if (percent == end) break;
        int byte = end - percent > 2 ? parse_hex_byte(percent + 1) : -1;
        *output++ = byte < 0 ? '%' : byte;
        cursor = percent + (byte < 0 ? 1 : 3);
    }
    return py_bytes_decode(cx, py_make_object(PY_BYTES, bytes, output - bytes), encoding, errors);
}

py_value py_url_unquote_plus(py_context *cx, py_value text, py_value encoding, py_value errors) {
    text = py_str_replace(cx, text, PY_LITERAL("+"), PY_LITERAL(" "), -1);
    return py_url_unquote(cx, text, encoding, errors);
}

static py_value unquote_field(py_context *cx, py_value query, const uint8_t *start,
                              const uint8_t *end) {
    py_value field = make_substring(query, start, end);
    return py_url_unquote_plus(cx, field, PY_LITERAL("utf-8"), PY_LITERAL("replace"));
}

py_value py_url_parse_qsl(py_context *cx, py_value query, int64_t keeps_blank_values) {
    py_value pairs = py_new_list(cx, 8);
    if (py_is(query, PY_NONE)) return pairs;
    for (const uint8_t *start = query.bytes, *end = get_end(query); start < end;) {
        const uint8_t *field_end = find_byte(start, end, '&');
        const uint8_t *name_end = find_byte(start, field_end, '=');
        const uint8_t *value = name_end + (name_end < field_end);
        if (keeps_blank_values ? start < field_end : value < field_end) {
            py_value pair = py_new_tuple(cx, 2);
            pair.items[0] = unquote_field(cx, query, start, name_end);
            pair.items[1] = unquote_field(cx, query, value, field_end);
            py_append(cx, pairs.list, pair);
        }
        start = field_end + (field_end < end);
    }
    return pairs;
}

py_value py_url_parse_qs(py_context *cx, py_value query, int64_t keeps_blank_values) {
    py_list *pairs = py_url_parse_qsl(cx, query, keeps_blank_values).list;
    py_value dict = py_new_dict(cx, PY_DICT, pairs->size);
    for (int64_t index = 0; index < pairs->size; index++) {
        const py_value *pair = pairs->items[index].items, *found = py_dict_find(cx, dict, pair[0]);
        py_value values = found ? *found : py_new_list(cx, 1);
        py_append(cx, values.list, pair[1]);
        if (!found) py_dict_set(cx, dict, pair[0], values);
    }
    return dict;
}

#define STATIC_STR(text) \
    {.bytes = (const uint8_t *)text, .meta = PY_STR | PY_ASCII | (uint64_t)(sizeof text - 1) << 32}
/* The address of one of these in a named tuple identifies its class. */
static const py_value split_fields[] = {STATIC_STR("scheme"), STATIC_STR("netloc"),
                                        STATIC_STR("path"), STATIC_STR("query"),
                                        STATIC_STR("fragment")};
static const py_value parse_fields[] = {STATIC_STR("scheme"), STATIC_STR("netloc"),
                                        STATIC_STR("path"),   STATIC_STR("params"),
                                        STATIC_STR("query"),  STATIC_STR("fragment")};
/* urllib.parse.uses_params */
static const py_value schemes_with_parameters[] = {
    STATIC_STR(""),      STATIC_STR("http"),  STATIC_STR("https"), STATIC_STR("ftp"),
    STATIC_STR("hdl"),   STATIC_STR("imap"),  STATIC_STR("mms"),   STATIC_STR("prospero"),
    STATIC_STR("rtsp"),  STATIC_STR("rtsps"), STATIC_STR("rtspu"), STATIC_STR("sftp"),
    STATIC_STR("shttp"), STATIC_STR("sip"),   STATIC_STR("sips"),  STATIC_STR("tel"),
};

typedef struct {
    py_value scheme, netloc, path, query, fragment;
} url_parts;

static py_value remove_ignored_chars(py_context *cx, py_value url) {
    const uint8_t *start = url.bytes, *end = get_end(url);
    while (start < end && *start <= ' ') start++;
    url = make_substring(url, start, end);
    byte_block matches = {0};
    for (int64_t base = 0; base < end - start; base += BLOCK_SIZE)
        matches |= match_range(load_block(start + base, end - start - base), '\t', '\r');
    if (get_bit_mask(matches))
        for (const char *ignored = "\t\r\n"; *ignored; ignored++)
            url = py_str_replace(cx, url, py_box_char(cx, *ignored), PY_LITERAL(""), -1);
    return url;
}

/* Returns the text after `delimiter`, and moves `*end` back to exclude both. */
PY_INLINE py_value split_suffix(py_value url, const uint8_t *start, const uint8_t **end,
                                uint8_t delimiter) {
    const uint8_t *suffix_end = *end;
    *end = find_byte(start, suffix_end, delimiter);
    return make_substring(url, *end + (*end < suffix_end), suffix_end);
}

/* CPython validates IPv6 addresses, and host names that NFKC normalization changes. */
static void check_netloc(py_context *cx, py_value netloc) {
    const uint8_t *start = netloc.bytes, *end = get_end(netloc);
    if (find_byte(start, end, '[') != end || find_byte(start, end, ']') != end ||
        (!py_is_ascii(netloc) &&
         !py_str_equals(netloc, py_unicode_normalize(cx, PY_LITERAL("NFKC"), netloc))))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

static url_parts split_url(py_context *cx, py_value url) {
    url = py_is(url, PY_NONE) ? PY_LITERAL("") : remove_ignored_chars(cx, url);
    url_parts parts = {.scheme = PY_LITERAL(""), .netloc = PY_LITERAL("")};
    const uint8_t *start = url.bytes, *end = get_end(url), *cursor = start;
    while (cursor < end &&
           (is_ascii_alnum(*cursor) || *cursor == '+' || *cursor == '-' || *cursor == '.'))
        cursor++;
    if (cursor < end && *cursor == ':' && is_ascii_letter(*start)) {
        parts.scheme = py_str_lower(cx, py_make_str(start, cursor - start, true));
        start = cursor + 1;
    }
    parts.fragment = split_suffix(url, start, &end, '#');
    parts.query = split_suffix(url, start, &end, '?');
    if (end - start >= 2 && start[0] == '/' && start[1] == '/') {
        cursor = find_byte(start + 2, end, '/');
        parts.netloc = make_substring(url, start + 2, cursor), start = cursor;
        check_netloc(cx, parts.netloc);
    }
    parts.path = make_substring(url, start, end);
    return parts;
}

PY_INLINE py_value create_result(py_context *cx, py_value class_name, const py_value *field_names,
                                 const py_value *fields, int64_t count) {
    py_value *items = py_allocate_array(cx, count + 2, sizeof *items);
    items[0] = class_name, items[1] = py_make_object(PY_TUPLE, field_names, count);
    for (int64_t index = 0; index < count; index++) items[index + 2] = fields[index];
    return py_make_object(PY_NAMEDTUPLE, items + 2, count);
}

py_value py_urlsplit(py_context *cx, py_value url) {
    url_parts parts = split_url(cx, url);
    py_value fields[] = {parts.scheme, parts.netloc, parts.path, parts.query, parts.fragment};
    return create_result(cx, PY_LITERAL("SplitResult"), split_fields, fields, 5);
}

/* Returns the position after the last `delimiter` in `text`, or its start. */
static const uint8_t *find_last_segment(py_value text, uint8_t delimiter) {
    py_value needle = py_make_str(&delimiter, 1, true);
    const uint8_t *match = py_str_find_last(text.bytes, get_end(text), needle);
    return match ? match + 1 : text.bytes;
}

static bool uses_parameters(py_value scheme) {
    for (size_t index = 0; index < sizeof schemes_with_parameters / sizeof(py_value); index++)
        if (py_str_equals(scheme, schemes_with_parameters[index])) return true;
    return false;
}

py_value py_urlparse(py_context *cx, py_value url) {
    url_parts parts = split_url(cx, url);
    py_value path = parts.path, parameters = PY_LITERAL("");
    if (uses_parameters(parts.scheme)) {
        const uint8_t *end = get_end(path);
        parameters = split_suffix(path, find_last_segment(path, '/'), &end, ';');
        path = make_substring(path, path.bytes, end);
    }
    py_value fields[] = {parts.scheme, parts.netloc, path, parameters, parts.query, parts.fragment};
    return create_result(cx, PY_LITERAL("ParseResult"), parse_fields, fields, 6);
}

/* Returns the host of a result of urlsplit or urlparse, and sets `*port`. */
static py_value split_host(py_context *cx, py_value result, py_value *port) {
    const py_value *field_names = result.items[-1].items;
    if ((field_names != split_fields && field_names != parse_fields) ||
        !py_is(result.items[1], PY_STR))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value netloc = result.items[1];
    const uint8_t *start = find_last_segment(netloc, '@'), *end = get_end(netloc);
    /* Only `_replace` can have put an IPv6 address here. */
    if (find_byte(start, end, '[') != end) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    *port = split_suffix(netloc, start, &end, ':');
    return make_substring(netloc, start, end);
}

py_value py_url_get_hostname(py_context *cx, py_value result) {
    py_value port, host = split_host(cx, result, &port);
    if (!py_get_size(host)) return py_make_none();
    const uint8_t *end = get_end(host), *zone = find_byte(host.bytes, end, '%');
    py_value name = py_str_lower(cx, make_substring(host, host.bytes, zone));
    return py_str_add(cx, name, make_substring(host, zone, end));
}

py_value py_url_get_port(py_context *cx, py_value result) {
    enum { MAX_PORT = 65535, MAX_DIGIT_COUNT = 18 };
    py_value port;
    split_host(cx, result, &port);
    if (!py_get_size(port)) return py_make_none();
    int64_t number = 0;
    for (const uint8_t *cursor = port.bytes; cursor < get_end(port); cursor++) {
        if (!is_in_range(*cursor, '0', '9')) return py_raise(cx, PY_VALUE_ERROR);
        number = number * 10 + *cursor - '0';
    }
    if (py_get_size(port) > MAX_DIGIT_COUNT) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return number > MAX_PORT ? py_raise(cx, PY_VALUE_ERROR) : py_make_int(number);
}

py_value py_path_basename(py_context *cx, py_value path) {
    return make_substring(path, find_last_segment(path, '/'), get_end(path));
}

py_value py_path_dirname(py_context *cx, py_value path) {
    const uint8_t *name = find_last_segment(path, '/'), *end = name;
    while (end > path.bytes && end[-1] == '/') end--;
    return make_substring(path, path.bytes, end > path.bytes ? end : name);
}

static py_value create_pair(py_context *cx, py_value first, py_value second) {
    py_value pair = py_new_tuple(cx, 2);
    pair.items[0] = first, pair.items[1] = second;
    return pair;
}

py_value py_path_split(py_context *cx, py_value path) {
    return create_pair(cx, py_path_dirname(cx, path), py_path_basename(cx, path));
}

py_value py_path_splitext(py_context *cx, py_value path) {
    const uint8_t *name = find_last_segment(path, '/'), *end = get_end(path);
    while (name < end && *name == '.') name++;
    const uint8_t *dot = py_str_find_last(name, end, PY_LITERAL(".")) ?: end;
    return create_pair(cx, make_substring(path, path.bytes, dot), make_substring(path, dot, end));
}

py_value py_path_join(py_context *cx, py_value path, py_value parts) {
    py_value slash = PY_LITERAL("/");
    for (int64_t index = 0; index < py_get_size(parts); index++) {
        py_value part = parts.items[index];
        if (py_str_has_prefix(part, slash) || !py_get_size(path)) path = part;
        else {
            if (!py_str_has_suffix(path, slash)) path = py_str_add(cx, path, slash);
            path = py_str_add(cx, path, part);
        }
    }
    return path;
}
