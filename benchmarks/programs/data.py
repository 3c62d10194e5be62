"""Input generators for the programs. The size and content of each input vary with `rng`."""

import sysconfig
from functools import cache
from pathlib import Path

import numpy as np

PAGE_ROW_BYTES = 312


def _draw_size(rng, typical_size):
    return int(typical_size * 2 ** rng.uniform(-0.8, 0.8))


@cache
def _list_stdlib_files():
    files = Path(sysconfig.get_path("stdlib")).rglob("*.py")
    return sorted(path for path in files if "site-packages" not in path.parts)


def generate_text(rng, typical_size):
    """Returns text from randomly chosen files of Python's standard library."""
    size, content = _draw_size(rng, typical_size), b""
    for index in rng.permutation(len(_list_stdlib_files())):
        if len(content := content + _list_stdlib_files()[index].read_bytes()) >= size:
            break
    return content[:size]


def _generate_height_map(rng, row_count, column_count):
    """Returns a matrix from 0 to 1 that is smooth at large scales and rough at small ones."""
    profiles = [
        np.cumsum(rng.standard_normal((4, n), np.float32), 1) for n in (row_count, column_count)
    ]
    heights = profiles[0].T @ profiles[1]
    return (heights - heights.min()) / np.ptp(heights)


def generate_sensor_image(rng):
    """Returns frames of 16-bit samples, with a random noise level."""
    frame = _generate_height_map(rng, 512, 1024) * rng.uniform(2000, 50_000)
    frame += rng.standard_normal(frame.shape, np.float32) * 2 ** rng.uniform(1, 7) + 1000
    samples = frame.astype("<u2")
    return b"".join(
        (samples + np.uint16(frame_index)).tobytes() for frame_index in range(_draw_size(rng, 24))
    )


def generate_scanned_page(rng):
    """Returns the rows of a bitmap with a halftone picture and lines of random glyphs."""
    row_count, column_count = _draw_size(rng, 3500) // 32 * 32, 8 * PAGE_ROW_BYTES
    glyphs = rng.random((64, 8, 6)) < 0.35
    glyphs[:, 6:], glyphs[:, :, 5:], glyphs[:10] = False, False, False
    characters = glyphs[rng.integers(64, size=(row_count // 32, column_count // 24))].transpose(
        0, 2, 1, 3
    )
    page = characters.reshape(row_count // 4, column_count // 4).repeat(4, 0).repeat(4, 1)
    height = int(row_count * rng.uniform(0, 0.5)) // 8 * 8 + 8
    dither_thresholds = np.tile(
        rng.permutation(64).reshape(8, 8) / np.float32(64), (height // 8, column_count // 8)
    )
    page[:height] = _generate_height_map(rng, height, column_count) > dither_thresholds
    return np.packbits(page).tobytes()


def make_page_header(byte_count):
    """Returns the PBM header for `byte_count` bytes of a page's rows."""
    return b"P4\n%d %d\n" % (8 * PAGE_ROW_BYTES, byte_count // PAGE_ROW_BYTES)


def generate_speech(rng):
    """Returns 16-bit audio at 8 kHz: syllables of five harmonics, with noise and pauses."""
    syllable_count, length = _draw_size(rng, 700), 1600
    time = np.arange(length, dtype=np.float32) / 8000
    pitch = rng.uniform(80, 260, (syllable_count, 1)).astype(np.float32)
    loudness = rng.random((5, syllable_count, 1), np.float32) * (
        rng.random((syllable_count, 1)) < 0.8
    )
    voice = sum(loudness[n] * np.sin(2 * np.pi * (n + 1) * pitch * time) for n in range(5))
    noise = rng.standard_normal(voice.shape, np.float32) * rng.uniform(20, 400)
    return (voice * np.hanning(length) * 5000 + noise).astype("<i2").tobytes()


def generate_password(rng):
    return bytes(rng.integers(33, 127, rng.integers(8, 40), np.uint8))
