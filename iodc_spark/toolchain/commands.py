"""The commands that preprocess, compile, assemble and link a kernel."""

import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from iodc_spark.errors import CompileError, ResourceError
from iodc_spark.model.combination import (
    ALLOCATOR,
    COMPILER,
    INSTRUCTION_SET,
    LTO,
    MATH,
    PROFILE,
    SPECIALIZATION,
    THREADS,
    TUNABLE_PREFIX,
    Combination,
    SearchSpace,
)
from iodc_spark.model.kernel_spec import CXX_SUFFIXES, CSource
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain import llvm_linking, openmp, reproducibility, vector_libm
from iodc_spark.toolchain.branch_profile import BranchProfile
from iodc_spark.toolchain.compiler_options import POOLED_FUNCTIONS, get_compiler_options
from iodc_spark.toolchain.discovery import Compiler
from iodc_spark.toolchain.division import add_overflow_checks
from iodc_spark.toolchain.host import Host

# Without hidden visibility, a user's function named `step` would bind to the C library's.
COMMON_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
LIBRARY_NAME = "kernel.so"

TrainingFunction = Callable[[Path], object]  # runs an instrumented library on evaluation records


def create_compile_command(
    host: Host, compiler: Compiler, source: CSource, unit: str, tunings: Mapping[str, str]
) -> list[str]:
    """Returns the compiler command with the language, include paths and macros for `unit`."""
    is_cxx = unit.endswith(CXX_SUFFIXES)
    macros = source.defines | {
        name: tunings.get(TUNABLE_PREFIX + name, values[0])
        for name, values in source.tunables.items()
    }
    return [
        *compiler.command,
        "-xc++" if is_cxx else "-xcpp-output" if unit.endswith(".i") else "-xc",
        f"-I{host.get_native_directory() / 'include'}",
        *(compiler.cxx_include_options if is_cxx else compiler.c_include_options),
        "-iquote.",
        *(f"-I{directory}" for directory in source.include_dirs),
        *(f"-D{name}={value}" for name, value in macros.items()),
    ]


def create_link_command(compiler: Compiler, source: CSource, inputs: Sequence[str]) -> list[str]:
    """Returns the command that links `inputs` into a shared library.

    It has no tuned flags: linking with fast-math would flush denormals in the whole worker.
    """
    is_cxx = any(unit.endswith(CXX_SUFFIXES) for unit in source.units)
    linker = compiler.cxx_linker if is_cxx else compiler.linker
    runtime_libraries = [argument for argument in linker if argument.startswith("-l")]
    return [
        *(argument for argument in linker if argument not in runtime_libraries),
        *("-shared", "-Wl,--gc-sections", "-Wl,-Bsymbolic"),
        *inputs,
        *(name if name.startswith("/") else f"-l{name}" for name in source.libraries),
        *runtime_libraries,
        "-lm",
    ]


def _may_fuse_unrequested(combination: Combination) -> bool:
    """Returns whether GCC's x86 vectorizer could emit `vfmaddsub` in an exact build.

    It does so despite -ffp-contract=off, and the build would be rejected.
    """
    is_exact = MATH not in combination
    return is_exact and INSTRUCTION_SET in combination and platform.machine() == "x86_64"


