/* Dates and times as text: isoformat, str, repr and strftime. */
#include "datetime_internals.h"
#include <langinfo.h>
#include <string.h>

const char py_month_names[12][10] = {"January",   "February", "March",    "April",
                                     "May",       "June",     "July",     "August",
                                     "September", "October",  "November", "December"};
const char py_weekday_names[7][10] = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                      "Friday", "Saturday", "Sunday"};

/* --- The locale --- */

static bool has_locale_name(nl_item full_item, nl_item short_item, const char *name) {
    const char *abbreviation = nl_langinfo(short_item);
    return !strcmp(nl_langinfo(full_item), name) && !strncmp(abbreviation, name, 3) &&
           !abbreviation[3];
}

static PY_COLD time_locale read_time_locale(void) {
    for (int index = 0; index < 12; index++)
        if (!has_locale_name(MON_1 + index, ABMON_1 + index, py_month_names[index]))
            return LOCALE_OTHER;
    for (int index = 0; index < 7; index++)
        if (!has_locale_name(DAY_1 + index, ABDAY_1 + index, py_weekday_names[(index + 6) % 7]))
            return LOCALE_OTHER;
    if (strcmp(nl_langinfo(AM_STR), "AM") || strcmp(nl_langinfo(PM_STR), "PM")) return LOCALE_OTHER;
    bool has_other_formats =
        strcmp(nl_langinfo(D_T_FMT), "%a %b %e %H:%M:%S %Y") ||
        strcmp(nl_langinfo(D_FMT), "%m/%d/%y") || strcmp(nl_langinfo(T_FMT), "%H:%M:%S") ||
        strcmp(nl_langinfo(T_FMT_AMPM), "%I:%M:%S %p");
    return has_other_formats ? LOCALE_ENGLISH_NAMES : LOCALE_C;
}

