"""Runs a build on a saved input, confined to a scratch directory by `native/program_start.c`."""

import hashlib
import math
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iodc_spark.errors import ResourceError
from iodc_spark.model.messages import Verdict
from iodc_spark.programs.builder import ProgramBuilder
from iodc_spark.programs.directories import create_private_directory
from iodc_spark.programs.launcher import SANDBOX_FAILURE
from iodc_spark.programs.state_directory import ProgramInput
from iodc_spark.programs.streams import read_contents
from iodc_spark.system.subprocess_runner import describe_exit_status, run_command
from iodc_spark.system.syscalls import create_memory_file
from iodc_spark.toolchain.host import Host
from iodc_spark.worker.tuning.target import TrialError

_STDOUT = "the standard output"
_MIN_FILE_BYTES, _MAX_EXPANSION = 1 << 30, 100
_MAX_SAMPLE_COUNT = 1 << 16


class SandboxError(ResourceError):
    """This host cannot confine a trial, so none runs."""


class SandboxResult(NamedTuple):
    """The status, times and output hashes of one sandboxed run."""

    status: int
    wall_seconds: float
    cpu_seconds: float
    outputs: dict[str, str]  # a hash of each
    stderr: str

    def describe_difference(self, other: SandboxResult) -> str:
        """Returns how `other` differs from this, or "" if it does not. It quotes no data."""
        if self.status != other.status:
            actual, expected = map(describe_exit_status, (other.status, self.status))
            return f"{actual} in place of {expected}"
        differing = sorted(name for name, _ in self.outputs.items() ^ other.outputs.items())
        is_output = differing and (differing[0] == _STDOUT or differing[0].startswith("output"))
        return (
            f"{differing[0] if is_output else 'a file that it writes'} differs" if differing else ""
        )


def build_launcher(host: Host) -> Path:
    """Returns the executable that starts programs, compiling it on first use."""
    return host.build_native("program_start", ["program_start.c"])


class ProgramSandbox:
    """Runs builds of one program so that they have no side effects."""

    def __init__(self, builder: ProgramBuilder, memory_bytes: int) -> None:
        self._host, self._program, self._memory_bytes = builder.host, builder.program, memory_bytes
        self._invocation = builder.program.create_invocation(builder.sources)

    def run(
        self,
        program: str,
        program_input: ProgramInput,
        cpu_limit: float,
        variables: Mapping[str, str],
        files: Sequence[int] = (),
    ) -> SandboxResult:
        """Runs `program` once, with extra environment `variables` and inherited `files`."""
        with create_private_directory(self._host.cache.scratch_directory) as directory:
            return self._run_in_directory(
                program, program_input, cpu_limit, variables, files, directory
            )

    def train_profile(
        self,
        program: Path,
        inputs: Sequence[ProgramInput],
        cpu_limit: float,
        profile_directory: Path,
    ) -> None:
        """Runs an instrumented build to collect profiles. Its faults show in the final build."""
        with create_private_directory(self._host.cache.scratch_directory) as directory:
            variables = {"GCOV_PREFIX": str(directory / "profiles"), "GCOV_PREFIX_STRIP": "999"}
            for program_input in inputs:
                self._run_in_directory(
                    str(program), program_input, cpu_limit, variables, (), directory
                )
            for profile in directory.glob("profiles/*.gcda"):
                shutil.copy(profile, profile_directory)

    def run_with_probe(
        self, program: str, program_input: ProgramInput, cpu_limit: float, period_seconds: float = 0
    ) -> tuple[SandboxResult, int, list[int]]:
        """Returns the result, the address of any trap, and the program counter at each period."""
        library = self._host.build_native("probe.so", ["program_probe.c"], "-shared")
        with library.open("rb") as library_file, create_memory_file() as shared_file:
            shared_file.truncate(8 * _MAX_SAMPLE_COUNT)
            probe_arguments = (
                shared_file.fileno(),
                round(1e6 * period_seconds),
                Path(program).stat().st_ino,
            )
            variables = {
                # LD_PRELOAD cannot hold a path with a space.
                "LD_PRELOAD": f"/proc/self/fd/{library_file.fileno()}",
                "PROGRAM_PROBE": " ".join(map(str, probe_arguments)),
            }
            files = library_file.fileno(), shared_file.fileno()
            result = self.run(program, program_input, cpu_limit, variables, files)
            data = read_contents(shared_file.fileno())
        sample_count, trap_address, *samples = np.frombuffer(data, np.uint64).tolist()
        return result, trap_address, samples[:sample_count]

    def _run_in_directory(
        self,
        program: str,
        program_input: ProgramInput,
        cpu_limit: float,
        variables: Mapping[str, str],
        files: Sequence[int],
        directory: Path,
    ) -> SandboxResult:
        invocation, cwd, stdout_path = self._invocation, directory / "cwd", directory / "stdout"
        names = f"input{program_input.input_suffix}", f"output{program_input.output_suffix}"
        shutil.rmtree(cwd, ignore_errors=True)
        cwd.mkdir()
        if invocation.takes_input:  # a copy, since a program may change or remove its input
            os.utime(shutil.copyfile(program_input.path, cwd / names[0]), (1e9, 1e9))
        input_bytes = program_input.path.stat().st_size
        with ExitStack() as stack:
            stdin_path = Path(os.devnull) if invocation.takes_input else program_input.path
            descriptors = [
                stack.enter_context(f).fileno()
                for f in (stdin_path.open("rb"), stdout_path.open("wb"))
            ]
            max_file_bytes = max(_MIN_FILE_BYTES, _MAX_EXPANSION * input_bytes)
            limits = self._memory_bytes + input_bytes, max_file_bytes, math.ceil(cpu_limit)
            command = [
                str(build_launcher(self._host)),
                "trial",
                str(directory),
                *map(str, [*descriptors, *limits]),
            ]
            environment = {"LC_ALL": os.environ.get("LC_ALL", ""), **variables}
            environment |= dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), str(directory))
            try:
                process = run_command(
                    command + invocation.make_argv(program, *names),
                    timeout=60 + 20 * cpu_limit,
                    cwd=cwd,
                    env=environment,
                    pass_fds=[*descriptors, *files],
                )
            except subprocess.TimeoutExpired:  # it may only have been starved of CPU time
                raise TrialError(Verdict.INCONCLUSIVE, "a run did not finish in time") from None
        if process.returncode == SANDBOX_FAILURE:
            raise SandboxError(
                f"program {self._program.name} is not tuned on this host, where a trial could"
                f" repeat its side effects: {process.stderr.strip()}. Trials need Linux 5.13 or"
                " later, with Landlock and seccomp."
            )
        if process.returncode:
            raise ResourceError(f"A trial ended with {describe_exit_status(process.returncode)}.")
        status, wall_seconds, cpu_seconds = process.stdout.split()
        written = {str(p.relative_to(cwd)): p for p in cwd.rglob("*") if p.is_file()}
        if invocation.takes_input and invocation.takes_output:
            written.pop(names[0], None)
        written |= {} if self._program.manifest.ignore_stdout else {_STDOUT: stdout_path}
        outputs = {name: _hash_file(path) for name, path in written.items()}
        return SandboxResult(
            int(status),
            float(wall_seconds),
            float(cpu_seconds),
            outputs,
            process.stderr.strip()[-500:],
        )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
