"""Describes this host, and builds the native code that all kernels share."""

import os
import platform
import re
import shutil
import threading
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import msgspec

from iodc_spark.errors import KernelError, ResourceError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.settings import Settings
from iodc_spark.toolchain import discovery
from iodc_spark.toolchain.build_cache import BuildCache, find_scratch_directory
from iodc_spark.toolchain.discovery import Compiler
lazy from iodc_spark.toolchain import python_runtime

# For builds that a job cannot run without. Candidates use the compile_timeout setting.
BASELINE_TIMEOUT_SECONDS = 600

# The CPU features that compilers use. Others, such as mitigations, vary between equal CPUs.
_INSTRUCTION_SET_FEATURES = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi\d|abm|adx|popcnt|movbe|v?aes|v?pclmulqdq|gfni|sha.*|apx.*"
    r"|asimd.*|sve.*|sme.*|fphp|crc32|atomics|i8mm|bf16|pmull"
)
_CPU_IDENTITY_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")
_RUNTIME_UNITS = ["guard.c", "bounds.c", "extremes.c", "table.c"]
_NATIVE_LIBRARIES = ["-lm", "-ldl", "-lrt", "-lpthread"]
# The cache entry with the object files of the runtime library of Python functions.
PYTHON_OBJECTS_KEY = "python-objects"
_host_lock = threading.Lock()


class Host:
    """The CPU, compilers and build cache of this machine.

    `id` is the host class: a hash of the CPU, the compiler versions and the C library.
    """

    def __init__(self, scratch_directory: Path, cache_size: int, commands: list[list[str]]) -> None:
        self.cache = BuildCache(scratch_directory, cache_size)
        self.cpu_model, self.cpu_features, cpu_identity = _read_cpu_info()
        libc = " ".join(platform.libc_ver())
        executables = [
            (command, (status := Path(command[0]).stat()).st_size, status.st_mtime)
            for command in commands
        ]

        def write_compilers(entry: Path) -> None:
            compilers = discovery.probe_compilers(commands, scratch_directory)
            (entry / "compilers.json").write_bytes(msgspec.json.encode(compilers))

        key = compute_digest("compilers", executables, libc, hash_package_files("native"))
        path = self.cache.get_or_create(key, write_compilers) / "compilers.json"
        compilers = msgspec.json.decode(path.read_bytes(), type=list[Compiler])
        self.compilers = {compiler.name: compiler for compiler in compilers}
        self.baseline_compiler = compilers[0]
        versions = [f"{compiler.name} {compiler.version}" for compiler in compilers]
        self.id = compute_digest(cpu_identity, sorted(self.cpu_features), versions, libc)[:12]
        self.description = "; ".join([self.cpu_model, *versions, libc])

    def invoke_compiler(
        self, command: list[str], cwd: Path, timeout: float = BASELINE_TIMEOUT_SECONDS
    ) -> str:
        """Runs a compiler or linker, and returns its stdout."""
        return discovery.invoke_compiler(command, cwd, self.cache.scratch_directory, timeout)

    def get_native_directory(self) -> Path:
        """Returns a directory with the package's C files, even if the package is in a zip file."""
        return self.unpack_files(hash_package_files("native"), _read_package_files("native"))

    def unpack_files(self, key: str, files: dict[str, bytes]) -> Path:
        """Returns the cache entry `key`, which contains `files` at their relative paths."""

        def write_files(entry: Path) -> None:
            for name, content in files.items():
                if not (entry / name).resolve().is_relative_to(entry.resolve()):
                    raise KernelError(f"The file {name!a} is outside its source directory.")
                (entry / name).parent.mkdir(parents=True, exist_ok=True)
                (entry / name).write_bytes(content)

        return self.cache.get_or_create(key, write_files)

    @property
    def runtime_path(self) -> Path:
        """The path of the runtime library, which is built on first use."""
        return self.build_native("runtime.so", _RUNTIME_UNITS, "-shared")

    def build_replay_runner(self) -> Path:
        """Returns the replay runner. It is built with -O0, to shorten the host's first trial."""
        return self.build_native("replay", ["replay.c", str(self.runtime_path)], "-O0")

    def build_python_runtime(self) -> Path:
        """Returns the library that Python functions call, compiled unless the wheel has it."""
        name = _get_python_runtime_name()

        def run_compiler(arguments: list[str]) -> None:
            command = [*self.baseline_compiler.linker, *arguments]
            self.invoke_compiler(command, self.cache.scratch_directory)

        def write_library(entry: Path) -> None:
            prebuilt = resources.files("iodc_spark") / python_runtime.PREBUILT_DIRECTORY / name
            if prebuilt.is_file():
                (entry / name).write_bytes(prebuilt.read_bytes())
                return
            # The objects outlive this call, so a build that is interrupted makes progress.
            objects = self.cache.get_or_create(PYTHON_OBJECTS_KEY, lambda _: None) / "objects"
            objects.mkdir(exist_ok=True)
            path = python_runtime.build_runtime(self.get_native_directory(), objects, run_compiler)
            shutil.copy(path, entry / name)

        return self.cache.get_or_create(compute_digest(name, self.id), write_library) / name

    def build_native(self, name: str, units: list[str], *options: str) -> Path:
        """Returns the cached executable or library `name`, built from `units` in `native/`."""

        def compile_units(entry: Path) -> None:
            macros = [
                f"-DIODC_{isa.upper()}" for isa in ("avx", "avx2") if isa in self.cpu_features
            ]
            flags = ["-O1", "-fPIC", "-Iinclude", *macros, *options]
            command = [*self.baseline_compiler.linker, *flags, *units, "-o", str(entry / name)]
            self.invoke_compiler([*command, *_NATIVE_LIBRARIES], self.get_native_directory())

        key = compute_digest(name, self.id, hash_package_files("native"))
        return self.cache.get_or_create(key, compile_units) / name


