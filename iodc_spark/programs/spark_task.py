"""A program in a Spark task: one process for each row, tuned by the same agent as kernels."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from iodc_spark.errors import RecordError
from iodc_spark.model.combination import BASELINE, Combination
from iodc_spark.model.messages import Plan, Report, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetKind
from iodc_spark.programs.build_job import ProgramBuild
from iodc_spark.programs.builder import ProgramBuilder
from iodc_spark.programs.directories import PrivateDirectories
from iodc_spark.programs.input_sampler import POOL_REFRESH_PROBABILITY, draw_random
from iodc_spark.programs.launcher import (
    SANDBOX_FAILURE,
    ProcessLauncher,
    ProcessResult,
    make_retry_prefix,
    make_serve_prefix,
)
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.programs.program_target import ProgramTarget
from iodc_spark.programs.sandbox import build_launcher
from iodc_spark.programs.state_directory import POOL_SIZE, ProgramInput
from iodc_spark.programs.streams import Streams, read_contents
from iodc_spark.system import subprocess_runner
from iodc_spark.system.subprocess_runner import describe_exit_status
from iodc_spark.system.syscalls import create_memory_file
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.worker.session import LoadedBuild, TaskInfo, WorkerSession
from iodc_spark.worker.task_metrics import TaskMetrics
from iodc_spark.worker.tuning.agent import TargetAdapter, TuningAgent
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.tuning.target import AuditResult

_MAX_STDERR_BYTES = 2000
# By run id. Spark reuses its Python workers, so a session outlives a task.
_sessions: LRUCache[str, ProgramSession] = LRUCache(8)


@dataclass
class LoadedProgram(LoadedBuild):
    """An executable in the build cache."""

    build: ProgramBuild


class ProgramSession(WorkerSession, TargetAdapter[Sequence[ProgramInput], LoadedProgram]):
    """A program's session and adapter. The agent's input is the current row, then the pool."""

    kind = TargetKind.PROGRAM

    def __init__(
        self, run_id: str, program: ProgramSource, settings: Settings, client: ListenerClient
    ) -> None:
        self.builder = builder = ProgramBuilder(get_current_host(settings), program)
        super().__init__(
            run_id,
            settings,
            client,
            name=program.name,
            key=program.key,
            host_class=builder.host_class,
            space=builder.space,
        )
        self.host = builder.host
        self.binding, self.baseline_compile_seconds = program.build_id, builder.baseline.seconds
        self._loaded: dict[Combination, LoadedProgram] = {}

    def count_records(self, data: Sequence[ProgramInput]) -> int:
        return 1

    def create_target(self, data: Sequence[ProgramInput]) -> ProgramTarget:
        return ProgramTarget(
            self.builder, self.settings, data[1:] or data, subprocess_runner.read_clock
        )

    def find_loaded(
        self, combination: Combination, data: Sequence[ProgramInput]
    ) -> LoadedProgram | None:
        if loaded := self._loaded.get(combination):
            try:  # the cache evicts by modification time
                os.utime(Path(loaded.build.path).parents[1])
            except FileNotFoundError:
                return None
        return loaded

    def load_build(self, combination: Combination, data: Sequence[ProgramInput]) -> LoadedProgram:
        build = (
            self.create_target(data).build_combination(combination)
            if combination
            else self.builder.build_combination()
        )
        usage = self.get_usage(combination, build.binary)
        loaded = self._loaded[combination] = LoadedProgram(combination, build.binary, usage, build)
        return loaded

    def audit_build(self, loaded: LoadedProgram, data: Sequence[ProgramInput]) -> AuditResult:
        return self.create_target(data).audit_build(loaded.build, data[0])

    def load_baseline(self) -> LoadedProgram:
        """Returns the baseline, rebuilding it if the cache has evicted it."""
        return self.find_loaded(BASELINE, ()) or self.load_build(BASELINE, ())


def create_task(
    program: ProgramSource,
    run_id: str,
    settings: Settings,
    create_client: Callable[[], ListenerClient],
    plan: Plan,
    info: TaskInfo,
) -> ProgramTask:
    """Returns a task in this worker's session of `run_id`."""
    if (session := _sessions.get(run_id)) is None:
        session = _sessions[run_id] = ProgramSession(run_id, program, settings, create_client())
    session.apply_plan(plan)
    return ProgramTask(session, info)


