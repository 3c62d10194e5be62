"""Synthetic inputs for the kernels.

Each `create_*_workload` function draws a kernel's constants from `rng`, and returns them with a
function that draws records.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LETTERS = np.frombuffer(b"etaoinshrdlcumwfgypbvkjxqz", np.uint8)  # most frequent first


class KernelWorkload(NamedTuple):
    """A kernel's constants, and a function from a generator and a row count to its columns."""

    constants: dict
    generate_records: Callable[[np.random.Generator, int], dict]


def compute_offsets(lengths):
    """Returns the Arrow offsets of records with these `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def compute_element_indices(lengths):
    """Returns each element's index within its record."""
    return np.arange(lengths.sum()) - np.repeat(compute_offsets(lengths)[:-1], lengths)


def to_list_array(lengths, values):
    return pa.ListArray.from_arrays(compute_offsets(lengths), values)


def matrix_to_list_array(values):
    return to_list_array(np.full(len(values), values.shape[1]), values.ravel())


def to_string_array(lengths, values, arrow_type=None):
    buffers = [None, pa.py_buffer(compute_offsets(lengths)), pa.py_buffer(values)]
    return pa.Array.from_buffers(arrow_type or pa.string(), len(lengths), buffers)


def draw_skewed_lengths(rng, row_count, median_length, min_length, max_length):
    """Returns log-normal lengths: many short records and a few long ones."""
    return (
        rng.lognormal(np.log(median_length), 0.5, row_count)
        .clip(min_length, max_length)
        .astype(np.int64)
    )


def draw_zipf_indices(rng, choice_count, size):
    """Returns `size` indices below `choice_count`, with a Zipf distribution."""
    weights = 1 / np.arange(2, choice_count + 2)
    return rng.choice(choice_count, size, p=weights / weights.sum())


def generate_vocabulary(rng, word_count):
    return [
        LETTERS[draw_zipf_indices(rng, 26, length)].tobytes().decode()
        for length in draw_skewed_lengths(rng, word_count, 7, 2, 18)
    ]


def create_vector_generator(width):
    """Returns a record generator for a column `x` of `width` uniformly distributed floats."""
    return lambda rng, row_count: {
        "x": matrix_to_list_array(rng.random((row_count, width), np.float32))
    }


def create_minhash_workload(rng):
    def generate_records(rng, row_count):
        lengths = rng.integers(20, 181, row_count)
        return {"items": to_list_array(lengths, rng.integers(0, 10**6, lengths.sum(), np.int32))}

    prime = 2147483647
    a, b = rng.integers(1, prime, (2, 64), np.uint32)
    return KernelWorkload({"a": a, "b": b, "hashes": 64, "prime": prime}, generate_records)


def create_kmeans_workload(rng):
    return KernelWorkload(
        {"centres": rng.random(256 * 32, np.float32), "k": 256}, create_vector_generator(32)
    )


def create_knn_workload(rng):
    examples, labels = rng.random(2048 * 16, np.float32), rng.integers(0, 8, 2048, np.int32)
    return KernelWorkload(
        {"examples": examples, "labels": labels, "k": 5}, create_vector_generator(16)
    )


def create_ann_workload(rng):
    def generate_records(rng, row_count):
        targets = np.eye(8, dtype=np.float32)[rng.integers(0, 8, row_count)]
        return create_vector_generator(64)(rng, row_count) | {
            "target": matrix_to_list_array(targets)
        }

    weights = rng.normal(0, 0.125, 64 * (64 + 8)).astype(np.float32)
    return KernelWorkload({"weights": weights, "hidden": 64}, generate_records)


def create_pfsp_workload(rng):
    def generate_records(rng, row_count):
        jobs = np.tile(np.arange(20, dtype=np.int32), (row_count, 1))
        return {"order": matrix_to_list_array(rng.permuted(jobs, axis=1))}

    return KernelWorkload(
        {"times": rng.integers(1, 100, 20 * 10, np.int32), "machines": 10}, generate_records
    )


