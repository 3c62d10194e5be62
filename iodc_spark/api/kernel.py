"""The `Kernel` class: the forms in which a C function or a Python function can be applied."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import pyarrow as pa
lazy from rich.console import Console
lazy from rich.progress import Progress

from iodc_spark.api.validation import PathLike
from iodc_spark.driver import kernel_tuning
from iodc_spark.driver.tuning_run import RunSummary, get_runs
from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.settings import Settings, read_settings
from iodc_spark.tuning.offline.evaluation import MAX_DATASETS, parse_criterion
from iodc_spark.worker.udf.spec import UdfSpec
lazy from iodc_spark.spark import aggregate, operators, sql_aggregate, udf
lazy from iodc_spark.spark.data_source import (
    Column,
    ColumnOrName,
    DataFrame,
    SparkData,
    SparkSession,
)
lazy from iodc_spark.spark.session_conf import get_active_conf


def read_active_conf() -> dict[str, str]:
    """Returns the settings of the active Spark session that affect a kernel, if there is one."""
    return get_active_conf() if "pyspark" in sys.modules else {}


def read_current_settings() -> Settings:
    """Returns the environment's settings, overridden by those of the active Spark session."""
    return read_settings(read_active_conf())


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(ABC):
    """A function of one record, with its bound parameters.

    Create one with `iodc.kernel` for C or C++, or with `iodc.udf` for Python. Where a method says
    that a null input gives a null or is skipped, a Python function is called with None instead.

    A kernel is immutable: `bind` and `expect` return a new one. Use it in Spark by calling it on
    columns, or with `register`, `map` and `reduce`. Use it without Spark with `run` and `tune`.
    """

    _expected_records: int = field(default=0, kw_only=True)

    @property
    @abstractmethod
    def name(self) -> str:
        """The function's name, which is also the default name of the result column of `map`."""

    @property
    @abstractmethod
    def spec(self) -> KernelSpec | UdfSpec:
        """The form that is sent to tasks."""

    @abstractmethod
    def bind(self, /, **values: Any) -> Self:
        """Returns a new kernel with constants fixed and results declared.

        The parameters that remain unbound take columns, in order.

        Args:
            **values: by parameter name, a constant (a number, date, datetime, string, bytes,
                list or NumPy array), an `iodc.Out` or an `iodc.State`. Arrays are copied. Binding
                a parameter again replaces its value.

        Raises:
            KernelError: a name is not a parameter, or a value does not fit its parameter's type.
        """

    def expect(self, records: int) -> Self:
        """Returns a new kernel that knows the size of the whole application's workload.

        An iterative job shows Spark one pass at a time. With this hint, the tuning budget is
        computed from all passes, so tuning starts in the first.

        Args:
            records: the total number of records that the application will pass to the kernel.
        """
        return replace(self, _expected_records=max(int(records), 0))

    def __call__(self, *columns: ColumnOrName) -> Column:
        """Applies the kernel as a UDF in the active Spark session.

        Spark evaluates a Python UDF on every row, even under `F.when`. To skip a row, pass null.

        A kernel with an `iodc.State` is an aggregate, for `agg` or for `over` with a window. Each
        group must fit in memory; `reduce` has no such limit.

        Args:
            *columns: a name or a `Column` for each unbound input parameter, in order. Their types
                are checked now if the `Column` is from a DataFrame, as `df.x` is, and otherwise
                when a task starts.

        Returns:
            A `Column` of the results: a struct if there are several, and null if an input is null.
            The results of an aggregate are its states.

        Raises:
            ColumnError: the columns do not match the parameters.
            KernelError: the bindings are incomplete.
        """
        return self._create_column(columns)

    def register(self, spark: SparkSession, name: str | None = None) -> None:
        """Registers the kernel as a SQL function: an aggregate function if it has an `iodc.State`.

        Args:
            spark: the session to register it in.
            name: the SQL name. By default, the function's name without its C++ namespace.

        Raises:
            KernelError: the bindings are incomplete.
        """
        register = sql_aggregate.register_aggregate if self._is_reduction else udf.register_function
        register(self.spec, spark, name or self.name.rpartition("::")[2])

    def map(
        self,
        data: SparkData,
        *columns: ColumnOrName,
        into: str | None = None,
        keep: str | Sequence[str] | None = None,
    ) -> DataFrame:
        """Applies the kernel to each row of `data`.

        Args:
            data: a DataFrame, or the result of `iodc.scan_parquet` or `iodc.pack`.
            *columns: a name or a `Column` for each unbound input parameter, in order.
            into: the name of the result column; by default, the function's name. It replaces a
                column in `keep` that has the same name.
            keep: the columns to pass through; by default, all. Fewer is faster. If `data` is a
                DataFrame, a later filter on them is pushed down to its source.

        Returns:
            A lazy DataFrame of the columns in `keep` and the result. The result is a struct if
            the kernel has several, and null if an input is null. A record that crashes the kernel
            or calls `iodc_fail` fails the job.

        Raises:
            ColumnError: the columns do not match the parameters, or cannot be passed as Arrow.
            KernelError: the kernel is a reduce, or its bindings are incomplete.
        """
        if self._is_reduction:
            raise KernelError(
                f"kernel {self.name} has a State, so it is a reduce. Use its `reduce`, or call it"
                " in `agg`."
            )
        passthrough_names = [keep] if isinstance(keep, str) else keep
        return operators.map_rows(
            self._get_spec(len(columns)), data, columns, into or self.name, passthrough_names
        )

    def reduce(
        self,
        data: SparkData,
        *columns: ColumnOrName,
        by: ColumnOrName | Sequence[ColumnOrName] = (),
    ) -> DataFrame:
        """Accumulates the rows of `data` in the kernel's states, skipping rows with a null input.

        Args:
            data: a batch DataFrame, or the result of `iodc.scan_parquet` or `iodc.pack`.
            *columns: a name or a `Column` for each unbound input parameter, in order.
            by: the grouping key or keys, compared as in `groupBy`.

        Returns:
            A lazy DataFrame of the keys and a column for each state. It has one row for each key,
            or exactly one row without `by`.

        Raises:
            ColumnError: `data` is a stream, the columns do not match the parameters, or Spark
                cannot group by a key.
            KernelError: the kernel has no `iodc.State`, or its bindings are incomplete.
        """
        if not self._is_reduction:
            raise KernelError(
                f"kernel {self.name} has no state. Bind one to iodc.State(n), or use map."
            )
        keys = by if isinstance(by, Sequence) and not isinstance(by, str) else [by]
        return operators.reduce_rows(self._get_spec(len(columns)), data, columns, keys)

    def run(self, table: Any, *columns: str) -> Any:
        """Runs the best known build in this process, without Spark.

        Args:
            table: a pyarrow table, or anything that `pyarrow.table` accepts.
            *columns: a column name for each unbound input parameter, in order.

        Returns:
            A pyarrow array of the results; for a reduce, a one-row table of the states.

        Raises:
            ColumnError: the columns or their values do not fit the parameters.
            KernelError: the bindings are incomplete.
            RecordError: the kernel crashed, called `iodc_fail`, or gave an invalid result.
        """
        return self._run_table(self._select_columns(table, columns), columns)

    def tune(
        self,
        table: Any,
        *columns: str,
        trials: int = 50,
        criterion: str = "compromise",
        prune: bool | None = None,
    ) -> kernel_tuning.KernelTuningResult | None:
        """Tunes the kernel in this process, without Spark, and stores the best combination.

        With a list of tables, it then times the leading combinations on every table, and chooses
        among those that slow no table by more than 2%.

        Args:
            table: a pyarrow table, anything that `pyarrow.table` accepts, or a list of 1 to 1000
                such tables.
            *columns: a column name for each unbound input parameter, in order.
            trials: the maximum number of builds to try.
            criterion: how to rank combinations across tables: `mean-speedup`, `min-speedup`,
                `mean-fraction` or `min-fraction` (of each table's best speedup), or the
                `compromise` between the four.
            prune: whether to remove the choices that do not contribute to the best combination's
                speedup. By default, only for a list.

        Returns:
            A summary as in `results`, with `selection` and `pruning` set if those steps ran.
            None if tuning is disabled.

        Raises:
            ColumnError: the columns do not match the parameters, a table has no row without a
                null, or the list has too few or too many tables.
            KernelError: the bindings are incomplete.
            SettingError: `criterion` is unknown.
        """
        is_list, ranking = isinstance(table, list | tuple), parse_criterion(criterion)
        if is_list and not 0 < len(table) <= MAX_DATASETS:
            raise ColumnError(
                f"kernel {self.name}: tune takes 1 to {MAX_DATASETS} tables, not {len(table)}."
            )
        tables = [self._select_columns(item, columns) for item in (table if is_list else [table])]
        console, should_prune = Console(stderr=True), is_list if prune is None else prune
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            on_trial = partial(bar.advance, bar.add_task(f"Tuning {self.name}", total=trials))
            return self._tune_tables(tables, columns, trials, on_trial, ranking, should_prune)

    @abstractmethod
    def capture(self, data: Any, *columns: Any, path: PathLike) -> None:
        """Writes a codelet for `iodc replay`: the source, the constants and a sample of `data`.

        The file contains input records, so protect it as you protect the data.

        Args:
            data: anything that `run` or `map` accepts. Spark data is sampled in one pass.
            *columns: a column for each unbound input parameter, in order, as for `run` or `map`.
            path: the file to write.

        Raises:
            ColumnError: the columns do not match the parameters.
            KernelError: the bindings are incomplete.
        """

    def results(self) -> list[RunSummary]:
        """Returns a summary for each run of this kernel in this process, and each host class.

        A summary has the `production` combination and its `speedup` over the baseline, the counts
        of `trials` and `records`, and `task_seconds`, `saved_seconds` and `tuning_seconds`. For a
        Python function, there is one for each list of input types, with `interpreted_records` and
        the `fallbacks` that explain them.
        """
        return [summary for run in get_runs(self.spec.key) for summary in run.get_summaries()]

    @property
    @abstractmethod
    def _is_reduction(self) -> bool: ...

    @abstractmethod
    def _get_spec(self, column_count: int, keywords: tuple[str, ...] = ()) -> KernelSpec | UdfSpec:
        """Returns the spec for a call with these positional and keyword columns."""

    @abstractmethod
    def _check_columns(self, names: Sequence[str], types: Sequence[pa.DataType] | None) -> None:
        """Raises `ColumnError` unless `types` fit the parameters, or if None, the column count."""

    @abstractmethod
    def _run_table(self, table: pa.Table, names: Sequence[str]) -> Any: ...

    @abstractmethod
    def _tune_tables(
        self, tables: Sequence[pa.Table], names: Sequence[str], *options: Any
    ) -> kernel_tuning.KernelTuningResult | None:
        """`options` are the arguments of `tune_kernel` from `trial_count` on."""

    def _create_column(
        self, columns: Sequence[ColumnOrName], keywords: tuple[str, ...] = ()
    ) -> Column:
        """Returns the Column of a call, whose last `columns` are passed by `keywords`."""
        create = aggregate.create_column if self._is_reduction else udf.create_column
        return create(self._get_spec(len(columns) - len(keywords), keywords), columns)

    def _select_columns(self, table: Any, columns: Sequence[str]) -> pa.Table:
        """Returns the `columns` of `table`, after checking them against the parameters."""
        self._check_columns(columns, None)
        table = table if isinstance(table, pa.Table) else pa.table(table)
        for name in columns:
            if table.column_names.count(name) != 1:
                raise ColumnError(
                    f"kernel {self.name}: the table must have one column `{name}`."
                    f" Its columns are {', '.join(table.column_names)}."
                )
        selected = table.select(columns)
        self._check_columns(columns, selected.schema.types)
        return selected
