/* int() and float() of text, and ints to and from digits and bytes. */
#include <iodc_python/unicode.h>
#include <string.h>

#include "bigint.h"
#include "containers.h"

/* --- Parsing --- */

/* Returns 36 or more if `byte` is not a digit in any base. It has no branch, since digits and
   letters alternate unpredictably in a hash. */
static inline unsigned get_digit_value(uint8_t byte) {
    unsigned digit = byte - '0', letter = (uint8_t)((byte | 32) - 'a') + 10;
    return letter ^ ((digit ^ letter) & -(unsigned)(digit < 10));
}

/* Returns the value of eight valid hexadecimal digits. */
static inline uint64_t parse_hex_word(const uint8_t *digits) {
    uint64_t word = __builtin_bswap64(py_load_word(digits));
    word = (word & 0x0F0F0F0F0F0F0F0F) + (word >> 6 & 0x0101010101010101) * 9;
    word = (word | word >> 4) & 0x00FF00FF00FF00FF;
    word = (word | word >> 8) & 0x0000FFFF0000FFFF;
    return (uint32_t)(word | word >> 16);
}

static py_value parse_hex_digits(py_context *cx, const uint8_t *digits, int64_t size,
                                 bool is_negative) {
    uint64_t *limbs = allocate_limbs(cx, size / 16 + 1), top = 0;
    int64_t count = 0, index = 0;
    for (; size >= 16; size -= 16)
        limbs[count++] =
            parse_hex_word(digits + size - 16) << 32 | parse_hex_word(digits + size - 8);
    if (size >= 8) top = parse_hex_word(digits), index = 8;
    for (; index < size; index++) top = top << 4 | get_digit_value(digits[index]);
    limbs[count] = top;
    return pack_int(limbs, count + 1, is_negative);
}

py_value py_parse_digits(py_context *cx, const uint8_t *digits, int64_t size, int base,
                         bool is_negative) {
    if (base == 16) return parse_hex_digits(cx, digits, size, is_negative);
    if (size > MAX_DECIMAL_DIGITS) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    uint64_t *limbs = allocate_limbs(cx, size * 6 / 64 + 1);
    int64_t count = 0;
    for (const uint8_t *end = digits + size; digits < end;) {
        uint64_t chunk = 0, scale = 1;
        for (; digits < end && scale < 1ull << 58; scale *= base)
            chunk = chunk * base + get_digit_value(*digits++);
        uint128 carry = chunk;
        for (int64_t i = 0; i < count; i++, carry >>= 64)
            limbs[i] = carry += (uint128)limbs[i] * scale;
        if (carry) limbs[count++] = carry;
    }
    return pack_int(limbs, count, is_negative);
}

typedef struct {
    const uint8_t *start, *end;
} byte_range;

static inline bool is_ascii_space(uint8_t byte) { return byte == ' ' || (uint8_t)(byte - 9) < 5; }

/* Returns a str or bytes with Unicode digits as ASCII, and without surrounding whitespace. */
PY_INLINE byte_range normalize_literal(py_context *cx, py_value text) {
    const uint8_t *start = text.bytes, *end = start + py_get_size(text);
    if (py_is(text, PY_STR) && !py_is_ascii(text) && !py_scan_ascii(start, end - start)) {
        uint8_t *copy = py_allocate(cx, end - start), *output = copy;
        for (; start < end; start += py_get_sequence_size(*start)) {
            int32_t code_point = py_decode_char(start);
            *output++ = code_point < 0x80                 ? code_point
                        : py_unicode_is_space(code_point) ? ' '
                        : py_unicode_is_decimal(code_point)
                            ? '0' + py_unicode_to_decimal(code_point)
                            : '?';
        }
        start = copy, end = output;
    }
    while (start < end && is_ascii_space(*start)) start++;
    while (start < end && is_ascii_space(end[-1])) end--;
    return (byte_range){start, end};
}

/* Removes each underscore that is between two digits of `base`. Returns whether there was one. */
static bool remove_underscores(py_context *cx, byte_range *text, unsigned base) {
    int64_t size = text->end - text->start;
    if (!size || !memchr(text->start, '_', size)) return false;
    const uint8_t *bytes = text->start;
    uint8_t *copy = py_allocate(cx, size), *output = copy;
    for (int64_t i = 0; i < size; i++)
        if (bytes[i] != '_' || !i || i == size - 1 || get_digit_value(bytes[i - 1]) >= base ||
            get_digit_value(bytes[i + 1]) >= base)
            *output++ = bytes[i];
    *text = (byte_range){copy, output};
    return output - copy < size;
}

