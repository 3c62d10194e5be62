/* Dates, times and durations: validation, arithmetic, comparison, hashes and calendars. */
#include "datetime_internals.h"
#include <iodc_python/containers.h>

/* --- Validation --- */

/* CPython converts each field to a C int, and raises OverflowError, before it validates any. */
static void require_c_int(py_context *cx, int64_t value) {
    if (value != (int32_t)value) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
}

/* Raises ValueError with `format`, in which each # stands for the next of `numbers`. */
static void raise_value_error(py_context *cx, const char *format, const int64_t *numbers) {
    py_buffer message = {0};
    for (; *format; format++)
        if (*format == '#') py_write_int(cx, &message, *numbers++);
        else py_write_byte(cx, &message, *format);
    py_raise_message(cx, PY_VALUE_ERROR, py_finish_str(&message));
}

void py_raise_invalid_date(py_context *cx, int64_t year, int64_t month, int64_t day) {
    require_c_int(cx, year), require_c_int(cx, month), require_c_int(cx, day);
    if (year < 1 || year > 9999) raise_value_error(cx, "year must be in 1..9999, not #", &year);
    else if (month < 1 || month > 12)
        raise_value_error(cx, "month must be in 1..12, not #", &month);
    else
        raise_value_error(cx, "day # must be in range 1..# for month # in year #",
                          (int64_t[]){day, py_get_month_length(year, month), month, year});
}

void py_raise_invalid_time(py_context *cx, int64_t hour, int64_t minute, int64_t second,
                           int64_t microsecond, int64_t fold) {
    static const struct {
        uint64_t maximum;
        const char *message;
    } limits[] = {{23, "hour must be in 0..23, not #"},
                  {59, "minute must be in 0..59, not #"},
                  {59, "second must be in 0..59, not #"},
                  {999999, "microsecond must be in 0..999999, not #"},
                  {1, "fold must be either 0 or 1, not #"}};
    int64_t fields[] = {hour, minute, second, microsecond, fold};
    for (int index = 0; index < 5; index++) {
        require_c_int(cx, fields[index]);
        if ((uint64_t)fields[index] > limits[index].maximum)
            raise_value_error(cx, limits[index].message, fields + index);
    }
}

void py_raise_date_overflow(py_context *cx) {
    py_raise_message(cx, PY_OVERFLOW_ERROR, PY_LITERAL("date value out of range"));
}

/* --- Constructors --- */

py_value py_create_timezone(py_context *cx, int64_t offset, const uint8_t *name,
                            int64_t name_size) {
    if (offset <= -PY_DAY_SECONDS || offset >= PY_DAY_SECONDS) return py_raise(cx, PY_VALUE_ERROR);
    uint64_t meta = PY_TIMEZONE | PY_AWARE | (uint64_t)offset << PY_ZONE_OFFSET_SHIFT;
    if (name && (!name_size || name_size > MAX_ZONE_NAME_SIZE))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    for (int index = 0; name && index < name_size; index++) {
        if (name[index] < '!' || name[index] > '_') py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        meta |= (uint64_t)(name[index] - ' ') << (PY_ZONE_NAME_SHIFT + 6 * index);
    }
    return py_make_inline(meta, 0);
}

py_value py_new_timezone(py_context *cx, py_value offset, py_value name) {
    if (offset.integer % PY_SECOND_MICROS) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_create_timezone(cx, offset.integer / PY_SECOND_MICROS,
                              py_is(name, PY_STR) ? name.bytes : NULL, py_get_size(name));
}

py_value py_date_from_ordinal(py_context *cx, int64_t ordinal) {
    if (ordinal > 1 << 30 || ordinal < INT32_MIN) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    if (ordinal < 1 || ordinal > PY_DAY_COUNT) return py_raise(cx, PY_VALUE_ERROR);
    return py_make_inline(PY_DATE, ordinal - 1);
}

py_value py_datetime_from_ordinal(py_context *cx, int64_t ordinal) {
    return widen_to_datetime(py_date_from_ordinal(cx, ordinal));
}

static int64_t choose_field(py_value argument, int64_t current) {
    return py_is(argument, PY_UNBOUND) ? current : argument.integer;
}

py_value py_replace_date(py_context *cx, py_value self, py_value year, py_value month,
                         py_value day) {
    py_civil_date date = py_split_days(py_get_days(self));
    return py_new_date(cx, choose_field(year, date.year), choose_field(month, date.month),
                       choose_field(day, date.day));
}

