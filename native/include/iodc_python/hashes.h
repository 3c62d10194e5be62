/* Message digests and UUIDs. A PY_UUID is a block of 16 bytes, in big-endian order. */
#ifndef IODC_PYTHON_HASHES_H
#define IODC_PYTHON_HASHES_H
#include <iodc_python.h>

typedef enum { PY_MD5, PY_SHA1, PY_SHA224, PY_SHA256, PY_SHA384, PY_SHA512 } py_digest_algorithm;

/* Returns a PY_HASH of the block `data`. Raises TypeError for a str. */
py_value py_create_digest(py_context *cx, py_digest_algorithm algorithm, py_value data);
py_value py_create_named_digest(py_context *cx, py_value name, py_value data);
/* Returns two lowercase hexadecimal digits for each byte of `block`. */
py_value py_format_hex_digits(py_context *cx, py_value block);
/* uuid3 or uuid5. `name` is a str or a bytes object. */
py_value py_uuid_create_from_name(py_context *cx, py_value space, py_value name, int version);

bool py_compare_uuid(py_context *cx, py_value a, py_value b, py_comparison comparison);
int64_t py_hash_uuid(py_context *cx, py_value uuid);
PY_INLINE bool py_is_uuid_truthy(py_context *cx, py_value uuid) { return true; }
void py_write_uuid_str(py_context *cx, py_buffer *buffer, py_value uuid);
void py_write_uuid_repr(py_context *cx, py_buffer *buffer, py_value uuid);
void py_write_uuid_formatted(py_context *cx, py_buffer *buffer, py_value uuid, py_value spec);
#endif
