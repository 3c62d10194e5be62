"""The picklable description of a bound kernel that the driver sends to tasks."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from iodc_spark.model.combination import compute_digest
from iodc_spark.model.layout import DTYPES, Form, Layout, Parameter

Array = NDArray[Any]
CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
# The only unit of a translated Python function, which also defines `iodc_scalar_loop`, and the file
# with the form of that function that the vectorizer can read, if it has one.
PYTHON_UNIT, PYTHON_LANES_FILE = "iodc_python_function.c", "iodc_python_lanes.c"
PYTHON_LANES_FUNCTION = "iodc_lanes_form"
PYTHON_LANES_CAPACITY = 1024  # the number of elements in one of its lists or strings


class Buffers(NamedTuple):
    """The data for one slot of a call frame."""

    values: Array
    offsets: Array | None = None
    bounds: Array | None = None
    length: int = 0


def allocate_aligned_zeros(count: int, dtype: Any) -> Array:
    """Returns zeros aligned to a cache line, because vector accesses that span two are slow."""
    size = count * np.dtype(dtype).itemsize
    block = np.zeros(size + 64, np.uint8)
    start = -block.ctypes.data % 64
    zeros: Array = block[start : start + size].view(dtype)
    return zeros


def get_element_bytes(parameter: Parameter) -> int:
    """Returns the size of one element of `parameter`, without padding."""
    if parts := parameter.members or (parameter.item and (parameter.item,)):
        return sum(8 if p.pointer else (p.extent or 1) * get_element_bytes(p) for p in parts)
    return np.dtype(DTYPES.get(parameter.element, "V16")).itemsize


@dataclass(frozen=True)
class OpenMPInfo:
    """Properties of a source that has OpenMP directives."""

    order_matters: bool  # the number of threads, or their timing, may change a result
    has_runtime_schedule: bool


@dataclass(frozen=True)
class CSource:
    """A kernel's source files and compile options. The log stores these fields by name."""

    files: dict[str, bytes]  # by relative path
    units: tuple[str, ...]  # translation units; the first defines the kernel
    include_dirs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    defines: dict[str, str] = field(default_factory=dict)
    tunables: dict[str, list[str]] = field(default_factory=dict)
    tunings: list[dict[str, str]] | None = None  # the permitted assignments of the tunables
    tolerance: tuple[float, float] | None = None  # relative, absolute
    imports: frozenset[str] = frozenset()  # external symbols reachable from the kernel
    has_statics: bool = False  # whether it has writable static variables
    merges: dict[str, str] = field(default_factory=dict)  # usable merge functions, with types
    functions: int = 0  # the number defined in `files` and reachable from the kernel
    openmp: OpenMPInfo | None = None
    divides_by_variable: bool = True  # whether a signed integer division has a variable divisor
    read_only_parameters: frozenset[str] = frozenset()  # pointers proved never to be written to

    @property
    def is_cxx(self) -> bool:
        return self.units[0].endswith(CXX_SUFFIXES)

    @property
    def is_python(self) -> bool:
        return self.units == (PYTHON_UNIT,)

    @property
    def has_lanes_form(self) -> bool:
        return not self.is_python and not self.is_cxx

    @property
    def is_nullable(self) -> bool:
        return "iodc_null" in self.imports

    @property
    def calls_allocate(self) -> bool:
        return "iodc_allocate" in self.imports

    @cached_property
    def id(self) -> str:
        files = {name: hashlib.sha256(text).hexdigest() for name, text in self.files.items()}
        options = self.units, self.include_dirs, self.libraries, self.defines
        return compute_digest(files, options, self.tunables, self.tunings, self.tolerance)


class LanesFormGenerator(Protocol):
    """Generates the C that the vectorizer reads in place of a Python function's scalar C."""

    @property
    def key(self) -> str: ...

    def emit_source(self, bit_count: int) -> str: ...


@dataclass(frozen=True)
class PythonSource(CSource):
    """The translation of a Python function."""

    lanes_form: LanesFormGenerator | None = field(default=None, compare=False)

    @property
    def has_lanes_form(self) -> bool:
        return self.lanes_form is not None

    @cached_property
    def id(self) -> str:
        return compute_digest(super().id, self.lanes_form and self.lanes_form.key)


@dataclass(frozen=True)
class KernelSpec:
    """A kernel with its constants, outputs and state bound."""

    source: CSource
    layout: Layout
    # By slot name: a constant's data, a state's initial values, or a fixed output's length.
    # The constant slots that are missing here get their data from each batch.
    bound: dict[str, Buffers]
    binding_id: str  # unique to each call of `bind`
    expected_records: int = 0
    assigned_key: str = ""  # of a Python function, whose C depends on this package's version
    result_type: Any = None  # the Arrow type that `returns=` names

    @property
    def name(self) -> str:
        return self.layout.signature.function

    @cached_property
    def key(self) -> str:
        """The log's `kernel_key`: a hash of the source and of each constant's size class."""
        if self.assigned_key:
            return self.assigned_key
        shapes = [
            (slot.name, slot.role.value, slot.merge, self._get_size_class(slot.name, slot.form))
            for slot in self.layout.slots
        ]
        if self.layout.declared.has_adapter:  # it has each `iodc.Out(n)` compiled in
            extents = [slot.parameter.extent for slot in self.layout.declared.slots]
            return compute_digest(self.source.id, self.name, shapes, extents)
        return compute_digest(self.source.id, self.name, shapes)

    def _get_size_class(self, name: str, form: Form) -> int:
        """Returns a number that is equal for array lengths within a factor of about four."""
        buffers = self.bound.get(name)
        is_array = form is not Form.SCALAR
        return (buffers.length.bit_length() + 1) // 2 if buffers and is_array else 0