py_value py_replace_time(py_context *cx, py_value self, py_value hour, py_value minute,
                         py_value second, py_value microsecond, py_value tzinfo, py_value fold) {
    uint32_t seconds = py_get_clock_field(self, PY_SECOND_MICROS, PY_DAY_SECONDS);
    return py_new_time(cx, choose_field(hour, seconds / 3600),
                       choose_field(minute, seconds / 60 % 60), choose_field(second, seconds % 60),
                       choose_field(microsecond, py_get_clock_field(self, 1, PY_SECOND_MICROS)),
                       py_is(tzinfo, PY_UNBOUND) ? self : tzinfo,
                       choose_field(fold, !!(self.meta & PY_FOLD)));
}

py_value py_replace_datetime(py_context *cx, py_value self, py_value year, py_value month,
                             py_value day, py_value hour, py_value minute, py_value second,
                             py_value microsecond, py_value tzinfo, py_value fold) {
    py_value date = py_replace_date(cx, self, year, month, day);
    py_value time = py_replace_time(cx, self, hour, minute, second, microsecond, tzinfo, fold);
    return py_combine_datetime(date, time, time);
}

/* --- Durations --- */

/* Raises what a conversion to an int would, and returns whether `value` is finite. */
static bool check_finite(py_context *cx, double value) {
    if (PY_LIKELY(__builtin_isfinite(value))) return true;
    py_raise(cx, __builtin_isnan(value) ? PY_VALUE_ERROR : PY_OVERFLOW_ERROR);
    return false;
}

/* Each unit contributes whole microseconds exactly. The fractions are summed in floating point, in
   CPython's order, and rounded once. */
py_value py_new_fractional_timedelta(py_context *cx, py_value days, py_value seconds,
                                     py_value microseconds, py_value milliseconds, py_value minutes,
                                     py_value hours, py_value weeks) {
    static const int64_t units[] = {1, 1000, PY_SECOND_MICROS, 60 * PY_SECOND_MICROS,
                                    3600 * PY_SECOND_MICROS, PY_DAY_MICROS, 7 * PY_DAY_MICROS};
    py_value counts[] = {microseconds, milliseconds, seconds, minutes, hours, days, weeks};
    __int128 total = 0;
    double leftover = 0;
    for (int index = 0; index < 7; index++) {
        int64_t whole = counts[index].integer;
        if (!whole) continue;
        if (py_is_any(counts[index], PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT64))) {
            double count = counts[index].real;
            if (!check_finite(cx, count)) return py_make_timedelta(0);
            if (__builtin_fabs(count) >= 0x1p63) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
            whole = count;
            double micros = (count - whole) * units[index];
            total += (int64_t)micros, leftover += micros - (int64_t)micros;
        }
        total += (__int128)whole * units[index];
    }
    double rounded = __builtin_round(leftover);
    if (__builtin_fabs(rounded - leftover) == 0.5) {
        int is_odd = total & 1;
        rounded = 2 * __builtin_round((leftover + is_odd) / 2) - is_odd;
    }
    return py_make_timedelta(py_narrow_micros(cx, total + (int64_t)rounded));
}

static py_value raise_zero_division(py_context *cx) {
    py_raise(cx, PY_ZERO_DIVISION_ERROR);
    return py_make_timedelta(0);
}

/* Returns the timedelta nearest to numerator / denominator microseconds, half to even. */
static py_value round_quotient(py_context *cx, __int128 numerator, __int128 denominator) {
    if (!denominator) return raise_zero_division(cx);
    bool is_negative = (numerator < 0) != (denominator < 0);
    unsigned __int128 a = numerator < 0 ? -numerator : numerator;
    unsigned __int128 b = denominator < 0 ? -denominator : denominator;
    __int128 quotient = a / b;
    quotient += 2 * (a - quotient * b) + (quotient & 1) > b;
    return py_make_timedelta(py_narrow_micros(cx, is_negative ? -quotient : quotient));
}

py_value py_divide_timedelta(py_context *cx, py_value delta, int64_t divisor) {
    return round_quotient(cx, delta.integer, divisor);
}

