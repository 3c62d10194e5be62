/* The functions of lanes_form.h that are called for one lane at a time. */
#ifndef IODC_PYTHON_LANES_CALLS_H
#define IODC_PYTHON_LANES_CALLS_H
#include <iodc_python/libm.h>
#include <iodc_python/numbers.h>
#include <iodc_python/operators.h>
#include <iodc_python/unicode.h>

double pow(double, double);

PY_INLINE double iodc_scalar_mod(double a, double b) { return py_modulo_floats(a, b); }
PY_INLINE double iodc_scalar_floordiv(double a, double b) { return py_floor_divide_floats(a, b); }

PY_INLINE double iodc_scalar_get_power_of_ten(int64_t exponent) {
    return py_powers_of_ten[exponent];
}

PY_INLINE int32_t iodc_scalar_has_flag(int32_t code_point, int flag) {
    return py_unicode_has_flag(code_point, flag);
}

/* Returns -1 if the result is several characters, or depends on the neighbors. */
PY_INLINE int32_t iodc_scalar_map_case(int32_t code_point, int target) {
    py_case_mapping mapping = py_unicode_get_record(code_point)->cases[target];
    return mapping.suffix[0] || code_point == 0x3A3 ? -1 : code_point + mapping.delta;
}

/* `estimate` has an error far below 2**64, so it determines the high word. */
PY_INLINE int64_t iodc_scalar_reduce(int64_t low_word, double estimate, int64_t divisor) {
    int64_t high_word = __builtin_rint((estimate - low_word) * 0x1p-64);
    return py_reduce_wide(high_word * ((py_wide)1 << 64) + low_word, divisor);
}
#endif
