"""Runs a kernel in a plain C loop over the records, built by GCC without iodc_spark."""

import ctypes
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_COMPILE_TIMEOUT_SECONDS = 30
_C_TYPES = {"float32": "float", "float64": "double"}
_LOOP_TEMPLATE = """\
#include <stdint.h>
#include "{source}"

#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default"))) void run_all(int64_t rows, void **buffers) {{
    {declarations}
    for (int64_t r = 0; r < rows; r++) {statement};
#ifdef __AVX__
    /* Some flags make GCC omit vzeroupper, which would slow the variant that is timed next. */
    __asm__ volatile("vzeroupper");
#endif
}}
"""


class BufferSlice(NamedTuple):
    """An argument that is a range of a buffer. `start` and `stop` are valid C and Python."""

    buffer: str
    start: str
    stop: str


class RecordLoop:
    """A case's call for record `r`, and the NumPy arrays and scalars that the call refers to."""

    def __init__(self, case, table):
        self.case, self.row_count = case, len(table)
        self.inputs, expressions = {}, {}
        for name, value in case.generate_constants().items():
            if isinstance(value, str):
                value = np.frombuffer(value.encode(), np.uint8)
            self.inputs |= {name: value, f"{name}_len": np.size(value)}
        for name in table.column_names:
            column = table[name].chunk(0)
            if pa.types.is_primitive(column.type):
                self.inputs[name], expressions[name] = column.to_numpy(), f"{name}[r]"
                continue
            self.inputs[name] = flatten_array(column)
            self.inputs[f"{name}_offsets"] = np.frombuffer(column.buffers()[1], np.int32)
            expressions[name] = buffer_slice = BufferSlice(
                name, f"{name}_offsets[r]", f"{name}_offsets[r + 1]"
            )
            expressions[f"{name}_len"] = f"{buffer_slice.stop} - {buffer_slice.start}"
        for name in case.output:
            size = case.output_size
            expressions[name] = (
                "out" if case.is_reduce else BufferSlice("out", f"r * {size}", f"(r + 1) * {size}")
            )
        self._arguments = [expressions.get(name, name) for name in case.argument_names]

    def format_statement(self, format_slice):
        """Returns the loop's body. `format_slice` prints a `BufferSlice` in the target language."""
        arguments = (
            format_slice(argument) if isinstance(argument, BufferSlice) else argument
            for argument in self._arguments
        )
        call = f"{self.case.function_name}({', '.join(arguments)})"
        return call if self.case.output else f"out[r] = {call}"

    def allocate_output(self):
        result_count = 1 if self.case.is_reduce else self.row_count
        return np.zeros(result_count * self.case.output_size, self.case.result_dtype)


def flatten_array(array):
    """Returns all the numbers or bytes of an Arrow array as one NumPy array."""
    if pa.types.is_primitive(array.type):
        return array.to_numpy()
    if pa.types.is_string(array.type) or pa.types.is_binary(array.type):
        _, offsets, values = array.buffers()
        return np.frombuffer(values, np.uint8, np.frombuffer(offsets, np.int32)[len(array)])
    return array.flatten().to_numpy()


def build_library(loop, flags, directory, sources=(), timeout=_COMPILE_TIMEOUT_SECONDS):
    """Compiles `loop` and `sources` with `flags`. Returns a new library under `directory`."""
    declarations = []
    for index, (name, value) in enumerate((loop.inputs | {"out": loop.allocate_output()}).items()):
        dtype = np.asarray(value).dtype.name
        c_type = _C_TYPES.get(dtype, f"{dtype}_t")
        declarations.append(
            f"{c_type} *{name} = buffers[{index}];"
            if np.ndim(value)
            else f"{c_type} {name} = *({c_type} *)buffers[{index}];"
        )
    build_directory = Path(tempfile.mkdtemp(dir=directory))
    (build_directory / "loop.c").write_text(
        _LOOP_TEMPLATE.format(
            source=loop.case.source,
            declarations="\n    ".join(declarations),
            statement=loop.format_statement(
                lambda buffer_slice: f"{buffer_slice.buffer} + {buffer_slice.start}"
            ),
        )
    )
    # Hidden symbols can be inlined, as in a program. `flags` are not passed to the linker, where
    # some would enable flush-to-zero for this whole process.
    compiler = "g++" if loop.case.source.suffix == ".cpp" else "gcc"
    if compiler == "g++":
        flags = [*flags, "-fpermissive"]  # the loop relies on C's pointer conversions
    objects = [f"{Path(source).stem}.o" for source in ("loop.c", *sources)]
    for arguments in (
        [*flags, "-fPIC", "-fvisibility=hidden", "-c", "loop.c", *sources],
        ["-shared", "-Wl,-Bsymbolic", *objects, "-lm", "-o", "loop.so"],
    ):
        subprocess.run(
            [compiler, *arguments],
            cwd=build_directory,
            check=True,
            capture_output=True,
            timeout=timeout,
        )
    return build_directory / "loop.so"


def create_runner(loop, library_path):
    """Returns a function that runs the library on every record and returns the output."""
    run_all = ctypes.CDLL(str(library_path)).run_all
    inputs = [np.asarray(value) for value in loop.inputs.values()]

    def run_records():
        out = loop.allocate_output()
        addresses = [array.ctypes.data for array in (*inputs, out)]
        run_all(ctypes.c_int64(loop.row_count), (ctypes.c_void_p * len(addresses))(*addresses))
        return out

    return run_records
