"""Finds the compilers on this host, queries their properties, and invokes them."""

import importlib.util
import itertools
import os
import platform
import re
import resource
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from iodc_spark.errors import CompileError, ResourceError
from iodc_spark.model.combination import get_compiler_family
from iodc_spark.system import subprocess_runner
lazy from iodc_spark.toolchain.python_runtime import get_zig_runtime_options

_ZIG_NAME = "clang-zig"
_EXECUTABLE_NAME = re.compile(r"(gcc|clang)(-\d+)?")
_PROBE_TIMEOUT_SECONDS = 30
_OUT_OF_MEMORY = re.compile(
    r"out of memory|memory exhausted|cannot allocate|bad_alloc|OutOfMemory|failed to map segment",
    re.IGNORECASE,
)
_RESOURCE_EXHAUSTED = re.compile(
    rf"{_OUT_OF_MEMORY.pattern}|no space left|disk quota|resource temporarily unavailable"
    r"|Killed signal",
    re.IGNORECASE,
)


class Compiler(Struct, frozen=True):
    """A working compiler, and the commands that invoke it."""

    name: str  # such as `gcc`, `gcc-13` or `clang-zig`
    version: str
    command: list[str]  # compiles and assembles
    linker: list[str]
    cxx_linker: list[str]
    c_include_options: list[str] = []
    cxx_include_options: list[str] = []
    switches: dict[str, bool] = {}  # whether -O3 enables each -f switch
    parameters: dict[str, int] = {}  # the value of each --param at -O3

    @property
    def is_gcc(self) -> bool:
        return get_compiler_family(self.name) == "gcc"


def invoke_compiler(
    command: Sequence[str | Path], cwd: Path, scratch_directory: Path, timeout: float
) -> str:
    """Runs a compiler or linker, and returns its stdout.

    Raises `ResourceError` if it runs out of memory or disk, and `CompileError` for other failures.
    """
    env = {"TMPDIR": str(scratch_directory)} | dict.fromkeys(
        ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch_directory / "zig")
    )
    result = subprocess_runner.run_command(
        subprocess_runner.add_memory_limit(command), cwd=cwd, env=env, timeout=timeout
    )
    if (status := result.returncode) == 0:
        return result.stdout
    message = (
        result.stderr.strip()[:4000]
        or f"{command[0]}: {subprocess_runner.describe_exit_status(status)}"
    )
    if subprocess_runner.limits.memory_bytes and _OUT_OF_MEMORY.search(message):
        raise ResourceError(
            "The compiler exceeded trial_memory, or spark.executor.pyspark.memory if that is"
            f" lower: {message}"
        )
    # Under a tight address space limit, a compiler crashes before it can print a diagnostic.
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    has_crashed = status < 0 or "signal terminated program" in message
    if _RESOURCE_EXHAUSTED.search(message) or status == -9 or (is_limited and has_crashed):
        raise ResourceError(
            f"The compiler ran out of memory or disk: {message}\n"
            "Compilers share the limit in spark.executor.pyspark.memory; raise it, if it is set."
        )
    raise CompileError(message)


def find_compiler_commands() -> list[list[str]]:
    """Returns the command of each installed compiler, the baseline's first. Starts no process."""
    cc_command = shlex.split(os.environ.get("CC", ""))
    zig = _find_zig()
    if cc_command[:1] == ["zig"] and zig:
        return [[zig]]
    if cc_command and not shutil.which(cc_command[0]):
        raise ResourceError(f"CC is {os.environ['CC']!r}, but there is no such program.")
    names = {
        path.name
        for directory in os.get_exec_path()
        for pattern in ("gcc*", "clang*")
        for path in Path(directory).glob(pattern)
        if _EXECUTABLE_NAME.fullmatch(path.name)
    }
    candidates = [cc_command, ["cc"], *([name] for name in sorted(names, reverse=True))]
    commands: dict[Path, list[str]] = {}  # by resolved path, so that symbolic links count once
    for program, *arguments in filter(None, candidates):
        if path := shutil.which(program):
            commands.setdefault(Path(path).resolve(), [str(Path(path).absolute()), *arguments])
    return [*commands.values(), *([[zig]] if zig else [])]


def probe_compilers(commands: list[list[str]], scratch_directory: Path) -> list[Compiler]:
    """Returns the properties of each compiler in `commands` that works."""
    compilers: list[Compiler] = []
    failures = []
    for command in commands:
        try:
            if command == [_find_zig()]:
                baseline = compilers[0] if compilers else None
                compilers.append(_probe_zig(command[0], baseline, scratch_directory))
            else:
                used_names = {compiler.name for compiler in compilers}
                compilers.append(_probe_compiler(command, used_names, scratch_directory))
        except (CompileError, OSError, subprocess.TimeoutExpired) as error:
            failures.append(f"{command[0]}: {error}")
            if os.environ.get("CC") and not compilers:  # no other compiler may replace CC
                break
    if not compilers:
        remedy = "Install GCC or Clang, or the ziglang package, and check CC."
        raise ResourceError("\n".join([f"There is no working C compiler. {remedy}", *failures]))
    return compilers