class ProgramTask:
    """Runs a program on the rows of one task, and keeps a few of them as inputs for trials."""

    def __init__(self, session: ProgramSession, info: TaskInfo) -> None:
        self._session, self._info, self._program = session, info, session.builder.program
        self._invocation = self._program.create_invocation(session.builder.sources)
        self._is_tuning, self._baseline = session.settings.enabled, session.load_baseline()
        self._metrics = TaskMetrics(session, self._baseline)
        self._agent = TuningAgent(session, session, info, self._metrics)
        self._pool: list[int] = []  # memory files, so that no crash leaves rows on a disk
        self._row_count = 0
        self._resources = ExitStack()
        self.closing_report: Report | None = None

    def __enter__(self) -> ProgramTask:
        if self._is_tuning:
            self._agent.start_task()
        scratch = self._session.host.cache.scratch_directory
        self._temporary = self._resources.enter_context(closing(PrivateDirectories(scratch)))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        for descriptor in self._pool:
            os.close(descriptor)
        self._resources.close()
        if self._is_tuning:
            self.closing_report = self._agent.finish_task(succeeded=error_type is None)

    def process_row(self, row: bytes | None) -> bytes | None:
        """Returns the program's output for `row`, or None for a null."""
        self._row_count += 1
        if row is None:
            return None
        with create_memory_file(row) as file:
            if not self._is_tuning:
                return self._run_production(file.fileno())
            suffixes = self._invocation.get_suffixes(0, 1)
            descriptors = file.fileno(), *self._pool
            inputs = [
                ProgramInput(Path(f"/proc/self/fd/{each}"), *suffixes) for each in descriptors
            ]
            self._agent.prepare_sub_batch(inputs)
            output = self._run_production(file.fileno())
            if self._info.attempt and self._row_count == 1:
                self._agent.check_retry(inputs)
            is_drawn = len(self._pool) < POOL_SIZE or draw_random() < POOL_REFRESH_PROBABILITY
            if is_drawn and len(row) <= self._program.pool_bytes // POOL_SIZE:
                self._pool.insert(0, os.dup(file.fileno()))
                if len(self._pool) > POOL_SIZE:
                    os.close(self._pool.pop())
        return output

    def _run_production(self, descriptor: int) -> bytes:
        """Returns the output of the current build or, if that fails, of the baseline."""
        loaded = self._metrics.loaded
        if loaded is self._baseline:
            self._session.load_baseline()
        result, output, stderr = self._run_build(loaded, descriptor)
        if result.status and loaded is not self._baseline:
            self._session.load_baseline()
            retry = self._run_build(self._baseline, descriptor, is_retry=True)
            if retry[0].status in (0, SANDBOX_FAILURE):
                reason = f"in production it ended with {describe_exit_status(result.status)}"
                self._agent.handle_failure(loaded.combination, Verdict.CRASHED, reason)
            if retry[0].status != SANDBOX_FAILURE:
                loaded, (result, output, stderr) = self._baseline, retry
        if result.status:
            raise RecordError(
                f"program {self._program.name} ended with {describe_exit_status(result.status)}"
                f" on row {self._row_count - 1} of partition {self._info.partition}: {stderr}"
            )
        self._metrics.record_rows(loaded, 1, result.wall_seconds, result.cpu_seconds)
        return output

    def _run_build(
        self, loaded: LoadedProgram, descriptor: int, is_retry: bool = False
    ) -> tuple[ProcessResult, bytes, str]:
        """Returns the status, the output and the end of the standard error of one process."""
        launcher = str(build_launcher(self._session.host))
        os.lseek(descriptor, 0, os.SEEK_SET)
        with (
            Path(os.devnull).open("r+b", buffering=0) as stdin,
            _open_memory_files(3) as (output, stdout, stderr),
            Streams(
                self._invocation, self._temporary.create_directory, owns_sink=True, is_isolated=True
            ) as streams,
        ):
            streams.connect_endpoints(descriptor, output)
            make_prefix = make_retry_prefix if is_retry else make_serve_prefix
            command = make_prefix(launcher, streams) + streams.make_argv(loaded.build.path)
            process_launcher = ProcessLauncher(stdin.fileno(), stdout, stderr)
            result = process_launcher.run(command, streams, loaded.build.environment)
            streams.deliver_output()
            message = read_contents(stderr)[-_MAX_STDERR_BYTES:].decode(errors="replace")
            return result, read_contents(output), message


@contextmanager
def _open_memory_files(count: int) -> Iterator[list[int]]:
    """Yields the descriptors of `count` empty anonymous files."""
    with ExitStack() as stack:
        yield [stack.enter_context(create_memory_file()).fileno() for _ in range(count)]
