/* Properties of code points. toolchain/unicode_tables.py generates the tables. */
#ifndef IODC_PYTHON_UNICODE_H
#define IODC_PYTHON_UNICODE_H
#include <iodc_python.h>

/* In the order of the flags in unicode_tables.py. */
enum {
    PY_UNICODE_ALPHA = 1 << 0,
    PY_UNICODE_ALNUM = 1 << 1,
    PY_UNICODE_DECIMAL = 1 << 2,
    PY_UNICODE_DIGIT = 1 << 3,
    PY_UNICODE_NUMERIC = 1 << 4,
    PY_UNICODE_SPACE = 1 << 5,
    PY_UNICODE_PRINTABLE = 1 << 6,
    PY_UNICODE_LOWER = 1 << 7,
    PY_UNICODE_UPPER = 1 << 8,
    PY_UNICODE_TITLE = 1 << 9, /* as str.istitle, so upper case has it too */
    PY_UNICODE_IDENTIFIER_START = 1 << 10,
    PY_UNICODE_IDENTIFIER_PART = 1 << 11,
    PY_UNICODE_CASED = 1 << 12,
    PY_UNICODE_CASE_IGNORABLE = 1 << 13,
    PY_UNICODE_LINE_BREAK = 1 << 14,
    PY_UNICODE_COMPOSES = 1 << 15, /* it is the second character of a canonical composition */
};

typedef enum { PY_LOWER_CASE, PY_UPPER_CASE, PY_TITLE_CASE, PY_FOLDED_CASE } py_case;

/* A full case mapping: the code point plus `delta`, then the nonzero items of `suffix`. */
typedef struct {
    int32_t delta;
    uint16_t suffix[2];
} py_case_mapping;

typedef struct {
    uint16_t flags;
    int8_t decimal; /* or -1 */
    uint8_t combining_class;
    char category[4];
    py_case_mapping cases[4]; /* by py_case */
} py_unicode_record;

/* A two-level table has the page of each 128 code points, and the distinct pages' values. */
enum { PY_UNICODE_PAGE_BITS = 7 };
extern const uint16_t py_unicode_record_pages[], py_unicode_record_values[];
extern const py_unicode_record py_unicode_records[];
extern const uint16_t py_unicode_ascii_flags[128];

/* The values of this table index py_unicode_decompositions. At each index are the NFD and the NFKD
   form, each terminated by 0, and empty if it is the character itself. Hangul is not included. */
extern const uint16_t py_unicode_decomposition_pages[], py_unicode_decomposition_values[];
extern const int32_t py_unicode_decompositions[];
/* Sorted. Each has the first, the second and the composed character, in 21 bits each. */
extern const uint64_t py_unicode_compositions[];
extern const int32_t py_unicode_composition_count;

PY_INLINE int py_unicode_look_up(const uint16_t *pages, const uint16_t *values, int32_t c) {
    int page = pages[c >> PY_UNICODE_PAGE_BITS];
    return values[page << PY_UNICODE_PAGE_BITS | (c & ((1 << PY_UNICODE_PAGE_BITS) - 1))];
}

PY_INLINE const py_unicode_record *py_unicode_get_record(int32_t c) {
    return py_unicode_records +
           py_unicode_look_up(py_unicode_record_pages, py_unicode_record_values, c);
}

PY_INLINE int py_unicode_get_flags(int32_t c) {
    return PY_LIKELY(c < 128) ? py_unicode_ascii_flags[c] : py_unicode_get_record(c)->flags;
}
PY_INLINE bool py_unicode_has_flag(int32_t c, int flag) { return py_unicode_get_flags(c) & flag; }

PY_INLINE bool py_unicode_is_space(int32_t c) { return py_unicode_has_flag(c, PY_UNICODE_SPACE); }
PY_INLINE bool py_unicode_is_alpha(int32_t c) { return py_unicode_has_flag(c, PY_UNICODE_ALPHA); }
PY_INLINE bool py_unicode_is_alnum(int32_t c) { return py_unicode_has_flag(c, PY_UNICODE_ALNUM); }
PY_INLINE bool py_unicode_is_digit(int32_t c) { return py_unicode_has_flag(c, PY_UNICODE_DIGIT); }
PY_INLINE bool py_unicode_is_decimal(int32_t c) {
    return py_unicode_has_flag(c, PY_UNICODE_DECIMAL);
}
PY_INLINE bool py_unicode_is_printable(int32_t c) {
    return py_unicode_has_flag(c, PY_UNICODE_PRINTABLE);
}

/* Returns the value of a decimal digit, or -1. */
PY_INLINE int py_unicode_to_decimal(int32_t c) { return py_unicode_get_record(c)->decimal; }

/* These return the first character of the full mapping, which is what `re` compares. */
PY_INLINE int32_t py_unicode_to_lower(int32_t c) {
    if (PY_LIKELY(c < 128)) return c + 32 * ((uint32_t)(c - 'A') < 26);
    return c + py_unicode_get_record(c)->cases[PY_LOWER_CASE].delta;
}
PY_INLINE int32_t py_unicode_to_upper(int32_t c) {
    if (PY_LIKELY(c < 128)) return c - 32 * ((uint32_t)(c - 'a') < 26);
    return c + py_unicode_get_record(c)->cases[PY_UPPER_CASE].delta;
}
#endif
