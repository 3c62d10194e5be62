/* The inline operations of every compiled function: unboxed values, arithmetic and displays. */
#ifndef IODC_PYTHON_OPERATORS_H
#define IODC_PYTHON_OPERATORS_H
#include <iodc_python.h>

/* None, a bool, an int or a float. `real` is valid for all numbers, so that arithmetic with a float
   need not test the tag. */
typedef struct {
    int64_t tag, integer;
    double real;
} py_scalar;
typedef __int128 py_wide;

#define PY_FALL_BACK_AT(index, status) (cx->site = (index), py_fall_back(cx, status))

PY_INLINE py_scalar py_make_scalar(int64_t tag, int64_t integer, double real) {
    return (py_scalar){tag, integer, real};
}

PY_INLINE double py_unbox_real(py_value value) {
    uint64_t reals = PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT32) | PY_BIT(PY_NP_FLOAT64);
    return py_is_any(value, reals) ? value.real : (double)value.integer;
}

PY_INLINE py_scalar py_unbox_scalar(py_value value) {
    double real = py_is(value, PY_FLOAT) ? value.real : (double)value.integer;
    return py_make_scalar(py_get_tag(value), value.integer, real);
}

PY_INLINE py_value py_box_scalar(py_scalar value) {
    if (value.tag == PY_FLOAT) return py_make_float(value.real);
    return py_make_inline(value.tag, value.integer);
}

PY_INLINE py_value py_box_uint(py_context *cx, uint64_t value) {
    return (int64_t)value >= 0 ? py_make_int(value) : py_box_wide_int(cx, value);
}

/* --- Integers --- */

#define PY_DEFINE_OVERFLOW_TEST(name, type, builtin) \
    PY_INLINE bool name(type a, type b) {            \
        type result;                                 \
        return builtin(a, b, &result);               \
    }
PY_DEFINE_OVERFLOW_TEST(py_sum_overflows, int64_t, __builtin_add_overflow)
PY_DEFINE_OVERFLOW_TEST(py_difference_overflows, int64_t, __builtin_sub_overflow)
PY_DEFINE_OVERFLOW_TEST(py_product_overflows, int64_t, __builtin_mul_overflow)
PY_DEFINE_OVERFLOW_TEST(py_wide_sum_overflows, py_wide, __builtin_add_overflow)
PY_DEFINE_OVERFLOW_TEST(py_wide_difference_overflows, py_wide, __builtin_sub_overflow)

PY_INLINE bool py_exceeds_int(py_wide value) { return value != (int64_t)value; }

/* Returns whether converting `value` to a double may round it. */
PY_INLINE bool py_exceeds_double(int64_t value) {
    return (uint64_t)value + ((uint64_t)1 << 53) > (uint64_t)1 << 54;
}

/* A division of 32-bit operands is several times faster on many CPUs. */
PY_INLINE bool py_are_narrow(int64_t a, int64_t b) {
    return !__builtin_constant_p(b) && !((uint64_t)(a | b) >> 32);
}

PY_INLINE int64_t py_floor_divide(int64_t a, int64_t b) {
    if (py_are_narrow(a, b)) return (uint32_t)a / (uint32_t)b;
    return a / b - (a % b != 0 && (a ^ b) < 0);
}

PY_INLINE int64_t py_modulo(int64_t a, int64_t b) {
    if (py_are_narrow(a, b)) return (uint32_t)a % (uint32_t)b;
    int64_t remainder = b == -1 ? 0 : a % b;
    return remainder + (remainder && (remainder ^ b) < 0 ? b : 0);
}

PY_INLINE int64_t py_shift_left(int64_t a, int64_t count) {
    return count < 64 ? (int64_t)((uint64_t)a << count) : 0;
}

PY_INLINE int64_t py_shift_right(int64_t a, int64_t count) { return a >> (count < 63 ? count : 63); }

int64_t py_modulo_wide(py_wide a, int64_t b);
py_wide py_floor_divide_wide(py_wide a, int64_t b);
double py_divide_ints(py_context *cx, int64_t a, int64_t b);

