"""Runs a program's own build command once, with `$CC` wrapped to apply a combination."""

import marshal
import os
import re
import resource
import shlex
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from iodc_spark.errors import CompileError, ResourceError
from iodc_spark.model.combination import (
    BASELINE,
    COMPILER,
    INSTRUCTION_SET,
    PAGES,
    UNITS,
    Combination,
    compute_digest,
)
from iodc_spark.model.kernel_spec import CSource, OpenMPInfo
from iodc_spark.programs import huge_pages
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain import openmp, reproducibility
lazy from iodc_spark.programs.executable import Executable

if TYPE_CHECKING:  # it imports this module
    from iodc_spark.programs.builder import ProgramBuilder

_DEBUG_SOURCE_ROOT = "/sources"  # replaces the sources' directory in debugging information
_WRAPPERS = {"cc": "c", "gcc": "c", "c++": "c++", "g++": "c++"}
_MAX_ERROR_LINES = 30

# Runs an executable on training inputs, and copies the profiles that it writes to a directory.
ProgramTrainer = Callable[[Path, Path], object]


class ProgramBuild(Struct, frozen=True):
    """A program's executable, with what its build revealed."""

    code: str  # a hash of the machine code
    seconds: float  # of CPU time
    fixed_seconds: float  # the part that is not the compile of a unit
    unit_seconds: dict[str, float]  # each unit's compile time, even if its object was cached
    instruction_set_units: list[str]  # those whose source tests the instruction set
    imports: list[str]
    inexact_options: list[str]  # the build's own options that loosen arithmetic
    openmp: OpenMPInfo | None
    path: str = ""
    environment: dict[str, str] = {}

    @property
    def units(self) -> list[str]:
        return list(self.unit_seconds)

    @property
    def binary(self) -> str:
        """A hash that is equal only for builds that run identically."""
        return compute_digest(self.code, self.environment)[:16] if self.environment else self.code

    @property
    def is_threaded(self) -> bool:
        return any(name.startswith(("GOMP_", "__kmpc_")) for name in self.imports)

    @property
    def verified_marker(self) -> Path:
        """A file that exists once this executable has given the baseline's output."""
        return Path(self.path).parent.with_name("verified")


