/* What the conversions between numbers and text share. */
#ifndef IODC_NUMBER_TEXT_H
#define IODC_NUMBER_TEXT_H
#include <iodc_python/numbers.h>

typedef unsigned __int128 uint128;

/* The default of sys.get_int_max_str_digits(). */
enum { MAX_DECIMAL_DIGITS = 4300 };
/* The capacity that store_decimal needs. */
enum { WORD_TEXT_CAPACITY = 24 };

PY_INLINE bool is_ascii_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }
PY_INLINE uint64_t get_magnitude(int64_t value) { return value < 0 ? -(uint64_t)value : value; }

/* Returns the eight digits of `value`, which is below 10**8, with the first in the low byte. */
PY_INLINE uint64_t split_digits(uint32_t value) {
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x7F0000007F;
    uint64_t pairs = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = pairs * 103 >> 10 & 0xF000F000F000F;
    return tens | (pairs - 10 * tens) << 8;
}

/* The inverse of split_digits. */
PY_INLINE uint64_t combine_digits(uint64_t digits) {
    uint64_t pairs = digits * (10 * 256 + 1) >> 8 & 0x00FF00FF00FF00FF;
    uint64_t fours = pairs * (100 * 65536 + 1) >> 16 & 0x0000FFFF0000FFFF;
    return fours * (10000 * 4294967296 + 1) >> 32;
}

PY_INLINE void store_digits(uint8_t *text, uint64_t digits) {
    digits |= 0x3030303030303030;
    __builtin_memcpy(text, &digits, 8);
}

/* Writes `value` in decimal, and returns the number of digits. */
PY_INLINE int store_decimal(uint8_t *text, uint64_t value) {
    uint32_t groups[2];
    int group_count = 0;
    for (; value >= 100000000; value /= 100000000) groups[group_count++] = value % 100000000;
    uint64_t digits = split_digits(value);
    int zero_count = __builtin_ctzll(digits | 1ull << 56) >> 3, size = 8 - zero_count;
    store_digits(text, digits >> 8 * zero_count);
    for (; group_count; size += 8) store_digits(text + size, split_digits(groups[--group_count]));
    return size;
}

PY_INLINE void write_repeated(py_context *cx, py_buffer *buffer, uint8_t byte, int64_t count) {
    if (count <= 0) return;
    uint8_t *end = py_reserve_bytes(cx, buffer, count + 16);
    if (count <= 16) __builtin_memset(end, byte, 16);
    else __builtin_memset(end, byte, count);
    buffer->size += count;
}

#define WRITE_LITERAL(cx, buffer, text) py_write_bytes(cx, buffer, text, sizeof text - 1)

/* Writes abs(value) of a bool, an int or a bigint in lower case. `base` is 2, 8, 10 or 16. */
void py_write_magnitude(py_context *cx, py_buffer *buffer, py_value value, int base);

/* Writes abs(value) in lower case. `type` is 'e', 'f', 'g', 'r' for repr, or 0 for the variant of
   'g' that a format spec without a type selects. `is_alternate` is the # option. */
void py_write_float_magnitude(py_context *cx, py_buffer *buffer, double value, int type,
                              int64_t precision, bool is_alternate);
#endif
