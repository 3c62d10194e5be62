"""Runs a corpus of C programs in lanes and on the baseline, over several worker processes.

A program that lanes may refuse is translated alone first, so that a refusal costs no compile. The
rest of a batch share one kernel, which gets one build in lanes. Unless that runs wholly in lanes
and agrees, the batch is rerun program by program.
"""

import multiprocessing
import os
import pickle
import random
import signal
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.errors import CompileError, KernelError, ResourceError
from iodc_spark.model.combination import Combination
from iodc_spark.toolchain.commands import create_compile_command
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame, create_initial_states
from iodc_spark.worker.native import DONE, KernelLibrary, ffi
from iodc_spark.worker.tuning.specialization import SpecializationTracker
from tests.lanes.compare import INSTRUCTION_SETS, choose_build, list_scalarization_notes
from tests.support import get_host

RUN_TIMEOUT_SECONDS = 5.0
COMPILE_TIMEOUT_SECONDS = 200

UNSUITABLE = "unsuitable for the baseline"
REFUSED = "refused"
IN_LANES = "ran wholly in lanes"
PARTLY_SCALAR = "ran in lanes, with a group handed to the scalar loop"
TRAPPED = "trapped on undefined behaviour"
COMPILER_DEPENDENT = "depends on the compiler without lanes too"
FAILED = "failed"

# A trap in lanes is acceptable only if the scalar build also traps with these flags.
_TRAP_FLAGS = (
    "-O0",
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow,shift-exponent",
    "-fsanitize=float-cast-overflow,builtin",
    "-fsanitize-undefined-trap-on-error",
)
_FALLBACK_CALL = "iodc_run_scalar_fallback(iodc_frame_,"


class ProgramVerdict(NamedTuple):
    key: object
    status: str
    detail: str = ""


class ExecutionResult(NamedTuple):
    fault: str = ""
    signal: int = 0
    results: object = None
    has_nulls: bool = False
    fallback_count: int = 0


class _CountingBuilder(KernelBuilder):
    """Its builds count in `frame->region_seconds` the groups that they hand to the scalar loop.

    A last group of few rows always goes there, and is not counted.
    """

    def generate_main_unit(self, *arguments, **options):
        text = super().generate_main_unit(*arguments, **options)
        assert _FALLBACK_CALL in text or "IODC_LANES" not in text
        count = "if (iodc_frame_->region_seconds && iodc_group.count_ >= IODC_MIN_GROUP_SIZE)"
        count += " ++*iodc_frame_->region_seconds; "
        return text.replace(_FALLBACK_CALL, count + _FALLBACK_CALL)


def check_corpus(corpus, keys):
    """Prints and returns the number of programs with each status. None may have failed."""
    batches = list(batched(keys, corpus.batch_size, strict=False))
    worker_count = int(os.environ.get("LANES_WORKERS", os.process_cpu_count()))
    context = multiprocessing.get_context("spawn")
    start, verdicts = sum(os.times()[:4]), []
    with ProcessPoolExecutor(min(worker_count, len(batches)), context) as pool:
        for batch_verdicts in pool.map(partial(check_batch, corpus), batches):
            verdicts += batch_verdicts
            for key, status, detail in batch_verdicts:
                if status in (FAILED, TRAPPED, COMPILER_DEPENDENT) or "LANES_VERBOSE" in os.environ:
                    print(f"{corpus.name} {key}: {status}: {detail}", flush=True)
    counts = Counter(verdict.status for verdict in verdicts)
    seconds = (sum(os.times()[:4]) - start) / len(verdicts)
    print(f"\n{corpus.name}: {len(verdicts)} programs, {seconds:.2f} CPU-seconds each")
    for status, count in counts.most_common():
        print(f"{count:7} {status}")
    assert [verdict.key for verdict in verdicts if verdict.status == FAILED] == []
    return counts


def check_batch(corpus, keys):
    """Returns a verdict for each of `keys`."""
    verdicts, shared, separate = [], [], []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for key in keys:
            try:
                may_be_refused = corpus.may_be_refused(key)
                notes = _translate_program(corpus, key, directory) if may_be_refused else []
            except Exception as error:
                verdicts.append(ProgramVerdict(key, *_classify_error(error)))
            else:
                # A program with a scalar fallback would make its whole batch fall back.
                (separate if any("a group" in note for note in notes) else shared).append(key)
        for group in filter(None, [shared, *([key] for key in separate)]):
            verdicts += _check_programs(corpus, group, directory)
    return verdicts


def _classify_error(error):
    """Returns the status and detail for an exception."""
    if isinstance(error, VectorizationError):
        return REFUSED, str(error)
    if isinstance(error, _UnsuitableError):
        return UNSUITABLE, str(error)[:300]
    return FAILED, "".join(traceback.format_exception(error, limit=-4))[-3000:]


class _UnsuitableError(Exception):
    """The program does not compile, load or finish without lanes."""


@cache
def _get_template(corpus):
    return corpus.create_template().spec


def _translate_program(corpus, key, directory):
    """Vectorizes one program without compiling it, and returns the vectorizer's notes."""
    template, path = _get_template(corpus), directory / "program.c"
    path.write_bytes(corpus.generate_source([key]))
    command = create_compile_command(
        get_host(), get_host().baseline_compiler, template.source, path.name, {}
    )
    command += [
        *(f"-I{include_directory}" for include_directory in corpus.include_directories),
        "-w",
        "-E",
        path.name,
    ]
    try:
        preprocessed = get_host().invoke_compiler([*command, "-include", "iodc.h"], directory)
    except CompileError as error:
        raise _UnsuitableError(error) from None
    return list_scalarization_notes([preprocessed], template.layout)


