"""Builds a kernel's shared library for a combination, or finds it in the build cache."""

import hashlib
import importlib
import re
import resource
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import msgspec
from msgspec import Struct

from iodc_spark.codegen import batch_loop, exports, simd
from iodc_spark.codegen.adapter import emit_adapter
from iodc_spark.errors import CompileError
from iodc_spark.model.combination import (
    BASELINE,
    INTEGER_BITS,
    LANES,
    MATH,
    PROFILE,
    ROW_ORDER,
    THREADS,
    TREES,
    Combination,
    compute_digest,
)
from iodc_spark.model.kernel_spec import CXX_SUFFIXES, PYTHON_LANES_FILE, CSource, PythonSource
from iodc_spark.model.layout import Layout, Specialization
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain import openmp, reproducibility
from iodc_spark.toolchain.commands import (
    LIBRARY_NAME,
    BuildCommandRunner,
    TrainingFunction,
    create_compile_command,
)
from iodc_spark.toolchain.compiler_options import create_search_space
from iodc_spark.toolchain.discovery import Compiler
from iodc_spark.toolchain.host import BASELINE_TIMEOUT_SECONDS, Host, hash_package_files
lazy from iodc_spark.codegen.fission import partition  # pycparser is slow to load
lazy from iodc_spark.toolchain.fission_builder import FissionBuilder
lazy from iodc_spark.toolchain.tree_units import write_table_units

DEBUG_FLAGS = ("-gdwarf-4",)
# Traps need no runtime library. The disabled checks reject common idioms that all builds agree on.
SANITIZER_FLAGS = (
    *DEBUG_FLAGS,
    "-O0",
    "-fsanitize=undefined,float-cast-overflow",
    "-fno-sanitize=shift-base,alignment,nonnull-attribute,vptr,object-size,pointer-overflow",
    "-fsanitize-undefined-trap-on-error",
)
GENERATED_UNIT_STEM = "iodc_unit"


class KernelBuild(Struct, frozen=True):
    """A built library, and how it was made. It is stored beside the library as `build.json`."""

    binary: str  # a hash of the machine code
    seconds: float  # the duration of the build
    commands: list[list[str]]
    notes: list[str]  # the vectorizer's scalarization notes
    directory: str = ""  # the cache entry
    compile_cpu_seconds: float = 0.0  # excluding the link; 0 for a hybrid

    @property
    def path(self) -> Path:
        return Path(self.directory) / LIBRARY_NAME


