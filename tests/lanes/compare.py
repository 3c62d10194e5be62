"""Compares the output of builds in lanes with the baseline's, bit for bit."""

import numpy as np
import pyarrow as pa
import pytest

from iodc_spark.codegen.simd.pipeline import translate_kernel
from iodc_spark.toolchain.compiler_options import create_search_space
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from tests.support import get_host, run_build

INSTRUCTION_SETS = ("native", "avx2", "generic")


def list_scalarization_notes(files, layout):
    """Returns "file:line: reason" for each part of the preprocessed kernel that stays scalar."""
    return translate_kernel(files, layout, {}, lane_count=8, is_gcc=False)[1]


def get_compiler_names():
    """Returns the name of the host's first compiler of each family."""
    names_by_family = {
        compiler.is_gcc: name for name, compiler in reversed(get_host().compilers.items())
    }
    return sorted(names_by_family.values())


def choose_build(rng, instruction_set):
    """Returns random choices for a build in lanes.

    GCC and high lane counts are slow to compile, so they are chosen less often.
    """
    lane_counts = {
        "native": [8, 16, 16, 16, 32, 64]
        if "avx512f" in get_host().cpu_features
        else [8] * 6 + [16, 64],
        "avx2": [8] * 6 + [16, 32],
        "generic": [8] * 9 + [16],
    }
    return {
        "compiler": rng.choice([*get_compiler_names(), *get_compiler_names()[:1]]),
        "level": rng.choice(["O1", "O3", "O3"]),
        "target": instruction_set,
        "lanes": str(rng.choice(lane_counts[instruction_set])),
        "specialise": rng.choice(["off", "on"]),
    }


def get_vectorizer_notes(kernel):
    """Returns the vectorizer's notes on the parts of `kernel` that do not run in lanes."""
    builder = KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)
    return list_scalarization_notes(
        builder.preprocess_units(get_host().baseline_compiler, {}, (), 60), kernel.spec.layout
    )


def _to_exact_values(result):
    """Returns `result` as strings, so that -0 differs from 0 and a NaN equals itself."""
    if isinstance(result, pa.Table):
        return {
            name: _to_exact_values(result[name].combine_chunks()) for name in result.column_names
        }
    return [repr(value) for value in result.to_pylist()]


def assert_matches_baseline(kernel, table, *builds, groups=None):
    """Asserts that each of `builds` gives the baseline's output on `table`.

    There is no fallback to the baseline, so a kernel that cannot be vectorized fails.
    """
    columns = table.column_names
    instruction_sets = create_search_space(
        get_host(), kernel.spec.source, kernel.spec.layout
    ).parameters["target"]
    if not (builds := [choices for choices in builds if choices["target"] in instruction_sets]):
        pytest.skip("this host has no such target")
    if groups is not None:
        is_valid = np.all([column.is_valid() for column in table.columns], axis=0)
        groups = groups[is_valid]
    expected = _to_exact_values(run_build(kernel, table, columns, {}, groups))
    for choices in builds:
        assert _to_exact_values(run_build(kernel, table, columns, choices, groups)) == expected, (
            choices
        )
