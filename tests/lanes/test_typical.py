"""The IODC paper's kernels, and others that are typical of Spark jobs, run in lanes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from tests.lanes.compare import assert_matches_baseline, get_compiler_names, get_vectorizer_notes
from tests.support import JOBS

RNG = np.random.default_rng(0)
ROW_COUNT = 150


def draw_floats(count):
    return RNG.random(count, dtype=np.float32)


def draw_arrays(min_length, max_length, draw_array=draw_floats):
    return [draw_array(length) for length in RNG.integers(min_length, max_length + 1, ROW_COUNT)]


def draw_strings(max_length, letters="abcdE 12,"):
    return draw_arrays(0, max_length, lambda length: "".join(RNG.choice(list(letters), length)))


def draw_integers(count):
    return RNG.integers(0, 2**31, count)


X, Y, SEEDS, WORDS = (
    RNG.random(ROW_COUNT),
    RNG.random(ROW_COUNT),
    draw_integers(ROW_COUNT),
    draw_strings(40),
)
VECTORS = draw_arrays(16, 16)
FEATURES = np.where(np.arange(3 * 127) % 127 < 63, draw_integers(3 * 127) % 16, -1)

TYPICAL_SOURCE = Path(__file__).with_name("typical.c")
# By function name: the source file, the constants and outputs to bind, and the columns.
CASES = {
    "nearest": (JOBS / "kmeans.c", {"centres": draw_floats(160), "k": 10}, VECTORS),
    "lloyd_step": (
        JOBS / "kmeans.c",
        {"centres": draw_floats(160), "k": 10, "sums": iodc.State(160), "counts": iodc.State(10)},
        VECTORS,
    ),
    "knn": (
        JOBS / "knn.c",
        {"examples": draw_floats(640), "labels": draw_integers(40) % 8, "k": 5},
        VECTORS,
    ),
    "minhash": (
        JOBS / "minhash.c",
        {
            "a": draw_integers(8),
            "b": draw_integers(8),
            "hashes": 8,
            "prime": 2**31 - 1,
            "signature": iodc.Out(8),
        },
        draw_arrays(0, 30, draw_integers),
    ),
    "backpropagate": (
        JOBS / "ann.c",
        {"weights": draw_floats(152) - 0.5, "hidden": 8, "gradient": iodc.State(152)},
        VECTORS,
        draw_arrays(3, 3),
    ),
    "neh": (
        JOBS / "pfsp.c",
        {"times": draw_integers(40) % 99, "machines": 5},
        draw_arrays(8, 8, RNG.permutation),
    ),
    "in_polygon": (TYPICAL_SOURCE, {"corners": RNG.random(20)}, X, Y),
    "haversine": (TYPICAL_SOURCE, {"points": RNG.random(8)}, X, Y),
    "ray_cast": (TYPICAL_SOURCE, {"mesh": draw_floats(180)}, VECTORS),
    "edit_distance": (TYPICAL_SOURCE, {}, WORDS, draw_strings(20)),
    "jaro": (TYPICAL_SOURCE, {}, WORDS, draw_strings(30)),
    "align": (TYPICAL_SOURCE, {"gene": "ACGTTGCAAGCT"}, draw_strings(30, "ACGT")),
    "fnv": (TYPICAL_SOURCE, {}, WORDS),
    "murmur": (TYPICAL_SOURCE, {}, WORDS),
    "crc": (TYPICAL_SOURCE, {"table": draw_integers(256)}, WORDS),
    "sha1_block": (TYPICAL_SOURCE, {"digest": iodc.Out(5)}, draw_arrays(16, 16, draw_integers)),
    "random_walk": (TYPICAL_SOURCE, {"paths": 4}, SEEDS, X),
    "monte_carlo": (TYPICAL_SOURCE, {"paths": 20}, SEEDS, X),
    "binomial": (TYPICAL_SOURCE, {"steps": 20}, X, Y),
    "irr": (TYPICAL_SOURCE, {}, draw_arrays(0, 20, RNG.random)),
    "fir": (TYPICAL_SOURCE, {"taps": draw_floats(5), "y": iodc.Out(16)}, VECTORS),
    "goertzel": (TYPICAL_SOURCE, {"bins": 3}, draw_arrays(0, 40)),
    "dtw": (TYPICAL_SOURCE, {"shape": draw_floats(12)}, draw_arrays(0, 20)),
    "forest": (TYPICAL_SOURCE, {"feature": FEATURES, "threshold": draw_floats(3 * 127)}, VECTORS),
    "mlp": (TYPICAL_SOURCE, {"weights": draw_floats(17 * 4) - 0.5, "hidden": 4}, VECTORS),
    "sum_numbers": (TYPICAL_SOURCE, {}, WORDS),
    "count_words": (TYPICAL_SOURCE, {}, WORDS),
    "mandelbrot": (TYPICAL_SOURCE, {"limit": 100}, X, Y),
    "power_mod": (TYPICAL_SOURCE, {"modulus": 1_000_000_007}, SEEDS),
    "median": (TYPICAL_SOURCE, {}, draw_arrays(1, 40)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_the_baseline_and_scalarizes_only_libm_calls_and_state_updates(name):
    path, bindings, *columns = CASES[name]
    kernel = iodc.kernel(path, name).bind(**bindings)
    table = pa.table({f"column{index}": column for index, column in enumerate(columns)})
    choices = {
        "compiler": get_compiler_names()[0],
        "target": "native",
        "lanes": "32",
        "specialise": "on",
    }
    assert_matches_baseline(kernel, table, choices)
    expected = ("`sin`", "`cos`", "`asin`", "`exp`", "`expf`", "`log`", "the state")
    assert [
        note
        for note in get_vectorizer_notes(kernel)
        if not any(reason in note for reason in expected)
    ] == []
