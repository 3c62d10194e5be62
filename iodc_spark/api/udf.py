"""`iodc.udf`: a Python function as a `Kernel`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, overload

import pyarrow as pa

from iodc_spark.api import udf_binding
from iodc_spark.api.binding import Out, State
from iodc_spark.api.kernel import Kernel, read_active_conf
from iodc_spark.api.validation import PathLike
from iodc_spark.driver import kernel_tuning, local
from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.settings import read_settings
from iodc_spark.worker.udf.compilation import find_unsupported_reason
from iodc_spark.worker.udf.interpreter import Conversions
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.tracebacks import TracebackTrimmer
lazy from iodc_spark.codegen.frontend.python.function_key import compute_function_key
lazy from iodc_spark.spark import conversions, ddl
lazy from iodc_spark.spark.data_source import Column, ColumnOrName


@overload
def udf(f: Callable[..., Any], returnType: Any = "string") -> PythonKernel: ...
@overload
def udf(
    f: Any = None,
    returnType: Any = "string",
) -> Callable[[Callable[..., Any]], PythonKernel]: ...
def udf(f: Any = None, returnType: Any = "string") -> Any:
    """Returns a Python function of one row as a `Kernel`, which compiles it to native code.

    The arguments are those of `pyspark.sql.functions.udf`, so it is also a decorator, as
    `@iodc.udf` or `@iodc.udf("int")`. The results are those of Spark's Arrow-optimized UDF: a null
    is passed as None, and a struct as a `Row`. A row, or a whole function, that cannot run natively
    runs in the interpreter. The log stores the function's source.

    Args:
        f: any callable. Its parameters need no annotations, since the columns give their types.
        returnType: a `DataType` or a DDL string, which needs no Spark session. A reduce has none.

    Returns:
        A kernel with no parameter bound; or without a callable `f`, a decorator that returns one.

    Raises:
        KernelError: `f` is not callable, or `returnType` is not a type that Arrow can hold.
    """
    if f is None or ddl.is_type(f):
        return partial(udf, returnType=returnType if f is None else f)
    if not callable(f):
        raise KernelError(f"iodc.udf takes a callable, not {type(f).__name__}.")
    if hasattr(f, "evalType") and hasattr(f, "func"):
        raise KernelError("iodc.udf takes a plain function. Pass the PySpark UDF's `func`.")
    kernel = PythonKernel(f, ddl.parse_return_type(returnType))
    conversions.get_result_field(kernel.name, kernel.return_type)
    return kernel


@dataclass(frozen=True, eq=False, repr=False)
class PythonKernel(Kernel):
    """A Python function of one row, with its bound parameters. Create one with `iodc.udf`.

    Attributes:
        function: the callable itself.
        return_type: Spark's `DataType` of its results.
    """

    function: Callable[..., Any]
    return_type: Any
    _bindings: Mapping[str, Any] = field(default_factory=dict)
    _is_deterministic: bool = True

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    @cached_property
    def spec(self) -> UdfSpec:
        """The form that is sent to tasks."""
        states = {name: each for name, each in self._bindings.items() if isinstance(each, State)}
        slots = {
            name: udf_binding.bind_state(self.name, name, state) for name, state in states.items()
        }
        shapes = [(slot.name, slot.element, slot.merge) for slot, _ in slots.values()]
        result_type = "" if states else self.return_type.json()
        function_key = compute_function_key(self.function)
        return UdfSpec(
            self.name,
            self.function,
            compute_digest(self.name, function_key, result_type, sorted(self._bindings), shapes),
            self.return_type,
            {name: value for name, value in self._bindings.items() if name not in states},
            slots,
            {name: state.merge for name, state in states.items() if callable(state.merge)},
            udf_binding.list_positional_names(self.function) if self._bindings else (),
            expected_records=self._expected_records,
            is_deterministic=self._is_deterministic,
        )

    def bind(self, /, **values: Any) -> Self:
        """Returns a new kernel that passes `values` to the function by name.

        The parameters that remain unbound take columns, in order.

        Args:
            **values: by parameter name, any Python value, or an `iodc.State`. A value is not
                copied, and a state is passed as a NumPy array.

        Raises:
            KernelError: the function has no such parameter, or a state is invalid.
        """
        for name, value in values.items():
            udf_binding.check_parameter(self.name, self.function, name)
            if isinstance(value, Out):
                raise KernelError(
                    f"kernel {self.name}: `{name}` cannot be an iodc.Out. Return the result."
                )
            if isinstance(value, State):
                udf_binding.bind_state(self.name, name, value)
        return replace(self, _bindings={**self._bindings, **values})

    def asNondeterministic(self) -> Self:
        """Returns a new kernel whose calls Spark neither repeats nor eliminates."""
        return replace(self, _is_deterministic=False)

    def __call__(self, /, *columns: ColumnOrName, **keyword_columns: ColumnOrName) -> Column:
        """Applies the function as a UDF in the active Spark session, and returns the results.

        A function with an `iodc.State` is an aggregate, for `agg` or for `over` with a window.

        Args:
            *columns: a name or a `Column` for the unbound parameters, in order.
            **keyword_columns: the same, by parameter name.

        Raises:
            ColumnError: the columns do not match the parameters.
        """
        return self._create_column([*columns, *keyword_columns.values()], tuple(keyword_columns))

    def capture(self, data: Any, *columns: Any, path: PathLike) -> None:
        """Raises `KernelError`, since only a C kernel can be written as a codelet."""
        raise KernelError(
            f"kernel {self.name} is a Python function, and a codelet holds only a C kernel."
            " To tune it on a sample, use `tune`."
        )

    def __repr__(self) -> str:
        spec, code = self.spec, getattr(self.function, "__code__", None)
        location = f" in {code.co_filename}:{code.co_firstlineno}" if code else ""
        lines = [f"<Kernel {spec.format_signature()}{location}"]
        if self._bindings:
            roles = {
                name: "state" if name in spec.states else "constant" for name in self._bindings
            }
            lines.append(", ".join(f"{name}: {role}" for name, role in roles.items()))
        if not (summaries := self.results()) and (reason := find_unsupported_reason(spec)):
            lines.append(str(reason))
        return "\n  ".join([*lines, *map(str, summaries)]) + ">"

    @property
    def _is_reduction(self) -> bool:
        return bool(self.spec.states)

    def _get_spec(self, column_count: int, keywords: tuple[str, ...] = ()) -> UdfSpec:
        spec = self.spec
        keywords = spec.find_keywords(column_count) + keywords
        positional_count = column_count - len(spec.find_keywords(column_count))
        udf_binding.check_call(spec, positional_count, keywords)
        return replace(spec, keywords=keywords, positional_names=())

    def _run_table(self, table: pa.Table, names: Sequence[str]) -> Any:
        conf = read_active_conf()
        spec, table, table_conversions = self._prepare_table(table, conf)
        with TracebackTrimmer():
            return local.run_udf(spec, table_conversions, read_settings(conf), table)

    def _tune_tables(
        self, tables: Sequence[pa.Table], names: Sequence[str], *options: Any
    ) -> kernel_tuning.KernelTuningResult | None:
        conf = read_active_conf()
        spec, first_table, table_conversions = self._prepare_table(tables[0], conf)
        tables = [self._prepare_table(table, conf)[1] for table in tables]
        if any(table.schema.types != first_table.schema.types for table in tables):
            raise ColumnError(f"kernel {self.name}: the tables' columns must have the same types.")
        settings = read_settings(conf)
        return kernel_tuning.tune_udf(spec, table_conversions, settings, tables, *options)

    def _check_columns(self, names: Sequence[str], types: Sequence[pa.DataType] | None) -> None:
        if not names:
            raise ColumnError(f"kernel {self.name} needs at least one column.")

    @cached_property
    def _prepared_calls(self) -> dict[Hashable, tuple[UdfSpec, list[pa.DataType], Conversions]]:
        """What `_prepare_table` has derived, by the types of the columns and Spark's settings."""
        return {}

    def _prepare_table(
        self, table: pa.Table, conf: Mapping[str, str]
    ) -> tuple[UdfSpec, pa.Table, Conversions]:
        """Returns the spec and the conversions for `table`, and the table as Spark sends it."""
        types = table.schema.types
        key = *types, *conf.items()
        if key not in self._prepared_calls:
            spec = self._get_spec(len(types))
            cast_types = [conversions.get_spark_equivalent(each) for each in types]
            prepared = spec, cast_types, conversions.create_conversions(spec, cast_types, conf)
            self._prepared_calls[key] = prepared
        spec, cast_types, table_conversions = self._prepared_calls[key]
        if cast_types != types:
            try:
                table = table.cast(pa.schema(zip(table.column_names, cast_types, strict=True)))
            except pa.ArrowException as error:
                raise ColumnError(
                    f"kernel {self.name}: a column does not fit the nearest SQL type: {error}"
                ) from None
        return spec, table, table_conversions