def _check_programs(corpus, keys, directory):
    """Returns the verdicts of `keys` in one kernel, or of each alone unless that ran in lanes."""
    try:
        status, detail = _compare_builds(corpus, keys, directory)
    except Exception as error:
        status, detail = _classify_error(error)
    if len(keys) == 1 or status == IN_LANES:
        return [ProgramVerdict(key, status, detail) for key in keys]
    verdicts = [verdict for key in keys for verdict in _check_programs(corpus, [key], directory)]
    if status == FAILED and not {FAILED, COMPILER_DEPENDENT} & {
        verdict.status for verdict in verdicts
    }:
        verdicts[0] = ProgramVerdict(
            keys[0], FAILED, f"only in one kernel with {keys[1:]}: {detail}"
        )
    return verdicts


def _compare_builds(corpus, keys, directory):
    """Returns the status and detail from comparing one random build in lanes with the baseline."""
    try:
        runner = _KernelRunner(*corpus.create_case(keys, directory))
        expected = runner.run_build({})
    except (CompileError, KernelError, ResourceError) as error:
        raise _UnsuitableError(error) from None
    if expected.fault or expected.has_nulls:
        raise _UnsuitableError(expected.fault or "it fails its own check")
    # Seeded by batch, so a program that is rerun alone gets the build that failed.
    rng = random.Random(corpus.get_batch_index(keys[0]))
    targets = os.environ.get("LANES_TARGETS", " ".join(INSTRUCTION_SETS)).split()
    available = [
        target for target in targets if target in runner.builder.space.parameters["target"]
    ]
    choices = choose_build(rng, rng.choice(available)) | corpus.get_extra_choices(keys[0])
    try:
        actual = runner.run_build(choices)
    except CompileError, ResourceError:
        # Clang rejects much pre-C99 code. An error in generated code must still be reported.
        if runner.has_same_results(choices | {"lanes": "off"}, expected):
            raise
        choices |= {"compiler": get_host().baseline_compiler.name, "level": "O3"}
        actual = runner.run_build(choices)
    if actual.results == expected.results:
        return PARTLY_SCALAR if actual.fallback_count else IN_LANES, ""
    if actual.signal == signal.SIGILL and runner.run_build({}, _TRAP_FLAGS).signal == signal.SIGILL:
        return TRAPPED, str(choices)
    detail = f"{choices}: {actual.fault or 'the results differ'}"
    if not actual.signal and runner.has_same_results(choices | {"lanes": "off"}, actual):
        return COMPILER_DEPENDENT, detail
    return FAILED, detail


class _KernelRunner:
    """Builds one kernel and runs it on one table."""

    def __init__(self, kernel: iodc.Kernel, table, groups=None):
        self.spec, self.groups = kernel.spec, groups
        self.builder = _CountingBuilder(get_host(), self.spec.source, self.spec.layout)
        arrays = [column.combine_chunks() for column in table.columns]
        self.batch = InputBatch(self.spec.layout, arrays, table.column_names)

    def has_same_results(self, choices, expected):
        try:
            return self.run_build(choices).results == expected.results
        except CompileError, ResourceError:
            return False

    def run_build(self, choices, extra_flags=()):
        parameters = self.builder.space.parameters
        combination = Combination(
            {name: value for name, value in choices.items() if value != parameters[name][0]}
        )
        specialization = SpecializationTracker().observe_batch(self.spec, self.batch)
        build = self.builder.build_library(
            combination, specialization, timeout=COMPILE_TIMEOUT_SECONDS, extra_options=extra_flags
        )
        library = KernelLibrary(get_host(), build.path)
        return _call_in_child(partial(self._call_library, library))

    def _call_library(self, library: KernelLibrary):
        row_count = self.batch.row_count
        groups = None if self.groups is None else self.groups[:row_count]
        states = create_initial_states(self.spec, 1 if groups is None else int(groups.max()) + 1)
        frame = CallFrame(self.spec, self.batch.inputs, row_count, states, groups)
        frame.c_frame.region_seconds = counter = ffi.new("double *")
        outcome = library.call_entry(
            frame.c_frame, 0, row_count, timeout_seconds=RUN_TIMEOUT_SECONDS
        )
        if outcome.status != DONE:
            return ExecutionResult(f"it {outcome}", outcome.signal)
        nulls, buffers = frame.take_results()
        results = (
            nulls.tobytes(),
            {name: buffer.values.tobytes() for name, buffer in buffers.items()},
        )
        return ExecutionResult("", 0, results, bool(nulls.any()), int(counter[0]))


def _call_in_child(function):
    """Returns `function()`, called in a forked process.

    A program may print, write its statics, install signal handlers or end its process.
    """
    with tempfile.TemporaryFile() as output:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()  # it warns of threads, whose locks the child does not use
        if not pid:
            try:
                for descriptor in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                pickle.dump(function(), output)
            except Exception as error:
                pickle.dump(error, output)
            finally:
                output.flush()
                os._exit(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        if not (data := output.read()):
            return ExecutionResult(f"its process ended with code {exit_code}")
    if isinstance(result := pickle.loads(data), Exception):
        raise result
    return result
