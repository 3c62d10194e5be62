/* strptime.

   CPython translates the format to a regular expression that ignores case. Here it becomes a list
   of steps, each of which tries the same lengths in the same order as its part of that expression.
   The first match of all steps counts, even if text remains after it. */
#include "datetime_internals.h"
#include <iodc_python/unicode.h>
#include <string.h>

enum { MAX_STEP_COUNT = 128 };

typedef enum {
    STEP_LITERAL,
    STEP_SPACES,
    STEP_OPTIONAL_SPACES,
    STEP_NUMBER,
    STEP_NAME,
    STEP_OFFSET,
    STEP_ZONE_NAME,
} step_kind;

typedef struct {
    uint8_t kind, symbol; /* the directive, or the byte of a literal in lower case */
    int32_t value, size;  /* of the match */
    const uint8_t *text;
} format_step;

typedef struct {
    py_context *cx;
    const uint8_t *end;
    format_step *last; /* one past the last step */
    uint64_t directives;
    format_step steps[MAX_STEP_COUNT];
} time_parser;

static const struct number_syntax {
    int8_t min_size, max_size, accepts_space;
    int32_t minimum, maximum;
} number_syntaxes[128] = {
    ['d'] = {1, 2, true, 1, 31},    ['H'] = {1, 2, true, 0, 23},    ['I'] = {1, 2, true, 1, 12},
    ['m'] = {1, 2, false, 1, 12},   ['M'] = {1, 2, false, 0, 59},   ['S'] = {1, 2, false, 0, 61},
    ['U'] = {1, 2, false, 0, 53},   ['W'] = {1, 2, false, 0, 53},   ['V'] = {1, 2, false, 0, 53},
    ['w'] = {1, 1, false, 0, 6},    ['u'] = {1, 1, false, 1, 7},    ['y'] = {2, 2, false, 0, 99},
    ['Y'] = {4, 4, false, 0, 9999}, ['G'] = {4, 4, false, 0, 9999}, ['j'] = {1, 3, false, 1, 366},
    ['f'] = {1, 6, false, 0, 999999},
};

/* ':' stands for %:z. */
#define DIRECTIVE(symbol) ((uint64_t)1 << ((symbol) == ':' ? 0 : (symbol) & 63))

PY_INLINE bool is_ascii_space(uint8_t byte) { return byte < 128 && py_unicode_is_space(byte); }
PY_INLINE uint8_t lower_ascii(uint8_t byte) { return byte + 32 * ((uint8_t)(byte - 'A') < 26); }

