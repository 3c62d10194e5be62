"""A program's search space and compiler options, and its builds through the cache."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from iodc_spark.errors import CompileError
from iodc_spark.model.combination import (
    BASELINE,
    COMPILER,
    INSTRUCTION_SET,
    LEVEL,
    LTO,
    PAGES,
    PROFILE,
    UNITS,
    Combination,
    SearchSpace,
    compute_digest,
    is_whole_build_parameter,
)
from iodc_spark.model.kernel_spec import CSource
from iodc_spark.programs import huge_pages
from iodc_spark.programs import openmp as openmp_environment
from iodc_spark.programs.build_job import (
    ProgramBuild,
    ProgramBuildJob,
    ProgramTrainer,
    get_compile_choices,
)
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.toolchain import openmp, reproducibility
from iodc_spark.toolchain.compiler_options import (
    get_compiler_options,
    get_flag_parameters,
    list_instruction_sets,
)
from iodc_spark.toolchain.host import BASELINE_TIMEOUT_SECONDS, Host, hash_package_files
lazy from iodc_spark.programs.executable import Executable

_ERRNO = frozenset({"__errno_location"})


class ProgramBuilder:
    """Builds one program on this host. Creating one builds the baseline."""

    def __init__(self, host: Host, program: ProgramSource) -> None:
        self.host, self.program = host, program
        self.hot_units: frozenset[str] | None = None  # until a profile is taken, all count as hot
        self.space, self._imports = self._create_space(None), frozenset[str]()
        self.baseline = self.build_combination()
        # Only now is it known which of libm's functions every build must leave unfolded.
        imports = CSource({}, (), imports=frozenset(self.baseline.imports))
        self.discarded_seconds = 0.0  # of a build that was needed only to find them
        self._reads_errno = bool(imports.imports & _ERRNO)
        self.baseline_only_reason = _get_baseline_only_reason(self.baseline)
        if (
            not self.baseline_only_reason
            and reproducibility.get_exact_math_options(imports, True)[1:]
        ):
            self._imports = imports.imports - _ERRNO
            try:
                first, self.baseline = self.baseline, self.build_combination()
                self.discarded_seconds = first.seconds
            except CompileError:
                self._imports = frozenset()
                self.baseline_only_reason = (
                    "it builds only if the compiler may fold libm's functions"
                )
        self.space = self._create_space(self.baseline)
        cpus = f"-{openmp.get_allowed_cpu_count()}" if self.baseline.is_threaded else ""
        self.host_class = host.id + cpus

    def build_combination(
        self,
        combination: Combination = BASELINE,
        *,
        timeout: float = BASELINE_TIMEOUT_SECONDS,
        train: ProgramTrainer | None = None,
        extra: Sequence[str] = (),
    ) -> ProgramBuild:
        """Returns the build of `combination`, from the cache if it is there."""

        def create_entry(entry: Path) -> None:
            with self.host.cache.create_work_directory() as work_directory:
                job = ProgramBuildJob(self, combination, extra, work_directory.resolve(), timeout)
                build = job.build_executable(entry / "bin" / self.program.file_name, train)
            (entry / "program.json").write_bytes(msgspec.json.encode(build))

        entry = self.host.cache.get_or_create(
            self._make_cache_key(combination, extra), create_entry
        )
        build = msgspec.json.decode((entry / "program.json").read_bytes(), type=ProgramBuild)
        path = entry / "bin" / self.program.file_name
        environment = openmp_environment.make_environment(combination)
        return msgspec.structs.replace(build, path=str(path), environment=environment)

    def find_verified_build(self, combination: Combination) -> ProgramBuild | None:
        """Returns the build, if this host has already built and checked it."""
        if not (self.space.is_allowed(combination) and self._is_cached(combination)):
            return None
        build = self.build_combination(combination)
        return build if build.verified_marker.exists() else None

    def get_tuned_units(self, combination: Combination) -> frozenset[str] | None:
        """Returns the units that do not keep the baseline's object, or None for all of them."""
        if not combination or UNITS in combination:
            return None
        if not get_compile_choices(combination.without_regions):
            return frozenset(combination.regions)
        return None if self.hot_units is None else self.hot_units.union(combination.regions)

    def needs_profile(self, combination: Combination) -> bool:
        """Returns whether `hot_units` should be set before `combination` is built."""
        return (
            UNITS in self.space.parameters
            and bool(combination)
            and UNITS not in combination
            and self.get_tuned_units(combination) is None
            and not self._is_cached(combination)
        )

    def get_options(self, part: Combination) -> list[str]:
        """Returns the compiler options for the units that have the combination `part`."""
        compiler = self.host.compilers[self.space.get_value(part, COMPILER)]
        flags = Combination(
            {name: part[name] for name in part if not is_whole_build_parameter(name)}
        )
        imports = self._imports | (_ERRNO if not part or self._reads_errno else frozenset())
        options = get_compiler_options(
            self.space, flags, compiler, CSource({}, (), imports=imports)
        )
        if not part:
            options = [
                option for option in options if option not in reproducibility.COSTLY_SEMANTIC_FLAGS
            ]
        if f"{compiler.name}:{PROFILE}" in part:
            options += ["-fprofile-use", "-fprofile-correction"]
            # Other inputs may run code that the training ones did not.
            if "profile-partial-training" in compiler.switches:
                options.append("-fprofile-partial-training")
        if self._imports:
            options.append(f"-isystem{self.host.get_native_directory() / 'include'}")
        return options + ["-flto"] * (f"{compiler.name}:{LTO}" in part)

    @cached_property
    def sources(self) -> Path | None:
        """A copy for the program to read as it runs, if it does."""
        key, write_files = (
            compute_digest("sources", self.program.build_id),
            self.program.write_files,
        )
        return (
            self.host.cache.get_or_create(key, write_files) if self.program.needs_sources else None
        )

    @cached_property
    def has_fused_baseline(self) -> bool:
        """Whether the baseline itself holds fused instructions, which its source then asks for."""
        return bool(self.find_fused_instruction(Path(self.baseline.path)))

    def find_fused_instruction(self, path: Path) -> str | None:
        """Returns a fused multiply-add in the executable that the source did not ask for."""
        assembly = Executable(path).disassemble_code(BASELINE_TIMEOUT_SECONDS)
        source = CSource({}, (), imports=self._imports)
        return reproducibility.find_unrequested_fma(assembly, source, is_gcc=True)

    def _is_cached(self, combination: Combination) -> bool:
        return (self.host.cache.root / self._make_cache_key(combination, ())).exists()

    def _make_cache_key(self, combination: Combination, extra: Sequence[str]) -> str:
        if not self.space.is_allowed(combination):
            raise CompileError(f"{combination} is outside this host's space, and was not built")
        compiled = {
            name: value
            for name, value in combination.items()
            if name.partition(":")[2] not in openmp_environment.PARAMETERS
        }
        host = self.host.id, self.host.baseline_compiler.command
        # The package's own code is an input, so that an upgrade rebuilds.
        code_hashes = hash_package_files("programs"), hash_package_files("toolchain")
        inputs = compiled, extra, sorted(self._imports), code_hashes
        return compute_digest("program", self.program.build_id, host, inputs)

    def _create_space(self, baseline: ProgramBuild | None) -> SearchSpace:
        """Returns the search space, which is provisional until there is a `baseline`."""
        default_compiler, targets = self.host.baseline_compiler, self.program.manifest.targets
        # One compiler's OpenMP code does not link with another's runtime.
        is_threaded = baseline and baseline.is_threaded
        compilers = [
            c for c in self.host.compilers.values() if c is default_compiler or not is_threaded
        ]
        instruction_sets = [
            name for name in list_instruction_sets(self.host) if not targets or name in targets
        ]
        parameters = {
            COMPILER: [compiler.name for compiler in compilers],
            INSTRUCTION_SET: ["generic", *instruction_sets],
            LEVEL: ["O3", "O2", "O1", "Os"],
        }
        has_units = bool(baseline and baseline.units[1:])
        if has_units:
            parameters[UNITS] = ["hot", "all"]
        if baseline and huge_pages.uses_allocator(baseline.imports):
            parameters[PAGES] = ["default", "huge"]
        for compiler in compilers:
            flags = get_flag_parameters(compiler) | (
                {LTO: ["off", "on"]} if compiler.is_gcc else {}
            )
            if baseline and is_threaded:
                flags |= openmp_environment.get_parameters(baseline.openmp)
            parameters |= {f"{compiler.name}:{name}": values for name, values in flags.items()}
        return SearchSpace(parameters, allows_regions=has_units)


def _get_baseline_only_reason(baseline: ProgramBuild) -> str:
    """Returns why no other build may run, or "" if the program can be tuned."""
    if not baseline.units:
        return "its build compiles nothing with $CC or $CXX"
    if baseline.inexact_options:
        option = baseline.inexact_options[0]
        return f"its build asks for {option}, under which builds give other results"
    return ""
