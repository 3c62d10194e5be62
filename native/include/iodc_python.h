/* The object model of compiled Python functions, shared by generated code and native/python/.

   Objects live in an arena that is reset for each row, so nothing is freed or reference counted.
   An operation ends in one of three ways:
   - It returns CPython's result.
   - It sets the exception that CPython raises, and returns any value that is safe to discard.
   - It calls py_fall_back, which abandons the row. The interpreter then runs it from the start. */
#ifndef IODC_PYTHON_H
#define IODC_PYTHON_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PY_INLINE static inline __attribute__((always_inline, unused))
#define PY_COLD __attribute__((cold))
#define PY_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PY_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* One tag for each Python class, in the order of KINDS in value_types.py. "Inline" values are
   wholly in the py_value, and a "block" is `size` immutable bytes that contain no pointer. */
typedef enum {
    PY_NONE,
    PY_BOOL,
    PY_INT,
    PY_FLOAT,
    PY_UNBOUND,    /* the value of an unassigned variable, or an omitted argument */
    PY_DATE,       /* inline */
    PY_DATETIME,   /* inline */
    PY_TIME,       /* inline */
    PY_TIMEDELTA,  /* inline */
    PY_TIMEZONE,   /* inline */
    PY_NP_BOOL,    /* inline, as PY_BOOL */
    PY_NP_INT32,   /* inline, as PY_INT */
    PY_NP_INT64,   /* inline, as PY_INT */
    PY_NP_FLOAT32, /* inline, widened to a double */
    PY_NP_FLOAT64, /* inline, as PY_FLOAT */
    PY_TYPE,       /* inline: `integer` is the tag of the class's instances */
    PY_STR,        /* block: valid UTF-8, so never a surrogate */
    PY_BYTES,      /* block */
    PY_BIGINT,     /* block: an int outside the range of int64_t */
    PY_DECIMAL,    /* block */
    PY_PATTERN,    /* block */
    PY_UUID,       /* block */
    PY_TUPLE,      /* `size` values at `items` */
    PY_ROW,        /* as a tuple; items[-1] is the tuple of field names, or None */
    PY_NAMEDTUPLE, /* as a row; items[-2] is the name of the class */
    PY_ITERATOR,   /* as a tuple: the items of a generator that was passed to a library function */
    PY_LIST,
    PY_DICT,
    PY_DEFAULTDICT,
    PY_COUNTER,
    PY_ORDEREDDICT,
    PY_DICT_KEYS, /* a view has the pointer of its dict */
    PY_DICT_VALUES,
    PY_DICT_ITEMS,
    PY_SET,
    PY_FROZENSET,
    PY_MATCH,
    PY_HASH,
    PY_NDARRAY,
    PY_DENSE_VECTOR,
    PY_SPARSE_VECTOR,
    PY_EXCEPTION, /* `size` is a py_exception_class; `items` is NULL or points to str(exception) */
    PY_METHOD,    /* a bound method, whose calls the compiler resolves */
} py_tag;

/* In the order of EXCEPTION_CLASSES in value_types.py. A function's own classes follow these. */
typedef enum {
    PY_NO_EXCEPTION,
    PY_TYPE_ERROR,
    PY_VALUE_ERROR,
    PY_INDEX_ERROR,
    PY_KEY_ERROR,
    PY_ATTRIBUTE_ERROR,
    PY_ZERO_DIVISION_ERROR,
    PY_OVERFLOW_ERROR,
    PY_STOP_ITERATION,
    PY_UNBOUND_LOCAL_ERROR,
    PY_UNICODE_DECODE_ERROR,
    PY_UNICODE_ENCODE_ERROR,
    PY_JSON_DECODE_ERROR,
    PY_BINASCII_ERROR,
    PY_INVALID_OPERATION, /* decimal.InvalidOperation */
    PY_DIVISION_BY_ZERO,  /* decimal.DivisionByZero */
} py_exception_class;

/* The low byte of a row's status, in the order of RowStatus in model/udf_status.py. */
typedef enum {
    PY_ROW_VALUE,
    PY_ROW_NULL,
    PY_FALLBACK_UNSUPPORTED, /* an operation or an operand that is not modeled */
    PY_FALLBACK_OVERFLOW,
    PY_FALLBACK_EXCEPTION, /* one that the function does not catch */
    PY_FALLBACK_MEMORY,
    PY_FALLBACK_RECURSION,
    PY_FALLBACK_RESULT,   /* Spark would coerce or reject the result */
    PY_FALLBACK_MUTATION, /* of a captured object */
    PY_FALLBACK_PATTERN,  /* a regular expression that has not been compiled yet */
    PY_FALLBACK_SKIPPED,  /* in a reduce, an earlier row must run in the interpreter first */
} py_status;