void py_require_time_locale(py_context *cx, time_locale required) {
    if (PY_UNLIKELY(!cx->time_locale)) cx->time_locale = read_time_locale();
    if (cx->time_locale < (int32_t)required) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

const char *py_expand_time_directive(py_context *cx, uint8_t directive) {
    if (directive == 'c' || directive == 'x' || directive == 'X' || directive == 'r')
        py_require_time_locale(cx, LOCALE_C);
    switch (directive) {
    case 'c': return "%a %b %e %H:%M:%S %Y";
    case 'D':
    case 'x': return "%m/%d/%y";
    case 'F': return "%Y-%m-%d";
    case 'r': return "%I:%M:%S %p";
    case 'R': return "%H:%M";
    case 'T':
    case 'X': return "%H:%M:%S";
    default: return NULL;
    }
}

/* --- ISO 8601, str and repr --- */

/* `value` is below 100. */
PY_INLINE uint8_t *put_two_digits(uint8_t *output, uint32_t value) {
#define TENS(t) t "0" t "1" t "2" t "3" t "4" t "5" t "6" t "7" t "8" t "9"
    static const char pairs[] = TENS("0") TENS("1") TENS("2") TENS("3") TENS("4") TENS("5")
        TENS("6") TENS("7") TENS("8") TENS("9");
    return (uint8_t *)memcpy(output, pairs + 2 * value, 2) + 2;
}

PY_INLINE uint8_t *put_micros(uint8_t *output, uint32_t micros) {
    output = put_two_digits(put_two_digits(output, micros / 10000), micros / 100 % 100);
    return put_two_digits(output, micros % 100);
}

static void write_iso_date(py_context *cx, py_buffer *buffer, py_value value) {
    py_civil_date date = py_split_days(py_get_days(value));
    uint8_t *output = py_reserve_bytes(cx, buffer, 10);
    put_two_digits(put_two_digits(output, date.year / 100u), date.year % 100u);
    put_two_digits(output + 5, date.month), put_two_digits(output + 8, date.day);
    output[4] = output[7] = '-', buffer->size += 10;
}

/* Writes the first `size` bytes of HH:MM:SS.ffffff; if `size` is 0, the fraction unless it is 0. */
static void write_clock(py_context *cx, py_buffer *buffer, uint64_t day_micros, int size) {
    uint32_t seconds = day_micros / PY_SECOND_MICROS, micros = day_micros % PY_SECOND_MICROS;
    uint8_t *output = py_reserve_bytes(cx, buffer, 15);
    put_two_digits(output, seconds / 3600), put_two_digits(output + 3, seconds / 60 % 60);
    put_two_digits(output + 6, seconds % 60), put_micros(output + 9, micros);
    output[2] = output[5] = ':', output[8] = '.';
    buffer->size += size ? size : micros ? 15 : 8;
}

static void write_utc_offset(py_context *cx, py_buffer *buffer, py_value value, bool has_colons) {
    if (!(value.meta & PY_AWARE)) return;
    int offset = py_get_utc_offset(value), seconds = offset < 0 ? -offset : offset;
    uint8_t *output = py_reserve_bytes(cx, buffer, 9);
    *output++ = offset < 0 ? '-' : '+';
    output = put_two_digits(output, seconds / 3600);
    if (has_colons) *output++ = ':';
    output = put_two_digits(output, seconds / 60 % 60);
    if (seconds % 60) {
        if (has_colons) *output++ = ':';
        output = put_two_digits(output, seconds % 60);
    }
    buffer->size = output - buffer->bytes;
}

static uint64_t get_zone_name_bits(py_value value) {
    return value.meta >> PY_ZONE_NAME_SHIFT & (((uint64_t)1 << 6 * MAX_ZONE_NAME_SIZE) - 1);
}

static void write_zone_name(py_context *cx, py_buffer *buffer, py_value value) {
    uint64_t name = get_zone_name_bits(value);
    if (!name && value.meta & PY_AWARE) {
        WRITE_LITERAL(cx, buffer, "UTC");
        if (py_get_utc_offset(value)) write_utc_offset(cx, buffer, value, true);
    }
    for (; name; name >>= 6) py_write_byte(cx, buffer, ' ' + (name & 63));
}

py_value py_get_zone_name(py_context *cx, py_value self) {
    if (!(self.meta & PY_AWARE)) return py_make_none();
    py_buffer buffer = {0};
    write_zone_name(cx, &buffer, self);
    return py_finish_str(&buffer);
}

static void write_iso(py_context *cx, py_buffer *buffer, py_value value, py_value separator,
                      int clock_size) {
    if (!py_is(value, PY_TIME)) write_iso_date(cx, buffer, value);
    if (py_is(value, PY_DATE)) return;
    if (py_is(value, PY_DATETIME))
        py_write_bytes(cx, buffer, separator.bytes, py_get_size(separator));
    write_clock(cx, buffer, py_get_day_micros(value), clock_size);
    write_utc_offset(cx, buffer, value, true);
}

/* Returns the `size` argument of write_clock. */
static int parse_timespec(py_context *cx, py_value timespec) {
    static const struct {
        const char *name;
        int size;
    } choices[] = {{"auto", 0},          {"seconds", 8}, {"milliseconds", 12},
                   {"microseconds", 15}, {"minutes", 5}, {"hours", 2}};
    if (py_is(timespec, PY_UNBOUND)) return 0;
    size_t size = py_get_size(timespec);
    for (int index = 0; index < 6; index++)
        if (strlen(choices[index].name) == size &&
            !memcmp(choices[index].name, timespec.bytes, size))
            return choices[index].size;
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

py_value py_format_iso_datetime(py_context *cx, py_value self, py_value separator,
                                py_value timespec) {
    if (py_is(separator, PY_UNBOUND)) separator = PY_LITERAL("T");
    int64_t size = py_get_size(separator);
    if (!size || size != py_get_sequence_size(*separator.bytes)) return py_raise(cx, PY_TYPE_ERROR);
    py_buffer buffer = {py_allocate(cx, 48), 0, 48};
    write_iso(cx, &buffer, self, separator, parse_timespec(cx, timespec));
    return py_make_str(buffer.bytes, buffer.size, size == 1);
}

py_value py_format_iso_time(py_context *cx, py_value self, py_value timespec) {
    return py_format_iso_datetime(cx, self, py_make_inline(PY_UNBOUND, 0), timespec);
}

py_value py_format_iso_date(py_context *cx, py_value self) {
    py_buffer buffer = {py_allocate(cx, 16), 0, 16};
    write_iso_date(cx, &buffer, self);
    return py_make_str(buffer.bytes, buffer.size, true);
}

static void write_timedelta_str(py_context *cx, py_buffer *buffer, int64_t micros) {
    int64_t days = py_floor_to_unit(micros, PY_DAY_MICROS);
    if (days) {
        py_write_int(cx, buffer, days);
        if (days == 1 || days == -1) WRITE_LITERAL(cx, buffer, " day, ");
        else WRITE_LITERAL(cx, buffer, " days, ");
    }
    int64_t start = buffer->size;
    write_clock(cx, buffer, py_get_unit_remainder(micros, PY_DAY_MICROS), 0);
    if (buffer->bytes[start] == '0') /* the hours are not padded */
        memmove(buffer->bytes + start, buffer->bytes + start + 1, --buffer->size - start);
}

void py_write_datetime_str(py_context *cx, py_buffer *buffer, py_value value) {
    if (py_is(value, PY_TIMEDELTA)) write_timedelta_str(cx, buffer, value.integer);
    else if (py_is(value, PY_TIMEZONE)) write_zone_name(cx, buffer, value);
    else write_iso(cx, buffer, value, PY_LITERAL(" "), 0);
}

/* Writes `prefix`, after a comma unless it starts an argument list, and then `number`. */
static void write_argument(py_context *cx, py_buffer *buffer, const char *prefix, int64_t number) {
    if (buffer->bytes[buffer->size - 1] != '(') WRITE_LITERAL(cx, buffer, ", ");
    py_write_bytes(cx, buffer, prefix, strlen(prefix));
    py_write_int(cx, buffer, number);
}

static void write_timedelta_repr(py_context *cx, py_buffer *buffer, int64_t micros) {
    int64_t days = py_floor_to_unit(micros, PY_DAY_MICROS);
    int64_t rest = py_get_unit_remainder(micros, PY_DAY_MICROS);
    WRITE_LITERAL(cx, buffer, "datetime.timedelta(");
    if (!micros) write_argument(cx, buffer, "", 0);
    if (days) write_argument(cx, buffer, "days=", days);
    if (rest / PY_SECOND_MICROS) write_argument(cx, buffer, "seconds=", rest / PY_SECOND_MICROS);
    if (rest % PY_SECOND_MICROS)
        write_argument(cx, buffer, "microseconds=", rest % PY_SECOND_MICROS);
    py_write_byte(cx, buffer, ')');
}

static void write_timezone_repr(py_context *cx, py_buffer *buffer, py_value value) {
    WRITE_LITERAL(cx, buffer, "datetime.timezone");
    if (py_get_zone(value) == PY_AWARE) {
        WRITE_LITERAL(cx, buffer, ".utc");
        return;
    }
    py_write_byte(cx, buffer, '(');
    write_timedelta_repr(cx, buffer, py_get_utc_offset(value) * PY_SECOND_MICROS);
    if (get_zone_name_bits(value)) {
        WRITE_LITERAL(cx, buffer, ", ");
        py_write_repr(cx, buffer, py_get_zone_name(cx, value));
    }
    py_write_byte(cx, buffer, ')');
}

static void write_clock_arguments(py_context *cx, py_buffer *buffer, py_value value) {
    int seconds = py_get_clock_field(value, PY_SECOND_MICROS, PY_DAY_SECONDS);
    int micros = py_get_clock_field(value, 1, PY_SECOND_MICROS);
    write_argument(cx, buffer, "", seconds / 3600);
    write_argument(cx, buffer, "", seconds / 60 % 60);
    if (seconds % 60 || micros) write_argument(cx, buffer, "", seconds % 60);
    if (micros) write_argument(cx, buffer, "", micros);
    /* The two classes list these keywords in different orders. */
    if (value.meta & PY_FOLD && py_is(value, PY_DATETIME)) write_argument(cx, buffer, "fold=", 1);
    if (value.meta & PY_AWARE) {
        WRITE_LITERAL(cx, buffer, ", tzinfo=");
        write_timezone_repr(cx, buffer, value);
    }
    if (value.meta & PY_FOLD && py_is(value, PY_TIME)) write_argument(cx, buffer, "fold=", 1);
}

void py_write_datetime_repr(py_context *cx, py_buffer *buffer, py_value value) {
    switch (py_get_tag(value)) {
    case PY_TIMEDELTA: write_timedelta_repr(cx, buffer, value.integer); return;
    case PY_TIMEZONE: write_timezone_repr(cx, buffer, value); return;
    case PY_TIME: WRITE_LITERAL(cx, buffer, "datetime.time("); break;
    case PY_DATE: WRITE_LITERAL(cx, buffer, "datetime.date("); break;
    default: WRITE_LITERAL(cx, buffer, "datetime.datetime(");
    }
    if (!py_is(value, PY_TIME)) {
        py_civil_date date = py_split_days(py_get_days(value));
        write_argument(cx, buffer, "", date.year);
        write_argument(cx, buffer, "", date.month);
        write_argument(cx, buffer, "", date.day);
    }
    if (!py_is(value, PY_DATE)) write_clock_arguments(cx, buffer, value);
    py_write_byte(cx, buffer, ')');
}

/* --- strftime --- */

typedef struct {
    py_value value; /* a datetime */
    py_civil_date date;
    uint32_t days, seconds;
    /* glibc gets the format as it is. Otherwise CPython first replaces %f, %z, %:z, %Z, and the
       years before 1000, which it pads. */
    bool is_unprocessed;
} time_fields;

static void write_strftime(py_context *cx, py_buffer *buffer, const time_fields *time,
                           const uint8_t *format, int64_t size);

/* `value` has at most `width` digits. `padding` is a flag of glibc: '0', '_' or '-'. */
PY_INLINE void write_field(py_context *cx, py_buffer *buffer, uint32_t value, int width,
                           uint8_t padding) {
    uint8_t *output = py_reserve_bytes(cx, buffer, 4);
    if (PY_UNLIKELY(padding != '0')) {
        int digit_count = 1 + (value > 9) + (value > 99) + (value > 999);
        if (padding == '_') memset(output, ' ', 4), output += width - digit_count;
        width = digit_count;
    }
    if (width == 4) output = put_two_digits(output, value / 100), value %= 100;
    if (width == 3) *output++ = '0' + value / 100, value %= 100;
    if (width == 1) *output++ = '0' + value;
    else output = put_two_digits(output, value);
    buffer->size = output - buffer->bytes;
}

/* Writes a numeric directive, and returns whether `directive` is one. */
PY_INLINE bool write_number(py_context *cx, py_buffer *buffer, const time_fields *time,
                            uint8_t directive, uint8_t flag) {
    uint32_t value, weekday = time->days % 7, hour = time->seconds / 3600;
    int width = 2;
    uint8_t padding = '0';
    switch (directive) {
    case 'Y': value = time->date.year, width = 4; break;
    case 'm': value = time->date.month; break;
    case 'd': value = time->date.day; break;
    case 'H': value = hour; break;
    case 'M': value = time->seconds / 60 % 60; break;
    case 'S': value = time->seconds % 60; break;
    case 'y': value = time->date.year % 100; break;
    case 'C': value = time->date.year / 100; break;
    case 'I': value = (hour + 11) % 12 + 1; break;
    case 'e': value = time->date.day, padding = '_'; break;
    case 'k': value = hour, padding = '_'; break;
    case 'l': value = (hour + 11) % 12 + 1, padding = '_'; break;
    case 'j': value = get_day_of_year(time->days) + 1, width = 3; break;
    case 'u': value = weekday + 1, width = 1; break;
    case 'w': value = (weekday + 1) % 7, width = 1; break;
    case 'U': value = (get_day_of_year(time->days) + 7 - (weekday + 1) % 7) / 7; break;
    case 'W': value = (get_day_of_year(time->days) + 7 - weekday) / 7; break;
    case 'V': value = py_find_iso_week_date(time->days).week; break;
    case 'G': value = py_find_iso_week_date(time->days).year, width = 4; break;
    case 'g': value = py_find_iso_week_date(time->days).year % 100; break;
    default: return false;
    }
    if (PY_UNLIKELY(time->date.year <= 1000) && (width == 4 || directive == 'C') &&
        (flag || time->is_unprocessed))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    write_field(cx, buffer, value, width, flag && flag != '^' && flag != '#' ? flag : padding);
    return true;
}

/* Writes a directive that names a day, a month or AM or PM, and returns whether it is one. */
static bool write_name(py_context *cx, py_buffer *buffer, const time_fields *time,
                       uint8_t directive, uint8_t flag) {
    const char *name;
    bool is_upper = flag == '^' || flag == '#', is_afternoon = time->seconds >= 12 * 3600;
    switch (directive) {
    case 'a':
    case 'A': name = py_weekday_names[time->days % 7]; break;
    case 'b':
    case 'h':
    case 'B': name = py_month_names[time->date.month - 1]; break;
    case 'p':
    case 'P':
        name = is_afternoon ? "pm" : "am", is_upper = directive == 'p' && flag != '#';
        break;
    default: return false;
    }
    py_require_time_locale(cx, LOCALE_ENGLISH_NAMES);
    uint8_t *output = py_reserve_bytes(cx, buffer, 9);
    for (int index = 0; name[index] && (index < 3 || directive < 'a'); index++, buffer->size++)
        output[index] = is_upper ? name[index] & ~32 : name[index];
    return true;
}

/* Writes any other directive that has no flag. */
static void write_other(py_context *cx, py_buffer *buffer, const time_fields *time,
                        uint8_t directive) {
    const char *expansion = py_expand_time_directive(cx, directive);
    if (expansion) {
        time_fields inner = *time;
        inner.is_unprocessed |= directive != 'F';
        write_strftime(cx, buffer, &inner, (const uint8_t *)expansion, strlen(expansion));
    } else if (directive == '%' || directive == 'n' || directive == 't')
        py_write_byte(cx, buffer, directive == '%' ? '%' : directive == 'n' ? '\n' : '\t');
    else if (time->is_unprocessed) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    else if (directive == 'f') {
        put_micros(py_reserve_bytes(cx, buffer, 6),
                   py_get_clock_field(time->value, 1, PY_SECOND_MICROS));
        buffer->size += 6;
    } else if (directive == 'z') write_utc_offset(cx, buffer, time->value, false);
    else if (directive == 'Z') write_zone_name(cx, buffer, time->value);
    else if (directive == 's')
        py_write_int(cx, buffer, py_make_local_timestamp(cx, time->value, -1));
    else py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

/* Writes literals and the most common directives. Returns the first other directive, or `end`. */
PY_INLINE const uint8_t *write_common_parts(py_context *cx, py_buffer *buffer,
                                            const time_fields *time, const uint8_t *format,
                                            const uint8_t *end) {
    uint8_t *output = py_reserve_bytes(cx, buffer, 2 * (end - format));
    while (format < end) {
        if (*format != '%' || format + 1 == end) {
            *output++ = *format++;
            continue;
        }
        uint32_t value, year = time->date.year;
        uint8_t directive = format[1];
        if (directive == 'Y' && year > 1000)
            output = put_two_digits(output, year / 100), value = year % 100;
        else if (directive == 'm') value = time->date.month;
        else if (directive == 'd') value = time->date.day;
        else if (directive == 'H') value = time->seconds / 3600;
        else if (directive == 'M') value = time->seconds / 60 % 60;
        else if (directive == 'S') value = time->seconds % 60;
        else break;
        output = put_two_digits(output, value), format += 2;
    }
    buffer->size = output - buffer->bytes;
    return format;
}

static void write_strftime(py_context *cx, py_buffer *buffer, const time_fields *time,
                           const uint8_t *format, int64_t size) {
    const uint8_t *end = format + size;
    while ((format = write_common_parts(cx, buffer, time, format, end)) < end) {
        uint8_t byte = format[1], flag = 0;
        format += 2;
        if (PY_UNLIKELY(byte < 'A' || byte == '_' || byte == '^') && format < end) {
            if (byte == ':' && *format == 'z' && !time->is_unprocessed) {
                write_utc_offset(cx, buffer, time->value, true), format++;
                continue;
            }
            if (byte && strchr("-_0^#", byte)) flag = byte, byte = *format++;
        }
        if (write_number(cx, buffer, time, byte, flag) || write_name(cx, buffer, time, byte, flag))
            continue;
        if (flag) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        write_other(cx, buffer, time, byte);
    }
}

PY_INLINE time_fields split_fields(py_value value, bool is_unprocessed) {
    value = widen_to_datetime(value);
    uint32_t days = py_get_days(value);
    return (time_fields){value, py_split_days(days), days,
                         py_get_clock_field(value, PY_SECOND_MICROS, PY_DAY_SECONDS),
                         is_unprocessed};
}

PY_INLINE py_value format_fields(py_context *cx, time_fields time, py_value format) {
    py_buffer buffer = {py_allocate(cx, 96), 0, 96};
    write_strftime(cx, &buffer, &time, format.bytes, py_get_size(format));
    return py_make_str(buffer.bytes, buffer.size, py_is_ascii(format));
}

py_value py_format_datetime(py_context *cx, py_value self, py_value format) {
    return format_fields(cx, split_fields(self, false), format);
}

void py_write_datetime_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec) {
    if (!py_get_size(spec)) py_write_datetime_str(cx, buffer, value);
    else if (py_is(value, PY_TIMEDELTA) || py_is(value, PY_TIMEZONE)) py_raise(cx, PY_TYPE_ERROR);
    else {
        time_fields time = split_fields(value, false);
        write_strftime(cx, buffer, &time, spec.bytes, py_get_size(spec));
    }
}

py_value py_time_strftime(py_context *cx, py_value format, py_value fields) {
    time_fields time = split_fields(py_read_struct_time(cx, fields), true);
    /* The C library trusts tm_wday and tm_yday, even if they contradict the date. */
    if (py_get_size(fields) != 9 || fields.items[6].integer != time.days % 7 ||
        fields.items[7].integer != get_day_of_year(time.days) + 1)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return format_fields(cx, time, format);
}
