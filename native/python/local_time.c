/* Conversions between timestamps and wall-clock time, in UTC, a fixed offset or the process's zone.

   The C library defines the zone, as it does for CPython. Each thread caches its offsets, and each
   batch first checks that the zone is still the one that was cached. */
#define _GNU_SOURCE
#include "datetime_internals.h"
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EPOCH_SECONDS ((int64_t)PY_EPOCH_DAYS * PY_DAY_SECONDS)
#define END_SECONDS ((int64_t)PY_DAY_COUNT * PY_DAY_SECONDS)

/* An interval is 36 hours. No zone changes its offset twice in that time, so equal offsets at both
   ends hold throughout. The cache spans 68 years without a collision. */
enum { INTERVAL_BITS = 17, INTERVAL_COUNT = 1 << 14, VARYING_OFFSET = INT32_MIN };
/* 1800, and January and July of 1970, 2000 and 2024. */
static const time_t probe_times[] = {-5364662400, 0,          15638400,  946684800,
                                     962409600,   1704067200, 1719792000};
enum { PROBE_COUNT = sizeof probe_times / sizeof *probe_times };

typedef struct {
    int32_t offset, is_dst;
    char name[8];
} zone_state;

typedef struct {
    char variable[256]; /* TZ */
    zone_state probes[PROBE_COUNT];
} zone_fingerprint;

typedef struct py_local_zone {
    bool is_fixed;
    zone_fingerprint fingerprint;
    struct {
        int32_t key, offset; /* `key` is the interval's index plus 1 */
    } intervals[INTERVAL_COUNT];
} local_zone;

static __thread local_zone thread_zone;

/* From here on, an instant is in seconds since 0001-01-01 in UTC. */
static zone_state query_zone(py_context *cx, int64_t instant) {
    time_t timestamp = instant - EPOCH_SECONDS;
    struct tm fields;
    /* The seconds differ in a zone that counts leap seconds. */
    if (!localtime_r(&timestamp, &fields) || (timestamp + fields.tm_gmtoff - fields.tm_sec) % 60 ||
        labs(fields.tm_gmtoff) >= PY_DAY_SECONDS)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    zone_state state = {fields.tm_gmtoff, fields.tm_isdst, ""};
    memcpy(state.name, fields.tm_zone, strnlen(fields.tm_zone, sizeof state.name - 1));
    return state;
}

static PY_COLD local_zone *open_local_zone(py_context *cx) {
    zone_fingerprint fingerprint = {0};
    const char *variable = getenv("TZ");
    if (variable)
        memcpy(fingerprint.variable, variable, strnlen(variable, sizeof fingerprint.variable));
    /* A zone with a history has local mean time in 1800, and one with a rule sets `daylight`. */
    bool is_fixed = true;
    for (int index = 0; index < PROBE_COUNT; index++) {
        fingerprint.probes[index] = query_zone(cx, probe_times[index] + EPOCH_SECONDS);
        is_fixed &= !daylight &&
                    !memcmp(fingerprint.probes, fingerprint.probes + index, sizeof(zone_state));
    }
    local_zone *zone = &thread_zone;
    if (memcmp(&zone->fingerprint, &fingerprint, sizeof fingerprint)) {
        if (!is_fixed) memset(zone->intervals, 0, sizeof zone->intervals);
        zone->fingerprint = fingerprint;
    }
    zone->is_fixed = is_fixed;
    return cx->local_zone = zone;
}

PY_INLINE local_zone *get_local_zone(py_context *cx) {
    return PY_LIKELY(cx->local_zone) ? cx->local_zone : open_local_zone(cx);
}

bool py_is_local_zone_utc(py_context *cx) {
    local_zone *zone = get_local_zone(cx);
    return zone->is_fixed && !strcmp(zone->fingerprint.probes[0].name, "UTC");
}

static zone_state get_zone_state(py_context *cx, int64_t instant) {
    local_zone *zone = get_local_zone(cx);
    return zone->is_fixed ? zone->fingerprint.probes[0] : query_zone(cx, instant);
}

static int32_t find_varying_offset(py_context *cx, local_zone *zone, int64_t instant) {
    if (instant < 0) return query_zone(cx, instant).offset;
    int64_t index = instant >> INTERVAL_BITS;
    __auto_type interval = zone->intervals + index % INTERVAL_COUNT;
    if (PY_UNLIKELY(interval->key != index + 1)) {
        int32_t first = query_zone(cx, index << INTERVAL_BITS).offset;
        int32_t last = query_zone(cx, (index + 1) << INTERVAL_BITS).offset;
        interval->key = index + 1, interval->offset = first == last ? first : VARYING_OFFSET;
    }
    return interval->offset != VARYING_OFFSET ? interval->offset : query_zone(cx, instant).offset;
}

