/* The classes of the datetime module. All are inline values, whose `integer` is:

     date       days since 0001-01-01
     datetime   wall-clock microseconds since 0001-01-01
     time       microseconds since midnight
     timedelta  microseconds; a duration outside int64_t falls back
     timezone   0

   The `meta` of a datetime, a time or a timezone has the zone: PY_AWARE, a name of up to six
   characters from '!' to '_' in six bits each, and the UTC offset in whole seconds. */
#ifndef IODC_PYTHON_DATETIMES_H
#define IODC_PYTHON_DATETIMES_H
#include <iodc_python/numbers.h>

enum { PY_FOLD = 1 << 8, PY_AWARE = 1 << 9, PY_ZONE_NAME_SHIFT = 10, PY_ZONE_OFFSET_SHIFT = 46 };
enum { PY_EPOCH_DAYS = 719162, PY_DAY_COUNT = 3652059, PY_DAY_SECONDS = 86400 };
#define PY_SECOND_MICROS ((int64_t)1000000)
#define PY_DAY_MICROS (PY_DAY_SECONDS * PY_SECOND_MICROS)
#define PY_EPOCH_MICROS (PY_EPOCH_DAYS * PY_DAY_MICROS)
#define PY_END_MICROS (PY_DAY_COUNT * PY_DAY_MICROS)
#define PY_DATETIMES \
    (PY_BIT(PY_DATE) | PY_BIT(PY_DATETIME) | PY_BIT(PY_TIME) | PY_BIT(PY_TIMEDELTA) | \
     PY_BIT(PY_TIMEZONE))

bool py_compare_datetime(py_context *cx, py_value a, py_value b, py_comparison comparison);
int64_t py_hash_datetime(py_context *cx, py_value value);
void py_write_datetime_str(py_context *cx, py_buffer *buffer, py_value value);
void py_write_datetime_repr(py_context *cx, py_buffer *buffer, py_value value);
void py_write_datetime_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec);

PY_INLINE bool py_is_datetime_truthy(py_context *cx, py_value value) {
    return !py_is(value, PY_TIMEDELTA) || value.integer;
}

/* --- The proleptic Gregorian calendar --- */

typedef struct {
    int32_t year, month, day;
} py_civil_date;

/* Both conversions count from March of year 0, so that a leap day ends its year. The constants are
   those of Neri and Schneider's Euclidean affine functions. */
PY_INLINE py_civil_date py_split_days(uint32_t days) {
    uint32_t quarter_days = 4 * (days + 306) + 3, century = quarter_days / 146097;
    uint64_t product = (uint64_t)2939745 * (quarter_days % 146097 | 3);
    uint32_t day_of_year = (uint32_t)product / (4 * 2939745), is_next_year = day_of_year >= 306;
    uint32_t month_and_day = 2141 * day_of_year + 197913;
    return (py_civil_date){100 * century + (product >> 32) + is_next_year,
                           (month_and_day >> 16) - 12 * is_next_year,
                           (month_and_day & 65535) / 2141 + 1};
}

PY_INLINE int32_t py_count_days(uint32_t year, uint32_t month, uint32_t day) {
    if (month < 3) year--, month += 12;
    return 1461 * year / 4 - year / 100 + year / 400 + (979 * month - 2919) / 32 + day - 307;
}

PY_INLINE bool py_is_leap_year(int64_t year) { return !(year & (year % 25 ? 3 : 15)); }

PY_INLINE int py_get_month_length(int64_t year, int month) {
    return month == 2 ? 28 + py_is_leap_year(year) : 30 | (month ^ month >> 3);
}

PY_INLINE int64_t py_floor_to_unit(int64_t value, int64_t unit) {
    return value / unit - (value % unit < 0);
}

PY_INLINE int64_t py_get_unit_remainder(int64_t value, int64_t unit) {
    return value % unit + (value % unit < 0 ? unit : 0);
}

/* --- Fields --- */

