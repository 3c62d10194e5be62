"""Compiles `native/python/`, the library that compiled Python functions call.

The package's build hook runs this too, so it imports only the standard library.
"""

import ctypes
import hashlib
import inspect
import platform
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from iodc_spark.toolchain import unicode_tables
from iodc_spark.toolchain.unicode_tables import UNICODE_VERSION, generate_unicode_tables

# In the package. The build hook puts the library there.
PREBUILT_DIRECTORY = "prebuilt"

# Without -fno-builtin a compiler would fold or rewrite calls such as `pow`, which CPython makes.
_OPTIONS = (
    *("-std=gnu11", "-O2", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-fsigned-char"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-builtin-pow", "-fno-semantic-interposition"),
    "-fomit-frame-pointer",  # `zig cc` keeps it by default
)
# The library must outlive the kernels that use it, since it frees each thread's arena at exit.
_LINK_OPTIONS = ("-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-lm", "-lpthread")
_INCLUDE_PATTERN = re.compile(rb'^#include [<"](iodc_[\w/]*\.h|\w+\.h(?="))', re.MULTILINE)


def get_library_name(native_files: Mapping[str, bytes]) -> str:
    """Returns a file name that identifies the library's sources, Unicode version and machine.

    `native_files` has the contents of the files in `native/`, by relative path.
    """
    sources = [
        (name, _hash_text(text))
        for name, text in sorted(native_files.items())
        if name.startswith(("python/", "include/iodc_python", "include/iodc_frame"))
    ]
    modules = [_hash_module(module) for module in (unicode_tables, sys.modules[__name__])]
    digest = _hash_text(repr((sources, modules, UNICODE_VERSION, platform.libc_ver()[0])).encode())
    return f"libiodc_python-{platform.machine()}-{digest}.so"


def get_zig_runtime_options() -> list[str]:
    """Returns the options with which `zig cc` links libgcc instead of its compiler-rt.

    That takes many seconds to build, and it replaces `sin`, `log` and other functions of the C
    library with versions that round differently. There are no options if libgcc is missing.
    """
    with suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1")
    libgcc = re.search(r"(?m)/\S+/libgcc_s[^/\s]*$", Path("/proc/self/maps").read_text())
    return ["-rtlib=none", libgcc[0]] if libgcc else []


def build_runtime(
    native_directory: Path,
    build_directory: Path,
    run_compiler: Callable[[list[str]], object],
    extra_options: Sequence[str] = (),
    map_units: Callable[[Callable[[Path], Path], list[Path]], Iterable[Path]] = map,
) -> Path:
    """Returns the library. It reuses the objects and the library in `build_directory` if current.

    `run_compiler` takes the arguments of a command such as `cc`. `map_units` may be a pool's.
    """

    def create_file(name: str, write_file: Callable[[Path], object]) -> Path:
        if not (path := build_directory / name).exists():
            write_file(partial_path := build_directory / f"partial-{uuid.uuid4().hex}-{name}")
            partial_path.rename(path)
        return path

    def compile_unit(unit: Path) -> Path:
        options = [*_OPTIONS, *extra_options]
        digest = _hash_text(repr(options).encode() + _read_with_headers(unit, native_directory))
        options += (f"-I{native_directory / name}" for name in ("include", "python"))
        return create_file(
            f"{unit.stem}-{digest}.o",
            lambda path: run_compiler([*options, "-c", str(unit), "-o", str(path)]),
        )

    tables = create_file(
        f"unicode-{UNICODE_VERSION}-{_hash_module(unicode_tables)}.c",
        lambda path: path.write_text(generate_unicode_tables()),
    )
    units = [*sorted(native_directory.glob("python/*.c")), tables]
    objects = list(map(str, map_units(compile_unit, units)))
    link_options = [*extra_options, "-shared", *objects, *_LINK_OPTIONS]
    return create_file(
        f"libiodc_python-{_hash_text(repr(link_options).encode())}.so",
        lambda path: run_compiler([*link_options, "-o", str(path)]),
    )


def _read_with_headers(path: Path, native_directory: Path) -> bytes:
    """Returns the text of `path`, and of the project's headers that it includes."""
    text = path.read_bytes()
    for name in map(bytes.decode, _INCLUDE_PATTERN.findall(text)):
        directory = "include" if name.startswith("iodc_") else "python"
        text += _read_with_headers(native_directory / directory / name, native_directory)
    return text


def _hash_module(module: ModuleType) -> str:
    return _hash_text(inspect.getsource(module).encode())  # it may be in a zip file


def _hash_text(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]
