/* Elementwise operations on two or three NumPy operands, with the type promotion of NEP 50. */
#include "array_support.h"

/* --- Type promotion --- */

/* A Python number is weak: it affects the dtype only if it is of a higher kind than the others. */
static py_tag find_common_dtype(const py_value *operands, int count) {
    py_tag strong = PY_NP_BOOL, weak = PY_NP_BOOL;
    for (int i = 0; i < count; i++) {
        py_value operand = operands[i];
        py_tag dtype = get_operand_dtype(operand);
        if (py_is_any(operand, PYTHON_NUMBERS)) weak = promote_dtypes(weak, dtype);
        else strong = promote_dtypes(strong, dtype);
    }
    if (strong == PY_NP_BOOL) return weak;
    return is_float_dtype(weak) && !is_float_dtype(strong) ? weak : strong;
}

static bool is_logical(py_np_binary operation) {
    return operation == PY_NP_LOGICAL_AND || operation == PY_NP_LOGICAL_OR;
}

/* Returns the dtype to which `operation` converts both operands. */
static py_tag find_loop_dtype(py_context *cx, py_np_binary operation, const py_value *operands) {
    py_tag dtype = find_common_dtype(operands, 2);
    if (is_logical(operation)) return PY_NP_BOOL;
    if (is_float_dtype(dtype)) {
        require(cx, operation < PY_NP_AND || operation > PY_NP_RSHIFT);
        return dtype;
    }
    if (operation <= PY_NP_GE) return PY_NP_INT64;
    if (operation == PY_NP_TRUEDIV) return PY_NP_FLOAT64;
    /* Other operations on bools raise, or give int8 or float16. */
    uint64_t bool_operations = PY_BIT(PY_NP_ADD) | PY_BIT(PY_NP_MUL) | PY_BIT(PY_NP_AND) |
                               PY_BIT(PY_NP_OR) | PY_BIT(PY_NP_XOR) | PY_BIT(PY_NP_MAXIMUM) |
                               PY_BIT(PY_NP_MINIMUM);
    require(cx, dtype != PY_NP_BOOL || bool_operations >> operation & 1);
    return operation >= PY_NP_ARCTAN2 ? PY_NP_FLOAT64 : dtype;
}

static py_value cast_operand(py_context *cx, py_value value, py_tag dtype) {
    return (is_number(value) ? py_np_cast_number : py_np_convert_array)(cx, value, dtype);
}

/* --- Binary operations on elements --- */

#define COMPARE(operation, a, b)        \
    ((operation) == PY_NP_LT   ? a < b  \
     : (operation) == PY_NP_LE ? a <= b \
     : (operation) == PY_NP_EQ ? a == b \
     : (operation) == PY_NP_NE ? a != b \
     : (operation) == PY_NP_GT ? a > b  \
                               : a >= b)