/* `value` is a date or a datetime. */
PY_INLINE int64_t py_get_days(py_value value) {
    return py_is(value, PY_DATE) ? value.integer : (uint64_t)value.integer / PY_DAY_MICROS;
}
PY_INLINE int64_t py_get_day_micros(py_value value) {
    return (uint64_t)value.integer % PY_DAY_MICROS;
}
/* Returns the number of whole `unit`s of microseconds in a datetime or a time, modulo `count`. */
PY_INLINE int64_t py_get_clock_field(py_value value, uint64_t unit, uint64_t count) {
    return (uint64_t)value.integer / unit % count;
}
PY_INLINE uint64_t py_get_zone(py_value value) { return value.meta & -(uint64_t)PY_AWARE; }
PY_INLINE int64_t py_get_utc_offset(py_value value) {
    return (int64_t)value.meta >> PY_ZONE_OFFSET_SHIFT;
}
PY_INLINE int64_t py_get_utc_micros(py_value value) {
    return value.integer - py_get_utc_offset(value) * PY_SECOND_MICROS;
}
PY_INLINE py_value py_get_tzinfo(py_value value) {
    return py_make_inline(value.meta & PY_AWARE ? PY_TIMEZONE | py_get_zone(value) : PY_NONE, 0);
}
PY_INLINE py_value py_make_timedelta(int64_t micros) {
    return py_make_inline(PY_TIMEDELTA, micros);
}

/* --- Constructors and arithmetic --- */

PY_COLD void py_raise_invalid_date(py_context *cx, int64_t year, int64_t month, int64_t day);
PY_COLD void py_raise_invalid_time(py_context *cx, int64_t hour, int64_t minute, int64_t second,
                                   int64_t microsecond, int64_t fold);
PY_COLD void py_raise_date_overflow(py_context *cx);
py_value py_divide_timedelta(py_context *cx, py_value delta, int64_t divisor);
/* Returns delta * factor or delta / factor, from the exact ratio of `factor`. */
py_value py_scale_timedelta(py_context *cx, py_value delta, double factor, bool is_division);
int64_t py_floor_divide_micros(py_context *cx, int64_t a, int64_t b);
py_value py_get_timedelta_remainder(py_context *cx, py_value a, py_value b);

PY_INLINE py_value py_new_date(py_context *cx, int64_t year, int64_t month, int64_t day) {
    if (PY_UNLIKELY(year < 1 || year > 9999 || month < 1 || month > 12 || day < 1 ||
                    (day > 28 && day > py_get_month_length(year, month))))
        return py_raise_invalid_date(cx, year, month, day), py_make_inline(PY_DATE, 0);
    return py_make_inline(PY_DATE, py_count_days(year, month, day));
}

PY_INLINE py_value py_new_time(py_context *cx, int64_t hour, int64_t minute, int64_t second,
                               int64_t microsecond, py_value tzinfo, int64_t fold) {
    if (PY_UNLIKELY((uint64_t)hour > 23 || (uint64_t)minute > 59 || (uint64_t)second > 59 ||
                    (uint64_t)microsecond > 999999 || (uint64_t)fold > 1)) {
        py_raise_invalid_time(cx, hour, minute, second, microsecond, fold);
        return py_make_inline(PY_TIME, 0);
    }
    return py_make_inline(PY_TIME | py_get_zone(tzinfo) | fold * PY_FOLD,
                          ((hour * 60 + minute) * 60 + second) * PY_SECOND_MICROS + microsecond);
}

/* An unbound `tzinfo` stands for that of `time`. */
PY_INLINE py_value py_combine_datetime(py_value date, py_value time, py_value tzinfo) {
    uint64_t zone = py_get_zone(py_is(tzinfo, PY_UNBOUND) ? time : tzinfo);
    return py_make_inline(PY_DATETIME | zone | (time.meta & PY_FOLD),
                          py_get_days(date) * PY_DAY_MICROS + time.integer);
}

PY_INLINE py_value py_new_datetime(py_context *cx, int64_t year, int64_t month, int64_t day,
                                   int64_t hour, int64_t minute, int64_t second,
                                   int64_t microsecond, py_value tzinfo, int64_t fold) {
    py_value date = py_new_date(cx, year, month, day);
    return py_combine_datetime(
        date, py_new_time(cx, hour, minute, second, microsecond, tzinfo, fold), tzinfo);
}

PY_INLINE int64_t py_narrow_micros(py_context *cx, __int128 micros) {
    if (PY_UNLIKELY(micros != (int64_t)micros)) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return micros;
}

