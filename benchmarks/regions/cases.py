"""Kernels with several regions. Most call kernels of `benchmarks.kernels` in separate files."""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from benchmarks import downloads
from benchmarks.kernels.cases import CASES as KERNEL_CASES

SOURCE_DIRECTORY = Path(__file__).parent / "c"


@dataclass(frozen=True)
class RegionCase:
    """A kernel with several regions, and a generator of its records."""

    name: str
    create_kernel: Callable[[Path], iodc.Kernel]  # takes a directory for downloads
    generate_table: Callable[[int, int], pa.Table]  # takes a seed and a row count
    row_count: int  # enough for about six seconds on the baseline


def _compose_case(name, parts, input_parts, row_count, **outputs):
    """Returns the case for `c/<name>.c`, which calls the kernels named in `parts`.

    Its columns are those of `input_parts`.
    """

    def create_kernel(_):
        constants = {
            key: value
            for part in parts
            for key, value in KERNEL_CASES[part].generate_constants().items()
        }
        sources = [KERNEL_CASES[part].source for part in parts]
        kernel = iodc.kernel(SOURCE_DIRECTORY / f"{name}.c", name, sources=sources)
        return kernel.bind(**constants, **outputs)

    def generate_table(seed, row_count):
        tables = {part: KERNEL_CASES[part].generate_table(seed, row_count) for part in input_parts}
        return pa.table(
            {
                f"{part}_{column}": part_table[column]
                for part, part_table in tables.items()
                for column in part_table.column_names
            }
        )

    return RegionCase(name, create_kernel, generate_table, row_count)


def _fetch_stb_headers(directory):
    """Returns the include directories for stb, which is downloaded on first use."""
    extract = partial(downloads.extract_debian_package, "libstb-dev")
    return [downloads.create_directory_once(directory / "stb", extract) / "usr/include/stb"]


def _create_texture_kernel(directory):
    sources = [SOURCE_DIRECTORY / "stb.c"]
    kernel = iodc.kernel(
        SOURCE_DIRECTORY / "texture.c",
        "texture",
        sources=sources,
        include_dirs=_fetch_stb_headers(directory),
    )
    return kernel.bind(block=iodc.Out(16))


def _create_photo_kernel(directory):
    sources = [SOURCE_DIRECTORY / "stb_png.c", KERNEL_CASES["knn"].source]
    kernel = iodc.kernel(
        SOURCE_DIRECTORY / "photo.c",
        "photo",
        sources=sources,
        include_dirs=_fetch_stb_headers(directory),
    )
    return kernel.bind(**KERNEL_CASES["knn"].generate_constants())


def _generate_thumbnails(seed, row_count):
    """Returns PNG files of 16 by 16 gray pixels, each a noisy gradient."""
    rng = np.random.default_rng(seed)
    slopes = rng.uniform(-6, 6, (row_count, 2)) @ np.indices((16, 16)).reshape(2, -1)
    pixels = (128 + slopes + rng.normal(0, 3, slopes.shape)).clip(0, 255).astype(np.uint8)
    images = np.pad(pixels.reshape(row_count, 16, 16), ((0, 0), (0, 0), (1, 0)))  # filter type 0

    def encode_chunk(body):
        return struct.pack(f">I{len(body)}sI", len(body) - 4, body, zlib.crc32(body))

    header = b"\x89PNG\r\n\x1a\n" + encode_chunk(
        struct.pack(">4s2I5B", b"IHDR", 16, 16, 8, 0, 0, 0, 0)
    )
    files = [
        header + encode_chunk(b"IDAT" + zlib.compress(scanlines)) + encode_chunk(b"IEND")
        for scanlines in images
    ]
    return pa.table({"png": files})


def _generate_blocks(seed, row_count):
    """Returns texture blocks of skewed cost: one tile in ten has four times the noise octaves."""
    rng = np.random.default_rng(seed)
    octaves = np.repeat(rng.choice([2, 8], row_count // 4096 + 1, p=[0.9, 0.1]), 4096)[:row_count]
    u, v = rng.uniform(0, 256, (2, row_count)).astype(np.float32)
    return pa.table({"u": u, "v": v, "octaves": octaves.astype(np.int32)})


_PLAN_PARTS = ["pfsp", "minhash"]
_POST_PARTS = ["simhash", "closest_word"]
_PAGE_PARTS = ["simhash", "minhash"]
_LOAN_PARTS = ["american_put", "irr"]
_TRIP_PARTS = ["zone", "track_km"]
CASES = {
    case.name: case
    for case in [
        _compose_case("plan", _PLAN_PARTS, _PLAN_PARTS, 140_000, signature=iodc.Out(64)),
        _compose_case(
            "post",
            [*_POST_PARTS, "sha256"],
            _POST_PARTS,
            60_000,
            digest=iodc.Out(32),
            near=iodc.Out(),
        ),
        _compose_case("sensor", ["band_power", "dtw", "knn"], ["band_power", "dtw"], 140_000),
        _compose_case("page", _PAGE_PARTS, _PAGE_PARTS, 100_000, signature=iodc.Out(64)),
        _compose_case("loan", _LOAN_PARTS, _LOAN_PARTS, 1_000_000, worth=iodc.Out()),
        _compose_case("trip", _TRIP_PARTS, _TRIP_PARTS, 1_000_000, km=iodc.Out()),
        RegionCase("texture", _create_texture_kernel, _generate_blocks, 4_000_000),
        RegionCase("photo", _create_photo_kernel, _generate_thumbnails, 280_000),
    ]
}