def get_current_host(settings: Settings) -> Host:
    """Returns this process's `Host` for `settings` and the current CC and PATH."""
    with _host_lock:
        return _get_or_create_host(
            settings.scratch, settings.cache_size, os.getenv("CC"), os.getenv("PATH")
        )


@cache
def _get_or_create_host(scratch: str, cache_size: int, *_environment: str | None) -> Host:
    """Returns a memoized `Host`. `_environment` is only part of the cache key."""
    if platform.system() != "Linux":
        raise ResourceError("iodc_spark runs on Linux only. Use a container or a Linux machine.")
    return Host(find_scratch_directory(scratch), cache_size, discovery.find_compiler_commands())


def _read_cpu_info() -> tuple[str, frozenset[str], list[str]]:
    """Returns the CPU's model name, its instruction set features, and its identifying fields."""
    fields = {}
    with Path("/proc/cpuinfo").open() as file:
        for line in iter(lambda: file.readline().strip(), ""):  # the first processor only
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    all_features = fields.get("flags", fields.get("Features", "")).split()
    features = frozenset(filter(_INSTRUCTION_SET_FEATURES.fullmatch, all_features))
    identity = [platform.machine(), *(fields.get(name, "") for name in _CPU_IDENTITY_FIELDS)]
    return fields.get("model name", platform.machine()), features, identity


@cache
def _read_package_files(directory_name: str) -> dict[str, bytes]:
    """Returns the source files under a directory of this package, by relative path."""
    return dict(_walk_files(resources.files("iodc_spark") / directory_name, ""))


def _walk_files(directory: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for child in directory.iterdir():
        if child.is_file():
            yield prefix + child.name, child.read_bytes()
        elif child.name != "__pycache__":
            yield from _walk_files(child, f"{prefix}{child.name}/")


@cache
def _get_python_runtime_name() -> str:
    return python_runtime.get_library_name(_read_package_files("native"))


def read_native_source(name: str) -> str:
    """Returns the text of the file `name` in `native/`."""
    return _read_package_files("native")[name].decode()


@cache
def hash_package_files(directory_name: str) -> str:
    """Returns a hash of the source files under a directory of this package."""
    files = _read_package_files(directory_name)
    return compute_digest({name: sha256(content).hexdigest() for name, content in files.items()})
