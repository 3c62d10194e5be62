/* Elementwise functions of one NumPy scalar or array. */
#include "array_support.h"

PY_INLINE double compute_float(py_np_unary operation, double x) {
    switch (operation) {
    case PY_NP_NEG: return -x;
    case PY_NP_ABS:
    case PY_NP_FABS: return fabs(x);
    case PY_NP_SQUARE: return x * x;
    case PY_NP_SIGN: return x != x ? x : (x > 0) - (x < 0);
    case PY_NP_FLOOR: return floor(x);
    case PY_NP_CEIL: return ceil(x);
    case PY_NP_TRUNC: return trunc(x);
    case PY_NP_SQRT: return sqrt(x);
    case PY_NP_RINT: return rint(x);
    case PY_NP_RADIANS: return x * (M_PI / 180);
    case PY_NP_DEGREES: return x * (180 / M_PI);
    case PY_NP_EXP: return exp(x);
    case PY_NP_EXPM1: return expm1(x);
    case PY_NP_LOG: return log(x);
    case PY_NP_LOG2: return log2(x);
    case PY_NP_LOG10: return log10(x);
    case PY_NP_LOG1P: return log1p(x);
    case PY_NP_SIN: return sin(x);
    case PY_NP_COS: return cos(x);
    case PY_NP_TAN: return tan(x);
    case PY_NP_ARCSIN: return asin(x);
    case PY_NP_ARCCOS: return acos(x);
    case PY_NP_ARCTAN: return atan(x);
    default: return x;
    }
}

static int64_t compute_integer(py_context *cx, py_np_unary operation, py_tag dtype, int64_t x) {
    require(cx, x != (dtype == PY_NP_INT32 ? INT32_MIN : INT64_MIN));
    switch (operation) {
    case PY_NP_NEG: return -x;
    case PY_NP_ABS: return x < 0 ? -x : x;
    case PY_NP_INVERT: return dtype == PY_NP_BOOL ? !x : ~x;
    case PY_NP_SQUARE: return dtype == PY_NP_INT32 ? (int32_t)(x * x) : x * x;
    case PY_NP_SIGN: return (x > 0) - (x < 0);
    default: return x;
    }
}

static py_tag find_unary_dtype(py_context *cx, py_np_unary operation, py_tag dtype) {
    if (operation <= PY_NP_LOGICAL_NOT) return PY_NP_BOOL;
    if (dtype == PY_NP_BOOL) require(cx, operation == PY_NP_INVERT || operation == PY_NP_ABS);
    if (dtype == PY_NP_FLOAT32) require(cx, operation < PY_NP_RADIANS);
    if (is_float_dtype(dtype)) return require(cx, operation != PY_NP_INVERT), dtype;
    return operation >= PY_NP_SQRT ? PY_NP_FLOAT64 : dtype;
}

PY_INLINE py_value compute_element(py_context *cx, py_np_unary operation, py_tag result_dtype,
                                   py_value number) {
    double x = py_np_get_real(number);
    if (operation == PY_NP_ISNAN) return py_make_np_bool(x != x);
    if (operation == PY_NP_ISINF) return py_make_np_bool(isinf(x));
    if (operation == PY_NP_ISFINITE) return py_make_np_bool(isfinite(x));
    if (operation == PY_NP_LOGICAL_NOT) return py_make_np_bool(x == 0);
    if (!is_float_dtype(result_dtype))
        return py_make_inline(result_dtype,
                              compute_integer(cx, operation, result_dtype, number.integer));
    if (operation == PY_NP_NAN_TO_NUM) {
        double limit = result_dtype == PY_NP_FLOAT32 ? __FLT_MAX__ : __DBL_MAX__;
        return make_real(result_dtype, x != x ? 0 : isinf(x) ? copysign(limit, x) : x);
    }
    py_value result = make_real(result_dtype, compute_float(operation, x));
    return py_np_check_result(cx, result.real, x, x), result;
}

PY_INLINE void compute_grid(py_context *cx, py_np_unary operation, py_tag dtype, py_array from,
                            py_tag result_dtype, py_array to) {
    for (int64_t row = 0; row < to.length; row++)
        for (int64_t column = 0; column < to.column_count; column++) {
            py_value element = load_element(dtype, locate_element(&from, row, column));
            store_element(locate_element(&to, row, column),
                          compute_element(cx, operation, result_dtype, element));
        }
}

py_value py_np_apply_unary(py_context *cx, py_np_unary operation, py_value x) {
    x = convert_array_like(cx, x);
    py_tag dtype = get_operand_dtype(x), result_dtype = find_unary_dtype(cx, operation, dtype);
    if (is_number(x)) return compute_element(cx, operation, result_dtype, x);
    require(cx, !is_column_major(x)); /* the result would be too */
    py_array from = get_grid(x);
    py_value result =
        py_np_create_grid(cx, result_dtype, is_matrix(x), from.length, from.column_count);
    py_array to = get_grid(result);
    /* Constant arguments specialize the loop for the most common operations. */
    const py_tag real = PY_NP_FLOAT64;
    if (dtype == real && operation == PY_NP_SQRT)
        compute_grid(cx, PY_NP_SQRT, real, from, real, to);
    else if (dtype == real && operation == PY_NP_ABS)
        compute_grid(cx, PY_NP_ABS, real, from, real, to);
    else if (dtype == real && operation == PY_NP_SQUARE)
        compute_grid(cx, PY_NP_SQUARE, real, from, real, to);
    else compute_grid(cx, operation, dtype, from, result_dtype, to);
    return result;
}

/* NumPy scales, rounds and scales back, which is not the correctly rounded result of `round`. */
py_value py_np_round(py_context *cx, py_value value, int64_t decimals) {
    value = convert_array_like(cx, value);
    if (!is_float_dtype(get_operand_dtype(value))) {
        require(cx, decimals >= 0 && decimals <= INT32_MAX);
        return py_np_apply_unary(cx, PY_NP_POS, value);
    }
    require(cx, decimals >= -22 && decimals <= 22);
    double scale = 1;
    for (int64_t i = __builtin_llabs(decimals); i; i--) scale *= 10;
    py_value factor = py_make_float(scale);
    value = py_np_apply_ufunc(cx, decimals < 0 ? PY_NP_TRUEDIV : PY_NP_MUL, value, factor);
    value = py_np_apply_unary(cx, PY_NP_RINT, value);
    return py_np_apply_ufunc(cx, decimals < 0 ? PY_NP_MUL : PY_NP_TRUEDIV, value, factor);
}