/* Two words, so that it is passed in registers. `meta` has the tag in bits 0 to 7, flags in bits 8
   to 31, and a size in bits 32 to 63. An inline kind may use all but the tag as it needs. */
typedef struct py_value {
    union {
        int64_t integer;
        double real;
        const uint8_t *bytes;
        struct py_value *items;
        struct py_list *list;
        void *object;
    };
    uint64_t meta;
} py_value;

enum {
    PY_ASCII = 1 << 8,  /* of a str: it is known to be ASCII. A str without the flag may be too. */
    PY_SHARED = 1 << 9, /* of a mutable object: it is a constant, which outlives the row */
};
enum { PY_MAX_SIZE = INT32_MAX, PY_MAX_DEPTH = 100 };

typedef struct py_list {
    py_value *items;
    int64_t size, capacity;
} py_list;

typedef struct {
    const py_value *items;
    int64_t size;
} py_span;

/* The code point index of a str that is not ASCII. Only native/python/ knows its members. */
typedef struct py_str_index py_str_index;

typedef struct py_undo_record {
    struct py_undo_record *previous;
    void *address;
    int64_t size;
    char bytes[];
} py_undo_record;

typedef struct py_context {
    uint8_t *top, *limit; /* the free part of the arena */
    int32_t exception;    /* a py_exception_class */
    int32_t site;         /* the index of the current source location */
    int32_t depth;        /* of recursion */
    int32_t status;       /* set by py_fall_back */
    const py_value *exception_message; /* str(exception), or NULL if it is not known */
    const py_value *constants;
    py_str_index *str_indexes; /* NULL at the start of each row */
    py_undo_record *undo_log;  /* writes to a reduce's state, which a fallback reverts */
    uint8_t *arena;
    uint64_t hash_secret[2]; /* the interpreter's key for hashing str and bytes */
    struct py_local_zone *local_zone; /* NULL until this batch first uses local time */
    int32_t time_locale;              /* 0 until this batch first reads LC_TIME */
    void *resume;            /* the jmp_buf of the batch loop */
} py_context;

/* --- The context (context.c) --- */

/* Returns this thread's context, with the constants that encode_constants wrote, or NULL if there
   is not enough memory. The caller must then set `resume`. */
py_context *py_open_context(const uint8_t *encoded_constants);
/* Returns the memory of unusually large rows to the system. */
void py_close_context(py_context *cx);
PY_COLD __attribute__((noreturn)) void py_fall_back(py_context *cx, py_status status);
/* Records `size` bytes at `address`, so that py_fall_back can restore them. */
void py_log_write(py_context *cx, void *address, int64_t size);

PY_INLINE void py_begin_row(py_context *cx) {
    cx->top = cx->arena, cx->str_indexes = NULL, cx->undo_log = NULL;
}

/* Returns `size` uninitialized bytes, aligned to 8. The PY_SLACK bytes after the arena's top may be
   overwritten until the next allocation, and any arena memory may be read. */
enum { PY_SLACK = 64 };
PY_INLINE void *py_allocate(py_context *cx, uint64_t size) {
    uint8_t *block = (uint8_t *)(((uintptr_t)cx->top + 7) & ~(uintptr_t)7);
    if (PY_UNLIKELY(size > (uint64_t)(cx->limit - block))) py_fall_back(cx, PY_FALLBACK_MEMORY);
    cx->top = block + size;
    return block;
}

PY_INLINE void *py_allocate_array(py_context *cx, uint64_t count, uint64_t element_size) {
    if (PY_UNLIKELY(count > PY_MAX_SIZE)) py_fall_back(cx, PY_FALLBACK_MEMORY);
    return py_allocate(cx, count * element_size);
}

/* Returns `block` with `new_size` bytes: in place if it is the last allocation, else a copy. */
void *py_reallocate(py_context *cx, void *block, uint64_t old_size, uint64_t new_size);

/* Brackets each level of recursion over nested objects, which may be cyclic. */
PY_INLINE void py_enter(py_context *cx) {
    if (PY_UNLIKELY(++cx->depth > PY_MAX_DEPTH)) py_fall_back(cx, PY_FALLBACK_RECURSION);
}
PY_INLINE void py_leave(py_context *cx) { cx->depth--; }

/* --- Values --- */

