"""Compares digests, checksums and UUIDs with CPython's."""

import ctypes
import hashlib
import hmac
import random
import uuid

import pytest

from tests.python.runtime.harness import NativeError, Session, check_entry, get_runtime_path

ALGORITHMS = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"]
# Those around the sizes at which the padding needs another block.
SIZES = [0, 1, 31, 55, 56, 63, 64, 65, 111, 112, 119, 120, 127, 128, 129, 300]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_digests(algorithm):
    generator = random.Random(0)
    for size in SIZES:
        first, second = generator.randbytes(size), generator.randbytes(generator.choice(SIZES))
        session = Session(algorithm, first, second)
        name, native_first, native_second = session.values
        plain = session.call_entry(f"hashlib.{algorithm}", native_first)
        extended = session.call_entry(".copy", plain)
        keyed = session.call_entry(
            "create_hmac", session.call_entry("hashlib.new", name), native_first
        )
        session.call_entry(".update", extended, native_second)
        session.call_entry(".update", keyed, native_second)
        for actual, expected in [
            (plain, hashlib.new(algorithm, first)),
            (extended, hashlib.new(algorithm, first + second)),
            (keyed, hmac.new(first, second, algorithm)),
        ]:
            assert (
                session.describe_value(session.call_entry(".hexdigest", actual))[1]
                == expected.hexdigest()
            )
            assert (
                session.describe_value(session.call_entry(".digest", actual))[1][0]
                == expected.digest()
            )


def test_str_is_not_hashed():
    session = Session("text")
    with pytest.raises(NativeError) as error:
        session.call_entry("hashlib.md5", *session.values)
    with pytest.raises(TypeError) as expected:
        hashlib.md5("text")
    assert error.value.args == (TypeError, str(expected.value))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_portable_compression_equals_that_of_the_hardware(algorithm):
    library, generator = ctypes.CDLL(str(get_runtime_path())), random.Random(0)
    state, block = generator.randbytes(64), generator.randbytes(64)
    expected, actual = ctypes.create_string_buffer(state), ctypes.create_string_buffer(state)
    library[f"py_compress_{algorithm}"](expected, block)
    library[f"py_compress_{algorithm}_portably"](actual, block)
    assert actual.raw == expected.raw


@pytest.mark.parametrize("name", ["zlib.crc32", "binascii.crc32", "zlib.adler32"])
def test_checksums(name):
    for data in [*map(random.Random(0).randbytes, SIZES), b"\xff" * 6000]:
        check_entry(name, data)
        check_entry(name, data, 0x8765_4321)


def test_uuid_parsing():
    generator = random.Random(0)
    for _ in range(100):
        value = uuid.UUID(int=generator.getrandbits(generator.choice([8, 128, 128])))
        for text in (str(value), value.hex.upper(), value.urn, f"{{{value}}}", value.hex[1:], "é"):
            check_entry("uuid.UUID", text, version=generator.choice([None, None, 4, 9]))
        index, char = generator.randrange(37), generator.choice("g-:{}x_+ é٣0")
        text = str(value)[:index] + char + str(value)[index + 1 :]
        check_entry("uuid.UUID", text, may_fall_back=char in "x_+ é٣")
        check_entry("uuid.UUID", bytes=value.bytes[: generator.choice([15, 16])])
        for name in ("@hex", "@bytes", "@int", "@version", "builtins.hash", "builtins.str"):
            check_entry(name, value)


def test_name_based_uuids():
    for name in ("", "example.org", "日本語" * 20, b"\xff", None):
        check_entry("uuid.uuid3", uuid.NAMESPACE_DNS, name)
        check_entry("uuid.uuid5", uuid.NAMESPACE_URL, name)