py_value py_scale_timedelta(py_context *cx, py_value delta, double factor, bool is_division) {
    if (!check_finite(cx, factor)) return py_make_timedelta(0);
    int exponent;
    __int128 numerator = (int64_t)(__builtin_frexp(factor, &exponent) * 0x1p53);
    int shift = 53 - exponent;
    if (numerator) {
        int zero_count = __builtin_ctzll(numerator);
        if (zero_count > shift) zero_count = shift;
        if (shift < 0 || shift - zero_count > (is_division ? 63 : 120))
            py_fall_back(cx, PY_FALLBACK_OVERFLOW);
        numerator >>= zero_count, shift -= zero_count;
    }
    __int128 denominator = (__int128)1 << shift;
    return is_division ? round_quotient(cx, delta.integer * denominator, numerator)
                       : round_quotient(cx, delta.integer * numerator, denominator);
}

int64_t py_floor_divide_micros(py_context *cx, int64_t a, int64_t b) {
    if (!b) return raise_zero_division(cx).integer;
    if (b == -1) return py_narrow_micros(cx, -(__int128)a);
    return a / b - (a % b && (a < 0) != (b < 0));
}

py_value py_get_timedelta_remainder(py_context *cx, py_value a, py_value b) {
    int64_t quotient = py_floor_divide_micros(cx, a.integer, b.integer);
    return py_make_timedelta(a.integer - quotient * b.integer);
}

/* --- Comparison and hashes --- */

bool py_compare_datetime(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    bool is_equality = comparison == PY_EQ || comparison == PY_NE;
    if ((a.meta ^ b.meta) & (255 | PY_AWARE) || (py_is(a, PY_TIMEZONE) && !is_equality)) {
        if (!is_equality) py_raise(cx, PY_TYPE_ERROR);
        return comparison == PY_NE;
    }
    int64_t left = py_get_utc_micros(a), right = py_get_utc_micros(b);
    return py_test_order((left > right) - (left < right), comparison);
}

static int64_t hash_duration(py_context *cx, int64_t micros) {
    int64_t day_micros = py_get_unit_remainder(micros, PY_DAY_MICROS);
    py_value fields[] = {py_make_int(py_floor_to_unit(micros, PY_DAY_MICROS)),
                         py_make_int(day_micros / PY_SECOND_MICROS),
                         py_make_int(day_micros % PY_SECOND_MICROS)};
    return py_hash_value(cx, py_make_object(PY_TUPLE, fields, 3));
}

int64_t py_hash_datetime(py_context *cx, py_value value) {
    if (py_is(value, PY_TIMEZONE))
        return hash_duration(cx, py_get_utc_offset(value) * PY_SECOND_MICROS);
    /* An aware datetime hashes as the duration since ordinal 0. */
    if (py_is(value, PY_TIMEDELTA) || value.meta & PY_AWARE)
        return hash_duration(cx,
                             py_get_utc_micros(value) + py_is(value, PY_DATETIME) * PY_DAY_MICROS);
    /* A naive value hashes as the bytes of its pickled state. */
    py_value wide = widen_to_datetime(value);
    py_civil_date date = py_split_days(py_get_days(wide));
    uint32_t seconds = py_get_clock_field(wide, PY_SECOND_MICROS, PY_DAY_SECONDS);
    uint32_t micros = py_get_clock_field(wide, 1, PY_SECOND_MICROS);
    uint8_t state[] = {date.year >> 8,    date.year,    date.month,   date.day,    seconds / 3600,
                       seconds / 60 % 60, seconds % 60, micros >> 16, micros >> 8, micros};
    if (py_is(value, PY_TIME)) return py_hash_bytes(cx, state + 4, 6);
    return py_hash_bytes(cx, state, py_is(value, PY_DATE) ? 4 : 10);
}

/* --- Calendars --- */

iso_week_date py_find_iso_week_date(int32_t days) {
    int32_t thursday = days - days % 7 + 3; /* a week belongs to the year of its Thursday */
    return (iso_week_date){py_split_days(thursday).year, get_day_of_year(thursday) / 7 + 1,
                           days % 7 + 1};
}

py_value py_date_from_iso_calendar(py_context *cx, int64_t year, int64_t week, int64_t weekday) {
    require_c_int(cx, year), require_c_int(cx, week), require_c_int(cx, weekday);
    if (year < 1 || year > 9999 || week < 1 || week > 53 || weekday < 1 || weekday > 7)
        return py_raise(cx, PY_VALUE_ERROR);
    int32_t january_4 = py_count_days(year, 1, 4);
    int32_t monday = january_4 - january_4 % 7 + 7 * (week - 1);
    if (py_find_iso_week_date(monday).year != year) return py_raise(cx, PY_VALUE_ERROR);
    return py_date_from_ordinal(cx, monday + weekday);
}

