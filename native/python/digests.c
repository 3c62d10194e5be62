/* hashlib, hmac, and zlib's checksums. */
#include "digests.h"

#include "byte_blocks.h"

enum { MAX_BLOCK_SIZE = 128, MAX_DIGEST_SIZE = 64 };

static const struct algorithm_info {
    const char *name;
    void (*compress)(py_digest_state *, const uint8_t *);
    int block_size, digest_size;
} ALGORITHMS[] = {
    [PY_MD5] = {"md5", py_compress_md5, 64, 16},
    [PY_SHA1] = {"sha1", py_compress_sha1, 64, 20},
    [PY_SHA224] = {"sha224", py_compress_sha256, 64, 28},
    [PY_SHA256] = {"sha256", py_compress_sha256, 64, 32},
    [PY_SHA384] = {"sha384", py_compress_sha512, 128, 48},
    [PY_SHA512] = {"sha512", py_compress_sha512, 128, 64},
};

typedef struct digest {
    py_digest_state state;
    uint8_t block[MAX_BLOCK_SIZE]; /* the bytes after the last whole block, and then zeros */
    uint64_t size;
    py_digest_algorithm algorithm;
    const struct digest *outer; /* of an HMAC: the digest that is applied to this one's result */
} digest;

PY_INLINE void clear_block(uint8_t *block) { memset(block, 0, 64), memset(block + 64, 0, 64); }

static void absorb_bytes(digest *self, const uint8_t *bytes, int64_t size) {
    const struct algorithm_info *info = ALGORITHMS + self->algorithm;
    int64_t block_size = info->block_size, offset = self->size & (block_size - 1);
    self->size += size;
    if (offset && offset + size >= block_size) {
        py_copy_bytes(self->block + offset, bytes, block_size - offset);
        info->compress(&self->state, self->block);
        clear_block(self->block);
        bytes += block_size - offset, size -= block_size - offset, offset = 0;
    }
    for (; size >= block_size; bytes += block_size, size -= block_size)
        info->compress(&self->state, bytes);
    py_copy_bytes(self->block + offset, bytes, size);
}

/* Writes the digest to `result`, which has room for MAX_DIGEST_SIZE bytes, and returns its size. */
static int finish_digest(const digest *self, uint8_t *result) {
    const struct algorithm_info *info = ALGORITHMS + self->algorithm;
    py_digest_state state = self->state;
    uint8_t block[MAX_BLOCK_SIZE];
    int block_size = info->block_size, offset = self->size & (block_size - 1);
    memcpy(block, self->block, sizeof block);
    block[offset] = 0x80;
    if (offset >= block_size - block_size / 8) info->compress(&state, block), clear_block(block);
    uint64_t bit_count = self->size * 8;
    if (self->algorithm != PY_MD5) bit_count = __builtin_bswap64(bit_count);
    memcpy(block + block_size - 8, &bit_count, 8);
    info->compress(&state, block);
    /* SHA's words are big-endian, and have a sixteenth of a block each. */
    byte_block order = load_block(py_ascii_chars, BLOCK_SIZE);
    if (self->algorithm != PY_MD5) order ^= (uint8_t)(block_size / 16 - 1);
    for (int base = 0; base < info->digest_size; base += BLOCK_SIZE)
        store_block(result + base,
                    shuffle_block(load_block((uint8_t *)&state + base, BLOCK_SIZE), order));
    if (!self->outer) return info->digest_size;
    digest outer = *self->outer;
    absorb_bytes(&outer, result, info->digest_size);
    return finish_digest(&outer, result);
}

void py_digest_update(py_context *cx, py_value hash, py_value data) {
    if (py_is(data, PY_STR))
        py_raise_message(cx, PY_TYPE_ERROR, PY_LITERAL("Strings must be encoded before hashing"));
    else absorb_bytes(hash.object, data.bytes, py_get_size(data));
}

py_value py_create_digest(py_context *cx, py_digest_algorithm algorithm, py_value data) {
    digest *self = py_allocate(cx, sizeof *self);
    self->state = py_initial_states[algorithm], self->algorithm = algorithm;
    self->size = 0, self->outer = NULL;
    clear_block(self->block);
    py_value hash = py_make_object(PY_HASH, self, 0);
    py_digest_update(cx, hash, data);
    return hash;
}