/* Raises ValueError with `message` and then repr(text). */
static void raise_invalid_literal(py_context *cx, py_buffer *message, py_value text) {
    int64_t prefix_size = message->size;
    if (py_get_size(text) < 200) py_write_repr(cx, message, text);
    /* int() truncates a longer repr. */
    if (message->size == prefix_size || message->size - prefix_size > 200)
        py_raise(cx, PY_VALUE_ERROR);
    else py_raise_message(cx, PY_VALUE_ERROR, py_make_str(message->bytes, message->size, false));
}

/* Consumes a prefix such as `0x` if `base` allows it. Returns the base; 1 allows only zeros. */
static inline int read_base_prefix(byte_range *text, int base) {
    if (text->end - text->start < 2 || *text->start != '0') return base ? base : 10;
    int letter = text->start[1] | 32;
    int prefix_base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
    if (!prefix_base || (base && base != prefix_base)) return base ? base : 1;
    text->start += 2;
    text->start += text->start < text->end && *text->start == '_';
    return prefix_base;
}

static inline bool are_digits(byte_range text, unsigned base) {
    const uint64_t ones = 0x0101010101010101;
    const uint8_t *cursor = text.start;
    for (; base == 16 && text.end - cursor >= 8; cursor += 8) {
        uint64_t word = py_load_word(cursor), lower = word | 32 * ones;
        uint64_t digits = (word + (128 - '0') * ones) & ~(word + (127 - '9') * ones);
        uint64_t letters = (lower + (128 - 'a') * ones) & ~(lower + (127 - 'f') * ones);
        if ((~(digits | letters) | word) & 128 * ones) return false;
    }
    while (cursor < text.end && get_digit_value(*cursor) < base) cursor++;
    return cursor == text.end && cursor > text.start;
}

py_value py_int_from_text_in_base(py_context *cx, py_value x, int64_t base) {
    if (base < 0 || base == 1 || base > 36) return py_raise(cx, PY_VALUE_ERROR), py_make_int(0);
    byte_range text = normalize_literal(cx, x);
    bool is_negative = text.start < text.end && *text.start == '-';
    text.start += is_negative || (text.start < text.end && *text.start == '+');
    int radix = read_base_prefix(&text, base);
    if (are_digits(text, radix) ||
        (remove_underscores(cx, &text, radix) && are_digits(text, radix)))
        return py_parse_digits(cx, text.start, text.end - text.start, radix > 1 ? radix : 10,
                               is_negative);
    py_buffer message = {0};
    WRITE_LITERAL(cx, &message, "invalid literal for int() with base ");
    py_write_int(cx, &message, base);
    WRITE_LITERAL(cx, &message, ": ");
    raise_invalid_literal(cx, &message, x);
    return py_make_int(0);
}

static __attribute__((noinline)) int64_t parse_any_int(py_context *cx, py_value x) {
    int64_t size = py_get_size(x);
    if (PY_LIKELY(size && size <= 18)) {
        bool is_negative = size > 1 && x.bytes[0] == '-';
        int64_t index = is_negative, value = 0;
        for (; index < size && is_ascii_digit(x.bytes[index]); index++)
            value = value * 10 + (x.bytes[index] - '0');
        if (PY_LIKELY(index == size)) return is_negative ? -value : value;
    }
    return py_narrow_int(cx, py_int_from_text_in_base(cx, x, 10));
}

/* Fewer than eight digits are converted without a branch on their number. */
int64_t py_int_from_text(py_context *cx, py_value x) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t size = py_get_size(x);
    if (size - 1 < 7) {
        uint64_t digits = (py_load_partial_word(x.bytes, size) ^ '0' * ones) << 8 * (8 - size);
        if (PY_LIKELY(!((digits | (digits + (128 - 10) * ones)) & 128 * ones)))
            return combine_digits(digits);
    }
    return parse_any_int(cx, x);
}

double py_float_from_text(py_context *cx, py_value x) {
    double result;
    if (PY_LIKELY(py_parse_float(x.bytes, py_get_size(x), &result))) return result;
    byte_range text = normalize_literal(cx, x);
    remove_underscores(cx, &text, 10);
    bool is_changed = text.start != x.bytes || text.end != x.bytes + py_get_size(x);
    if (is_changed && py_parse_float(text.start, text.end - text.start, &result)) return result;
    py_buffer message = {0};
    WRITE_LITERAL(cx, &message, "could not convert string to float: ");
    raise_invalid_literal(cx, &message, x);
    return 0;
}

/* --- Digits --- */

void py_write_int(py_context *cx, py_buffer *buffer, int64_t value) {
    uint8_t *text = py_reserve_bytes(cx, buffer, WORD_TEXT_CAPACITY + 1);
    *text = '-';
    buffer->size += (value < 0) + store_decimal(text + (value < 0), get_magnitude(value));
}

