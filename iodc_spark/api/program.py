"""A whole program, for a long-lived Python service or a Spark job."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from iodc_spark.api.kernel import read_current_settings
from iodc_spark.api.validation import PathLike, to_path_list
from iodc_spark.programs import manifest, offline_tuning
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.deployment import BuildDeployer
from iodc_spark.programs.runner import RunnerPool
from iodc_spark.programs.state_directory import DeploymentState
from iodc_spark.tuning.offline.evaluation import parse_criterion
from iodc_spark.tuning.policy import ProgramPolicy
lazy from iodc_spark.programs import spark_task
lazy from iodc_spark.spark import program_map
lazy from iodc_spark.spark.data_source import ColumnOrName, DataFrame, SparkData


@dataclass(frozen=True)
class ProgramResult:
    """What `Program.run` returns."""

    returncode: int  # minus the signal's number, if one ended it
    output: bytes | None  # None if it went to a file
    stdout: bytes  # what else it printed, if its spec has {output}
    stderr: bytes


class Program:
    """The program that a TOML spec describes. Threads may share it.

    Its sources are read and its baseline is built now, so their errors show here. Later changes to
    the files do not reach it.
    """

    def __init__(self, spec: PathLike) -> None:
        self._program, self._settings = manifest.read_program(spec), read_current_settings()
        self._deployer = BuildDeployer(self._program, self._settings)
        self._runners = RunnerPool(self._deployer.state_directory)

    @property
    def name(self) -> str:
        return self._program.name

    def run(
        self,
        input: PathLike | bytes | bytearray | memoryview = b"",
        output: PathLike | None = None,
        *,
        timeout: float | None = None,
        check: bool = False,
    ) -> ProgramResult:
        """Runs the program once, on the best known build. Tuning goes on in another process.

        Args:
            input: the bytes, or the path of a file.
            output: a file to write. Without it, the result holds the bytes.
            timeout: seconds after which it is killed, and `subprocess.TimeoutExpired` is raised.
            check: whether to raise `subprocess.CalledProcessError` unless its status is 0.
        """
        source = os.fspath(input) if isinstance(input, os.PathLike) else input
        output_path = None if output is None else os.fspath(output)
        runner = self._runners.acquire_runner()
        try:
            result = ProgramResult(*runner.run(source, output_path, timeout, self._prepare_state))
        except BaseException:
            runner.close()
            raise
        self._runners.release_runner(runner)
        if check and result.returncode:
            raise subprocess.CalledProcessError(
                result.returncode, self.name, result.output, result.stderr
            )
        return result

    def map(
        self,
        data: SparkData,
        column: ColumnOrName,
        *,
        into: str | None = None,
        keep: str | Sequence[str] | None = None,
    ) -> DataFrame:
        """Runs it on each row of a binary or string column, and adds the outputs as `into`."""
        kept_names, setup = [keep] if isinstance(keep, str) else keep, self._deployer.setup
        return program_map.map_rows(
            setup.describe_target(),
            ProgramPolicy(setup.build_seconds),
            partial(spark_task.create_task, self._program),
            data,
            column,
            into or self.name,
            kept_names,
        )

    def tune(
        self,
        inputs: PathLike | Sequence[PathLike],
        *,
        trials: int = 30,
        criterion: str = "compromise",
        prune: bool = True,
    ) -> offline_tuning.ProgramTuningResult:
        """Tunes on `inputs` until the store holds `trials` trials, as `iodc tune` does."""
        selection_criterion = parse_criterion(criterion)
        deployer = BuildDeployer(self._program, self._settings)
        return offline_tuning.tune_program(
            deployer, to_path_list(inputs), trials, selection_criterion, prune
        )

    def build(self, path: PathLike, inputs: PathLike | Sequence[PathLike] = ()) -> dict[str, str]:
        """Writes the winner's executable, as `iodc build` does, and returns its choices."""
        deployer = BuildDeployer(self._program, self._settings)
        return dict(offline_tuning.export_program(deployer, Path(path), to_path_list(inputs))[0])

    def __repr__(self) -> str:
        return f"<Program {self.name} in {self._program.path}>"

    def _prepare_state(self) -> DeploymentState:
        start_cpu_seconds = get_cpu_seconds()
        deployer = BuildDeployer(self._program, self._settings, self._deployer.state_directory)
        return deployer.prepare_state(start_cpu_seconds)
