/* Ints of any size as a sign and a magnitude. */
#ifndef IODC_BIGINT_H
#define IODC_BIGINT_H
#include "number_text.h"

/* The algorithms are quadratic, so the interpreter is left the ints that are larger than this. */
enum { MAX_LIMB_COUNT = 1024 };

/* Zero has no limbs. */
typedef struct {
    const uint64_t *limbs;
    int64_t size;
    bool is_negative;
} bigint;

/* Returns a bool, an int or a bigint. `storage` receives the limb of the first two. */
PY_INLINE bigint unpack_int(py_value value, uint64_t *storage) {
    if (py_is(value, PY_BIGINT))
        return (bigint){value.object, py_get_size(value) / 8, value.meta & PY_NEGATIVE};
    *storage = get_magnitude(value.integer);
    return (bigint){storage, value.integer != 0, value.integer < 0};
}
/* As unpack_int, with storage that lasts until the end of the enclosing block. */
#define UNPACK_INT(value) unpack_int(value, &(uint64_t){0})

/* Returns an int, or a bigint that refers to `limbs`, which may have leading zeros. */
PY_INLINE py_value pack_int(const uint64_t *limbs, int64_t size, bool is_negative) {
    while (size && !limbs[size - 1]) size--;
    if (!size) return py_make_int(0);
    if (size == 1 && limbs[0] <= (uint64_t)INT64_MAX + is_negative)
        return py_make_int(is_negative ? -limbs[0] : limbs[0]);
    return py_make_object(PY_BIGINT | (is_negative ? PY_NEGATIVE : 0), limbs, 8 * size);
}

PY_INLINE uint64_t *allocate_limbs(py_context *cx, uint64_t count) {
    if (PY_UNLIKELY(count > MAX_LIMB_COUNT)) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return py_allocate(cx, 8 * count);
}

PY_INLINE uint64_t get_limb(bigint value, int64_t index) {
    return (uint64_t)index < (uint64_t)value.size ? value.limbs[index] : 0;
}

/* Returns the 64 bits of the magnitude from bit `offset`, which may be negative. */
PY_INLINE uint64_t extract_word(bigint value, int64_t offset) {
    int64_t index = offset >> 6;
    return ((uint128)get_limb(value, index + 1) << 64 | get_limb(value, index)) >> (offset & 63);
}

PY_INLINE int64_t get_bit_length(bigint value) {
    return value.size ? 64 * value.size - __builtin_clzll(value.limbs[value.size - 1]) : 0;
}

PY_INLINE bool is_negative_int(py_value value) {
    return py_is(value, PY_BIGINT) ? value.meta & PY_NEGATIVE : value.integer < 0;
}

PY_INLINE bool is_zero_int(py_value value) { return !py_is(value, PY_BIGINT) && !value.integer; }

/* Divides the `size` limbs of `dividend`, and returns the remainder. `quotient` may be NULL. */
uint64_t py_divide_limbs(uint64_t *quotient, const uint64_t *dividend, int64_t size,
                         uint64_t divisor);
/* Returns `value`, a bigint, rounded to 53 bits and divided by 2**exponent, its bit length. */
double py_split_bigint(py_value value, int64_t *exponent);

py_value py_bigint_add(py_context *cx, py_value a, py_value b);
py_value py_bigint_sub(py_context *cx, py_value a, py_value b);
py_value py_bigint_mul(py_context *cx, py_value a, py_value b);
py_value py_bigint_floordiv(py_context *cx, py_value a, py_value b);
py_value py_bigint_mod(py_context *cx, py_value a, py_value b);
py_value py_bigint_lshift(py_context *cx, py_value a, int64_t count);
py_value py_bigint_rshift(py_context *cx, py_value a, int64_t count);
py_value py_bigint_abs(py_context *cx, py_value a);
py_value py_bigint_invert(py_context *cx, py_value a);
#endif