PY_INLINE py_tag py_get_tag(py_value value) { return (py_tag)(uint8_t)value.meta; }
PY_INLINE int64_t py_get_size(py_value value) { return value.meta >> 32; }
PY_INLINE bool py_is(py_value value, py_tag tag) { return py_get_tag(value) == tag; }
#define PY_BIT(tag) ((uint64_t)1 << (tag))
PY_INLINE bool py_is_any(py_value value, uint64_t tag_bits) {
    return tag_bits >> (value.meta & 63) & 1;
}
#define PY_TUPLES (PY_BIT(PY_TUPLE) | PY_BIT(PY_ROW) | PY_BIT(PY_NAMEDTUPLE))
#define PY_DICTS \
    (PY_BIT(PY_DICT) | PY_BIT(PY_DEFAULTDICT) | PY_BIT(PY_COUNTER) | PY_BIT(PY_ORDEREDDICT))
#define PY_SETS (PY_BIT(PY_SET) | PY_BIT(PY_FROZENSET))

PY_INLINE py_value py_make_inline(uint64_t meta, int64_t integer) {
    return (py_value){.integer = integer, .meta = meta};
}
PY_INLINE py_value py_make_object(uint64_t tag_and_flags, const void *object, uint64_t size) {
    return (py_value){.object = (void *)object, .meta = tag_and_flags | size << 32};
}
PY_INLINE py_value py_make_none(void) { return py_make_inline(PY_NONE, 0); }
PY_INLINE py_value py_make_bool(bool value) { return py_make_inline(PY_BOOL, value); }
PY_INLINE py_value py_make_int(int64_t value) { return py_make_inline(PY_INT, value); }
PY_INLINE py_value py_make_float(double value) {
    return (py_value){.real = value, .meta = PY_FLOAT};
}
/* The bytes are not copied, and have no terminator. Nothing outside them may be read, unless they
   are in the arena. */
PY_INLINE py_value py_make_str(const void *bytes, int64_t size, bool is_ascii) {
    return py_make_object(PY_STR | (is_ascii ? PY_ASCII : 0), bytes, size);
}
#define PY_LITERAL(ascii_text) py_make_str(ascii_text, sizeof ascii_text - 1, true)
PY_INLINE bool py_is_ascii(py_value text) { return text.meta & PY_ASCII; }

PY_INLINE py_value py_new_tuple(py_context *cx, int64_t size) {
    return py_make_object(PY_TUPLE, py_allocate_array(cx, size, sizeof(py_value)), size);
}

PY_INLINE py_value py_new_list(py_context *cx, int64_t capacity) {
    py_list *list = py_allocate(cx, sizeof *list);
    *list = (py_list){py_allocate_array(cx, capacity, sizeof(py_value)), 0, capacity};
    return py_make_object(PY_LIST, list, 0);
}

/* Every operation that changes an object must call this first. */
PY_INLINE void py_check_mutable(py_context *cx, py_value value) {
    if (PY_UNLIKELY(value.meta & PY_SHARED)) py_fall_back(cx, PY_FALLBACK_MUTATION);
}

void py_reserve_list(py_context *cx, py_list *list, int64_t capacity);

PY_INLINE void py_append(py_context *cx, py_list *list, py_value item) {
    int64_t size = list->size;
    if (PY_UNLIKELY(size == list->capacity)) py_reserve_list(cx, list, size + 1);
    list->items[size] = item, list->size = size + 1;
}

/* Sets the exception unless one is set, and returns None. */
PY_INLINE py_value py_raise(py_context *cx, py_exception_class exception) {
    if (!cx->exception) cx->exception = exception, cx->exception_message = NULL;
    return py_make_none();
}
/* As py_raise. `message` must equal CPython's str(exception). */
py_value py_raise_message(py_context *cx, py_exception_class exception, py_value message);

/* --- A growing byte buffer --- */

typedef struct {
    uint8_t *bytes;
    int64_t size, capacity;
} py_buffer;

void py_grow_buffer(py_context *cx, py_buffer *buffer, int64_t extra_size);

/* Returns the end of `buffer`, with room for `extra_size` bytes. The caller then adds to `size`. */
PY_INLINE uint8_t *py_reserve_bytes(py_context *cx, py_buffer *buffer, int64_t extra_size) {
    if (PY_UNLIKELY(extra_size >= buffer->capacity - buffer->size))
        py_grow_buffer(cx, buffer, extra_size);
    return buffer->bytes + buffer->size;
}

/* memcpy, without a call for the short strings that are the rule. */
PY_INLINE void py_copy_bytes(void *target, const void *source, int64_t size) {
    uint8_t *to = target;
    const uint8_t *from = source;
    if (size > 32) __builtin_memcpy(to, from, size);
    else if (size >= 16)
        __builtin_memcpy(to, from, 16), __builtin_memcpy(to + size - 16, from + size - 16, 16);
    else if (size >= 8)
        __builtin_memcpy(to, from, 8), __builtin_memcpy(to + size - 8, from + size - 8, 8);
    else if (size >= 4)
        __builtin_memcpy(to, from, 4), __builtin_memcpy(to + size - 4, from + size - 4, 4);
    else if (size)
        to[0] = from[0], to[size >> 1] = from[size >> 1], to[size - 1] = from[size - 1];
}