class BuildCommandRunner:
    """Runs the compiler of one combination in one build directory, and records the commands.

    With `is_hybrid`, `combination` is that of one region, or of the loop fission driver. It may
    then be empty, although the build is not the baseline.
    """

    def __init__(
        self,
        host: Host,
        source: CSource,
        space: SearchSpace,
        combination: Combination,
        build_directory: Path,
        deadline: float,
        is_hybrid: bool,
    ) -> None:
        self.host, self.source, self.combination = host, source, combination
        self.build_directory, self._deadline, self._is_hybrid = build_directory, deadline, is_hybrid
        self.compiler = host.compilers[space.get_value(combination, COMPILER)]
        self.options = get_compiler_options(space, combination, self.compiler, source)
        if reproducibility.may_have_side_effects(source):
            self.options.append("-DIODC_TRACK_ROW")
        if self.compiler.is_gcc and _may_fuse_unrequested(combination):
            self.options.append("-mno-fma")
        self.choices = {**combination, COMPILER: self.compiler.name}
        self.commands: list[list[str]] = []
        self._branch_profile: BranchProfile | None = None

    def preprocess_unit(self, unit: str) -> str:
        """Returns the preprocessed text of the file `unit`."""
        return self._run_command(
            [*self._create_command(unit), *self.options, *COMMON_FLAGS, "-w", "-E", unit]
        )

    def compile_to_object(self, unit: str, name: str, extra_options: Sequence[str]) -> str:
        """Compiles `unit` to `NAME.o` by way of assembly, and returns the object's path."""
        if self.source.is_python and not self.combination and not extra_options:
            path = f"{self.build_directory / name}.o"  # nothing reads this baseline's assembly
            options = [*self.options, *COMMON_FLAGS, "-w", "-pipe", "-c"]
            self._run_command([*self._create_command(unit), *options, unit, "-o", path])
            return path
        return self.assemble_object(self.compile_to_assembly(unit, name, extra_options), name)

    def compile_units(self, units: Sequence[str], extra_options: Sequence[str]) -> list[str]:
        """Compiles a library's `units`, and returns the objects: only one with LTO."""
        if LTO not in self.combination:
            return [
                self.compile_to_object(unit, str(index), extra_options)
                for index, unit in enumerate(units)
            ]
        options = self._get_unit_options(extra_options)
        # LTO runs outside the linker, so that its assembly is scanned like any other.
        if self.compiler.is_gcc:
            paths = self._compile_intermediates(units, [*options, "-flto"])
            options += "-flto", "-flto-partition=none", "-flinker-output=dyn", "-fwhole-program"
            assembly = self._emit_assembly([*self.compiler.command, *options, "-xlto", *paths], "0")
        else:
            paths = self._compile_intermediates(
                units[1:], [*options, *llvm_linking.UNOPTIMIZED_IR_FLAGS]
            )
            module = self._emit_module(units[0], [*options, *llvm_linking.get_link_options(paths)])
            module = llvm_linking.internalize_symbols(module)
            assembly = self._compile_module(module, "0", options)
        return [self.assemble_object(assembly, "0")]

    def compile_to_assembly(self, unit: str, name: str, extra_options: Sequence[str]) -> str:
        """Compiles `unit` to `NAME.s`, and returns the assembly if it has no unrequested FMA."""
        options = self._get_unit_options(extra_options)
        if self._branch_profile or self._needs_division_checks:
            return self._compile_module(self._emit_module(unit, options), name, options)
        return self._emit_assembly([*self._create_command(unit), *options, unit], name)

    def _compile_intermediates(self, units: Sequence[str], options: Sequence[str]) -> list[str]:
        """Compiles each unit to the compiler's intermediate form, and returns the paths."""
        paths = [str(self.build_directory / f"lto{index}.o") for index in range(len(units))]
        for unit, path in zip(units, paths, strict=True):
            self._run_command([*self._create_command(unit), *options, "-c", unit, "-o", path])
        return paths

    def _emit_module(self, unit: str, options: Sequence[str]) -> str:
        """Returns the unoptimized LLVM assembly of `unit`."""
        command = [*self._create_command(unit), *options, *llvm_linking.UNOPTIMIZED_IR_FLAGS]
        module = self._run_command([*command, "-S", unit, "-o", "-"])
        self.commands.pop()  # the recorded build starts from the edited module, which is kept
        return module

    def _compile_module(self, module: str, name: str, options: Sequence[str]) -> str:
        """Adds checks and any profile to the LLVM assembly `module`, and compiles it."""
        if (profile := self._branch_profile) and profile.has_counts:
            module = profile.annotate_module(name, module)
        elif profile:  # the counts do not depend on the optimization level
            module, options = profile.instrument_module(name, module), [*options, "-O1"]
        path = self.build_directory / f"{name}.ll"
        subprocess_runner.write_source(
            path, add_overflow_checks(module) if self._needs_division_checks else module
        )
        return self._emit_assembly([*self.compiler.command, *options, str(path)], name)

    def _emit_assembly(self, command: list[str], name: str) -> str:
        """Runs `command` to write `NAME.s`. Returns the assembly if it has no unrequested FMA."""
        assembly_path = self.build_directory / f"{name}.s"
        self._run_command([*command, "-S", "-o", str(assembly_path)])
        assembly = assembly_path.read_text("latin-1")
        is_exact_candidate = self.combination and MATH not in self.combination
        if is_exact_candidate and (
            mnemonic := reproducibility.find_unrequested_fma(
                assembly, self.source, self.compiler.is_gcc
            )
        ):
            raise CompileError(
                f"the assembly contains {mnemonic}, a fused instruction that rounds differently"
                " from the baseline"
            )
        return assembly

    def assemble_object(self, assembly: str, name: str) -> str:
        """Assembles the text `assembly` to `NAME.o`, and returns the object's path."""
        path_stem = self.build_directory / name
        Path(f"{path_stem}.s").write_text(assembly, "latin-1")
        cpu_options = [option for option in self.options if option.startswith(("-march", "-mcpu"))]
        command = [*self.compiler.command, *cpu_options, "-w", "-c", f"{path_stem}.s"]
        self._run_command([*command, "-o", f"{path_stem}.o"])
        return f"{path_stem}.o"

    def link_library(self, objects: Sequence[str], options: Sequence[str]) -> None:
        """Links `objects` into `LIBRARY_NAME` in the build directory."""
        # In a hybrid, an undefined symbol must fail the build instead of the load.
        inputs = [*(["-Wl,-z,defs"] if self._is_hybrid else []), *objects, *options]
        inputs += vector_libm.find_required_objects(self.host, objects)
        inputs += [str(self.host.build_python_runtime())] if self.source.is_python else []
        if ALLOCATOR in self.combination:
            inputs.append(self._compile_support_unit("memory_pool"))
            inputs += (f"-Wl,--wrap={name}" for name in sorted(POOLED_FUNCTIONS))
        if wrapper_options := reproducibility.get_wrapper_options(self.source):
            inputs += self._compile_support_unit("diagnostics"), *wrapper_options
        inputs += ["-lmvec"] if self.combination.get(MATH) == "vector" else []
        inputs += ["-lgomp"] if any(name.startswith("omp_") for name in self.source.imports) else []
        inputs += openmp.LINK_FLAGS if self.has_compiler_choice(THREADS) else ()
        inputs += "-Wl,--build-id=none", "-o", str(self.build_directory / LIBRARY_NAME)
        self._run_command(create_link_command(self.compiler, self.source, inputs))

    def collect_profile(
        self,
        compile_objects: Callable[[Sequence[str]], Sequence[str]],
        train: TrainingFunction | None,
    ) -> list[str]:
        """Records a profile if the combination is profile-guided. Returns the options to use it.

        `compile_objects(extra_options)` returns all objects of the library.
        """
        if not self.has_compiler_choice(PROFILE):
            return []
        if train is None:
            raise CompileError("a profile-guided build needs evaluation records")
        if self.compiler.is_gcc:
            self.link_library(compile_objects(["-fprofile-generate"]), ["-fprofile-generate"])
            train(self.build_directory / LIBRARY_NAME)
            return ["-fprofile-use", "-fprofile-correction"]
        self._branch_profile = profile = BranchProfile()
        objects = compile_objects([])
        macro = f"-DIODC_COUNTER_COUNT={profile.counter_count}"
        self.link_library(
            [*objects, self._compile_support_unit("branch_counters", macro)], ["-ldl"]
        )
        train(self.build_directory / LIBRARY_NAME)
        counts_path = self.build_directory / f"{LIBRARY_NAME}.counts"
        if not counts_path.exists():
            raise ResourceError(f"the instrumented build could not write {counts_path}")
        profile.load_counts(counts_path.read_bytes())
        counts_path.unlink()
        return []

    def get_whole_program_options(self, units: Sequence[str]) -> list[str]:
        """Returns -fwhole-program for a specialized GCC build of a single unit.

        GCC then does not also compile out-of-line copies of the functions that it has inlined.
        """
        is_applicable = (
            self.compiler.is_gcc and SPECIALIZATION in self.combination and len(units) == 1
        )
        return ["-fwhole-program"] if is_applicable else []

    def has_compiler_choice(self, name: str) -> bool:
        """Returns whether the combination sets the compiler-specific search parameter `name`."""
        return f"{self.compiler.name}:{name}" in self.combination

    def run_forked[T](self, function: Callable[[], T]) -> T:
        """Calls `function` in a child process, under a compiler's limits and the deadline."""
        return subprocess_runner.run_forked(function, timeout=self.get_remaining_seconds())

    def get_remaining_seconds(self) -> float:
        """Returns the time until the build's deadline, for use as a timeout."""
        return max(self._deadline - subprocess_runner.read_clock(), 0.01)

    @property
    def _needs_division_checks(self) -> bool:
        has_traps = bool(self._get_trap_options())
        return has_traps and not self.compiler.is_gcc and self.source.divides_by_variable

    def _get_unit_options(self, extra_options: Sequence[str]) -> list[str]:
        return [*self.options, *self._get_trap_options(), *COMMON_FLAGS, "-w", *extra_options]

    def _compile_support_unit(self, name: str, *options: str) -> str:
        """Compiles `native/NAME.c` without the kernel's options, and returns the object's path."""
        unit, path = self.host.get_native_directory() / f"{name}.c", self.build_directory / name
        command = [*self.compiler.command, *self.compiler.c_include_options, "-O2", *COMMON_FLAGS]
        self._run_command([*command, *options, "-w", "-c", str(unit), "-o", f"{path}.o"])
        return f"{path}.o"

    def _get_trap_options(self) -> list[str]:
        """Returns the options that trap on undefined operations.

        The baseline has none. Nor has a Python function, whose C checks its own operands.
        """
        if self.source.is_python or (not self.combination and not self._is_hybrid):
            return []
        return reproducibility.get_trap_options(
            self.compiler.is_gcc, self.has_compiler_choice(THREADS)
        )

    def _create_command(self, unit: str) -> list[str]:
        return create_compile_command(self.host, self.compiler, self.source, unit, self.combination)

    def _run_command(self, command: list[str]) -> str:
        self.commands.append(
            [argument.replace(str(self.build_directory), "$BUILD") for argument in command]
        )
        source_directory = self.host.unpack_files(self.source.id, self.source.files)
        return self.host.invoke_compiler(command, source_directory, self.get_remaining_seconds())
