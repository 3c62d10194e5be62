/* The compression functions of MD5 and the SHA families, and one-call digests. */
#ifndef DIGESTS_H
#define DIGESTS_H
#include <iodc_python/hashes.h>
#include <string.h>

typedef union {
    uint32_t narrow[8];
    uint64_t wide[8];
} py_digest_state;

extern const py_digest_state py_initial_states[];
/* Each adds one block to `state`: 128 bytes for SHA-512, and else 64. */
void py_compress_md5(py_digest_state *state, const uint8_t *block);
void py_compress_sha1(py_digest_state *state, const uint8_t *block);
void py_compress_sha256(py_digest_state *state, const uint8_t *block);
void py_compress_sha512(py_digest_state *state, const uint8_t *block);

void py_digest_update(py_context *cx, py_value hash, py_value data);
py_value py_digest_get_bytes(py_context *cx, py_value hash);
#endif
