/* The slow paths of iodc_python/operators.h, and the compiler's other intrinsics. */
#include <iodc_python/containers.h>
#include <iodc_python/operators.h>
#include <math.h>
#include <string.h>

int64_t py_modulo_wide(py_wide a, int64_t b) {
#ifdef __x86_64__
    uint64_t high = (unsigned __int128)a >> 64, low = a;
    if (b > 0 && high < (uint64_t)b) { /* so the quotient fits one instruction's result */
        __asm__("divq %2" : "+a"(low), "+d"(high) : "r"(b) : "cc");
        return high;
    }
#endif
    int64_t remainder = b == -1 ? 0 : a % b;
    return remainder + (remainder && (remainder ^ b) < 0 ? b : 0);
}

py_wide py_floor_divide_wide(py_wide a, int64_t b) {
    return b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

double py_modulo_floats(double a, double b) {
    double remainder = fmod(a, b);
    if (remainder == 0) return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

double py_floor_divide_floats(double a, double b) {
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return copysign(0, a / b);
    double whole = floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
}

py_value py_build_dict(py_context *cx, py_value keys_and_values) {
    int64_t size = py_get_size(keys_and_values);
    py_value dict = py_new_dict(cx, PY_DICT, size / 2), *parts = keys_and_values.items;
    for (int64_t index = 0; index < size && !cx->exception; index += 2)
        py_dict_set(cx, dict, parts[index], parts[index + 1]);
    return dict;
}

py_value py_find_field(py_context *cx, py_value record, py_value name) {
    int64_t index = py_row_find_field(cx, record, name);
    if (index >= 0 && index < py_get_size(record)) return record.items[index];
    /* A named tuple's class may have other attributes. */
    if (!py_is(record, PY_ROW)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_raise(cx, PY_ATTRIBUTE_ERROR);
}

py_value py_get_computed_field(py_context *cx, py_value row, py_value name) {
    /* The class's own attributes take precedence over a field. */
    static const char *const methods[] = {"count", "index", "asDict"};
    bool is_reserved = py_get_size(name) && name.bytes[0] == '_';
    for (int index = 0; index < 3; index++)
        is_reserved |= py_get_size(name) == (int64_t)strlen(methods[index]) &&
                       !memcmp(name.bytes, methods[index], py_get_size(name));
    if (is_reserved) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_find_field(cx, row, name);
}

py_value py_build_row_from_dict(py_context *cx, py_value dict) {
    int64_t size = py_dict_get_size(dict);
    py_value names = py_new_tuple(cx, size), parts = py_new_tuple(cx, size + 1);
    parts.items[0] = size ? names : py_make_none();
    for (int64_t index = 0; index < size; index++) {
        names.items[index] = py_dict_key_at(dict, index);
        parts.items[index + 1] = py_dict_value_at(dict, index);
        if (!py_is(names.items[index], PY_STR)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    return py_convert_to_record(PY_ROW, parts);
}

py_value py_unpack_iterable(py_context *cx, py_value iterable, int64_t count, bool has_star) {
    py_span items = py_get_items(cx, iterable);
    if (items.size < count || (items.size > count && !has_star)) py_raise(cx, PY_VALUE_ERROR);
    return py_make_object(PY_TUPLE, items.items, items.size);
}

py_value py_load_rest(py_context *cx, py_value sequence, int64_t before, int64_t after) {
    py_span items = py_get_items(cx, sequence);
    int64_t size = items.size - before - after;
    return py_convert_to_list(cx, py_pack_tuple(cx, size, items.items + before));
}

bool py_is_identical(py_context *cx, py_value a, py_value b) {
    if (py_is(a, PY_METHOD) || py_is(a, PY_ITERATOR)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (py_get_tag(a) != py_get_tag(b)) return false;
    if (py_is(a, PY_NONE)) return true;
    if (py_is(a, PY_BOOL) || py_is(a, PY_TYPE)) return a.integer == b.integer;
    bool is_mutable = py_is_any(a, PY_BIT(PY_LIST) | PY_BIT(PY_SET) | PY_DICTS);
    /* One captured object may have been loaded twice. */
    if (is_mutable && !(a.meta & b.meta & PY_SHARED)) return a.object == b.object;
    /* Whether equal values are one object is up to the interpreter. */
    if (py_is_any(a, PY_BIT(PY_INT) | PY_BIT(PY_STR)) && py_compare(cx, a, b, PY_NE)) return false;
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

py_value py_get_class_name(py_context *cx, py_value value) {
    static const char *const names[PY_METHOD + 1] = {
        [PY_NONE] = "NoneType", [PY_BOOL] = "bool",   [PY_INT] = "int",
        [PY_BIGINT] = "int",    [PY_FLOAT] = "float", [PY_STR] = "str",
        [PY_BYTES] = "bytes",   [PY_TUPLE] = "tuple", [PY_LIST] = "list",
        [PY_DICT] = "dict",     [PY_SET] = "set",     [PY_DATE] = "date",
        [PY_ROW] = "Row",       [PY_DATETIME] = "datetime", [PY_DECIMAL] = "Decimal"};
    const char *name = names[py_get_tag(value)];
    if (!name) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_make_str(name, strlen(name), true);
}

/* The first constant maps flags, and then a pattern's text, to the compiled pattern. */
py_value py_find_pattern(py_context *cx, py_value text, int64_t flags) {
    py_value *patterns = py_dict_find(cx, cx->constants[0], py_make_int(flags));
    py_value *pattern = patterns ? py_dict_find(cx, *patterns, text) : NULL;
    if (!pattern) py_fall_back(cx, PY_FALLBACK_PATTERN);
    return *pattern;
}
