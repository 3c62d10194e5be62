/* uuid.UUID, uuid3 and uuid5. */
#include "containers.h"
#include "digests.h"
#include "string_support.h"
#include <iodc_python/numbers.h>
#include <iodc_python/strings.h>

enum { UUID_SIZE = 16, DIGIT_COUNT = 32 };

/* Returns the UUID at `bytes`, after writing `version` to them unless it is None. */
static py_value finish_uuid(py_context *cx, uint8_t *bytes, py_value version) {
    if (!py_is(version, PY_NONE)) {
        if (version.integer < 1 || version.integer > 8) return py_raise(cx, PY_VALUE_ERROR);
        bytes[6] = (bytes[6] & 15) | version.integer << 4, bytes[8] = (bytes[8] & 63) | 128;
    }
    return py_make_object(PY_UUID, bytes, UUID_SIZE);
}

py_value py_uuid_create_from_name(py_context *cx, py_value space, py_value name, int version) {
    py_value hash = py_create_digest(cx, version == 3 ? PY_MD5 : PY_SHA1, space);
    py_digest_update(cx, hash, py_make_object(PY_BYTES, name.bytes, py_get_size(name)));
    return finish_uuid(cx, py_digest_get_bytes(cx, hash).object, py_make_int(version));
}

py_value py_uuid_create_from_bytes(py_context *cx, py_value bytes, py_value version) {
    if (py_get_size(bytes) != UUID_SIZE) return py_raise(cx, PY_VALUE_ERROR);
    return finish_uuid(cx, memcpy(py_allocate(cx, UUID_SIZE), bytes.bytes, UUID_SIZE), version);
}

py_value py_uuid_parse(py_context *cx, py_value text, py_value version) {
    if (py_str_contains_char(text, ':')) {
        text = py_str_replace(cx, text, PY_LITERAL("urn:"), PY_LITERAL(""), -1);
        text = py_str_replace(cx, text, PY_LITERAL("uuid:"), PY_LITERAL(""), -1);
    }
    const uint8_t *next = text.bytes, *end = next + py_get_size(text);
    while (next < end && (*next == '{' || *next == '}')) next++;
    while (next < end && (end[-1] == '{' || end[-1] == '}')) end--;
    uint8_t digits[DIGIT_COUNT];
    int64_t length = 0;
    for (; next < end && length <= DIGIT_COUNT; next++)
        if (*next != '-' && (*next & 0xC0) != 0x80) digits[length++ % DIGIT_COUNT] = *next;
    if (length != DIGIT_COUNT)
        return py_raise_message(cx, PY_VALUE_ERROR,
                                PY_LITERAL("badly formed hexadecimal UUID string"));
    uint8_t *bytes = py_allocate(cx, UUID_SIZE);
    for (int i = 0; i < DIGIT_COUNT; i++) {
        unsigned digit = digits[i];
        if (PY_LIKELY((digit - '0' < 10) | ((digit | 32) - 'a' < 6))) {
            digits[i] = (digit & 15) + 9 * (digit >> 6);
            continue;
        }
        /* int() accepts a sign, spaces, a prefix, underscores, and digits that are not ASCII. */
        if (digit <= ' ' || digit >= 128 || strchr("+_xX", digit))
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        return py_raise(cx, PY_VALUE_ERROR);
    }
    for (int i = 0; i < UUID_SIZE; i++) bytes[i] = digits[2 * i] << 4 | digits[2 * i + 1];
    return finish_uuid(cx, bytes, version);
}

py_value py_uuid_get_int(py_context *cx, py_value uuid) {
    return py_parse_digits(cx, py_format_hex_digits(cx, uuid).bytes, DIGIT_COUNT, 16, false);
}

py_value py_uuid_get_version(py_context *cx, py_value uuid) {
    return uuid.bytes[8] >> 6 == 2 ? py_make_int(uuid.bytes[6] >> 4) : py_make_none();
}

bool py_compare_uuid(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (py_get_tag(a) == py_get_tag(b)) return py_test_order(py_order_blocks(a, b), comparison);
    if (comparison != PY_EQ && comparison != PY_NE) py_raise(cx, PY_TYPE_ERROR);
    return comparison == PY_NE;
}

int64_t py_hash_uuid(py_context *cx, py_value uuid) {
    return py_hash_number(cx, py_uuid_get_int(cx, uuid));
}

void py_write_uuid_str(py_context *cx, py_buffer *buffer, py_value uuid) {
    uint8_t *text = py_reserve_bytes(cx, buffer, DIGIT_COUNT + 4);
    const uint8_t *digits = py_format_hex_digits(cx, uuid).bytes;
    memcpy(text, digits, 8), memcpy(text + 24, digits + 20, 12);
    for (int i = 0; i < 4; i++)
        text[8 + 5 * i] = '-', memcpy(text + 9 + 5 * i, digits + 8 + 4 * i, 4);
    buffer->size += DIGIT_COUNT + 4;
}

void py_write_uuid_repr(py_context *cx, py_buffer *buffer, py_value uuid) {
    py_write_bytes(cx, buffer, "UUID('", 6);
    py_write_uuid_str(cx, buffer, uuid);
    py_write_bytes(cx, buffer, "')", 2);
}

void py_write_uuid_formatted(py_context *cx, py_buffer *buffer, py_value uuid, py_value spec) {
    if (py_get_size(spec)) py_raise(cx, PY_TYPE_ERROR);
    else py_write_uuid_str(cx, buffer, uuid);
}