def get_cpu_seconds() -> float:
    """Returns the CPU time of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class ProgramBuildJob:
    """One run of the spec's build command, in its own directory."""

    def __init__(
        self,
        builder: ProgramBuilder,
        combination: Combination,
        extra: Sequence[str],
        work_directory: Path,
        timeout: float,
    ) -> None:
        self._builder, self._host, self._program = builder, builder.host, builder.program
        self._combination, self._extra, self._work_directory = combination, extra, work_directory
        self._is_baseline = not (combination or extra)
        self._deadline = subprocess_runner.read_clock() + timeout
        self._source_root = work_directory / "tree"
        self._output_path = work_directory / "out" / builder.program.file_name

    def build_executable(self, path: Path, train: ProgramTrainer | None) -> ProgramBuild:
        """Writes the executable to `path`, after an instrumented build if it needs a profile."""
        start, parts = get_cpu_seconds(), [self._combination, *self._combination.regions.values()]
        for name in ("bin", "objects", "openmp", "out", "tmp"):
            (self._work_directory / name).mkdir()
        if self._combination.is_profiled:
            if train is None:
                raise CompileError("a profile-guided build needs inputs to train on")
            self._run_build_command(is_instrumented=True)
            training_start = subprocess_runner.read_clock()
            train(self._output_path, self._work_directory / "objects")
            self._deadline += subprocess_runner.read_clock() - training_start
        self._run_build_command(is_instrumented=False)
        executable = Executable(self._output_path)
        if built_libraries := [
            name for name in executable.list_libraries() if any(self._source_root.rglob(name))
        ]:
            raise CompileError(
                f"program {self._program.name}: it needs {built_libraries[0]}, which its build"
                " makes and which is not kept. Link that library statically."
            )
        has_instruction_set = any(INSTRUCTION_SET in part for part in parts)
        if (
            has_instruction_set
            and (fused := self._builder.find_fused_instruction(self._output_path))
            and not self._builder.has_fused_baseline
        ):
            raise CompileError(f"it holds {fused}, a fused instruction that rounds differently")
        path.parent.mkdir()
        shutil.copy(self._output_path, path)
        with path.open("rb") as file:  # or a power failure could leave it empty
            os.fdatasync(file.fileno())
        directives = self._examine_openmp() if self._is_baseline else None
        seconds = get_cpu_seconds() - start
        return ProgramBuild(
            code=executable.hash_code(),
            seconds=seconds,
            fixed_seconds=max(seconds - sum(self._read_unit_seconds("compiled").values()), 0),
            unit_seconds=self._read_unit_seconds("units"),
            instruction_set_units=self._read_notes("instruction_set_units"),
            imports=sorted(executable.read_imports()),
            inexact_options=self._read_notes("inexact"),
            openmp=directives,
        )

    def _run_build_command(self, is_instrumented: bool) -> None:
        shutil.rmtree(self._source_root, ignore_errors=True)
        self._program.write_files(self._source_root)
        self._output_path.unlink(missing_ok=True)
        self._write_wrappers(is_instrumented)
        name = self._program.name
        with _make_shell_safe(self._output_path) as out:
            environment = {
                "PATH": f"{self._work_directory / 'bin'}:{os.environ.get('PATH', os.defpath)}",
                "CC": "cc",
                "CXX": "c++",
                "CFLAGS": "-O3",
                "CXXFLAGS": "-O3",
                "OUT": out,
                **dict.fromkeys(("LDFLAGS", "CPPFLAGS", "MAKEFLAGS"), ""),
                **dict.fromkeys(
                    ("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(self._work_directory / "tmp")
                ),
                "ZIG_GLOBAL_CACHE_DIR": str(self._host.cache.scratch_directory / "zig"),
                "SOURCE_DATE_EPOCH": "1000000000",  # or builds that print __DATE__ would differ
            }
            command = ["/bin/sh", "-ec", self._program.manifest.build]
            timeout = max(self._deadline - subprocess_runner.read_clock(), 0.01)
            directory = self._source_root / self._program.spec_directory
            process = subprocess_runner.run_command(
                command, cwd=directory, env=environment, timeout=timeout
            )
        if process.returncode:
            output = (process.stderr.strip() or process.stdout.strip()).replace(
                f"{self._source_root}/", ""
            )
            error_text = "\n".join(output.splitlines()[-_MAX_ERROR_LINES:])[-4000:]
            is_resource_fault = re.search(
                r"(?i)out of memory|no space left|Killed signal", error_text
            )
            status = subprocess_runner.describe_exit_status(process.returncode)
            summary = f"program {name}: its build ended with {status}."
            raise (ResourceError if is_resource_fault else CompileError)(
                f"{summary}\n{error_text}".strip()
            )
        if not (self._output_path.is_file() and self._output_path.read_bytes()[:4] == b"\x7fELF"):
            raise CompileError(f"program {name}: `build` must write the executable to $OUT.")

    def _write_wrappers(self, is_instrumented: bool) -> None:
        """Writes the `cc` and `c++` scripts that the build will call, and their plan."""
        work_directory, top_level = self._work_directory, self._combination.without_regions
        tuned_recipe = self._make_unit_recipe(top_level, is_instrumented)
        linker, link_options = self._host.baseline_compiler, ["-Wl,--build-id=none"]
        if "-flto" in tuned_recipe["options"]:  # the link then generates the code
            linker = self._host.compilers[self._builder.space.get_value(top_level, COMPILER)]
            link_options = [*tuned_recipe["options"], *link_options]
        link_options += ["-fprofile-generate"] * is_instrumented
        libraries = [argument for argument in linker.cxx_linker if argument.startswith("-l")]
        cxx_linker = [argument for argument in linker.cxx_linker if argument not in libraries]
        default_recipe, recipes = tuned_recipe, {}
        if (tuned_units := self._builder.get_tuned_units(self._combination)) is not None:
            default_recipe = self._make_unit_recipe(BASELINE, is_instrumented)
            recipes = dict.fromkeys(tuned_units, tuned_recipe)
        for name, part in self._combination.regions.items():
            recipes[name] = self._make_unit_recipe(part, is_instrumented)
        plan = {
            "work": str(work_directory),
            "directory": os.path.normpath(self._source_root / self._program.spec_directory),
            "path": os.environ.get("PATH", os.defpath),
            "cache": str(self._prepare_object_cache()),
            "baseline_compiler": self._host.baseline_compiler.linker,
            "semantic_flags": ["-ffp-contract=off", *reproducibility.SEMANTIC_FLAGS],
            "default_recipe": default_recipe,
            "units": recipes,
            "is_baseline": self._is_baseline,
            # A new file may shadow a header that a cached object was compiled with.
            "tree_id": compute_digest(sorted(self._program.files), self._program.manifest.build),
            "link": {
                "c": [linker.linker, link_options, self._get_executable_options(is_cxx=False)],
                "c++": [
                    cxx_linker,
                    [*link_options, *libraries, "-lm"],
                    self._get_executable_options(is_cxx=True),
                ],
            },
        }
        (plan_path := work_directory / "plan").write_bytes(marshal.dumps(plan))
        wrapper_source = (resources.files("iodc_spark.programs") / "cc_wrapper.py").read_bytes()
        (wrapper_path := work_directory / "cc_wrapper.py").write_bytes(wrapper_source)
        command = shlex.join([sys.executable, "-IS", str(wrapper_path), str(plan_path)])
        for name, language in _WRAPPERS.items():
            script = work_directory / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {command} {language} "$@"\n')
            script.chmod(0o700)

    def _get_executable_options(self, is_cxx: bool) -> list[str]:
        """Returns the link options that must not reach a shared library or a partial link."""
        if PAGES not in self._combination:
            return []
        has_new = is_cxx and any(name.startswith("_Zn") for name in self._builder.baseline.imports)
        return huge_pages.get_link_options(self._host, has_new)

    def _make_unit_recipe(self, part: Combination, is_instrumented: bool) -> dict[str, Any]:
        """Returns the options for `part`, and the command that compiles each language."""
        compiler = self._host.compilers[self._builder.space.get_value(part, COMPILER)]
        options = self._builder.get_options(part := get_compile_choices(part))
        if is_instrumented:
            options = ["-fprofile-generate" if o == "-fprofile-use" else o for o in options]
        # Line tables leave the code as it is, and tell which unit an address is in.
        options += [
            "-gdwarf-4",
            "-g1",
            f"-ffile-prefix-map={self._source_root}={_DEBUG_SOURCE_ROOT}",
        ]
        options += [] if compiler.is_gcc else ["-gdwarf-aranges", "-Qunused-arguments"]
        options += [*self._extra, *["-w"] * bool(part or self._extra)]
        command = [*compiler.command, *([] if compiler.is_gcc else ["-fPIE"])]
        return {
            "options": options,
            "c": command + compiler.c_include_options,
            "c++": command + compiler.cxx_include_options,
        }

    def _prepare_object_cache(self) -> Path:
        """Returns the cache of object files, by which a build compiles only its new units."""
        cache = self._host.cache
        directory = cache.get_or_create(
            compute_digest("objects", self._host.id), lambda entry: None
        )
        free_bytes = cache.capacity_bytes // 4
        with suppress(FileNotFoundError):  # another builder is trimming it too
            for path in sorted(directory.iterdir(), key=lambda path: -path.stat().st_mtime):
                if (free_bytes := free_bytes - path.stat().st_size) < 0:
                    path.unlink()
        return directory

    def _read_notes(self, kind: str) -> list[str]:
        """Returns the distinct strings that the compiler wrapper appended to the file `kind`."""
        notes = path.read_bytes() if (path := self._work_directory / kind).exists() else b""
        return sorted(set(map(os.fsdecode, notes.split(b"\0")[:-1])))

    def _read_unit_seconds(self, kind: str) -> dict[str, float]:
        """Returns the total time of each unit, from notes that hold a name and a time."""
        totals = defaultdict[str, float](float)
        for name, _, seconds in (note.rpartition(" ") for note in self._read_notes(kind)):
            totals[name] += float(seconds)
        return dict(totals)

    def _examine_openmp(self) -> OpenMPInfo | None:
        """Returns what the build's OpenMP directives allow, if it has any."""
        directory = self._work_directory / "openmp"

        def compile_unit(unit: str, options: list[str]) -> str:
            if "-E" in options:  # the wrapper has saved the preprocessed text
                return (directory / unit).read_text(errors="replace")
            return self._host.invoke_compiler(
                [*self._host.baseline_compiler.command, *options, unit], directory
            )

        units = tuple(path.name for path in directory.iterdir())
        files = {name: text for name, text in self._program.files.items() if units}
        return openmp.analyze_directives(CSource(files, units), compile_unit, self._work_directory)


def get_compile_choices(part: Combination) -> Combination:
    """Returns `part` without the choices that change no unit's compile."""
    return part.remove_choices(lambda _, parameter: parameter in (UNITS, PAGES))


def get_unit_name(program: ProgramSource, debug_path: str) -> str:
    """Returns a unit's path from the spec's directory, or "" if it is not one of the sources."""
    if not debug_path.startswith(_DEBUG_SOURCE_ROOT):
        return ""
    return os.path.relpath(debug_path, f"{_DEBUG_SOURCE_ROOT}/{program.spec_directory}")


@contextmanager
def _make_shell_safe(path: Path) -> Iterator[str]:
    """Yields a name for `path` that needs no quotes, since builds write `-o $OUT`."""
    directory = os.open(path.parent, os.O_PATH)
    try:
        is_safe = shlex.quote(str(path)) == str(path)
        yield str(path) if is_safe else f"/proc/{os.getpid()}/fd/{directory}/{path.name}"
    finally:
        os.close(directory)