static double compute_modulo(double a, double b) {
    double remainder = fmod(a, b);
    if (remainder == 0) return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static double compute_floor_quotient(double a, double b) {
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(0, a / b);
    double floored = floor(quotient);
    return quotient - floored > 0.5 ? floored + 1 : floored;
}

/* Rounding a double to float32 gives the float32 result of + - * / and sqrt. */
static double compute_floats(py_context *cx, py_np_binary operation, py_tag dtype, double a,
                             double b) {
    switch (operation) {
    case PY_NP_ADD: return a + b;
    case PY_NP_SUB: return a - b;
    case PY_NP_MUL: return a * b;
    case PY_NP_TRUEDIV: return a / b;
    case PY_NP_MOD: return require(cx, b != 0), compute_modulo(a, b);
    case PY_NP_MAXIMUM:
    case PY_NP_MINIMUM:
        /* Which of 0.0 and -0.0 wins depends on the instruction set. */
        require(cx, a != b || !signbit(a) == !signbit(b));
        return a != a || (operation == PY_NP_MAXIMUM ? a > b : a < b) ? a : b;
    default: break;
    }
    require(cx, dtype == PY_NP_FLOAT64);
    switch (operation) {
    case PY_NP_FLOORDIV: return require(cx, b != 0), compute_floor_quotient(a, b);
    case PY_NP_POW: return require(cx, a != 0 || !(b < 0)), pow(a, b);
    case PY_NP_ARCTAN2: return atan2(a, b);
    default: return hypot(a, b);
    }
}

static int64_t compute_integers(py_context *cx, py_np_binary operation, int64_t a, int64_t b,
                                bool *has_overflow) {
    int64_t result = 1;
    switch (operation) {
    case PY_NP_ADD: return *has_overflow = __builtin_add_overflow(a, b, &result), result;
    case PY_NP_SUB: return *has_overflow = __builtin_sub_overflow(a, b, &result), result;
    case PY_NP_MUL: return *has_overflow = __builtin_mul_overflow(a, b, &result), result;
    case PY_NP_FLOORDIV:
    case PY_NP_MOD:
        require(cx, b != -1 || a != INT32_MIN);
        return py_np_apply_int64(cx, operation, a, b).integer;
    case PY_NP_POW:
        require(cx, b >= 0);
        for (; b; b >>= 1, a *= a)
            if (b & 1) result *= a;
        return result;
    case PY_NP_AND:
    case PY_NP_LOGICAL_AND: return a & b;
    case PY_NP_OR:
    case PY_NP_LOGICAL_OR: return a | b;
    case PY_NP_XOR: return a ^ b;
    case PY_NP_LSHIFT: return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
    case PY_NP_RSHIFT: return a >> ((uint64_t)b < 64 ? b : 63);
    case PY_NP_MAXIMUM: return a > b ? a : b;
    default: return a < b ? a : b;
    }
}

/* `a` and `b` have the loop's dtype. Integers wrap silently in ufuncs, and warn in scalar math. */
static py_value compute_elements(py_context *cx, py_np_binary operation, py_value a, py_value b,
                                 bool is_ufunc) {
    py_tag dtype = py_get_tag(a);
    if (is_float_dtype(dtype)) {
        if (operation <= PY_NP_GE) return py_make_np_bool(COMPARE(operation, a.real, b.real));
        py_value result = make_real(dtype, compute_floats(cx, operation, dtype, a.real, b.real));
        return py_np_check_result(cx, result.real, a.real, b.real), result;
    }
    if (operation <= PY_NP_GE) return py_make_np_bool(COMPARE(operation, a.integer, b.integer));
    bool has_overflow = false;
    int64_t exact = compute_integers(cx, operation, a.integer, b.integer, &has_overflow);
    if (dtype == PY_NP_BOOL) return py_make_np_bool(exact);
    int64_t result = dtype == PY_NP_INT32 ? (int32_t)exact : exact;
    require(cx, is_ufunc || (!has_overflow && result == exact));
    return py_make_inline(dtype, result);
}

/* --- Broadcasting --- */

/* Converts each operand to its dtype, and stores its grid in the common shape. Returns an
   uninitialized array of that shape. */
PY_INLINE py_value broadcast_operands(py_context *cx, const py_value *operands,
                                      const py_tag *dtypes, int count, py_tag result_dtype,
                                      py_array *grids) {
    py_value arrays[3];
    int64_t row_count = 1, column_count = 1;
    bool has_two_axes = false;
    for (int i = 0; i < count; i++) {
        arrays[i] = py_np_convert_operand(cx, operands[i], dtypes[i]);
        require(cx, !is_column_major(arrays[i])); /* the result would be too */
        py_array grid = get_grid(arrays[i]);
        if (grid.length != 1) row_count = grid.length;
        if (grid.column_count != 1) column_count = grid.column_count;
        has_two_axes |= is_matrix(arrays[i]);
    }
    for (int i = 0; i < count; i++)
        grids[i] = py_np_broadcast(cx, arrays[i], row_count, column_count);
    return py_np_create_grid(cx, result_dtype, has_two_axes, row_count, column_count);
}

typedef double double_pair __attribute__((vector_size(16), aligned(8)));

PY_INLINE double_pair load_pair(const uint8_t *address, int64_t stride) {
    return (double_pair){*(const double *)address, *(const double *)(address + stride)};
}

/* Computes one row of a comparison or of + - * or /. Returns whether the results need no check. */
PY_INLINE bool compute_float64_row(py_np_binary operation, uint8_t *target, const py_array *grids,
                                   int64_t row) {
    const uint8_t *a = locate_element(grids, row, 0), *b = locate_element(grids + 1, row, 0);
    int64_t a_stride = grids[0].column_stride, b_stride = grids[1].column_stride;
    int64_t count = grids[0].column_count;
    if (operation <= PY_NP_GE) {
        for (int64_t i = 0; i < count; i++, a += a_stride, b += b_stride)
            target[i] = COMPARE(operation, *(const double *)a, *(const double *)b);
        return true;
    }
    double *results = (double *)target;
    double_pair total = {0, 0};
    for (int64_t i = 0; i < count; i += 2) {
        bool is_pair = i + 1 < count;
        double_pair x = load_pair(a + i * a_stride, is_pair ? a_stride : 0);
        double_pair y = load_pair(b + i * b_stride, is_pair ? b_stride : 0);
        double_pair result = operation == PY_NP_ADD   ? x + y
                             : operation == PY_NP_SUB ? x - y
                             : operation == PY_NP_MUL ? x * y
                                                      : x / y;
        if (is_pair) *(double_pair *)(results + i) = result;
        else results[i] = result[0];
        total += result;
    }
    return isfinite(total[0] + total[1]);
}

/* Selects a loop that is specialized for `operation`, or returns false. */
static bool try_float64_row(py_np_binary operation, uint8_t *target, const py_array *grids,
                            int64_t row) {
    switch (operation) {
#define SPECIALIZE(operation) \
    case operation: return compute_float64_row(operation, target, grids, row);
        SPECIALIZE(PY_NP_LT) SPECIALIZE(PY_NP_LE) SPECIALIZE(PY_NP_EQ) SPECIALIZE(PY_NP_NE)
        SPECIALIZE(PY_NP_GT) SPECIALIZE(PY_NP_GE) SPECIALIZE(PY_NP_ADD) SPECIALIZE(PY_NP_SUB)
        SPECIALIZE(PY_NP_MUL) SPECIALIZE(PY_NP_TRUEDIV)
    default: return false;
    }
}

static py_value compute_arrays(py_context *cx, py_np_binary operation, const py_value *operands,
                               py_tag dtype) {
    py_array grids[2];
    py_tag result_dtype = operation <= PY_NP_GE ? PY_NP_BOOL : dtype;
    py_value result =
        broadcast_operands(cx, operands, (py_tag[]){dtype, dtype}, 2, result_dtype, grids);
    py_array to = get_grid(result);
    for (int64_t row = 0; row < to.length; row++) {
        uint8_t *target = locate_element(&to, row, 0);
        if (dtype == PY_NP_FLOAT64 && try_float64_row(operation, target, grids, row)) continue;
        for (int64_t column = 0; column < to.column_count; column++) {
            py_value a = load_element(dtype, locate_element(grids, row, column));
            py_value b = load_element(dtype, locate_element(grids + 1, row, column));
            store_element(locate_element(&to, row, column),
                          compute_elements(cx, operation, a, b, true));
        }
    }
    return result;
}

/* --- Binary operations --- */

bool py_np_is_simple_exponent(py_value exponent) {
    if (!is_number(exponent)) return false;
    double value = py_np_get_real(exponent);
    return value == 2 || value == 0.5 || value == 1 || value == -1;
}

static py_value compute_simple_power(py_context *cx, py_value base, double exponent, py_tag dtype) {
    base = cast_operand(cx, base, dtype);
    if (exponent == 2) return py_np_apply_ufunc(cx, PY_NP_MUL, base, base);
    if (exponent == -1) return py_np_apply_ufunc(cx, PY_NP_TRUEDIV, py_make_int(1), base);
    return py_np_apply_unary(cx, exponent == 1 ? PY_NP_POS : PY_NP_SQRT, base);
}

static py_value apply_binary(py_context *cx, py_np_binary operation, py_value a, py_value b,
                             bool is_ufunc) {
    a = convert_array_like(cx, a), b = convert_array_like(cx, b);
    py_value operands[] = {a, b};
    py_tag dtype = find_loop_dtype(cx, operation, operands);
    bool is_scalar = is_number(a) && is_number(b);
    /* A scalar leaves to the ufunc any operation whose dtype is that of neither operand. */
    is_ufunc |= !is_scalar || (!py_is(a, dtype) && !py_is(b, dtype));
    if (operation == PY_NP_POW) {
        require(cx, get_operand_dtype(a) != PY_NP_BOOL);
        if (is_ufunc && is_float_dtype(dtype) && py_np_is_simple_exponent(b))
            return compute_simple_power(cx, a, py_np_get_real(b), dtype);
        /* NumPy may also treat a broadcast exponent as a simple one. */
        require(cx, is_number(b) || get_grid(b).column_count > 1);
        require(cx, is_number(b) || is_number(a) || count_elements(a) == count_elements(b));
    }
    if (!is_scalar) return compute_arrays(cx, operation, operands, dtype);
    return compute_elements(cx, operation, py_np_cast_number(cx, a, dtype),
                            py_np_cast_number(cx, b, dtype), is_ufunc);
}

py_value py_np_apply_ufunc(py_context *cx, py_np_binary operation, py_value a, py_value b) {
    return apply_binary(cx, operation, a, b, true);
}

py_value py_np_apply_operator(py_context *cx, py_np_binary operation, py_value a, py_value b) {
    return apply_binary(cx, operation, a, b, false);
}

py_value py_np_compute_power(py_context *cx, double a, double b) {
    return compute_elements(cx, PY_NP_POW, py_make_np_float64(a), py_make_np_float64(b), false);
}

py_value py_np_apply_in_place(py_context *cx, py_np_binary operation, py_value array, py_value b) {
    py_value result = py_np_apply_ufunc(cx, operation, array, b);
    py_tag from = py_get_dtype(result), to = py_get_dtype(array);
    /* The casting rule is "same_kind", and the output is not broadcast. */
    require(cx, from <= to || (to != PY_NP_BOOL && is_float_dtype(from) == is_float_dtype(to)));
    require(cx, count_elements(result) == count_elements(array));
    py_np_assign(cx, array, result);
    return array;
}

py_value py_np_where(py_context *cx, py_value condition, py_value x, py_value y) {
    py_value operands[] = {convert_array_like(cx, x), convert_array_like(cx, y), condition};
    require(cx, !is_number(condition) || !is_number(x) || !is_number(y)); /* no dimensions */
    py_tag dtype = find_common_dtype(operands, 2);
    py_array grids[3];
    py_value result =
        broadcast_operands(cx, operands, (py_tag[]){dtype, dtype, PY_NP_BOOL}, 3, dtype, grids);
    py_array to = get_grid(result);
    for (int64_t row = 0; row < to.length; row++)
        for (int64_t column = 0; column < to.column_count; column++) {
            const py_array *source = grids + !*locate_element(grids + 2, row, column);
            store_element(locate_element(&to, row, column),
                          load_element(dtype, locate_element(source, row, column)));
        }
    return result;
}

py_value py_np_clip(py_context *cx, py_value value, py_value low, py_value high) {
    value = convert_array_like(cx, value);
    value = cast_operand(cx, value, get_operand_dtype(value)); /* no longer weak */
    if (py_is(low, PY_NONE)) return py_np_apply_ufunc(cx, PY_NP_MINIMUM, value, high);
    if (py_is(high, PY_NONE)) return py_np_apply_ufunc(cx, PY_NP_MAXIMUM, value, low);
    py_value operands[] = {value, convert_array_like(cx, low), convert_array_like(cx, high)};
    value = cast_operand(cx, value, find_common_dtype(operands, 3));
    value = py_np_apply_ufunc(cx, PY_NP_MAXIMUM, value, operands[1]);
    return py_np_apply_ufunc(cx, PY_NP_MINIMUM, value, operands[2]);
}

bool py_np_array_equal(py_context *cx, py_value a, py_value b) {
    a = py_np_convert_array(cx, a, ANY_DTYPE), b = py_np_convert_array(cx, b, ANY_DTYPE);
    const py_array *first = py_get_layout(a), *second = py_get_layout(b);
    if (is_matrix(a) != is_matrix(b) || first->length != second->length ||
        first->column_count != second->column_count)
        return false;
    py_value matches = py_np_apply_ufunc(cx, PY_NP_EQ, a, b);
    return !memchr(get_data(matches), false, count_elements(matches));
}
