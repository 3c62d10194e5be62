"""The benchmark's kernels, each with its constants and a seeded generator of records.

The seed changes only the records. The constants (centers, trees, a dictionary) are fixed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from benchmarks.kernels import data

JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"
SOURCE_DIRECTORY = Path(__file__).parent / "c"


@dataclass(frozen=True)
class KernelCase:
    """A kernel, with its constants and a generator of records."""

    source: Path
    call: str
    """The C call for one record. Its arguments name columns, constants and the output."""
    result_dtype: str
    """The NumPy type of the return value, or of the output's elements."""
    create_workload: Callable[[np.random.Generator], data.KernelWorkload]
    row_count: int
    """Enough rows for about half a second under `gcc -O3`."""
    output: dict[str, iodc.Out | iodc.State] = field(default_factory=dict)
    output_size: int = 1

    @property
    def name(self):
        return self.source.stem

    @property
    def function_name(self):
        return self.call.partition("(")[0]

    @property
    def argument_names(self):
        return self.call.partition("(")[2].rstrip(")").split(", ")

    @property
    def is_reduce(self):
        return any(isinstance(output, iodc.State) for output in self.output.values())

    def generate_constants(self):
        return self.create_workload(np.random.default_rng(0)).constants

    def generate_table(self, seed, row_count=None):
        workload = self.create_workload(np.random.default_rng(0))
        rng = np.random.default_rng([1, seed])
        return pa.table(workload.generate_records(rng, row_count or self.row_count))

    def create_kernel(self):
        """Returns the kernel, with its constants and output bound."""
        kernel = iodc.kernel(self.source, self.function_name)
        return kernel.bind(**self.generate_constants(), **self.output)


def _declare_output(name, size, output_type=iodc.Out):
    """Returns the `KernelCase` arguments for an output parameter of `size` elements."""
    return {"output": {name: output_type(size)}, "output_size": size}


# The IODC paper's workloads.
REFERENCE_CASES = [
    KernelCase(
        JOBS_DIRECTORY / "minhash.c",
        "minhash(items, items_len, a, b, hashes, prime, signature)",
        "int32",
        data.create_minhash_workload,
        40_000,
        **_declare_output("signature", 64),
    ),
    KernelCase(
        JOBS_DIRECTORY / "kmeans.c",
        "nearest(x, x_len, centres, k)",
        "int32",
        data.create_kmeans_workload,
        250_000,
    ),
    KernelCase(
        JOBS_DIRECTORY / "knn.c",
        "knn(x, x_len, examples, labels, labels_len, k)",
        "int32",
        data.create_knn_workload,
        60_000,
    ),
    KernelCase(
        JOBS_DIRECTORY / "ann.c",
        "backpropagate(x, x_len, target, target_len, weights, hidden, gradient)",
        "float32",
        data.create_ann_workload,
        250_000,
        **_declare_output("gradient", 64 * (64 + 8), iodc.State),
    ),
    KernelCase(
        JOBS_DIRECTORY / "pfsp.c",
        "neh(order, order_len, times, machines)",
        "int32",
        data.create_pfsp_workload,
        25_000,
    ),
]
# Other kernels that are typical of Spark jobs.
WIDER_CASES = [
    KernelCase(
        SOURCE_DIRECTORY / "zone.c",
        "zone(lon, lat, xs, ys, starts, polygons)",
        "int32",
        data.create_zone_workload,
        400_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "closest_word.c",
        "closest_word(word, word_len, letters, starts, words)",
        "int32",
        data.create_closest_word_workload,
        12_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "align.c",
        "align(read, read_len, reference, reference_len, match, mismatch, gap)",
        "int32",
        data.create_align_workload,
        12_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "sha256.c",
        "sha256(message, message_len, digest)",
        "uint8",
        data.create_sha256_workload,
        600_000,
        **_declare_output("digest", 32),
    ),
    KernelCase(
        SOURCE_DIRECTORY / "simhash.c",
        "simhash(text, text_len, shingle)",
        "uint64",
        data.create_simhash_workload,
        15_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "american_put.c",
        "american_put(spot, strike, years, volatility, rate, steps)",
        "float64",
        data.create_american_put_workload,
        80_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "irr.c",
        "irr(flows, flows_len, guess, max_iterations)",
        "float64",
        data.create_irr_workload,
        300_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "band_power.c",
        "band_power(samples, samples_len, coefficients, coefficients_len, power)",
        "float32",
        data.create_band_power_workload,
        40_000,
        **_declare_output("power", 16),
    ),
    KernelCase(
        SOURCE_DIRECTORY / "dtw.c",
        "dtw(series, series_len, pattern, pattern_len)",
        "float32",
        data.create_dtw_workload,
        50_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "forest.c",
        "forest(x, roots, roots_len, feature, value, left, right)",
        "float32",
        data.create_forest_workload,
        100_000,
    ),
    # Little can be gained on these two: they spend their time in libm and libc.
    KernelCase(
        SOURCE_DIRECTORY / "track_km.c",
        "track_km(lat, lat_len, lon)",
        "float64",
        data.create_track_km_workload,
        100_000,
    ),
    KernelCase(
        SOURCE_DIRECTORY / "bytes_served.c",
        "bytes_served(line, line_len)",
        "int64",
        data.create_bytes_served_workload,
        3_000_000,
    ),
]
CASES = {case.name: case for case in REFERENCE_CASES + WIDER_CASES}
