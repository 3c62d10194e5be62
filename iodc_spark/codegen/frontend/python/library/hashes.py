"""`hashlib`, `hmac`, the checksums of `zlib`, and `uuid`."""

import hashlib
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    define_encoder,
    define_function,
    define_intrinsic,
    define_method,
    define_property,
    implement_function,
)

# A str is accepted so that its TypeError, which UDFs often catch, is raised natively.
_DATA = "data: bytes | str = b'', *, usedforsecurity: bool | int | None = True"

for _name in ("md5", "sha1", "sha224", "sha256", "sha384", "sha512"):
    define_function(
        f"hashlib.{_name}({_DATA}) -> hash",
        f"py_create_digest(cx, PY_{_name.upper()}, {{data}})",
        header="hashes.h",
        raises=True,
    )
define_function(
    f"hashlib.new(name: str, {_DATA}) -> hash",
    "py_create_named_digest(cx, {name}, {data})",
    header="hashes.h",
    raises=True,
    rejects_none=False,
)
define_method(
    "hash.update(self, data: bytes | str, /) -> None", "py_digest_update", mutates=True, raises=True
)
define_method("hash.digest(self, /) -> bytes", "py_digest_get_bytes")
define_method("hash.hexdigest(self, /) -> str", "py_digest_get_hex")
define_method("hash.copy(self, /) -> hash", "py_digest_copy")

_create_hmac = define_intrinsic("create_hmac(model: hash, key: bytes) -> hash", "py_create_hmac")


@implement_function("hmac.new")
def create_hmac(key: Any, msg: Any = None, digestmod: Any = "") -> Any:
    model = hashlib.new(digestmod) if isinstance(digestmod, str) else digestmod()
    result = _create_hmac(model, key)
    if msg is not None:
        result.update(msg)
    return result


for _path in ("zlib.crc32", "binascii.crc32"):
    define_function(f"{_path}(data: bytes, value: int = 0, /) -> int", "py_compute_crc32")
define_function("zlib.adler32(data: bytes, value: int = 1, /) -> int", "py_compute_adler32")

_VERSION = "version: int | None = None"
define_function(f"uuid.UUID(hex: str, *, {_VERSION}) -> uuid", "py_uuid_parse", raises=True)
define_function(
    f"uuid.UUID(*, bytes: bytes, {_VERSION}) -> uuid", "py_uuid_create_from_bytes", raises=True
)
for _version in (3, 5):
    define_function(
        f"uuid.uuid{_version}(namespace: uuid, name: str | bytes | None) -> uuid",
        f"py_uuid_create_from_name(cx, {{namespace}}, {{name}}, {_version})",
        header="hashes.h",
        checks={"py_is({name}, PY_NONE)": "PY_TYPE_ERROR"},
        rejects_none=False,  # a `namespace` of None raises AttributeError
    )
define_property("uuid.hex(self) -> str", "py_format_hex_digits")
define_property("uuid.bytes(self) -> bytes", "py_make_object(PY_BYTES, {self}.bytes, 16)")
define_property("uuid.int(self) -> int | bigint", "py_uuid_get_int")
define_property("uuid.version(self) -> int | None", "py_uuid_get_version")


@define_encoder("uuid")
def _encode_uuid(value: Any) -> Encoding:
    return Encoding(value.bytes)
