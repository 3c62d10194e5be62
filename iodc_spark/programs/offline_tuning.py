"""`iodc tune` and `iodc build`: tunes a program on given inputs, and exports its winner."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from iodc_spark.driver.offline import Datasets, tune_offline
from iodc_spark.errors import ProgramError
from iodc_spark.model.combination import BASELINE, Combination, compute_digest
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.messages import TrialRequest, TrialResult
from iodc_spark.programs.background_tuner import TunerState
from iodc_spark.programs.deployment import BuildDeployer
from iodc_spark.programs.directories import create_private_directory
from iodc_spark.programs.program_target import (
    DEFAULT_ROUND_COUNT,
    ProgramTarget,
    describe_replay_failure,
)
from iodc_spark.programs.source_files import get_stamp
from iodc_spark.programs.state_directory import POOL_SIZE, ProgramInput, find_state_directories
from iodc_spark.programs.tuning_context import TuningContext
from iodc_spark.system.files import write_atomically
from iodc_spark.tuning.offline.evaluation import MAX_DATASETS, SelectionResult
from iodc_spark.tuning.offline.minimization import MinimizationResult
from iodc_spark.tuning.offline.selection import Criterion
from iodc_spark.worker.tuning.target import TrialError
from iodc_spark.worker.tuning.trial_runner import run_trial

_SINGLE_INPUT_ROUND_COUNT = 4

# Takes the name of the current step, and the share of it that is done.
ProgressCallback = Callable[[str, float], None]


@dataclass(frozen=True)
class ProgramTuningResult:
    """What `Program.tune` returns."""

    program: str
    production: dict[str, str]
    speedup: float
    trials: int  # including those of earlier calls
    inputs: list[str]  # the columns of the selection
    selection: SelectionResult | None = None
    pruning: MinimizationResult | None = None
    halted: str = ""  # why nothing could be tried

    def __str__(self) -> str:
        start = f"program {self.program}: {self.speedup:.2f}× with {Combination(self.production)}"
        lines = f"{start}, after {self.trials} trials.", self.halted, self.selection, self.pruning
        return "\n".join(map(str, filter(None, lines)))


class _InputDatasets(Datasets):
    """A program with its inputs. Results are saved as they come, so that tuning can resume."""

    def __init__(
        self,
        deployer: BuildDeployer,
        context: TuningContext,
        names: dict[ProgramInput, str],
        trial_count: int,
        report_progress: ProgressCallback,
    ) -> None:
        self.count, self._names, self._inputs = len(names), names, list(names)
        self._context, self._trial_count = context, trial_count
        self._report_progress = report_progress
        # The same throughout, so that a unit whose choices do not change is not compiled again.
        training_inputs = self._inputs[:: -(-self.count // (2 * POOL_SIZE))]
        self._target = ProgramTarget(deployer.builder, deployer.settings, training_inputs)
        self.checkpoint_path = deployer.state_directory.path / "evaluation"
        self._results: dict[str, TrialResult] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = self.checkpoint_path.read_bytes()
            self._results = msgspec.json.decode(data, type=dict[str, TrialResult])

    def check_inputs(self) -> None:
        """Raises if the baseline fails on an input, and reports it if it is nondeterministic."""
        for index, (program_input, name) in enumerate(self._names.items()):
            self._report_progress("Running the baseline", index / self.count)
            if (reference := self._target.get_reference(program_input)).status:
                message = f"On {name}, {describe_replay_failure(reference)}.\n{reference.stderr}"
                raise ProgramError(message.strip())
        try:
            self._target.check_determinism(self._inputs[:POOL_SIZE])
        except TrialError as error:
            self._context.report_failure(BASELINE, error.verdict, error.detail)

    def needs_trial(self, completed_count: int) -> bool:
        if completed_count:
            self._context.run.writer.flush()
        stored_count = self._context.study.state.trial_count
        if is_needed := stored_count < self._trial_count:
            self._report_progress("Trying combinations", stored_count / self._trial_count)
        return is_needed

    def run_search_trial(
        self, request: TrialRequest, indexes: Sequence[int], round_count: int = DEFAULT_ROUND_COUNT
    ) -> TrialResult:
        self._target.trial_inputs = [self._inputs[index] for index in indexes]
        self._target.round_count = round_count
        return run_trial(self._target, request)

    def run_evaluation_trial(self, request: TrialRequest, indexes: Sequence[int]) -> TrialResult:
        step = "Pruning" if request.incumbent else "Timing the best combinations"
        self._report_progress(step, indexes[0] / self.count)
        paths = [self._inputs[index].path for index in indexes]
        files = [(str(path), get_stamp(path.stat())) for path in paths]
        key = compute_digest(request.id, request.choices, request.incumbent, files)
        if key in self._results:  # an earlier call has paid for it
            return msgspec.structs.replace(self._results[key], cost_seconds=0.0)
        round_count = _SINGLE_INPUT_ROUND_COUNT if len(indexes) == 1 else DEFAULT_ROUND_COUNT
        self._results[key] = self.run_search_trial(request, indexes, round_count)
        write_atomically(self.checkpoint_path, msgspec.json.encode(self._results))
        return self._results[key]


def tune_program(
    deployer: BuildDeployer,
    paths: Sequence[str | os.PathLike[str]],
    trial_count: int,
    criterion: Criterion = Criterion.COMPROMISE,
    should_prune: bool = True,
    report_progress: ProgressCallback = lambda step, share: None,
) -> ProgramTuningResult:
    """Tunes until the store holds `trial_count` trials, so that a second call resumes the first."""
    if not deployer.settings.enabled:
        raise ProgramError("Tuning is switched off by the `enabled` setting.")
    directory = deployer.state_directory
    report_progress("Waiting for the background tuner", 0)
    with directory.acquire_lock(blocking=True), _open_inputs(deployer, paths) as names:
        if not names:
            raise ProgramError("There must be at least one input to tune on.")
        deployer.setup.write_file(directory)
        with closing(deployer.open_context(None, Origin.TUNE)) as context:
            tuner_state = TunerState.read_file(directory)
            tuner_state.observe_runs(context.ingest_journal())
            datasets = _InputDatasets(deployer, context, names, trial_count, report_progress)
            datasets.check_inputs()
            host_class = deployer.setup.host_class
            evaluation = tune_offline(context.run, host_class, datasets, criterion, should_prune)
            if evaluation:
                datasets.checkpoint_path.unlink(missing_ok=True)
                tuner_state.is_sanitized |= bool(evaluation.winner)
                tuner_state.write_file(directory)
            deployer.schedule_first_trial(context, deployer.publish_state(context))
    for other in find_state_directories(
        deployer.builder.host.cache.scratch_directory, deployer.program.key
    ):
        if other.path != directory.path:
            other.expire_state()
    state, halted = context.study.state, ""
    if state.baseline_only_reason:
        halted = f"It runs on the baseline alone, because {state.baseline_only_reason}."
    elif not context.study.is_exploring:
        halted = f"Nothing is tried while it is {'pinned' if state.is_pinned else 'frozen'}."
    return ProgramTuningResult(
        deployer.program.name,
        state.production,
        state.speedup,
        state.trial_count,
        list(names.values()),
        evaluation.selection if evaluation else None,
        evaluation.pruning if evaluation else None,
        halted,
    )


def export_program(
    deployer: BuildDeployer, path: Path, inputs: Sequence[str | os.PathLike[str]] = ()
) -> tuple[Combination, dict[str, str]]:
    """Writes production's executable. Returns its combination, and the environment it needs."""
    production = BASELINE
    if deployer.settings.enabled:
        with closing(deployer.open_context(None)) as context:
            production = context.study.production
    if not deployer.get_deployed_build(production, 1.0):
        with _open_inputs(deployer, inputs) as names:
            if not (usable := list(names) or deployer.state_directory.list_inputs()):
                raise ProgramError(
                    f"This host has not built {production}, and needs inputs to train and check it"
                    " on. Name some after the spec."
                )
            try:
                ProgramTarget(deployer.builder, deployer.settings, usable).check_outputs(production)
            except TrialError as error:
                raise ProgramError(f"{production} cannot be used: {error.detail}.") from None
    deployed = deployer.get_deployed_build(production, 1.0)
    assert deployed
    write_atomically(path, Path(deployed.path).read_bytes(), 0o777)  # the old one may be running
    return production, deployed.environment


@contextmanager
def _open_inputs(
    deployer: BuildDeployer, paths: Sequence[str | os.PathLike[str]]
) -> Iterator[dict[ProgramInput, str]]:
    """Yields each input with its name. A directory means its files, and a pipe is read once."""
    files: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise ProgramError(f"There is no input {path}.")
        files += sorted(p for p in path.iterdir() if p.is_file()) if path.is_dir() else [path]
    if len(files) > MAX_DATASETS:
        raise ProgramError(f"There are {len(files):,} inputs, but the limit is {MAX_DATASETS:,}.")
    invocation, names = deployer.program.create_invocation(None), {}
    with create_private_directory(deployer.state_directory.temporary) as directory:
        for index, file in enumerate(files):
            path = file.absolute() if file.is_file() else directory / str(index)
            if not file.is_file():
                with file.open("rb") as pipe, path.open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
            names[ProgramInput(path, *invocation.get_suffixes(str(file), 1))] = str(file)
        yield names
