"""`Kernel.tune`: offline tuning of a kernel on Arrow tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from iodc_spark.driver.local import open_task, open_udf_task
from iodc_spark.driver.offline import Datasets, tune_offline
from iodc_spark.driver.tuning_run import RunSummary, TuningRun
from iodc_spark.errors import ColumnError, ResourceError
from iodc_spark.model.combination import BASELINE
from iodc_spark.model.diagnostics import DiagnosticMode
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.messages import TrialRequest, TrialResult, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.toolchain.reproducibility import find_impure_symbols
from iodc_spark.tuning.offline.evaluation import FAULT_VERDICTS, SelectionResult
from iodc_spark.tuning.offline.minimization import MinimizationResult
from iodc_spark.tuning.offline.selection import Criterion
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.task import KernelTask
from iodc_spark.worker.tuning.kernel_target import OFFLINE_DURATION_SCALE, KernelTarget
from iodc_spark.worker.tuning.target import TrialError, to_trial_error
from iodc_spark.worker.tuning.trial_runner import run_trial
from iodc_spark.worker.udf.interpreter import Conversions
from iodc_spark.worker.udf.runner import NativeFaultError
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.task import TieredTask

_MAX_TUNING_BYTES, _WINDOW_COUNT = 64 << 20, 16
_CALIBRATION_SECONDS = 0.05
_MAX_CONFINED_ROWS = 1000


@dataclass(frozen=True)
class KernelTuningResult(RunSummary):
    """What `tune` returns. A single table has no `selection` unless it is pruned."""

    selection: SelectionResult | None = None
    pruning: MinimizationResult | None = None

    def __str__(self) -> str:
        return "\n".join(map(str, filter(None, [super().__str__(), self.selection, self.pruning])))


@dataclass
class _TableDatasets(Datasets):
    """A target for each table."""

    targets: list[KernelTarget]
    trial_count: int
    report_progress: Callable[[], None]
    baseline_binary: str = ""

    def __post_init__(self) -> None:
        self.count = len(self.targets)

    def needs_trial(self, completed_count: int) -> bool:
        if completed_count:
            self.report_progress()
        return completed_count < self.trial_count

    def run_search_trial(self, request: TrialRequest, indexes: Sequence[int]) -> TrialResult:
        """Returns one result, with the slices of several tables."""
        targets = [self.targets[index] for index in indexes]
        for target in targets:
            target.duration_scale = max(OFFLINE_DURATION_SCALE / len(targets), 1)
        merged = run_trial(targets[0], request)
        for target in targets[1:]:
            if merged.verdict != Verdict.TIMED:
                break
            trial = run_trial(target, replace(request, binaries={}, find_regions=False))
            cost_seconds = merged.cost_seconds + trial.cost_seconds
            if trial.verdict == Verdict.TIMED:
                merged = replace(
                    merged,
                    is_sanitized=merged.is_sanitized or trial.is_sanitized,
                    baseline_seconds=merged.baseline_seconds + trial.baseline_seconds,
                    incumbent_seconds=merged.incumbent_seconds + trial.incumbent_seconds,
                    candidate_seconds=merged.candidate_seconds + trial.candidate_seconds,
                )
            elif trial.verdict in FAULT_VERDICTS:
                merged = trial
            merged = replace(merged, cost_seconds=cost_seconds)
        return merged


def tune_kernel(
    spec: KernelSpec,
    settings: Settings,
    tables: pa.Table | Sequence[pa.Table],
    names: Sequence[str],
    trial_count: int,
    report_progress: Callable[[], None],
    criterion: Criterion = Criterion.COMPROMISE,
    should_prune: bool = False,
) -> KernelTuningResult | None:
    """Runs `trial_count` trials, with each table as a data set. Returns None if tuning is off."""
    tables = [tables] if isinstance(tables, pa.Table) else tables
    batches = [InputBatch(spec.layout, take_tuning_rows(table), names) for table in tables]
    _check_row_counts(spec.name, [batch.row_count for batch in batches], " without a null")
    with open_task(spec, settings, Origin.TUNE) as (task, run):
        if run is None:
            return None
        is_tunable = _is_safe_to_repeat(task, batches[0])
        targets = [_prepare_target(task, batch) for batch in batches if is_tunable]
    datasets = _TableDatasets(targets, trial_count, report_progress, task.baseline.binary)
    return _tune_datasets(run, task.session, datasets, criterion, should_prune)


def tune_udf(
    spec: UdfSpec,
    conversions: Conversions,
    settings: Settings,
    tables: Sequence[pa.Table],
    trial_count: int,
    report_progress: Callable[[], None],
    criterion: Criterion,
    should_prune: bool,
) -> KernelTuningResult | None:
    """The equivalent of `tune_kernel` for a Python function, which is audited on each table."""
    _check_row_counts(spec.name, [len(table) for table in tables])
    column_lists = [take_tuning_rows(table) for table in tables]
    with open_udf_task(spec, conversions, settings, Origin.TUNE) as (task, run):
        if run is None or not isinstance(task, TieredTask):
            return None
        runners = [task.tiers.prepare_tuning(columns) for columns in column_lists]
        try:
            targets = [
                _prepare_target(runner, runner.create_batch(columns))
                for runner, columns in zip(runners, column_lists, strict=True)
                if runner and all(runners)
            ]
        except NativeFaultError as error:
            task.tiers.handle_fault(error)
            targets = []
        task.tiers.record_savings(task.tiers.scope.metrics.record_count)
    binary = runners[0].baseline.binary if runners[0] else ""
    datasets = _TableDatasets(targets, trial_count, report_progress, binary)
    return _tune_datasets(run, task.tiers.session, datasets, criterion, should_prune)


def _check_row_counts(name: str, row_counts: Sequence[int], qualifier: str = "") -> None:
    if 0 in row_counts:
        location = f" in table {row_counts.index(0)}" if len(row_counts) > 1 else ""
        raise ColumnError(f"kernel {name}: there is no row{qualifier} to tune on{location}.")


def _tune_datasets(
    run: TuningRun,
    session: KernelSession,
    datasets: _TableDatasets,
    criterion: Criterion,
    should_prune: bool,
) -> KernelTuningResult:
    evaluation = None
    if datasets.count:
        final_criterion = criterion if should_prune or datasets.count > 1 else None
        evaluation = tune_offline(run, session.host_class, datasets, final_criterion, should_prune)
        session.last_report_time = -math.inf  # so that the next task fetches the new plan
    run.writer.flush()
    summaries = run.get_summaries(session.host_class)
    summary = next(iter(summaries), RunSummary(session.name, production={}))
    selection, pruning = (evaluation.selection, evaluation.pruning) if evaluation else (None, None)
    return KernelTuningResult(**vars(summary), selection=selection, pruning=pruning)


def take_tuning_rows(table: pa.Table) -> list[pa.Array]:
    """Returns `table` as one batch or, if it is large, evenly spaced ranges of it."""
    if table.nbytes > _MAX_TUNING_BYTES:
        size = max(len(table) * _MAX_TUNING_BYTES // table.nbytes // _WINDOW_COUNT, 1)
        starts = range(0, len(table), max(len(table) // _WINDOW_COUNT, size))
        table = pa.concat_tables(table.slice(start, size) for start in starts)
    return [column.combine_chunks() for column in table.columns]


def _is_safe_to_repeat(task: KernelTask, batch: InputBatch) -> bool:
    """Returns whether tuning may run the kernel's rows many times. If not, the master is told."""
    if find_impure_symbols(task.spec.source):
        return False
    checker = task.adapter.create_target(batch).checker
    row_count = min(checker.short_sample_size, _MAX_CONFINED_ROWS)
    try:
        checker.check_side_effects(batch.sample_rows(row_count, checker.rng))
    except (TrialError, ResourceError) as error:
        failure = to_trial_error(error)
        task.session.record_failure(BASELINE, failure.verdict, failure.detail)
        return False
    return True


def _prepare_target(task: KernelTask, batch: InputBatch) -> KernelTarget:
    """Runs production on growing samples, so that its faults show and trials can be sized."""
    session, spec, row_count = task.session, task.spec, 1
    task.diagnostic_mode = DiagnosticMode.MUTE
    # The whole batch goes first, or a small sample's lengths would be taken as constant.
    session.specializations.observe_batch(spec, batch)
    while True:
        sample = batch.sample_rows(row_count, session.rng)
        task.process_batch(sample, CallFrame(spec, sample.inputs, sample.row_count))
        if (
            row_count >= batch.row_count
            or row_count * session.record_seconds > _CALIBRATION_SECONDS / 8
        ):
            break
        row_count *= 8
    target = task.adapter.create_target(batch)
    target.time_batch()
    return target