/* Returns the UTC offset at `instant`. CPython raises if a wall-clock time that it only probes is
   outside the years 1 to 9999, so this falls back there. */
PY_INLINE int64_t get_offset(py_context *cx, int64_t instant) {
    local_zone *zone = get_local_zone(cx);
    int64_t offset = zone->is_fixed ? zone->fingerprint.probes[0].offset
                                    : find_varying_offset(cx, zone, instant);
    if (PY_UNLIKELY((uint64_t)(instant + offset) >= END_SECONDS))
        py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return offset;
}

/* Returns the instant of the wall-clock time `seconds`, by PEP 495's rules for folds and gaps. */
PY_INLINE int64_t resolve_local_time(py_context *cx, int64_t seconds, bool fold) {
    int64_t first_offset = get_offset(cx, seconds), first = seconds - first_offset;
    int64_t second_offset = get_offset(cx, first);
    bool is_first_valid = second_offset == first_offset;
    if (is_first_valid) {
        second_offset = get_offset(cx, fold ? first + PY_DAY_SECONDS : first - PY_DAY_SECONDS);
        if (PY_LIKELY(second_offset == first_offset)) return first;
    }
    int64_t second = seconds - second_offset;
    if (get_offset(cx, second) == second_offset) return second;
    if (is_first_valid) return first;
    return (first < second) == fold ? first : second;
}

/* Returns the UTC microseconds of a datetime as `astimezone` finds them. */
static int64_t convert_to_utc(py_context *cx, py_value value) {
    if (value.meta & PY_AWARE) return py_get_utc_micros(value);
    int64_t seconds = (uint64_t)value.integer / PY_SECOND_MICROS;
    bool fold = value.meta & PY_FOLD;
    int64_t instant = resolve_local_time(cx, seconds, fold);
    int64_t other = resolve_local_time(cx, seconds, !fold);
    if (other != instant && (other > instant) == fold) instant = other; /* in a gap */
    return value.integer - get_offset(cx, instant) * PY_SECOND_MICROS;
}

py_value py_load_timestamp(py_context *cx, int64_t micros) {
    py_value value = py_load_timestamp_ntz(cx, micros);
    value.integer += get_offset(cx, (uint64_t)value.integer / PY_SECOND_MICROS) * PY_SECOND_MICROS;
    return value;
}

int64_t py_store_timestamp(py_context *cx, py_value value) {
    local_zone *zone = get_local_zone(cx);
    uint64_t margin = 3 * PY_DAY_MICROS; /* for the probes around the time */
    if (zone->is_fixed && !(value.meta & PY_AWARE) &&
        value.integer - margin < PY_END_MICROS - 2 * margin)
        return value.integer - zone->fingerprint.probes[0].offset * PY_SECOND_MICROS -
               PY_EPOCH_MICROS;
    int64_t micros = convert_to_utc(cx, value);
    if ((uint64_t)micros >= PY_END_MICROS) py_fall_back(cx, PY_FALLBACK_RESULT);
    return micros - PY_EPOCH_MICROS;
}

static py_value convert_from_utc(py_context *cx, int64_t micros, py_value zone) {
    return py_check_date_range(cx, PY_DATETIME | py_get_zone(zone),
                               micros + py_get_utc_offset(zone) * PY_SECOND_MICROS);
}

py_value py_convert_timezone(py_context *cx, py_value self, py_value zone) {
    int64_t micros = convert_to_utc(cx, self);
    /* CPython returns `self` unchanged if the zones are one object, which is not known here. */
    if (self.meta & PY_AWARE && py_get_zone(self) == py_get_zone(zone) &&
        (self.meta & PY_FOLD || (uint64_t)micros >= PY_END_MICROS))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    micros = py_check_date_range(cx, PY_DATETIME, micros).integer;
    if (py_is(zone, PY_NONE) && !cx->exception) {
        zone_state state = get_zone_state(cx, micros / PY_SECOND_MICROS);
        zone = py_create_timezone(cx, state.offset, (uint8_t *)state.name, strlen(state.name));
    }
    return convert_from_utc(cx, micros, zone);
}

double py_get_timestamp(py_context *cx, py_value self) {
    if (self.meta & PY_AWARE)
        return py_get_total_seconds(cx, py_get_utc_micros(self) - PY_EPOCH_MICROS);
    int64_t seconds = (uint64_t)self.integer / PY_SECOND_MICROS;
    int64_t instant = resolve_local_time(cx, seconds, self.meta & PY_FOLD);
    return (double)(instant - EPOCH_SECONDS) + py_get_clock_field(self, 1, PY_SECOND_MICROS) / 1e6;
}

/* Returns the instant of a POSIX timestamp. It is rounded half to even to `*micros`, or down to a
   second if `micros` is NULL. Raises ValueError for NaN. */