PY_INLINE py_value py_new_timedelta(py_context *cx, int64_t days, int64_t seconds,
                                    int64_t microseconds, int64_t milliseconds, int64_t minutes,
                                    int64_t hours, int64_t weeks) {
    __int128 total_hours = ((__int128)weeks * 7 + days) * 24 + hours;
    __int128 total_seconds = (total_hours * 60 + minutes) * 60 + seconds;
    return py_make_timedelta(
        py_narrow_micros(cx, (total_seconds * 1000 + milliseconds) * 1000 + microseconds));
}

/* Returns the date or the datetime with this `meta` and `integer`, or raises OverflowError. */
PY_INLINE py_value py_check_date_range(py_context *cx, uint64_t meta, uint64_t integer) {
    if (PY_UNLIKELY(integer >= ((uint8_t)meta == PY_DATE ? PY_DAY_COUNT : PY_END_MICROS)))
        py_raise_date_overflow(cx), integer = 0;
    return py_make_inline(meta, integer);
}

/* Returns value + sign * delta, for a date or a datetime. */
PY_INLINE py_value py_shift_date(py_context *cx, py_value value, py_value delta, int sign) {
    int64_t step = delta.integer;
    if (py_is(value, PY_DATE)) step = py_floor_to_unit(step, PY_DAY_MICROS);
    return py_check_date_range(cx, value.meta & ~(uint64_t)PY_FOLD, value.integer + sign * step);
}

PY_INLINE double py_get_total_seconds(py_context *cx, int64_t micros) {
    if (PY_LIKELY((uint64_t)micros + ((uint64_t)1 << 53) < (uint64_t)1 << 54)) return micros / 1e6;
    return py_divide_ints(cx, micros, PY_SECOND_MICROS);
}

/* Returns a - b in microseconds, for two datetimes or two times. */
PY_INLINE int64_t py_subtract_instants(py_context *cx, py_value a, py_value b) {
    if (PY_UNLIKELY((a.meta ^ b.meta) & PY_AWARE)) py_raise(cx, PY_TYPE_ERROR);
    return py_get_utc_micros(a) - py_get_utc_micros(b);
}

/* --- Arrow. The stores take a value of the column's kind. --- */

/* Naive local time, from and to microseconds since the epoch. */
py_value py_load_timestamp(py_context *cx, int64_t micros);
int64_t py_store_timestamp(py_context *cx, py_value value);

PY_INLINE py_value py_load_bounded(py_context *cx, py_tag tag, uint64_t integer, uint64_t end) {
    if (PY_UNLIKELY(integer >= end)) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return py_make_inline(tag, integer);
}
PY_INLINE py_value py_load_date(py_context *cx, int64_t days) {
    return py_load_bounded(cx, PY_DATE, days + PY_EPOCH_DAYS, PY_DAY_COUNT);
}
PY_INLINE py_value py_load_timestamp_ntz(py_context *cx, int64_t micros) {
    return py_load_bounded(cx, PY_DATETIME, micros + PY_EPOCH_MICROS, PY_END_MICROS);
}
PY_INLINE py_value py_load_time(py_context *cx, int64_t micros) {
    return py_load_bounded(cx, PY_TIME, micros, PY_DAY_MICROS);
}
PY_INLINE py_value py_load_duration(py_context *cx, int64_t micros) {
    return py_make_timedelta(micros);
}

/* Like Arrow, this accepts a datetime too, and takes its date. */
PY_INLINE int64_t py_store_date(py_context *cx, py_value value) {
    return py_get_days(value) - PY_EPOCH_DAYS;
}
PY_INLINE int64_t py_store_time(py_context *cx, py_value value) {
    if (PY_UNLIKELY(value.meta & PY_AWARE)) py_fall_back(cx, PY_FALLBACK_RESULT);
    return value.integer;
}
PY_INLINE int64_t py_store_timestamp_ntz(py_context *cx, py_value value) {
    return py_store_time(cx, value) - PY_EPOCH_MICROS;
}
PY_INLINE int64_t py_store_duration(py_context *cx, py_value value) {
    /* Arrow multiplies the days first, which overflows for the most negative durations. */
    if (PY_UNLIKELY(value.integer < INT64_MIN + PY_DAY_MICROS))
        py_fall_back(cx, PY_FALLBACK_RESULT);
    return value.integer;
}
#endif
