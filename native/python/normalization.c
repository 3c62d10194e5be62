/* unicodedata.normalize, as Unicode Standard Annex 15 defines it. */
#include "string_support.h"

/* A Hangul syllable is a leading consonant, a vowel and an optional trailing consonant. */
enum { SYLLABLE_BASE = 0xAC00, LEADING_BASE = 0x1100, VOWEL_BASE = 0x1161, TRAILING_BASE = 0x11A7 };
enum { LEADING_COUNT = 19, VOWEL_COUNT = 21, TRAILING_COUNT = 28 };
enum { SYLLABLE_COUNT = LEADING_COUNT * VOWEL_COUNT * TRAILING_COUNT };
enum { CODE_POINT_BITS = 21, MAX_REORDER_DISTANCE = 256 };

PY_INLINE int get_combining_class(int32_t code_point) {
    return code_point < 0x300 ? 0 : py_unicode_get_record(code_point)->combining_class;
}

PY_INLINE bool is_syllable(int32_t code_point) {
    return is_in_range(code_point, SYLLABLE_BASE, SYLLABLE_BASE + SYLLABLE_COUNT - 1);
}

/* Inserts `code_point` in canonical order near the end of `buffer`, which holds int32_t. */
PY_INLINE void insert_in_order(py_context *cx, py_buffer *buffer, int32_t code_point) {
    int32_t *end = (int32_t *)py_reserve_bytes(cx, buffer, sizeof *end), *slot = end;
    int combining_class = get_combining_class(code_point);
    if (combining_class)
        for (; slot > (int32_t *)buffer->bytes && get_combining_class(slot[-1]) > combining_class;
             slot--) {
            /* Insertion sort is quadratic in a run of marks. */
            if (end - slot > MAX_REORDER_DISTANCE) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
            slot[0] = slot[-1];
        }
    *slot = code_point, buffer->size += sizeof *end;
}

PY_INLINE void decompose_char(py_context *cx, py_buffer *buffer, int32_t code_point,
                              bool is_compatibility) {
    int32_t jamo[4];
    const int32_t *parts = jamo;
    if (is_syllable(code_point)) {
        int32_t index = code_point - SYLLABLE_BASE;
        jamo[0] = LEADING_BASE + index / TRAILING_COUNT / VOWEL_COUNT;
        jamo[1] = VOWEL_BASE + index / TRAILING_COUNT % VOWEL_COUNT;
        jamo[2] = index % TRAILING_COUNT ? TRAILING_BASE + index % TRAILING_COUNT : 0;
        jamo[3] = 0;
    } else {
        parts = py_unicode_decompositions + py_unicode_look_up(py_unicode_decomposition_pages,
                                                               py_unicode_decomposition_values,
                                                               code_point);
        if (is_compatibility)
            while (*parts++) {}
    }
    if (!*parts) insert_in_order(cx, buffer, code_point);
    for (; *parts; parts++) insert_in_order(cx, buffer, *parts);
}

/* Returns the character that `first` and `second` compose, or 0. */
static int32_t compose_pair(int32_t first, int32_t second) {
    if (is_in_range(first, LEADING_BASE, LEADING_BASE + LEADING_COUNT - 1) &&
        is_in_range(second, VOWEL_BASE, VOWEL_BASE + VOWEL_COUNT - 1))
        return SYLLABLE_BASE +
               ((first - LEADING_BASE) * VOWEL_COUNT + second - VOWEL_BASE) * TRAILING_COUNT;
    if (is_syllable(first) && (first - SYLLABLE_BASE) % TRAILING_COUNT == 0 &&
        is_in_range(second, TRAILING_BASE + 1, TRAILING_BASE + TRAILING_COUNT - 1))
        return first + second - TRAILING_BASE;
    if (!py_unicode_has_flag(second, PY_UNICODE_COMPOSES)) return 0;
    uint64_t key = (uint64_t)first << CODE_POINT_BITS | second;
    const uint64_t *entry = py_unicode_compositions;
    for (int32_t count = py_unicode_composition_count; count > 1; count -= count / 2)
        entry += entry[count / 2] >> CODE_POINT_BITS <= key ? count / 2 : 0;
    return *entry >> CODE_POINT_BITS == key ? *entry & ((1 << CODE_POINT_BITS) - 1) : 0;
}

/* Composes `chars` in place, and returns their new count. */
static int64_t compose_chars(int32_t *chars, int64_t count) {
    int32_t *output = chars, *starter = NULL;
    int previous_class = -1; /* of the last character after `starter`, if any */
    for (int64_t index = 0; index < count; index++) {
        int32_t code_point = chars[index], composed;
        int combining_class = get_combining_class(code_point);
        if (code_point >= 0x80 && starter && previous_class < combining_class &&
            (composed = compose_pair(*starter, code_point))) {
            *starter = composed;
            continue;
        }
        if (!combining_class) starter = output;
        *output++ = code_point, previous_class = combining_class ? combining_class : -1;
    }
    return output - chars;
}

py_value py_unicode_normalize(py_context *cx, py_value form, py_value text) {
    bool is_compatibility = py_str_has_prefix(form, PY_LITERAL("NFK"));
    bool is_composed = py_str_has_suffix(form, PY_LITERAL("C"));
    if (py_get_size(form) != 3 + is_compatibility || !py_str_has_prefix(form, PY_LITERAL("NF")) ||
        !(is_composed || py_str_has_suffix(form, PY_LITERAL("D"))))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (py_is_ascii(text) || !py_get_size(text)) return text;
    py_buffer buffer = {0};
    py_reserve_bytes(cx, &buffer, py_get_size(text) * sizeof(int32_t));
    for (const uint8_t *cursor = text.bytes, *end = get_end(text); cursor < end;)
        if (*cursor < 0x80) insert_in_order(cx, &buffer, *cursor++);
        else decompose_char(cx, &buffer, read_char(&cursor), is_compatibility);
    int32_t *chars = (int32_t *)buffer.bytes;
    int64_t count = buffer.size / sizeof *chars;
    if (is_composed) count = compose_chars(chars, count);
    /* UTF-8 is no longer than UTF-32, so it overwrites only what has been read. */
    uint8_t *output = buffer.bytes;
    for (int64_t index = 0; index < count; index++) output = append_char(output, chars[index]);
    buffer.size = output - buffer.bytes;
    return finish_string(cx, PY_STR, &buffer);
}