static int64_t read_timestamp(py_context *cx, double timestamp, int64_t *micros) {
    if (__builtin_isnan(timestamp)) py_raise(cx, PY_VALUE_ERROR), timestamp = 0;
    /* Beyond this the year overflows a C int, and the exception is not ValueError. */
    if (__builtin_fabs(timestamp) > 6e16) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    int64_t seconds = timestamp;
    double fraction = timestamp - seconds;
    if (!micros) return seconds - (fraction < 0) + EPOCH_SECONDS;
    int64_t rounded = fraction * 1e6 + 0x1.8p52 - 0x1.8p52;
    *micros = py_get_unit_remainder(rounded, PY_SECOND_MICROS);
    return seconds + py_floor_to_unit(rounded, PY_SECOND_MICROS) + EPOCH_SECONDS;
}

/* Raises ValueError if `instant` is more than `margin` seconds outside the years 1 to 9999. */
static bool check_instant(py_context *cx, int64_t instant, int64_t margin) {
    if (instant < -margin || instant >= END_SECONDS + margin) py_raise(cx, PY_VALUE_ERROR);
    return !cx->exception;
}

py_value py_datetime_from_utc_timestamp(py_context *cx, double timestamp) {
    int64_t micros, instant = read_timestamp(cx, timestamp, &micros);
    if (!check_instant(cx, instant, 0)) instant = 0;
    return py_make_inline(PY_DATETIME, instant * PY_SECOND_MICROS + micros);
}

py_value py_datetime_from_timestamp(py_context *cx, double timestamp, py_value zone) {
    if (!py_is(zone, PY_NONE))
        return convert_from_utc(cx, py_datetime_from_utc_timestamp(cx, timestamp).integer, zone);
    int64_t micros, instant = read_timestamp(cx, timestamp, &micros);
    if (!check_instant(cx, instant, PY_DAY_SECONDS)) return py_make_inline(PY_DATETIME, 0);
    int64_t offset = get_offset(cx, instant);
    int64_t change = offset - get_offset(cx, instant - PY_DAY_SECONDS);
    bool fold = change < 0 && get_offset(cx, instant + change) + change == offset;
    return py_make_inline(PY_DATETIME | fold * PY_FOLD,
                          (instant + offset) * PY_SECOND_MICROS + micros);
}

py_value py_date_from_timestamp(py_context *cx, double timestamp) {
    int64_t instant = read_timestamp(cx, timestamp, NULL);
    if (!check_instant(cx, instant, PY_DAY_SECONDS)) return py_make_inline(PY_DATE, 0);
    return py_make_inline(PY_DATE, (instant + get_offset(cx, instant)) / PY_DAY_SECONDS);
}

/* --- The time module --- */

static py_value create_time_fields(py_context *cx, int64_t seconds, int is_dst) {
    if ((uint64_t)seconds >= END_SECONDS) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return py_create_struct_time(cx, py_make_inline(PY_DATETIME, seconds * PY_SECOND_MICROS),
                                 is_dst);
}

py_value py_time_gmtime(py_context *cx, double timestamp) {
    return create_time_fields(cx, read_timestamp(cx, timestamp, NULL), 0);
}

py_value py_time_localtime(py_context *cx, double timestamp) {
    int64_t instant = read_timestamp(cx, timestamp, NULL);
    zone_state state = get_zone_state(cx, instant);
    return create_time_fields(cx, instant + state.offset, state.is_dst);
}

int64_t py_make_local_timestamp(py_context *cx, py_value value, int is_dst) {
    int64_t seconds = (uint64_t)value.integer / PY_SECOND_MICROS;
    local_zone *zone = get_local_zone(cx);
    if (zone->is_fixed && is_dst <= 0)
        return seconds - zone->fingerprint.probes[0].offset - EPOCH_SECONDS;
    if (is_dst < 0) {
        int64_t instant = resolve_local_time(cx, seconds, false);
        if (instant == resolve_local_time(cx, seconds, true)) return instant - EPOCH_SECONDS;
    }
    /* In a gap or a fold, and for a given `is_dst`, the choice is the C library's. */
    py_civil_date date = py_split_days(py_get_days(value));
    struct tm fields = {.tm_year = date.year - 1900, .tm_mon = date.month - 1, .tm_mday = date.day,
                        .tm_hour = seconds / 3600 % 24, .tm_min = seconds / 60 % 60,
                        .tm_sec = seconds % 60, .tm_isdst = is_dst};
    time_t timestamp = mktime(&fields);
    if (timestamp == -1) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return timestamp;
}

double py_time_mktime(py_context *cx, py_value fields) {
    if (py_get_size(fields) != 9) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value value = py_read_struct_time(cx, fields);
    return py_make_local_timestamp(cx, value, fields.items[8].integer);
}