py_value py_create_named_digest(py_context *cx, py_value name, py_value data) {
    size_t size = py_get_size(name);
    for (int i = PY_MD5; i <= PY_SHA512; i++)
        if (size == strlen(ALGORITHMS[i].name) && !memcmp(name.bytes, ALGORITHMS[i].name, size))
            return py_create_digest(cx, i, data);
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

py_value py_digest_copy(py_context *cx, py_value hash) {
    digest *copy = py_allocate(cx, sizeof *copy);
    *copy = *(digest *)hash.object;
    return py_make_object(PY_HASH, copy, 0);
}

py_value py_digest_get_bytes(py_context *cx, py_value hash) {
    uint8_t *bytes = py_allocate(cx, MAX_DIGEST_SIZE);
    return py_make_object(PY_BYTES, bytes, finish_digest(hash.object, bytes));
}

py_value py_format_hex_digits(py_context *cx, py_value block) {
    const byte_block digits = load_block((const uint8_t *)"0123456789abcdef", BLOCK_SIZE);
    int64_t size = py_get_size(block);
    uint8_t *text = py_allocate(cx, 2 * size);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block bytes = load_block_at(block.bytes, size, base);
        byte_block pairs = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7};
        byte_block is_high = (byte_block)((word_block){0} + 0x00FF00FF00FF00FF);
#pragma GCC unroll 2
        for (int half = 0; half < 2; half++, pairs += 8) {
            byte_block copies = shuffle_block(bytes, pairs);
            byte_block nibbles = (copies >> 4 & is_high) | (copies & 15 & ~is_high);
            store_block(text + 2 * base + half * BLOCK_SIZE, shuffle_block(digits, nibbles));
        }
    }
    return py_make_str(text, 2 * size, true);
}

py_value py_digest_get_hex(py_context *cx, py_value hash) {
    return py_format_hex_digits(cx, py_digest_get_bytes(cx, hash));
}

/* Returns the HMAC with `key` and the algorithm of `model`, which must have no data. */
py_value py_create_hmac(py_context *cx, py_value model, py_value key) {
    const digest *empty = model.object;
    if (empty->size) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    int block_size = ALGORITHMS[empty->algorithm].block_size;
    if (py_get_size(key) > block_size)
        key = py_digest_get_bytes(cx, py_create_digest(cx, empty->algorithm, key));
    uint8_t block[MAX_BLOCK_SIZE] = {0};
    py_copy_bytes(block, key.bytes, py_get_size(key));
    py_value padded_key = py_make_object(PY_BYTES, block, block_size);
    for (int i = 0; i < MAX_BLOCK_SIZE; i++) block[i] ^= 0x36;
    py_value inner = py_create_digest(cx, empty->algorithm, padded_key);
    for (int i = 0; i < MAX_BLOCK_SIZE; i++) block[i] ^= 0x36 ^ 0x5C;
    ((digest *)inner.object)->outer = py_create_digest(cx, empty->algorithm, padded_key).object;
    return inner;
}

/* --- Checksums --- */

/* Row `n` has the CRC of each byte followed by `n` zeros. Written only at load time. */
static uint32_t crc_tables[8][256];

__attribute__((constructor)) static void fill_crc_tables(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int row = 0; row < 8; row++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
            crc_tables[row][byte] = crc;
        }
    }
}

int64_t py_compute_crc32(py_context *cx, py_value data, int64_t initial_value) {
    if (initial_value >> 32) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED); /* CPython may warn */
    uint32_t crc = ~initial_value;
    int64_t i = 0, size = py_get_size(data);
    for (; i + 8 <= size; i += 8) {
        uint64_t word = py_load_word(data.bytes + i) ^ crc;
        crc = 0;
#pragma GCC unroll 8
        for (int j = 0; j < 8; j++) crc ^= crc_tables[7 - j][word >> 8 * j & 255];
    }
    for (; i < size; i++) crc = crc >> 8 ^ crc_tables[0][(crc ^ data.bytes[i]) & 255];
    return ~crc;
}

int64_t py_compute_adler32(py_context *cx, py_value data, int64_t initial_value) {
    enum { MODULUS = 65521, CHUNK_SIZE = 1 << 20 };
    uint64_t low = initial_value & 0xFFFF, high = (uint64_t)initial_value >> 16;
    /* No checksum has such halves, and builds of zlib differ in how they reduce them. */
    if (low >= MODULUS || high >= MODULUS) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    for (int64_t i = 0, size = py_get_size(data); i < size; low %= MODULUS, high %= MODULUS)
        for (int64_t end = size - i < CHUNK_SIZE ? size : i + CHUNK_SIZE; i < end; i++)
            high += low += data.bytes[i];
    return high << 16 | low;
}
