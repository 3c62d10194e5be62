"""The vectorizer: runs one record per SIMD lane, keeping each record's order of operations.

`frontend.c` lowers the kernel to `ir`, the `passes` transform it, and this package emits C on
vector types. `pipeline` drives all three, and is imported lazily because pycparser is slow to load.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from iodc_spark.model.combination import (
    COMPILER,
    INTEGER_BITS,
    LANES,
    MATH,
    NARROWING,
    TREES,
    get_compiler_family,
    get_max_lane_count,
)
from iodc_spark.model.kernel_spec import PYTHON_LANES_CAPACITY, PYTHON_LANES_FUNCTION
from iodc_spark.model.layout import Layout, Specialization
lazy from iodc_spark.codegen.simd.pipeline import translate_kernel
lazy from iodc_spark.codegen.trees.c_rewriter import rewrite_for_lanes

# The search parameters that the vectorizer adds, each with its default value first.
SEARCH_PARAMETERS = {LANES: ["off", "8", "16", "32", "64"], NARROWING: ["off", "on"]}
# Those that it adds for a Python function. A lanes form has a variant for each integer width.
PYTHON_SEARCH_PARAMETERS = {
    LANES: ["off", "8", "16", "32"],
    INTEGER_BITS: ["32", "64"],
    NARROWING: ["off"],  # its lists share arrays with values of any size
}


def vectorize_kernel(
    files: Sequence[str],
    layout: Layout,
    specialization: Specialization,
    choices: Mapping[str, str],
    is_python: bool = False,
) -> tuple[str, list[str]]:
    """Returns C that defines `iodc_simd_loop` for `emit_unit`, and the scalarization notes.

    `files` holds the preprocessed sources, with the main file first.
    """
    is_gcc = get_compiler_family(choices[COMPILER]) == "gcc"
    lane_count = min(int(choices[LANES]), get_max_lane_count(choices[COMPILER]))
    options = (PYTHON_LANES_CAPACITY, "iodc_lanes/python.h") if is_python else ()
    if is_python:
        layout = replace(
            layout, signature=replace(layout.signature, function=PYTHON_LANES_FUNCTION)
        )
    files, tables = rewrite_for_lanes(files) if TREES in choices else (files, "")
    arguments = files, layout, specialization, lane_count, is_gcc
    is_narrow = choices.get(NARROWING) == "on"
    text, notes = translate_kernel(*arguments, is_narrow, *options)
    return "#define IODC_INEXACT\n" * (MATH in choices) + tables + text, notes