PY_INLINE void py_write_bytes(py_context *cx, py_buffer *buffer, const void *bytes, int64_t size) {
    py_copy_bytes(py_reserve_bytes(cx, buffer, size), bytes, size);
    buffer->size += size;
}

PY_INLINE void py_write_byte(py_context *cx, py_buffer *buffer, uint8_t byte) {
    *py_reserve_bytes(cx, buffer, 1) = byte;
    buffer->size++;
}

/* --- UTF-8 --- */

PY_INLINE uint64_t py_load_word(const uint8_t *bytes) {
    uint64_t word;
    __builtin_memcpy(&word, bytes, 8);
    return word;
}

PY_INLINE bool py_scan_ascii(const uint8_t *bytes, int64_t size) {
    uint64_t bits = 0;
    if (size >= 8) {
        for (int64_t i = 0; i < size - 8; i += 8) bits |= py_load_word(bytes + i);
        bits |= py_load_word(bytes + size - 8);
    } else
        for (int64_t i = 0; i < size; i++) bits |= bytes[i];
    return !(bits & 0x8080808080808080);
}

/* Returns the contents of `buffer`, which must be valid UTF-8, as a str. */
PY_INLINE py_value py_finish_str(const py_buffer *buffer) {
    const uint8_t *bytes = buffer->bytes ? buffer->bytes : (const uint8_t *)"";
    return py_make_str(bytes, buffer->size, py_scan_ascii(bytes, buffer->size));
}

PY_INLINE int py_get_sequence_size(uint8_t first_byte) {
    return first_byte < 0x80 ? 1 : first_byte < 0xE0 ? 2 : first_byte < 0xF0 ? 3 : 4;
}

PY_INLINE int32_t py_decode_char(const uint8_t *bytes) {
    int32_t first = bytes[0];
    if (PY_LIKELY(first < 0x80)) return first;
    if (first < 0xE0) return (first & 31) << 6 | (bytes[1] & 63);
    if (first < 0xF0) return (first & 15) << 12 | (bytes[1] & 63) << 6 | (bytes[2] & 63);
    return (first & 7) << 18 | (bytes[1] & 63) << 12 | (bytes[2] & 63) << 6 | (bytes[3] & 63);
}

/* Writes a code point that is not a surrogate, and returns the number of bytes. */
int py_encode_char(uint8_t *bytes, int32_t code_point);
py_value py_box_wide_char(py_context *cx, int32_t code_point);
extern const uint8_t py_ascii_chars[128];

PY_INLINE py_value py_box_char(py_context *cx, int32_t code_point) {
    if (PY_UNLIKELY(code_point >= 0x80)) return py_box_wide_char(cx, code_point);
    return py_make_str(py_ascii_chars + code_point, 1, true);
}

/* --- Operations on values of any kind --- */

typedef enum { PY_LT, PY_LE, PY_EQ, PY_NE, PY_GT, PY_GE } py_comparison;

/* bool(a OPERATOR b). */
bool py_compare(py_context *cx, py_value a, py_value b, py_comparison comparison);
bool py_is_truthy(py_context *cx, py_value value);
/* The items of an iterable, in order; not copied for a list or a tuple. Raises TypeError. */
py_span py_get_items(py_context *cx, py_value iterable);
/* str(value), repr(value) and format(value, spec), appended to `buffer`. */
void py_write_str(py_context *cx, py_buffer *buffer, py_value value);
void py_write_repr(py_context *cx, py_buffer *buffer, py_value value);
void py_write_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec);

/* `tag` is one of PY_DICTS. Only py_dict_set may fill the result. */
py_value py_new_dict(py_context *cx, py_tag tag, int64_t capacity);
void py_dict_set(py_context *cx, py_value dict, py_value key, py_value value);
/* Returns the value for `key`, or NULL. */
py_value *py_dict_find(py_context *cx, py_value dict, py_value key);
/* Returns a constant set or frozenset. `slots` describes the interpreter's table of `slot_count`
   slots, of which `fill` are in use or deleted. */
py_value py_load_set(py_context *cx, py_tag tag, py_span items, const int64_t *slots,
                     int64_t slot_count, int64_t fill);
/* Return constants from the parts that their encoders in library/ give. */
py_value py_load_sequence(py_context *cx, py_tag tag, py_span parts); /* a list or a tuple */
py_value py_load_defaultdict(py_context *cx, py_span parts);
py_value py_load_array_object(py_context *cx, py_tag tag, py_span parts);

/* Returns an int or a bigint. */
py_value py_box_wide_int(py_context *cx, __int128 value);
#endif
