/* fromisoformat. Forms that are neither regular nor plainly invalid fall back. */
#include "datetime_internals.h"

static PY_COLD py_value raise_invalid_iso(py_context *cx, py_value text) {
    py_buffer message = {0};
    WRITE_LITERAL(cx, &message, "Invalid isoformat string: ");
    py_write_repr(cx, &message, text);
    return py_raise_message(cx, PY_VALUE_ERROR, py_finish_str(&message));
}

/* Reads YYYY-MM-DD or YYYYMMDD, and returns its end, or NULL. */
static const uint8_t *read_iso_date(py_context *cx, const uint8_t *text, const uint8_t *end,
                                    py_civil_date *date) {
    if (end - text < 7 || (date->year = read_digits(text, end, 4)) < 0) return NULL;
    bool has_dashes = text[4] == '-';
    text += 4 + has_dashes;
    if (*text == 'W') py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if ((date->month = read_digits(text, end, 2)) < 0) return NULL;
    text += 2;
    if (has_dashes && (text == end || *text++ != '-')) return NULL;
    return (date->day = read_digits(text, end, 2)) < 0 ? NULL : text + 2;
}

/* Reads HH[:MM[:SS]] or HH[MM[SS]] into `parts`, and returns their number. */
static int read_iso_clock(const uint8_t **cursor, const uint8_t *end, int parts[3]) {
    bool has_colons = end - *cursor > 2 && (*cursor)[2] == ':';
    int count = 0;
    for (; count < 3; count++) {
        const uint8_t *text = *cursor;
        if (count && has_colons && (text == end || *text++ != ':')) break;
        int value = read_digits(text, end, 2);
        if (value < 0) break;
        parts[count] = value, *cursor = text + 2;
    }
    return count;
}

/* Reads a time and its zone, which must extend to `end`. It starts with two digits. */
static py_value read_iso_time(py_context *cx, const uint8_t *text, const uint8_t *end) {
    int clock[3] = {0}, offset[3] = {0}, micros = 0;
    if (read_iso_clock(&text, end, clock) == 3 && end - text > 1 &&
        (*text == '.' || *text == ',') && is_ascii_digit(text[1])) {
        const uint8_t *digits = ++text;
        while (text < end && is_ascii_digit(*text)) text++;
        micros = read_fraction(digits, text - digits);
    }
    py_value zone = py_make_none();
    bool is_regular = clock[0] != 24;
    if (text < end) {
        uint8_t sign = *text++;
        if (sign != 'Z')
            is_regular &= (sign == '+' || sign == '-') && read_iso_clock(&text, end, offset) &&
                          offset[0] < 24 && offset[1] < 60 && offset[2] < 60;
        int seconds = offset[0] * 3600 + offset[1] * 60 + offset[2];
        zone = py_create_timezone(cx, sign == '-' ? -seconds : seconds, NULL, 0);
    }
    if (!is_regular || text < end) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_new_time(cx, clock[0], clock[1], clock[2], micros, zone, 0);
}

py_value py_parse_iso_date(py_context *cx, py_value text) {
    int64_t size = py_get_size(text);
    const uint8_t *end = text.bytes + size, *rest;
    py_civil_date date;
    if ((size != 7 && size != 8 && size != 10) ||
        !(rest = read_iso_date(cx, text.bytes, end, &date)))
        return raise_invalid_iso(cx, text);
    if (rest != end) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_new_date(cx, date.year, date.month, date.day);
}

py_value py_parse_iso_datetime(py_context *cx, py_value text) {
    py_civil_date fields;
    const uint8_t *end = text.bytes + py_get_size(text);
    const uint8_t *rest = read_iso_date(cx, text.bytes, end, &fields);
    if (!rest) return raise_invalid_iso(cx, text);
    bool has_time = rest < end;
    if (has_time && read_digits(rest += py_get_sequence_size(*rest), end, 2) < 0)
        return raise_invalid_iso(cx, text);
    py_value date = py_new_date(cx, fields.year, fields.month, fields.day);
    py_value time = has_time ? read_iso_time(cx, rest, end) : py_make_inline(PY_TIME, 0);
    return py_combine_datetime(date, time, time);
}

py_value py_parse_iso_time(py_context *cx, py_value text) {
    const uint8_t *start = text.bytes, *end = start + py_get_size(text);
    if (start < end && *start == 'T') start++;
    if (read_digits(start, end, 2) < 0) return raise_invalid_iso(cx, text);
    return read_iso_time(cx, start, end);
}
