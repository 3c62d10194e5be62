"""The wire format of a message: its length, its HMAC, then JSON. Nothing is ever unpickled."""

import codecs
import hmac
from dataclasses import dataclass, field
from pathlib import Path

from iodc_spark.errors import SettingError

MAX_MESSAGE_BYTES = 1 << 20
HEADER_BYTES = 4 + 32
_MIN_SECRET_BYTES = 16


@dataclass(frozen=True)
class ListenerAddress:
    """The driver's listener, and the key that signs its messages."""

    host: str
    port: int
    key: bytes = field(repr=False)


def read_master_key(secret_file: str) -> bytes:
    """Returns the key of an `iodc master`. Raises `SettingError` if the file has no secret."""
    if not secret_file:
        raise SettingError("spark.iodc.master_secret_file must name the master's secret file.")
    try:
        content = Path(secret_file).expanduser().read_bytes()
    except OSError as error:
        raise SettingError(
            f"spark.iodc.master_secret_file is {secret_file}, which cannot be read:"
            f" {error.strerror}."
        ) from None
    if len(secret := content.removeprefix(codecs.BOM_UTF8).strip()) < _MIN_SECRET_BYTES:
        raise SettingError(
            f"The secret in {secret_file} must have at least {_MIN_SECRET_BYTES} characters."
        )
    return secret


def encode_frame(key: bytes, body: bytes, request_header: bytes = b"") -> bytes:
    """Returns the header followed by `body`.

    A response's HMAC covers `request_header`, so it cannot be replayed for another request.
    """
    return len(body).to_bytes(4, "big") + hmac.digest(key, request_header + body, "sha256") + body


def read_body_size(header: bytes) -> int:
    """Returns the length in `header`. Raises `ValueError` if it exceeds `MAX_MESSAGE_BYTES`."""
    size = int.from_bytes(header[:4], "big")
    if size > MAX_MESSAGE_BYTES:
        raise ValueError(f"a message was over the limit of {MAX_MESSAGE_BYTES} bytes")
    return size


def verify_frame(key: bytes, header: bytes, body: bytes, request_header: bytes = b"") -> None:
    """Raises `ValueError` unless `header` has the HMAC of `body` under `key`."""
    if not hmac.compare_digest(encode_frame(key, body, request_header)[:HEADER_BYTES], header):
        raise ValueError("a message was not signed with the master's key")