class KernelBuilder:
    """Builds one kernel on this host."""

    def __init__(self, host: Host, source: CSource, layout: Layout) -> None:
        self.host, self.source, self.layout = host, source, layout
        self.space = create_search_space(host, source, layout)
        # Timings of multithreaded builds are valid only for the same number of CPUs.
        thread_counts = openmp.get_search_parameters(source).get(THREADS)
        self.host_class = compute_digest(host.id, thread_counts)[:12] if thread_counts else host.id
        self._last_preprocessed: dict[object, list[str]] = {}

    def build_library(
        self,
        combination: Combination = BASELINE,
        specialization: Specialization | None = None,
        *,
        timeout: float = BASELINE_TIMEOUT_SECONDS,
        train: TrainingFunction | None = None,
        extra_options: Sequence[str] = (),
    ) -> KernelBuild:
        """Returns the build of `combination`, compiling it unless it is cached.

        `train` is required for a profile-guided combination. A build with `extra_options` keeps
        its symbols and assembly files.
        """
        if not self.space.is_allowed(combination):
            raise CompileError(f"{combination} is outside this host's space, and was not built")
        if not combination.is_specialized:
            specialization = None
        if self.source.is_python:  # a cached build needs it too, and it may have been evicted
            self.host.build_python_runtime()

        def write_build(entry: Path) -> None:
            start_time = subprocess_runner.read_clock()
            create_runner = partial(
                BuildCommandRunner,
                self.host,
                self.source,
                self.space,
                deadline=start_time + timeout,
                is_hybrid=combination.is_fission,
            )
            runner = create_runner(combination.without_regions, entry)
            main_path = entry / (GENERATED_UNIT_STEM + Path(self.source.units[0]).suffix)
            if combination.is_fission:
                stages = FissionBuilder(self, combination, create_runner, train, specialization)
                notes, cpu_seconds = stages.build_library(runner, main_path), 0.0
            else:
                notes, cpu_seconds = self._build_whole_kernel(
                    runner, main_path, specialization, extra_options, train
                )
            for pattern in ("*.o", "*.gcda", *([] if extra_options else ["*.s"])):
                for path in entry.glob(pattern):
                    path.unlink()
            code_hash = hashlib.sha256((entry / LIBRARY_NAME).read_bytes()).hexdigest()[:16]
            seconds = subprocess_runner.read_clock() - start_time
            build = KernelBuild(
                code_hash, seconds, runner.commands, notes, compile_cpu_seconds=cpu_seconds
            )
            (entry / "build.json").write_bytes(msgspec.json.encode(build))

        key = compute_digest(self.base_cache_key, combination.id, specialization, extra_options)
        entry = self.host.cache.get_or_create(key, write_build)
        build = msgspec.json.decode((entry / "build.json").read_bytes(), type=KernelBuild)
        return msgspec.structs.replace(build, directory=str(entry))

    def _build_whole_kernel(
        self,
        runner: BuildCommandRunner,
        main_path: Path,
        specialization: Specialization | None,
        extra_options: Sequence[str],
        train: TrainingFunction | None,
    ) -> tuple[list[str], float]:
        """Builds a library without loop fission. Returns its notes and compile CPU seconds."""
        simd_code, notes = self.vectorize_kernel(runner, self.layout, specialization or {})
        main_text = self.generate_main_unit(runner, specialization, simd_code)
        subprocess_runner.write_source(main_path, main_text)
        units = [str(main_path), *self._write_extra_units(runner, simd_code)]
        if TREES in runner.combination:
            units = write_table_units(runner, units)
        if runner.has_compiler_choice(THREADS):
            units.append(str(self.host.get_native_directory() / "threads.c"))

        def compile_units(options: Sequence[str]) -> list[str]:
            if specialization is not None:
                options = [*runner.get_whole_program_options(units), *options]
            return runner.compile_units(units, options)

        profile_options = runner.collect_profile(compile_units, train)
        start_cpu_seconds = _get_child_cpu_seconds()
        objects = compile_units([*extra_options, *profile_options])
        cpu_seconds = _get_child_cpu_seconds() - start_cpu_seconds
        runner.link_library(objects, [] if extra_options else ["-s"])
        return notes, cpu_seconds

    def _write_extra_units(self, runner: BuildCommandRunner, simd_code: str) -> list[str]:
        """Returns the units after the main one, each in a wrapper if `simd_code` needs exports."""
        paths = {unit: f"./{unit}" for unit in self.source.units[1:]}
        c_units = [unit for unit in paths if not unit.endswith(CXX_SUFFIXES)]
        for index, unit in enumerate(c_units, start=1):
            if definitions := exports.emit_export_definitions(simd_code, index):
                path = runner.build_directory / f"iodc_exports{index}.c"
                subprocess_runner.write_source(path, f'#include "{unit}"\n{definitions}')
                paths[unit] = str(path)
        return list(paths.values())

    def build_for_profiling(self, timeout: float) -> KernelBuild:
        """Returns a baseline build that inlines only `inline` functions, with its assembly."""
        gcc_options = [
            "-fno-inline-functions",
            "-fno-inline-functions-called-once",
            "-fno-partial-inlining",
            "-fno-inline-small-functions",
        ]
        options = gcc_options if self.host.baseline_compiler.is_gcc else ["-finline-hint-functions"]
        return self.build_library(
            timeout=timeout, extra_options=[*options, "-fno-optimize-sibling-calls"]
        )

    def build_sanitized(self) -> KernelBuild:
        """Returns an unoptimized build that traps on undefined behavior, with its assembly."""
        compiler = self.host.baseline_compiler
        major_version = re.search(r"(\d+)\.\d+\.\d+", compiler.version)
        can_fill = not compiler.is_gcc or (major_version and int(major_version[1]) >= 12)
        fill_options = ["-ftrivial-auto-var-init=pattern"] if can_fill else []
        return self.build_library(
            extra_options=(*SANITIZER_FLAGS, "-fstack-protector-all", *fill_options)
        )

    def get_source_directory(self) -> Path:
        """Returns the cache entry with the kernel's source files, where compilers run."""
        return self.host.unpack_files(self.source.id, self.source.files)

    def preprocess_units(
        self, compiler: Compiler, combination: Combination, options: Sequence[str], timeout: float
    ) -> list[str]:
        """Returns the preprocessed text of the main unit and of each further C unit."""
        main_unit, *other_units = self.source.units
        unit_arguments = [["-include", "iodc_unit.h", f"./{main_unit}"]]
        unit_arguments += [[f"./{unit}"] for unit in other_units if not unit.endswith(CXX_SUFFIXES)]
        create_command = partial(create_compile_command, self.host, compiler, self.source)
        commands = tuple(
            (*create_command(arguments[-1], combination), *options, "-E", *arguments)
            for arguments in unit_arguments
        )
        if commands not in self._last_preprocessed:
            texts = [
                self.host.invoke_compiler(list(command), self.get_source_directory(), timeout)
                for command in commands
            ]
            self._last_preprocessed = {commands: texts}
        return self._last_preprocessed[commands]

    def preprocess_for_parsing(self, runner: BuildCommandRunner) -> list[str]:
        """Returns the C units preprocessed with -O0, so that libc calls stay plain calls."""
        options = [*runner.options, "-O0"]
        if isinstance(self.source, PythonSource) and self.source.lanes_form:
            bit_count = int(self.space.get_value(runner.combination, INTEGER_BITS))
            path = runner.build_directory / PYTHON_LANES_FILE
            subprocess_runner.write_source(path, self.source.lanes_form.emit_source(bit_count))
            command = create_compile_command(
                self.host, runner.compiler, self.source, str(path), runner.combination
            )
            arguments, timeout = (
                [*command, *options, "-E", str(path)],
                runner.get_remaining_seconds(),
            )
            return [self.host.invoke_compiler(arguments, self.get_source_directory(), timeout)]
        return self.preprocess_units(
            runner.compiler, runner.combination, options, runner.get_remaining_seconds()
        )

    def vectorize_kernel(
        self,
        runner: BuildCommandRunner,
        layout: Layout,
        specialization: Specialization,
        edit_main_unit: Callable[[str], str] = lambda text: text,
    ) -> tuple[str, list[str]]:
        """Returns the SIMD code and the notes for `layout`. Both are empty without `lanes`.

        `edit_main_unit` adds the function of a loop fission stage to the preprocessed text.
        """
        if LANES not in runner.combination:
            return "", []
        main_unit, *other_units = self.preprocess_for_parsing(runner)
        main_unit += emit_adapter(layout, is_cxx=False, is_for_lanes=True)
        importlib.import_module(f"{simd.__name__}.pipeline")  # once, not in every forked child
        return runner.run_forked(
            lambda: simd.vectorize_kernel(
                [edit_main_unit(main_unit), *other_units],
                layout,
                specialization,
                runner.choices,
                self.source.is_python,
            )
        )

    def generate_main_unit(
        self,
        runner: BuildCommandRunner,
        specialization: Specialization | None,
        simd_code: str = "",
        layout: Layout | None = None,
    ) -> str:
        """Returns the main unit with the batch loop for the kernel, or for a stage's `layout`."""
        is_exact = MATH not in runner.combination
        prelude = reproducibility.generate_pure_declarations(self.source) if is_exact else ""
        return batch_loop.emit_unit(
            layout or self.layout,
            self.source.units[0],
            specialization,
            prelude,
            simd_code,
            defines_scalar_loop=self.source.is_python,
            adapter=emit_adapter(layout or self.layout, self.source.is_cxx),
            calls_allocate=self.source.calls_allocate,
            sorts_rows=ROW_ORDER in runner.combination,
            has_profile=runner.has_compiler_choice(PROFILE),
        )

    def find_stage_regions(self, regions: Sequence[str], timeout: float) -> dict[str, str]:
        """Maps each region that the kernel calls to the region of its loop fission stage."""
        files = self.preprocess_units(self.host.baseline_compiler, BASELINE, ["-O0"], timeout)
        create_plan = partial(
            partition.plan_fission, files, self.layout, self.source.imports, regions
        )
        try:
            return subprocess_runner.run_forked(
                lambda: create_plan().stage_region_by_callee, timeout=timeout
            )
        except CompileError:
            return {}

    @cached_property
    def base_cache_key(self) -> str:
        """A hash of all inputs of a build except its combination, including system headers."""
        if self.source.is_python:  # it includes only the compiler's own headers
            headers = [str(self.host.build_python_runtime())]
        else:
            headers = self.preprocess_units(
                self.host.baseline_compiler, BASELINE, (), BASELINE_TIMEOUT_SECONDS
            )
        host = self.host.id, self.host.baseline_compiler.command
        # An upgrade of the code that generates, supports or compiles a kernel must rebuild it.
        package_code = [hash_package_files(name) for name in ("native", "codegen", "toolchain")]
        return compute_digest(host, self.source.id, repr(self.layout), headers, package_code)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