/* Falls back if `text` has a character beyond ASCII that a comparison of bytes would misjudge. */
static void check_characters(py_context *cx, py_value text, int rejected_flags) {
    if (py_is_ascii(text)) return;
    const uint8_t *end = text.bytes + py_get_size(text);
    for (const uint8_t *next = text.bytes; next < end; next += py_get_sequence_size(*next)) {
        int32_t c = py_decode_char(next);
        /* Four letters match ASCII ones when case is ignored, and U+02BC matches an apostrophe. */
        if (c >= 128 && (py_unicode_has_flag(c, rejected_flags) || c == 0x130 || c == 0x131 ||
                         c == 0x17F || c == 0x212A || c == 0x2BC))
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
}

PY_INLINE void add_step(time_parser *parser, step_kind kind, uint8_t symbol) {
    if (parser->last == parser->steps + MAX_STEP_COUNT)
        py_fall_back(parser->cx, PY_FALLBACK_UNSUPPORTED);
    parser->last->kind = kind, parser->last++->symbol = symbol;
}

PY_INLINE void add_field(time_parser *parser, step_kind kind, uint8_t symbol) {
    /* A repeated group makes `re` raise its own exception. */
    if (parser->directives & DIRECTIVE(symbol)) py_fall_back(parser->cx, PY_FALLBACK_UNSUPPORTED);
    parser->directives |= DIRECTIVE(symbol);
    add_step(parser, kind, symbol);
}

/* Adds the steps of `format`, and returns false if CPython rejects it with ValueError. */
static bool compile_format(time_parser *parser, const uint8_t *format, const uint8_t *end) {
    py_context *cx = parser->cx;
    bool has_year = false, has_day = false, has_padded_day = false;
    while (format < end) {
        uint8_t byte = *format++;
        if (byte != '%') {
            if (!is_ascii_space(byte)) add_step(parser, STEP_LITERAL, lower_ascii(byte));
            else if (format == end || !is_ascii_space(*format)) add_step(parser, STEP_SPACES, 0);
            continue;
        }
        if (format == end || (byte = *format++) >= 128) return false;
        if (number_syntaxes[byte].max_size) {
            has_year |= byte == 'Y' || byte == 'y' || byte == 'G', has_day |= byte == 'd';
            add_field(parser, STEP_NUMBER, byte);
            continue;
        }
        switch (byte) {
        case 'e': add_field(parser, STEP_NUMBER, 'd'), has_padded_day = true; break;
        case 'k': add_field(parser, STEP_NUMBER, 'H'); break;
        case 'l': add_field(parser, STEP_NUMBER, 'I'); break;
        case 'a':
        case 'A':
        case 'b':
        case 'B':
        case 'p':
        case 'P':
            py_require_time_locale(cx, LOCALE_ENGLISH_NAMES);
            add_field(parser, STEP_NAME, byte == 'P' ? 'p' : byte);
            break;
        case ':':
            if (format == end || *format++ != 'z') return false;
            /* fall through */
        case 'z': add_field(parser, STEP_OFFSET, byte); break;
        case 'Z': add_field(parser, STEP_ZONE_NAME, byte); break;
        case 'n':
        case 't': add_step(parser, STEP_OPTIONAL_SPACES, 0); break;
        case '%': add_step(parser, STEP_LITERAL, byte); break;
        case 'O': py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        default:;
            const uint8_t *expansion = (const uint8_t *)py_expand_time_directive(cx, byte);
            if (!expansion) return false;
            compile_format(parser, expansion, expansion + strlen((const char *)expansion));
        }
    }
    if (has_year) return true;
    if (has_padded_day && !has_day) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED); /* it warns */
    return !has_day;
}

static bool starts_with_name(const uint8_t *text, const uint8_t *end, const char *name, int size) {
    if (end - text < size) return false;
    for (int index = 0; index < size; index++)
        if ((text[index] | 32) != (name[index] | 32)) return false;
    return true;
}

/* No name is a prefix of another, so there is nothing to backtrack to. */
static bool match_name(format_step *step, const uint8_t *text, const uint8_t *end) {
    static const char meridiems[2][10] = {"AM", "PM"};
    uint8_t symbol = step->symbol | 32;
    const char(*names)[10] =
        symbol == 'a' ? py_weekday_names : symbol == 'b' ? py_month_names : meridiems;
    int count = symbol == 'a' ? 7 : symbol == 'b' ? 12 : 2, size = symbol == 'p' ? 2 : 3;
    for (int index = 0; index < count; index++)
        if (starts_with_name(text, end, names[index], size)) {
            step->value = index, step->size = step->symbol < 'a' ? (int)strlen(names[index]) : size;
            return starts_with_name(text, end, names[index], step->size);
        }
    return false;
}

