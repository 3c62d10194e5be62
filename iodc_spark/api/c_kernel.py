"""`iodc.kernel`: a C or C++ function as a `Kernel`."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from iodc_spark.api import c_layout, validation
from iodc_spark.api.kernel import Kernel, read_current_settings
from iodc_spark.api.validation import PathLike, to_path_list
from iodc_spark.driver import kernel_tuning, local
from iodc_spark.model.kernel_spec import CSource, KernelSpec
from iodc_spark.model.layout import Role, Signature
from iodc_spark.worker.arrow import inputs
from iodc_spark.worker.arrow.outputs import get_result_type
lazy from iodc_spark.driver import codelet
lazy from iodc_spark.spark.result_types import parse_result_type
lazy from iodc_spark.spark.sampling import sample_table


def kernel(
    path: PathLike | None = None,
    function: str = "",
    *,
    source: str | None = None,
    returns: Any = None,
    language: str | None = None,
    sources: Iterable[PathLike] = (),
    include_dirs: Iterable[PathLike] = (),
    libraries: Iterable[PathLike] = (),
    defines: Mapping[str, object] | None = None,
    tunables: Mapping[str, Sequence[object]] | None = None,
    constraints: Callable[..., object] | Sequence[Callable[..., object]] = (),
    tolerance: float | tuple[float, float] | None = None,
) -> CKernel:
    """Compiles a C or C++ function that processes one record, and returns it as a `Kernel`.

    Compilation happens during this call. The source files and their non-system headers are
    shipped with each job, so executors do not need a copy.

    Args:
        path: the C or C++ file that defines the function. Pass either `path` or `source`.
        function: the function's name, with its namespace in C++, such as `stats::median`.
        source: the source code, as text.
        returns: the result's Spark type, as a `DataType` or in DDL, such as `date` or
            `decimal(14,2)`. For several results it is a struct. By default it follows from the C
            type. A value that does not fit fails the job.
        language: `c` or `c++`, for `source`. By default it is detected from the text.
        sources: additional files to compile and link.
        include_dirs: directories to search for `#include`.
        libraries: system libraries to link, by name (`z`) or full path. The driver and every
            executor must have them.
        defines: macros to define, by name. They are written to the log with the source.
        tunables: macros whose value the tuner chooses, each with its candidate values. The first
            value is the baseline's. All values must give the same results.
        constraints: predicates that the values of the tunables must satisfy. Their parameters
            are named after tunables: `lambda TILE, UNROLL: TILE % UNROLL == 0`.
        tolerance: the relative error, or (relative, absolute), allowed in floating-point
            results. By default, every build must match the baseline bit for bit.

    Returns:
        A kernel with no parameter bound.

    Raises:
        CompileError: the compiler or the linker rejected the source.
        KernelError: an argument is invalid, or the function is missing or has an unsupported
            signature.
        ResourceError: the host has no compiler or no writable build directory.
    """
    tunables = tunables or {}
    result_type = None if returns is None else parse_result_type(function, returns)
    partial_source = CSource(
        files={},
        units=tuple(map(validation.resolve_source_file, to_path_list(sources))),
        include_dirs=tuple(map(validation.resolve_include_directory, to_path_list(include_dirs))),
        libraries=tuple(map(validation.validate_library, to_path_list(libraries))),
        defines={
            name: validation.format_macro_value(name, value)
            for name, value in (defines or {}).items()
        },
        tunings=validation.enumerate_tunable_assignments(
            tunables, [constraints] if callable(constraints) else constraints
        ),
        tunables={
            name: list(
                dict.fromkeys(validation.format_macro_value(name, value) for value in values)
            )
            for name, values in tunables.items()
        },
        tolerance=validation.parse_tolerance(tolerance),
    )
    return CKernel(
        *validation.define_kernel(
            read_current_settings(), path, function, source, language, partial_source
        ),
        result_type,
    )


@dataclass(frozen=True, eq=False, repr=False)
class CKernel(Kernel):
    """A C or C++ function of one record, with its bound parameters. Create one with `iodc.kernel`.

    Attributes:
        signature: the function's name, parameters and return type.
    """

    _source: CSource
    signature: Signature
    _result_type: pa.DataType | None = None
    _bindings: c_layout.ParameterBindings = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.signature.function

    @cached_property
    def spec(self) -> KernelSpec:
        """The form that is sent to tasks. Raises `KernelError` if the bindings are incomplete."""
        layout, buffers = c_layout.build_layout(self._source, self.signature, self._bindings)
        spec = KernelSpec(
            self._source,
            layout,
            buffers,
            uuid.uuid4().hex,
            self._expected_records,
            result_type=self._result_type,
        )
        if layout.declaration or self._result_type is not None:
            get_result_type(spec)  # raises if the results cannot have that type
        return spec

    def bind(self, /, **values: Any) -> Self:
        bindings = c_layout.bind_parameters(self._source, self.signature, self._bindings, values)
        return replace(self, _bindings=bindings)

    def capture(self, data: Any, *columns: Any, path: PathLike) -> None:
        if type(data).__module__.startswith(("pyspark.", "iodc_spark.spark.")):
            table, record_count = sample_table(self.spec, data, columns)
        else:
            table = self._select_columns(data, columns)
            record_count = len(table)
        captured = codelet.capture_codelet(self.spec, read_current_settings(), table, record_count)
        captured.write_file(Path(path))

    def __repr__(self) -> str:
        parameters = []
        for slot in c_layout.declare_slots(self.signature, self._bindings):
            name = slot.name
            buffers = self._bindings[name][1].get(name) if name in self._bindings else None
            size = f"[{buffers.length}]" if buffers and slot.parameter.pointer else ""
            parameters.append(
                f"{name}={buffers.values[0]}"
                if buffers and not size and slot.role is Role.CONSTANT
                else f"{name}: {slot.role.value}{size}"
            )
        lines = [f"<Kernel {self.signature} in {self._source.units[0]}", ", ".join(parameters)]
        if "spec" in vars(self):  # computing it would raise if the bindings are incomplete
            lines += map(str, self.results())
        return "\n  ".join(lines) + ">"

    @property
    def _is_reduction(self) -> bool:
        return self.spec.layout.is_reduction

    def _get_spec(self, column_count: int, keywords: tuple[str, ...] = ()) -> KernelSpec:
        return self.spec

    def _run_table(self, table: pa.Table, names: Sequence[str]) -> Any:
        return local.run_kernel(self.spec, read_current_settings(), table, names)

    def _tune_tables(
        self, tables: Sequence[pa.Table], names: Sequence[str], *options: Any
    ) -> kernel_tuning.KernelTuningResult | None:
        return kernel_tuning.tune_kernel(
            self.spec, read_current_settings(), tables, names, *options
        )

    def _check_columns(self, names: Sequence[str], types: Sequence[pa.DataType] | None) -> None:
        if types is None:
            inputs.check_column_count(self.spec.layout, names)
        else:
            inputs.check_column_types(self.spec.layout, names, types)
