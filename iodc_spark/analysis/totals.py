"""Sums over the `runs` table: what production saved, and what ahead-of-time tuning cost."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.analysis.formatting import TimeUnit, choose_time_unit
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.log_schema import Origin, convert_to_task_seconds

_Z_95 = 1.96


@dataclass(frozen=True)
class Totals:
    """Sums over production rows. Only `ahead_of_time_seconds` includes the rows of `tune`.

    The field names are the keys of `iodc status --format json`. All but the first and the last
    are also the names of the summed columns.
    """

    runs: int
    records: int
    task_seconds: float
    kernel_seconds: float
    saved_seconds: float
    saved_error_seconds: float
    tuning_seconds: float
    saved_task_seconds: float
    tuning_cpu_seconds: float
    cpu_seconds: float  # in the kernel and, for a Python UDF, in the interpreter
    memoized_records: int
    ahead_of_time_seconds: float

    @classmethod
    def from_runs(cls, runs: pa.Table) -> Totals:
        """Returns the totals of `runs`, which must have the columns of `add_derived_columns`."""
        production = select_production(runs)
        sums = {
            field.name: pc.sum(production[field.name]).as_py() or 0 for field in fields(cls)[1:-1]
        }
        tune_seconds = pc.sum(runs.filter(runs["is_tune"])["tuning_cpu_seconds"]).as_py() or 0.0
        run_count = pc.count_distinct(production["run_id"]).as_py()
        return cls(run_count, **sums, ahead_of_time_seconds=tune_seconds)

    @property
    def net_seconds(self) -> float:
        """CPU time saved, minus CPU time spent on tuning."""
        return self.saved_seconds - self.tuning_cpu_seconds

    @property
    def margin_seconds(self) -> float:
        """The 95% margin. Runs share estimates, so errors are summed as if fully correlated."""
        return _Z_95 * self.saved_error_seconds

    @property
    def time_unit(self) -> TimeUnit:
        """The unit in which to display all of these totals."""
        return choose_time_unit(
            self.net_seconds, self.tuning_cpu_seconds, self.task_seconds, self.ahead_of_time_seconds
        )

    @property
    def gross_speedup(self) -> float:
        """The speedup of total task time, excluding the cost of tuning."""
        return 1 + self.saved_task_seconds / self.task_seconds if self.task_seconds else 1.0

    @property
    def net_speedup(self) -> float:
        """The speedup of total task time, including the cost of tuning."""
        actual_seconds = self.task_seconds + self.tuning_seconds
        baseline_seconds = self.task_seconds + self.saved_task_seconds
        return baseline_seconds / actual_seconds if self.task_seconds else 1.0


def add_derived_columns(runs: pa.Table) -> pa.Table:
    """Returns `runs` with `is_tune`, and with task or CPU time where a row has only the other."""

    def get_column(name: str) -> Array:
        return np.asarray(runs[name].fill_null(0))

    def get_cpu_column(activity: str) -> Array:
        cpu_seconds = get_column(f"{activity}_cpu_seconds")
        return np.where(cpu_seconds, cpu_seconds, get_column(f"{activity}_seconds"))

    tuning = get_column("tuning_seconds")
    origin, app_id = (np.asarray(runs[name].fill_null("")) for name in ("origin", "app_id"))
    # A row with no origin is from `tune` if it ran trials outside Spark with no savings account.
    has_trials = (tuning > get_column("overhead_seconds")) | (get_column("records") == 0)
    is_unbudgeted = (app_id == "") & (get_column("allowance_seconds") == 0)
    is_tune = (origin == Origin.TUNE.value) | ((origin == "") & is_unbudgeted & has_trials)
    task_per_cpu_second = np.vectorize(convert_to_task_seconds, [float])(
        1.0, get_column("kernel_seconds"), get_column("kernel_cpu_seconds")
    )
    saved_task_seconds = get_column("saved_seconds") * task_per_cpu_second
    allowance_cpu_seconds = get_column("allowance_seconds") / np.maximum(task_per_cpu_second, 1)
    cpu_seconds = get_cpu_column("kernel") + get_cpu_column("interpreter")
    return (
        runs.drop_columns("tuning_cpu_seconds")
        .append_column("tuning_cpu_seconds", pa.array(get_cpu_column("tuning")))
        .append_column("saved_task_seconds", pa.array(saved_task_seconds))
        .append_column("allowance_cpu_seconds", pa.array(allowance_cpu_seconds))
        .append_column("cpu_seconds", pa.array(cpu_seconds))
        .append_column("is_tune", pa.array(is_tune, pa.bool_()))
    )


def select_production(runs: pa.Table) -> pa.Table:
    """Returns the rows of `runs` that are not from ahead-of-time tuning."""
    return runs.filter(pc.invert(runs["is_tune"]))