PY_INLINE int64_t py_reduce_wide(py_wide a, int64_t b) {
    return py_exceeds_int(a) ? py_modulo_wide(a, b) : py_modulo(a, b);
}

PY_INLINE py_wide py_divide_wide(py_wide a, int64_t b) {
    return py_exceeds_int(a) || b == -1 ? py_floor_divide_wide(a, b) : py_floor_divide(a, b);
}

PY_INLINE double py_true_divide(py_context *cx, int64_t a, int64_t b) {
    if (PY_UNLIKELY(py_exceeds_double(a) | py_exceeds_double(b))) return py_divide_ints(cx, a, b);
    return (double)a / (double)b;
}

/* --- Floats --- */

__attribute__((const)) double py_modulo_floats(double a, double b);
__attribute__((const)) double py_floor_divide_floats(double a, double b);

/* Returns what `total + item` loses to rounding, as in Neumaier's summation. */
PY_INLINE double py_get_rounding_error(double total, double item) {
    double sum = total + item;
    return __builtin_fabs(total) >= __builtin_fabs(item) ? total - sum + item : item - sum + total;
}

/* --- Displays --- */

PY_INLINE py_value py_pack_tuple(py_context *cx, int64_t size, const py_value *items) {
    py_value tuple = py_new_tuple(cx, size);
    for (int64_t index = 0; index < size; index++) tuple.items[index] = items[index];
    return tuple;
}

/* The list takes over the memory of `tuple`, which must not be used again. */
PY_INLINE py_value py_convert_to_list(py_context *cx, py_value tuple) {
    py_list *list = py_allocate(cx, sizeof *list);
    *list = (py_list){tuple.items, py_get_size(tuple), py_get_size(tuple)};
    if (!list->size) list->items = py_allocate(cx, (list->capacity = 8) * sizeof(py_value));
    return py_make_object(PY_LIST, list, 0);
}

/* `parts` starts with the names that a value with this tag keeps before its items. */
PY_INLINE py_value py_convert_to_record(py_tag tag, py_value parts) {
    return py_make_object(tag, parts.items + (tag - PY_TUPLE), py_get_size(parts) - (tag - PY_TUPLE));
}

py_value py_build_dict(py_context *cx, py_value keys_and_values);
py_value py_find_field(py_context *cx, py_value record, py_value name);

/* Returns the field `name`, which type inference expects at `index`. */
PY_INLINE py_value py_get_field(py_context *cx, py_value record, py_value name, int64_t index) {
    py_value names = record.items[-1];
    if (PY_LIKELY(index < py_get_size(names) && index < py_get_size(record) &&
                  py_get_size(names.items[index]) == py_get_size(name) &&
                  !__builtin_memcmp(names.items[index].bytes, name.bytes, py_get_size(name))))
        return record.items[index];
    return py_find_field(cx, record, name);
}

/* --- Recursion. A function that uses these declares the py_buffer `call_stack`. --- */

#define PY_SLOT_SIZE(type) ((sizeof(type) + 7) / 8 * 8)
#define PY_SAVE(cx, type, value)                                             \
    (*(type *)py_reserve_bytes(cx, &call_stack, PY_SLOT_SIZE(type)) = (value), \
     call_stack.size += PY_SLOT_SIZE(type))
#define PY_RESTORE(type) (*(type *)(call_stack.bytes + (call_stack.size -= PY_SLOT_SIZE(type))))

/* --- Exceptions --- */

PY_INLINE py_value py_catch_exception(py_context *cx) {
    py_value exception = py_make_object(PY_EXCEPTION, cx->exception_message, cx->exception);
    cx->exception = PY_NO_EXCEPTION;
    return exception;
}

PY_INLINE py_value py_create_exception(py_context *cx, int64_t class_index, py_value message) {
    const py_value *copy = py_is(message, PY_STR) ? py_pack_tuple(cx, 1, &message).items : NULL;
    return py_make_object(PY_EXCEPTION, copy, class_index);
}
#endif
