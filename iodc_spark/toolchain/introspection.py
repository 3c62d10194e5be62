"""Compiles a kernel once on the driver, to find its signature, header files and imports."""

import os
import re
from dataclasses import replace
from pathlib import Path

from iodc_spark.errors import CompileError, KernelError
from iodc_spark.model.kernel_spec import CSource, OpenMPInfo
from iodc_spark.model.layout import Signature
from iodc_spark.toolchain import elf, openmp
from iodc_spark.toolchain.commands import COMMON_FLAGS, create_compile_command, create_link_command
from iodc_spark.toolchain.constness import find_read_only_parameters
from iodc_spark.toolchain.host import Host
from iodc_spark.toolchain.kernel_builder import DEBUG_FLAGS

_MAX_SOURCE_BYTES = 64 << 20
# The probe is never run. It imports this if it has a signed division that could overflow.
_DIVISION_HANDLER = "__ubsan_handle_divrem_overflow"

# The exported reference keeps even a static kernel, and lets the linker drop unreachable code.
_PROBE_TEMPLATE = """\
#include "{main}"
#line 1 "(the kernel's name)"
__attribute__((visibility("default"))) void *iodc_kernel = (void *){function};
"""


def inspect_kernel(
    host: Host, source: CSource, function: str, cwd: Path
) -> tuple[CSource, Signature]:
    """Returns a self-contained copy of `source`, and the signature of `function`.

    `source` names the user's files, relative to `cwd`. The copy has their contents, those of the
    headers that they include, and the properties of the compiled code.
    """
    _check_source_size([cwd / unit for unit in source.units])
    library, files = _build_probe(host, source, function, cwd)
    signature = library.read_signature(function)
    if signature is None:
        raise KernelError(
            f"kernel {function}: {source.units[0]} does not define it. Name the file that defines"
            " the kernel first, and list the others in `sources`."
        )
    _check_source_size(files)
    imports = library.read_imports()
    source = replace(
        _embed_files(source, cwd, files),
        imports=frozenset(name for name in imports if not name.startswith("__ubsan_")),
        has_statics=library.has_statics(),
        divides_by_variable=_DIVISION_HANDLER in imports,
        merges=library.find_merge_functions(),
        functions=sum(
            not name.startswith("iodc_") for _, _, name in library.read_function_ranges()
        ),
    )
    source = replace(
        source,
        read_only_parameters=find_read_only_parameters(host, source, signature),
        openmp=_analyze_openmp(host, source),
    )
    return source, signature


def _build_probe(
    host: Host, source: CSource, function: str, cwd: Path
) -> tuple[elf.ElfReader, list[Path]]:
    """Returns a debug build of the kernel, and the user's files that the compiler read."""
    compiler = host.baseline_compiler
    with host.cache.create_work_directory() as work_directory:
        probe = work_directory / f"iodc_probe{Path(source.units[0]).suffix}"
        probe.write_text(_PROBE_TEMPLATE.format(main=source.units[0], function=function))

        def run_compiler(command: list[str]) -> None:
            try:
                host.invoke_compiler(command, cwd)
            except CompileError as error:
                lines = [line for line in str(error).splitlines() if probe.name not in line]
                message = "\n".join([f"kernel {function} does not compile:", *lines])
                raise CompileError(message) from None

        options = [
            *COMMON_FLAGS,
            *DEBUG_FLAGS,
            "-O0",
            "-fno-builtin",
            "-fwrapv",
            "-fsanitize=signed-integer-overflow",
        ]
        if not compiler.is_gcc and not source.is_cxx:  # Clang drops an unused static merge
            options.append("-femit-all-decls")
        objects, dependencies = [], set()
        for index, unit in enumerate([str(probe), *source.units[1:]]):
            objects.append(str(work_directory / f"{index}.o"))
            rule_file = work_directory / f"{index}.d"
            command = [*create_compile_command(host, compiler, source, unit, {}), *options]
            run_compiler(
                [*command, "-MMD", "-MF", str(rule_file), "-MTx", "-c", unit, "-o", objects[-1]]
            )
            dependencies |= {_normalize_path(cwd / name) for name in _read_dependencies(rule_file)}
        library_path = work_directory / "probe.so"
        run_compiler(create_link_command(compiler, source, [*objects, "-o", str(library_path)]))
        files = [
            path
            for path in dependencies - {probe}
            if not path.is_relative_to(host.get_native_directory())
        ]
        return elf.ElfReader(library_path), files


def _analyze_openmp(host: Host, source: CSource) -> OpenMPInfo | None:
    """Returns the OpenMP properties, or None without GCC: only GCC is sure to have the runtime."""
    gcc = next((compiler for compiler in host.compilers.values() if compiler.is_gcc), None)
    if gcc is None or not openmp.has_directives(source):
        return None

    def run_gcc(unit: str, options: list[str]) -> str:
        command = create_compile_command(host, gcc, source, unit, {})
        return host.invoke_compiler(
            [*command, *options, unit], host.unpack_files(source.id, source.files)
        )

    with host.cache.create_work_directory() as work_directory:
        return openmp.analyze_directives(source, run_gcc, work_directory)


def _read_dependencies(rule_file: Path) -> list[str]:
    """Returns the prerequisites of the make rule in `rule_file`."""
    rule = os.fsdecode(rule_file.read_bytes()).replace("\\\n", " ").removeprefix("x:")
    names = re.findall(r"(?:\\[ #]|\S)+", rule)
    return [re.sub(r"\\([ #])", r"\1", name).replace("$$", "$") for name in names]


def _normalize_path(path: Path) -> Path:
    # Symbolic links are not resolved: files must keep the names by which they include each other.
    return Path(os.path.normpath(path))


def _embed_files(source: CSource, cwd: Path, files: list[Path]) -> CSource:
    """Returns `source` with the contents of `files`, and paths relative to their common parent."""
    include_directories = [
        directory
        for directory in (_normalize_path(cwd / name) for name in source.include_dirs)
        if any(file.is_relative_to(directory) for file in files)
    ]
    # Text passed as `source=` is in `cwd`, whose random name must not reach the kernel key.
    parents = [file.parent for file in files if file.parent != cwd]
    root = Path(os.path.commonpath(parents + include_directories or [cwd]))

    def get_relative_name(path: Path) -> str:
        return path.name if path.parent == cwd else str(path.relative_to(root))

    return replace(
        source,
        files={get_relative_name(file): file.read_bytes() for file in sorted(files)},
        units=tuple(get_relative_name(_normalize_path(cwd / unit)) for unit in source.units),
        include_dirs=tuple(map(get_relative_name, include_directories)),
    )


def _check_source_size(files: list[Path]) -> None:
    size = sum(file.stat().st_size for file in files)
    if size > _MAX_SOURCE_BYTES:
        raise KernelError(
            f"The kernel's files total {size >> 20} MiB, over the limit of"
            f" {_MAX_SOURCE_BYTES >> 20} MiB. Pass large tables as NumPy constants, with `bind`."
        )