/* The expression also has the names of the local zone, which are not known here. */
static bool match_zone_name(py_context *cx, const uint8_t *text, const uint8_t *end) {
    bool is_match = starts_with_name(text, end, "utc", 3) || starts_with_name(text, end, "gmt", 3);
    bool is_whole_word = is_match && (end - text == 3 || (text[3] | 32) < 'a');
    if (!is_whole_word && !py_is_local_zone_utc(cx)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return is_match;
}

/* Returns the end of `:?[0-5]\d` at `text`, and its value, or NULL. */
static const uint8_t *match_offset_part(const uint8_t *text, const uint8_t *end, bool needs_colon,
                                        int *value) {
    if (text < end && *text == ':') text++;
    else if (needs_colon) return NULL;
    *value = read_digits(text, end, 2);
    return *value >= 0 && *value < 60 ? text + 2 : NULL;
}

static const uint8_t *match_steps(time_parser *parser, format_step *step, const uint8_t *text);

PY_INLINE const uint8_t *try_match(time_parser *parser, format_step *step, int64_t size,
                                   int value) {
    step->size = size, step->value = value;
    return match_steps(parser, step + 1, step->text + size);
}

static const uint8_t *match_offset(time_parser *parser, format_step *step) {
    const uint8_t *text = step->text, *end = parser->end, *result, *minutes_end, *seconds_end;
    bool needs_colon = step->symbol == ':';
    int hours, minutes, seconds;
    if (text < end && *text == 'Z' && (result = try_match(parser, step, 1, 0))) return result;
    if (text < end && (*text == '+' || *text == '-') &&
        (hours = read_digits(text + 1, end, 2)) >= 0 &&
        (minutes_end = match_offset_part(text + 3, end, needs_colon, &minutes))) {
        int sign = *text == '-' ? -1 : 1, offset = hours * 3600 + minutes * 60;
        if ((seconds_end = match_offset_part(minutes_end, end, needs_colon, &seconds))) {
            /* A zone has no fraction of a second here, and mixed separators are an error. */
            if ((seconds_end < end && *seconds_end == '.') ||
                (text[3] == ':') != (*minutes_end == ':'))
                py_fall_back(parser->cx, PY_FALLBACK_UNSUPPORTED);
            if ((result = try_match(parser, step, seconds_end - text, sign * (offset + seconds))))
                return result;
        }
        if ((result = try_match(parser, step, minutes_end - text, sign * offset))) return result;
    }
    return try_match(parser, step, 0, 0);
}

PY_INLINE const uint8_t *match_number(time_parser *parser, format_step *step) {
    const struct number_syntax *syntax = number_syntaxes + step->symbol;
    const uint8_t *text = step->text, *end = parser->end, *result;
    int size = 0, value = 0;
    while (size < syntax->max_size && text + size < end && is_ascii_digit(text[size]))
        value = value * 10 + text[size++] - '0';
    if (!size && syntax->accepts_space && text < end && *text == ' ') {
        value = read_digits(text + 1, end, 1);
        return value >= syntax->minimum ? try_match(parser, step, 2, value) : NULL;
    }
    if (step->symbol == 'V' && size == 2 && !value) size = 1; /* it accepts 0, but not 00 */
    for (; size >= syntax->min_size; size--, value /= 10)
        if (value >= syntax->minimum && value <= syntax->maximum &&
            (result = try_match(parser, step, size, value)))
            return result;
    return NULL;
}

/* Returns the end of the first match of the steps from `step` on, or NULL. */
static const uint8_t *match_steps(time_parser *parser, format_step *step, const uint8_t *text) {
    const uint8_t *end = parser->end, *result;
    for (; step < parser->last && step->kind == STEP_LITERAL; step++)
        if (text == end || lower_ascii(*text++) != step->symbol) return NULL;
    if (step == parser->last) return text;
    step->text = text;
    if (PY_LIKELY(step->kind == STEP_NUMBER)) return match_number(parser, step);
    if (step->kind == STEP_OFFSET) return match_offset(parser, step);
    if (step->kind == STEP_NAME)
        return match_name(step, text, end) ? match_steps(parser, step + 1, text + step->size)
                                           : NULL;
    if (step->kind == STEP_ZONE_NAME)
        return match_zone_name(parser->cx, text, end) ? try_match(parser, step, 3, 0) : NULL;
    int64_t size = 0;
    while (text + size < end && is_ascii_space(text[size])) size++;
    for (; size >= (step->kind == STEP_SPACES); size--)
        if ((result = try_match(parser, step, size, 0))) return result;
    return NULL;
}

typedef struct {
    py_value date;
    int hour, minute, second, microsecond, weekday; /* `weekday` is -1 if the text has none */
    const format_step *offset, *zone_name;
} parsed_time;

/* Reads the steps that matched. Of two that set one field, the later counts. */
static void read_fields(time_parser *parser, parsed_time *time) {
    py_context *cx = parser->cx;
    int year = 1900, month = 1, day = 1, day_of_year = 0, week = -1, iso_year = -1, iso_week = -1;
    bool is_twelve_hour = false, is_afternoon = false, starts_on_sunday = false;
    for (const format_step *step = parser->steps; step < parser->last; step++) {
        if (step->kind < STEP_NUMBER) continue;
        int value = step->value;
        switch (step->symbol) {
        case 'Y': year = value; break;
        case 'y': year = value + (value <= 68 ? 2000 : 1900); break;
        case 'm': month = value; break;
        case 'b':
        case 'B': month = value + 1; break;
        case 'd': day = value; break;
        case 'H': time->hour = value, is_twelve_hour = false; break;
        case 'I': time->hour = value % 12, is_twelve_hour = true; break;
        case 'p': is_afternoon = value; break;
        case 'M': time->minute = value; break;
        case 'S': time->second = value; break;
        case 'f': time->microsecond = read_fraction(step->text, step->size); break;
        case 'a':
        case 'A': time->weekday = value; break;
        case 'w':
        case 'u': time->weekday = (value + 6) % 7; break;
        case 'j': day_of_year = value; break;
        case 'U':
        case 'W': week = value, starts_on_sunday = step->symbol == 'U'; break;
        case 'G': iso_year = value; break;
        case 'V': iso_week = value; break;
        case 'Z': time->zone_name = step; break;
        default:
            if (step->size) time->offset = step;
        }
    }
    if (is_twelve_hour && is_afternoon) time->hour += 12;
    if (iso_year >= 0 ? day_of_year || iso_week < 0 || time->weekday < 0 : iso_week >= 0)
        py_raise(cx, PY_VALUE_ERROR);
    else if (day_of_year || (week >= 0 && time->weekday >= 0)) {
        int64_t start = py_new_date(cx, year, 1, 1).integer;
        if (!day_of_year) {
            int first = (start + starts_on_sunday) % 7;
            day_of_year = 1 + (time->weekday + starts_on_sunday) % 7 +
                          (week ? (7 - first) % 7 + 7 * (week - 1) : -first);
        }
        time->date = py_date_from_ordinal(cx, start + day_of_year);
    } else if (iso_year >= 0)
        time->date = py_date_from_iso_calendar(cx, iso_year, iso_week, time->weekday + 1);
    else time->date = py_new_date(cx, year, month, day);
}

static PY_COLD void raise_mismatch(time_parser *parser, py_value text, py_value format,
                                   const uint8_t *rest) {
    py_context *cx = parser->cx;
    py_buffer message = {0};
    if (!rest) {
        WRITE_LITERAL(cx, &message, "time data ");
        py_write_repr(cx, &message, text);
        WRITE_LITERAL(cx, &message, " does not match format ");
        py_write_repr(cx, &message, format);
    } else if (parser->directives & DIRECTIVE(':')) py_raise(cx, PY_VALUE_ERROR);
    else {
        WRITE_LITERAL(cx, &message, "unconverted data remains: ");
        py_write_bytes(cx, &message, rest, parser->end - rest);
    }
    py_raise_message(cx, PY_VALUE_ERROR, py_finish_str(&message));
}

/* Returns false if it raised. `time` then points into `parser`. */
static bool parse_time(py_context *cx, time_parser *parser, py_value text, py_value format,
                       parsed_time *time) {
    check_characters(cx, text, PY_UNICODE_DECIMAL | PY_UNICODE_SPACE);
    check_characters(cx, format, PY_UNICODE_CASED | PY_UNICODE_SPACE);
    parser->cx = cx, parser->end = text.bytes + py_get_size(text);
    parser->last = parser->steps, parser->directives = 0;
    *time = (parsed_time){.weekday = -1};
    if (!compile_format(parser, format.bytes, format.bytes + py_get_size(format)))
        return py_raise(cx, PY_VALUE_ERROR), false;
    const uint8_t *rest = match_steps(parser, parser->steps, text.bytes);
    if (rest != parser->end) raise_mismatch(parser, text, format, rest);
    else read_fields(parser, time);
    return !cx->exception;
}

static __attribute__((noinline)) py_value parse_any_datetime(py_context *cx, py_value text,
                                                             py_value format) {
    time_parser parser;
    parsed_time time;
    py_value zone = py_make_none();
    if (!parse_time(cx, &parser, text, format, &time)) return zone;
    if (time.offset)
        zone = py_create_timezone(cx, time.offset->value,
                                  time.zone_name ? time.zone_name->text : NULL, 3);
    py_value clock =
        py_new_time(cx, time.hour, time.minute, time.second, time.microsecond, zone, 0);
    return py_combine_datetime(time.date, clock, zone);
}

/* Reads the longest match of the numeric directive `symbol`. Returns false if that is invalid, or
   if the directive is already in `directives`. */
PY_INLINE bool read_number(const uint8_t **cursor, const uint8_t *end, uint8_t symbol,
                           uint64_t *directives, int *value) {
    const struct number_syntax *syntax = number_syntaxes + symbol;
    int size = 0;
    *value = 0;
#pragma GCC unroll 6
    for (; size < syntax->max_size; size++) {
        if (*cursor + size == end || !is_ascii_digit((*cursor)[size])) break;
        *value = *value * 10 + (*cursor)[size] - '0';
    }
    *cursor += size;
    return (*directives ^= DIRECTIVE(symbol)) & DIRECTIVE(symbol) && size >= syntax->min_size &&
           *value >= syntax->minimum && *value <= syntax->maximum;
}

/* Most formats have a year and few kinds of directives, and most texts match them without
   backtracking. That is tried first, in one pass. */
py_value py_parse_datetime(py_context *cx, py_value text, py_value format) {
    const uint8_t *cursor = text.bytes, *end = cursor + py_get_size(text);
    const uint8_t *next = format.bytes, *format_end = next + py_get_size(format);
    int year = 0, month = 1, day = 1, hour = 0, minute = 0, second = 0, micros = 0;
    uint64_t directives = 0;
    bool is_match = py_is_ascii(text);
    while (is_match && next < format_end) {
        if (*next != '%') {
            is_match = cursor < end && *cursor++ == *next++;
            continue;
        }
        const uint8_t *start = cursor;
        uint8_t symbol = ++next < format_end ? *next++ : 0;
        if (symbol == 'Y') is_match = read_number(&cursor, end, 'Y', &directives, &year);
        else if (symbol == 'm') is_match = read_number(&cursor, end, 'm', &directives, &month);
        else if (symbol == 'd') is_match = read_number(&cursor, end, 'd', &directives, &day);
        else if (symbol == 'H') is_match = read_number(&cursor, end, 'H', &directives, &hour);
        else if (symbol == 'M') is_match = read_number(&cursor, end, 'M', &directives, &minute);
        else if (symbol == 'S') is_match = read_number(&cursor, end, 'S', &directives, &second);
        else if ((symbol | 32) == 'b') {
            format_step step = {.symbol = symbol};
            is_match = cx->time_locale >= LOCALE_ENGLISH_NAMES &&
                       (directives ^= DIRECTIVE(symbol)) & DIRECTIVE(symbol) &&
                       match_name(&step, cursor, end);
            if (is_match) month = step.value + 1, cursor += step.size;
        } else {
            is_match = symbol == 'f' && read_number(&cursor, end, 'f', &directives, &micros);
            micros = read_fraction(start, cursor - start);
        }
    }
    if (!is_match || cursor < end || !year) return parse_any_datetime(cx, text, format);
    return py_new_datetime(cx, year, month, day, hour, minute, second, micros, py_make_none(), 0);
}

py_value py_parse_date(py_context *cx, py_value text, py_value format) {
    time_parser parser;
    parsed_time time;
    parse_time(cx, &parser, text, format, &time);
    return time.date;
}

py_value py_time_strptime(py_context *cx, py_value text, py_value format) {
    time_parser parser;
    parsed_time time;
    if (!parse_time(cx, &parser, text, format, &time)) return py_make_none();
    /* Day 366 of a common year is January 1 of the next, but keeps its tm_yday. So do weeks. */
    if (parser.directives & (DIRECTIVE('U') | DIRECTIVE('W')) ||
        (parser.directives & DIRECTIVE('j') && !get_day_of_year(time.date.integer)))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value fields = py_create_struct_time(cx, time.date, time.zone_name ? 0 : -1);
    fields.items[3].integer = time.hour, fields.items[4].integer = time.minute;
    fields.items[5].integer = time.second;
    if (time.weekday >= 0) fields.items[6].integer = time.weekday;
    return fields;
}
