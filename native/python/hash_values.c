/* CPython's hash(), on which the iteration order of a set depends. */
#include "containers.h"
#include <iodc_python/arrays.h>
#include <iodc_python/datetimes.h>
#include <iodc_python/decimals.h>
#include <iodc_python/hashes.h>
#include <iodc_python/numbers.h>

static const int64_t NONE_HASH = 0xFCA86420;

PY_INLINE uint64_t rotate_left(uint64_t word, int count) {
    return word << count | word >> (64 - count);
}

PY_INLINE void run_sip_round(uint64_t v[4]) {
    v[0] += v[1], v[1] = rotate_left(v[1], 13) ^ v[0], v[0] = rotate_left(v[0], 32);
    v[2] += v[3], v[3] = rotate_left(v[3], 16) ^ v[2];
    v[0] += v[3], v[3] = rotate_left(v[3], 21) ^ v[0];
    v[2] += v[1], v[1] = rotate_left(v[1], 17) ^ v[2], v[2] = rotate_left(v[2], 32);
}

PY_INLINE void absorb_word(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    run_sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3. */
int64_t py_hash_bytes(py_context *cx, const void *data, int64_t size) {
    if (!size) return 0;
    const uint8_t *bytes = data;
    const uint64_t *key = cx->hash_secret;
    uint64_t v[4] = {key[0] ^ 0x736F6D6570736575, key[1] ^ 0x646F72616E646F6D,
                     key[0] ^ 0x6C7967656E657261, key[1] ^ 0x7465646279746573};
    for (int64_t i = 0; i + 8 <= size; i += 8) absorb_word(v, py_load_word(bytes + i));
    absorb_word(v, (uint64_t)size << 56 | py_load_partial_word(bytes + (size & ~7), size & 7));
    v[2] ^= 0xFF;
    run_sip_round(v), run_sip_round(v), run_sip_round(v);
    int64_t hash = v[0] ^ v[1] ^ v[2] ^ v[3];
    return hash == -1 ? -2 : hash;
}

/* CPython hashes code points in the narrowest of 1, 2 and 4 bytes that holds them all. */
static int64_t hash_str(py_context *cx, py_value text) {
    int64_t size = py_get_size(text), length = 0;
    if (py_is_ascii(text) || py_scan_ascii(text.bytes, size))
        return py_hash_bytes(cx, text.bytes, size);
    uint8_t max_byte = 0;
    for (int64_t i = 0; i < size; i++)
        max_byte = text.bytes[i] > max_byte ? text.bytes[i] : max_byte;
    int width = max_byte < 0xC4 ? 1 : max_byte < 0xF0 ? 2 : 4;
    uint8_t *top = cx->top, *units = py_allocate(cx, size * width + 4);
    for (int64_t i = 0; i < size; i += py_get_sequence_size(text.bytes[i])) {
        int32_t code_point = py_decode_char(text.bytes + i);
        memcpy(units + width * length++, &code_point, 4);
    }
    cx->top = top;
    return py_hash_bytes(cx, units, width * length);
}

/* The rounds of xxHash64. */
static int64_t hash_tuple(py_context *cx, py_span items) {
    const uint64_t prime_1 = 0x9E3779B185EBCA87, prime_2 = 0xC2B2AE3D27D4EB4F;
    const uint64_t prime_5 = 0x27D4EB2F165667C5;
    uint64_t hash = prime_5;
    py_enter(cx);
    for (int64_t i = 0; i < items.size; i++)
        hash = rotate_left(hash + py_hash_value(cx, items.items[i]) * prime_2, 31) * prime_1;
    py_leave(cx);
    hash += items.size ^ prime_5 ^ 3527539;
    return hash == UINT64_MAX ? 1546275796 : hash;
}

static int64_t hash_frozenset(py_context *cx, py_value set) {
    uint64_t hash = 0, size = py_set_get_size(set);
    py_enter(cx);
    for (uint64_t i = 0; i < size; i++) {
        uint64_t item_hash = py_hash_value(cx, py_dict_key_at(set, i));
        hash ^= (item_hash ^ 89869747 ^ item_hash << 16) * 3644798167;
    }
    py_leave(cx);
    hash ^= (size + 1) * 1927868237;
    hash = (hash ^ hash >> 11 ^ hash >> 25) * 69069 + 907133923;
    return hash == UINT64_MAX ? 590923713 : hash;
}

int64_t py_hash_value(py_context *cx, py_value value) {
    switch (py_get_tag(value)) {
    case PY_NONE: return NONE_HASH;
    case PY_BOOL: case PY_INT: case PY_BIGINT: case PY_FLOAT: return py_hash_number(cx, value);
    case PY_STR: return hash_str(cx, value);
    case PY_BYTES: return py_hash_bytes(cx, value.bytes, py_get_size(value));
    case PY_TUPLE ... PY_NAMEDTUPLE: return hash_tuple(cx, py_get_span(value));
    case PY_FROZENSET: return hash_frozenset(cx, value);
    case PY_DATE ... PY_TIMEZONE: return py_hash_datetime(cx, value);
    case PY_NP_BOOL ... PY_NP_FLOAT64: return py_hash_array(cx, value);
    case PY_DECIMAL: return py_hash_decimal(cx, value);
    case PY_UUID: return py_hash_uuid(cx, value);
    default: py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
}