def _find_zig() -> str | None:
    package = importlib.util.find_spec("ziglang")
    return str(Path(package.origin).with_name("zig")) if package and package.origin else None


def _query_compiler(command: list[str], scratch_directory: Path) -> str:
    return invoke_compiler(command, scratch_directory, scratch_directory, _PROBE_TIMEOUT_SECONDS)


def _query_version(command: list[str], scratch_directory: Path) -> str:
    first_line = _query_compiler([*command, "--version"], scratch_directory).partition("\n")[0]
    return first_line.partition(" ")[2]


def _probe_compiler(command: list[str], used_names: set[str], scratch_directory: Path) -> Compiler:
    """Returns the properties of a GCC or Clang, under a name that is not in `used_names`."""
    # Including stdlib.h checks that the C library's headers are installed.
    macros = _query_compiler(
        [*command, "-E", "-dM", "-include", "stdlib.h", "-xc", os.devnull], scratch_directory
    )
    family_name = "clang" if "__clang__" in macros else "gcc"
    version = _query_version(command, scratch_directory)
    major_macro = "__clang_major__" if family_name == "clang" else "__GNUC__"
    major_version = "".join(re.findall(rf"{major_macro} (\d+)", macros))
    name = f"{family_name}-{major_version}" if family_name in used_names else family_name
    if name in used_names or not major_version:
        raise CompileError("it is not GCC or Clang, or it duplicates another compiler")
    switches, parameters = {}, {}
    if family_name == "gcc":
        help_text = _query_compiler(
            [*command, "-O3", "-Q", "--help=optimizers", "--help=params"], scratch_directory
        )
        states = re.findall(r"^ +-f([\w-]+)\s+\[(en|dis)abled\]", help_text, re.MULTILINE)
        switches = {switch: state == "en" for switch, state in states}
        values = re.findall(r"^ +--param=([\w-]+)=\s+(\d+)$", help_text, re.MULTILINE)
        parameters = {parameter: int(value) for parameter, value in values}
    return Compiler(
        name,
        version,
        command,
        command,
        [*command, "-lstdc++"],
        switches=switches,
        parameters=parameters,
    )


def _probe_zig(zig: str, baseline: Compiler | None, scratch_directory: Path) -> Compiler:
    """Returns the properties of the Clang in the ziglang package.

    It compiles with `zig clang`, which is plain Clang. `zig cc` rewrites flags, so it only links,
    and only if there is no `baseline` compiler.
    """
    libc, libc_version = platform.libc_ver()
    triple = f"{platform.machine()}-linux-{'gnu' if libc == 'glibc' else 'musl'}"
    command = [zig, "clang", f"--target={triple}"]
    version = _query_version(command, scratch_directory)
    if baseline:  # use the system's headers and linker, so that every build has the same C library
        c_linker, cxx_linker = baseline.linker, baseline.cxx_linker
        include_directory = str(Path(zig).with_name("lib") / "include")
        c_options, cxx_options = ["-isystem", include_directory], ["-idirafter", include_directory]
    else:
        target = ["-target", f"{triple}.{libc_version}" if libc == "glibc" else triple]
        c_linker, cxx_linker = [zig, "cc", *target, "-O2"], [zig, "c++", *target, "-O2"]
        c_options = _query_zig_include_options(c_linker, "c", scratch_directory)
        cxx_options = _query_zig_include_options(cxx_linker, "cpp", scratch_directory)
        c_linker += get_zig_runtime_options()
    return Compiler(_ZIG_NAME, version, command, c_linker, cxx_linker, c_options, cxx_options)


def _query_zig_include_options(
    driver: list[str], suffix: str, scratch_directory: Path
) -> list[str]:
    """Returns the options with which `driver` makes Clang use zig's bundled library headers."""
    empty_file = scratch_directory / f"empty.{suffix}"
    empty_file.touch()
    env = {"ZIG_GLOBAL_CACHE_DIR": str(scratch_directory / "zig"), "ZIG_VERBOSE_CC": "1"}
    stderr = subprocess_runner.run_command(
        [*driver, "-E", "-v", empty_file],
        timeout=_PROBE_TIMEOUT_SECONDS,
        env=env,
        cwd=scratch_directory,
    ).stderr
    argv = next((shlex.split(line) for line in stderr.splitlines() if " -cc1 " in line), [])
    options = ["-nostdinc"]
    for option, value in itertools.pairwise(argv):
        if option == "-isystem":
            options += [option, str(scratch_directory / value)]
        elif option == "-D" and value.startswith("_") and "FORTIFY" not in value:
            options += [option, value]
    return options
