/* What the files that implement datetime, time and calendar share. */
#ifndef IODC_PYTHON_DATETIME_INTERNALS_H
#define IODC_PYTHON_DATETIME_INTERNALS_H
#include <iodc_python/datetimes.h>

#define WRITE_LITERAL(cx, buffer, text) py_write_bytes(cx, buffer, text, sizeof text - 1)

enum { MAX_ZONE_NAME_SIZE = 6 };

/* The year, the week and the day of the week of ISO 8601. */
typedef struct {
    int year, week, weekday;
} iso_week_date;

/* How much of the C locale's LC_TIME the current locale has. */
typedef enum { LOCALE_OTHER = 1, LOCALE_ENGLISH_NAMES, LOCALE_C } time_locale;

extern const char py_month_names[12][10], py_weekday_names[7][10]; /* Monday first */

/* Falls back unless the locale is at least `required`. */
void py_require_time_locale(py_context *cx, time_locale required);
/* Returns the format for which a directive such as %T stands, or NULL. */
const char *py_expand_time_directive(py_context *cx, uint8_t directive);

iso_week_date py_find_iso_week_date(int32_t days);
py_value py_date_from_iso_calendar(py_context *cx, int64_t year, int64_t week, int64_t weekday);
py_value py_date_from_ordinal(py_context *cx, int64_t ordinal);
/* Returns a timezone. `name` is NULL if it has none. Raises ValueError. */
py_value py_create_timezone(py_context *cx, int64_t offset, const uint8_t *name, int64_t name_size);
/* Returns the time.struct_time of the wall-clock time of a date or a datetime. */
py_value py_create_struct_time(py_context *cx, py_value value, int is_dst);
/* Returns the naive datetime of the first six items of `fields`. Falls back if they are invalid. */
py_value py_read_struct_time(py_context *cx, py_value fields);
/* mktime of a naive datetime. */
int64_t py_make_local_timestamp(py_context *cx, py_value value, int is_dst);
bool py_is_local_zone_utc(py_context *cx);

PY_INLINE bool is_ascii_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* Returns the value of `count` ASCII digits at `text`, or -1 if there are fewer before `end`. */
PY_INLINE int read_digits(const uint8_t *text, const uint8_t *end, int count) {
    if (end - text < count) return -1;
    int value = 0;
    for (int index = 0; index < count; index++) {
        if (!is_ascii_digit(text[index])) return -1;
        value = value * 10 + text[index] - '0';
    }
    return value;
}

/* Returns the microseconds that `count` digits after a decimal point stand for. */
PY_INLINE int read_fraction(const uint8_t *digits, int64_t count) {
    int micros = 0;
    for (int index = 0; index < 6; index++)
        micros = micros * 10 + (index < count ? digits[index] - '0' : 0);
    return micros;
}

/* Returns the days since January 1. */
PY_INLINE int get_day_of_year(int32_t days) {
    return days - py_count_days(py_split_days(days).year, 1, 1);
}

/* Returns a date, a time or a datetime as a datetime. The date of a time is 1900-01-01. */
PY_INLINE py_value widen_to_datetime(py_value value) {
    if (py_is(value, PY_DATE)) value.integer *= PY_DAY_MICROS;
    if (py_is(value, PY_TIME)) value.integer += py_count_days(1900, 1, 1) * PY_DAY_MICROS;
    return py_make_inline(PY_DATETIME | (value.meta & ~(uint64_t)255), value.integer);
}
#endif