py_value py_datetime_from_iso_calendar(py_context *cx, int64_t year, int64_t week,
                                       int64_t weekday) {
    return widen_to_datetime(py_date_from_iso_calendar(cx, year, week, weekday));
}

#define FIELD_NAME(text) \
    {.bytes = (const uint8_t *)text, .meta = PY_STR | PY_ASCII | (uint64_t)(sizeof text - 1) << 32}

static py_value create_record(py_context *cx, py_value class_name, const py_value *names,
                              const int *fields, int count) {
    py_value *items = py_new_tuple(cx, count + 2).items + 2;
    items[-2] = class_name, items[-1] = py_make_object(PY_TUPLE, names, count);
    for (int index = 0; index < count; index++) items[index] = py_make_int(fields[index]);
    return py_make_object(PY_NAMEDTUPLE, items, count);
}

py_value py_get_iso_calendar(py_context *cx, py_value self) {
    static const py_value names[] = {FIELD_NAME("year"), FIELD_NAME("week"), FIELD_NAME("weekday")};
    iso_week_date date = py_find_iso_week_date(py_get_days(self));
    return create_record(cx, PY_LITERAL("datetime.IsoCalendarDate"), names,
                         (int[]){date.year, date.week, date.weekday}, 3);
}

py_value py_create_struct_time(py_context *cx, py_value value, int is_dst) {
    static const py_value names[] = {
        FIELD_NAME("tm_year"), FIELD_NAME("tm_mon"),  FIELD_NAME("tm_mday"),
        FIELD_NAME("tm_hour"), FIELD_NAME("tm_min"),  FIELD_NAME("tm_sec"),
        FIELD_NAME("tm_wday"), FIELD_NAME("tm_yday"), FIELD_NAME("tm_isdst")};
    value = widen_to_datetime(value);
    int days = py_get_days(value);
    int seconds = py_get_clock_field(value, PY_SECOND_MICROS, PY_DAY_SECONDS);
    py_civil_date date = py_split_days(days);
    int fields[] = {date.year,    date.month, date.day,                  seconds / 3600,
                    seconds / 60 % 60, seconds % 60, days % 7, get_day_of_year(days) + 1, is_dst};
    return create_record(cx, PY_LITERAL("time.struct_time"), names, fields, 9);
}

py_value py_get_time_tuple(py_context *cx, py_value self) {
    return py_create_struct_time(cx, self, -1);
}

py_value py_get_utc_time_tuple(py_context *cx, py_value self) {
    return py_create_struct_time(cx, py_check_date_range(cx, PY_DATETIME, py_get_utc_micros(self)),
                                 0);
}

py_value py_read_struct_time(py_context *cx, py_value fields) {
    const py_value *items = fields.items;
    if (py_get_size(fields) < 6) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    for (int64_t index = 0; index < py_get_size(fields); index++) {
        if (!py_is(items[index], PY_INT)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        require_c_int(cx, items[index].integer);
    }
    py_value value = py_new_datetime(cx, items[0].integer, items[1].integer, items[2].integer,
                                     items[3].integer, items[4].integer, items[5].integer, 0,
                                     py_make_none(), 0);
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return value;
}

int64_t py_calendar_timegm(py_context *cx, py_value fields) {
    return (py_read_struct_time(cx, fields).integer - PY_EPOCH_MICROS) / PY_SECOND_MICROS;
}

int64_t py_calendar_weekday(py_context *cx, int64_t year, int64_t month, int64_t day) {
    if (year < 1 || year > 9999) year = 2000 + py_get_unit_remainder(year, 400);
    return py_new_date(cx, year, month, day).integer % 7;
}

py_value py_calendar_monthrange(py_context *cx, int64_t year, int64_t month) {
    /* The exception is calendar.IllegalMonthError. */
    if (month < 1 || month > 12) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value range = py_new_tuple(cx, 2);
    range.items[0] = py_make_int(py_calendar_weekday(cx, year, month, 1));
    range.items[1] = py_make_int(py_get_month_length(year, month));
    return range;
}