def create_zone_workload(rng):
    """Returns points clustered at the center of a grid of 64 polygons of 12 to 60 vertices."""

    def generate_records(rng, row_count):
        return {
            "lon": rng.normal(-73.96, 0.02, row_count),
            "lat": rng.normal(40.74, 0.02, row_count),
        }

    vertex_counts = rng.integers(12, 61, 64)
    cell = np.repeat(rng.permutation(64), vertex_counts)
    angle = (
        2 * np.pi * compute_element_indices(vertex_counts) / np.repeat(vertex_counts, vertex_counts)
    )
    radius = rng.uniform(0.005, 0.007, vertex_counts.sum())
    xs = -73.995 + 0.01 * (cell % 8) + radius * np.cos(angle)
    ys = 40.705 + 0.01 * (cell // 8) + radius * np.sin(angle)
    return KernelWorkload(
        {"xs": xs, "ys": ys, "starts": compute_offsets(vertex_counts), "polygons": 64},
        generate_records,
    )


def create_track_km_workload(rng):
    """Returns noisy, straight GPS tracks of about 60 points."""

    def generate_records(rng, row_count):
        lengths = draw_skewed_lengths(rng, row_count, 60, 2, 400)

        def generate_coordinates(low, high):
            start, heading = rng.uniform(low, high, row_count), rng.normal(0, 1e-3, row_count)
            path = np.repeat(start, lengths) + np.repeat(
                heading, lengths
            ) * compute_element_indices(lengths)
            return to_list_array(lengths, path + rng.normal(0, 2e-4, len(path)))

        return {"lat": generate_coordinates(30, 55), "lon": generate_coordinates(-10, 25)}

    return KernelWorkload({}, generate_records)


def create_closest_word_workload(rng):
    """Returns words of a 500-entry dictionary, with about one letter in seven mistyped."""
    words = generate_vocabulary(rng, 500)

    def generate_records(rng, row_count):
        chosen_words = [words[index] for index in draw_zipf_indices(rng, len(words), row_count)]
        letters = np.frombuffer("".join(chosen_words).encode(), np.uint8)
        mistyped = np.where(
            rng.random(len(letters)) < 0.15, rng.choice(LETTERS, len(letters)), letters
        )
        return {"word": to_string_array(list(map(len, chosen_words)), mistyped)}

    starts = compute_offsets(list(map(len, words)))
    return KernelWorkload(
        {"letters": "".join(words), "starts": starts, "words": len(words)}, generate_records
    )


def create_align_workload(rng):
    """Returns DNA reads of 50 to 150 bases from a 300-base reference, with 5% noise."""
    bases = np.frombuffer(b"ACGT", np.uint8)
    reference = rng.choice(bases, 300)

    def generate_records(rng, row_count):
        lengths = rng.integers(50, 151, row_count)
        original = reference[
            np.repeat(rng.integers(0, 150, row_count), lengths) + compute_element_indices(lengths)
        ]
        read = np.where(
            rng.random(len(original)) < 0.05, rng.choice(bases, len(original)), original
        )
        return {"read": to_string_array(lengths, read)}

    scores = {"match": 2, "mismatch": -3, "gap": -4}
    return KernelWorkload({"reference": reference.tobytes().decode(), **scores}, generate_records)


def create_sha256_workload(rng):
    """Returns messages of about 200 bytes."""

    def generate_records(rng, row_count):
        lengths = draw_skewed_lengths(rng, row_count, 200, 16, 2000)
        return {"message": to_string_array(lengths, rng.bytes(lengths.sum()), pa.binary())}

    return KernelWorkload({}, generate_records)


def create_simhash_workload(rng):
    """Returns texts of about 30 words."""
    words = pa.array(generate_vocabulary(rng, 2000))

    def generate_records(rng, row_count):
        lengths = draw_skewed_lengths(rng, row_count, 30, 3, 200)
        posts = to_list_array(
            lengths, words.take(draw_zipf_indices(rng, len(words), lengths.sum()))
        )
        return {"text": pc.binary_join(posts, " ")}

    return KernelWorkload({"shingle": 5}, generate_records)


def create_american_put_workload(rng):
    def generate_records(rng, row_count):
        spot = rng.lognormal(4, 0.6, row_count)
        return {
            "spot": spot,
            "strike": spot * rng.uniform(0.7, 1.3, row_count),
            "years": rng.uniform(0.05, 2, row_count),
            "volatility": rng.uniform(0.1, 0.6, row_count),
        }

    return KernelWorkload({"rate": 0.04, "steps": 128}, generate_records)


def create_irr_workload(rng):
    """Returns the cash flows of loans: the principal, then monthly payments, of which 2% are 0."""

    def generate_records(rng, row_count):
        months = rng.choice([12, 24, 36, 48, 60, 84, 120], row_count)
        principal, rate = rng.lognormal(9.5, 0.7, row_count), rng.uniform(0.003, 0.02, row_count)
        flows = np.repeat(principal * rate / (1 - (1 + rate) ** -months), months + 1)
        flows[rng.random(len(flows)) < 0.02] = 0
        flows[compute_offsets(months + 1)[:-1]] = -principal
        return {"flows": to_list_array(months + 1, flows)}

    return KernelWorkload({"guess": 0.005, "max_iterations": 50}, generate_records)


def create_band_power_workload(rng):
    """Returns frames of 400 samples, each a tone in noise, and 16 frequencies to measure."""

    def generate_records(rng, row_count):
        phase = rng.uniform(0.1, 3, (row_count, 1)).astype("f4") * np.arange(400, dtype="f4")
        return {
            "samples": matrix_to_list_array(
                np.sin(phase) + 0.3 * rng.standard_normal(phase.shape, "f4")
            )
        }

    coefficients = 2 * np.cos(2 * np.pi * np.geomspace(100, 3500, 16) / 8000)
    return KernelWorkload({"coefficients": coefficients.astype(np.float32)}, generate_records)


def create_dtw_workload(rng):
    """Returns a pattern of 100 samples, and noisy copies resampled to 60 to 140 samples."""

    def evaluate_gesture(time):
        return np.sin(2 * np.pi * time) + 0.5 * np.sin(7 * np.pi * time)

    def generate_records(rng, row_count):
        lengths = rng.integers(60, 141, row_count)
        clean = evaluate_gesture(compute_element_indices(lengths) / np.repeat(lengths, lengths))
        return {"series": to_list_array(lengths, rng.normal(clean, 0.2).astype(np.float32))}

    return KernelWorkload(
        {"pattern": evaluate_gesture(np.arange(100) / 100).astype(np.float32)}, generate_records
    )


def create_forest_workload(rng):
    """Returns 100 unbalanced trees of depth at most 8, and vectors of 30 features."""
    nodes = []

    def add_subtree(depth):
        index = len(nodes)
        nodes.append((-1, rng.normal(0, 0.1), 0, 0))
        if depth < 3 or (depth < 8 and rng.random() < 0.75):
            nodes[index] = (
                rng.integers(30),
                rng.normal(0, 0.8),
                add_subtree(depth + 1),
                add_subtree(depth + 1),
            )
        return index

    def generate_records(rng, row_count):
        return {"x": matrix_to_list_array(rng.standard_normal((row_count, 30), np.float32))}

    roots = np.array([add_subtree(0) for _ in range(100)], np.int32)
    arrays = np.array(nodes, "i4, f4, i4, i4")
    names = zip(["feature", "value", "left", "right"], arrays.dtype.names, strict=True)
    return KernelWorkload(
        {"roots": roots} | {name: arrays[field].copy() for name, field in names}, generate_records
    )


def create_bytes_served_workload(rng):
    """Returns lines of a web server's access log."""
    words = generate_vocabulary(rng, 200)
    hosts = pa.array([f"10.{a}.{b}.{c}" for a, b, c in rng.integers(0, 256, (1000, 3))])
    times = pa.array([f"- - [12/Mar/2024:10:{s // 60:02}:{s % 60:02} +0000]" for s in range(3600)])
    paths = ["/".join(rng.choice(words, depth)) for depth in rng.integers(1, 5, 1000)]
    requests = pa.array([f'"GET /{path} HTTP/1.1"' for path in paths])
    statuses = pa.array(["200"] * 16 + ["206", "304", "404", "500"])

    def generate_records(rng, row_count):
        fields = [
            column.take(rng.integers(0, len(column), row_count))
            for column in (hosts, times, requests, statuses)
        ]
        sizes = pa.array(rng.lognormal(8, 2, row_count).astype(np.int64)).cast(pa.string())
        return {"line": pc.binary_join_element_wise(*fields, sizes, " ")}

    return KernelWorkload({}, generate_records)