static void write_long_decimal(py_context *cx, py_buffer *buffer, bigint value) {
    uint64_t *limbs = allocate_limbs(cx, value.size), *groups = allocate_limbs(cx, 2 * value.size);
    int64_t group_count = 0, start = buffer->size;
    while (value.size > 1) {
        groups[group_count++] = py_divide_limbs(limbs, value.limbs, value.size, 10000000000000000);
        value.limbs = limbs, value.size -= !limbs[value.size - 1];
    }
    uint8_t *text = py_reserve_bytes(cx, buffer, WORD_TEXT_CAPACITY + 16 * group_count);
    for (text += store_decimal(text, value.limbs[0]); group_count--; text += 16) {
        store_digits(text, split_digits(groups[group_count] / 100000000));
        store_digits(text + 8, split_digits(groups[group_count] % 100000000));
    }
    buffer->size = text - buffer->bytes;
    if (buffer->size - start > MAX_DECIMAL_DIGITS) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
}

void py_write_magnitude(py_context *cx, py_buffer *buffer, py_value value, int base) {
    bigint x = UNPACK_INT(value);
    if (base == 10 && x.size > 1) return write_long_decimal(cx, buffer, x);
    if (base == 10 || !x.size) {
        uint8_t *text = py_reserve_bytes(cx, buffer, WORD_TEXT_CAPACITY);
        buffer->size += store_decimal(text, x.limbs[0]);
        return;
    }
    int digit_bits = __builtin_ctz(base);
    int64_t count = (get_bit_length(x) + digit_bits - 1) / digit_bits;
    uint8_t *text = py_reserve_bytes(cx, buffer, count);
    buffer->size += count;
    /* Digits of 1, 3 and 4 bits all divide 60. */
    for (int64_t offset = 0; count; offset += 60) {
        uint64_t word = extract_word(x, offset);
        for (int bit = 0; count && bit < 60; bit += digit_bits)
            text[--count] = "0123456789abcdef"[word >> bit & (base - 1)];
    }
}

py_value py_format_with_prefix(py_context *cx, py_value value, int base) {
    py_buffer buffer = {0};
    if (is_negative_int(value)) py_write_byte(cx, &buffer, '-');
    py_write_bytes(cx, &buffer, base == 16 ? "0x" : base == 8 ? "0o" : "0b", 2);
    py_write_magnitude(cx, &buffer, value, base);
    return py_make_str(buffer.bytes, buffer.size, true);
}

/* --- Bytes --- */

static bool is_big_endian(py_context *cx, py_value byteorder) {
    if (py_get_size(byteorder) == 3 && !memcmp(byteorder.bytes, "big", 3)) return true;
    if (py_get_size(byteorder) != 6 || memcmp(byteorder.bytes, "little", 6))
        py_raise(cx, PY_VALUE_ERROR);
    return false;
}

py_value py_int_from_bytes(py_context *cx, py_value bytes, py_value byteorder, bool is_signed) {
    int64_t size = py_get_size(bytes), count = size / 8 + 1;
    bool is_reversed = is_big_endian(cx, byteorder);
    bool is_negative = is_signed && size && bytes.bytes[is_reversed ? 0 : size - 1] >= 0x80;
    uint64_t *limbs = allocate_limbs(cx, count);
    uint8_t *output = (uint8_t *)limbs, mask = -is_negative;
    limbs[count - 1] = 0;
    for (int64_t i = 0; i < size; i++)
        output[i] = bytes.bytes[is_reversed ? size - 1 - i : i] ^ mask;
    py_value result = pack_int(limbs, count, false);
    return is_negative ? py_bigint_invert(cx, result) : result;
}

py_value py_int_to_bytes(py_context *cx, py_value self, int64_t length, py_value byteorder,
                         bool is_signed) {
    bool is_reversed = is_big_endian(cx, byteorder), is_negative = is_negative_int(self);
    if (length < 0 || cx->exception)
        return py_raise(cx, PY_VALUE_ERROR), py_make_object(PY_BYTES, "", 0);
    uint8_t *output = py_allocate_array(cx, length, 1), mask = -is_negative;
    bigint x = UNPACK_INT(is_negative ? py_bigint_invert(cx, self) : self);
    if (is_negative > is_signed ||
        get_bit_length(x) + (is_signed && !is_zero_int(self)) > 8 * length)
        py_raise(cx, PY_OVERFLOW_ERROR);
    for (int64_t i = 0; i < length; i++)
        output[is_reversed ? length - 1 - i : i] = get_limb(x, i / 8) >> i % 8 * 8 ^ mask;
    return py_make_object(PY_BYTES, output, length);
}
