"""Proves that a kernel never writes through its pointers, so they need no protective copy.

`const` proves nothing in C: a cast or `memchr` removes it. LLVM's attribute inference does.
"""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from iodc_spark.errors import CompileError, ResourceError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.kernel_spec import CSource
from iodc_spark.model.layout import DTYPES, Signature
from iodc_spark.system.subprocess_runner import write_source
from iodc_spark.toolchain import llvm_linking
from iodc_spark.toolchain.commands import create_compile_command
from iodc_spark.toolchain.discovery import Compiler
from iodc_spark.toolchain.host import Host

_TIMEOUT_SECONDS = 2.0
# The functions of <iodc.h> only read their arguments, which these bodies tell the optimizer.
_PROBE_TEMPLATE = """\
#include <iodc.h>
#include "{main}"
void iodc_append(iodc_strings *strings, const char *text, int64_t length) {{}}
void *iodc_allocate(int64_t size) {{ return __builtin_calloc(size, 1); }}
void iodc_null(void) {{}}
void iodc_fail(const char *message) {{ __builtin_abort(); }}
__attribute__((visibility("default"))) void *iodc_kernel = (void *){function};
"""
_OPTIONS = ("-O1", "-fno-inline", "-fno-math-errno", "-fno-strict-aliasing", "-fwrapv", "-w")
_PRINT_MODULE = ("-S", "-emit-llvm", "-o", "-")


def find_read_only_parameters(host: Host, source: CSource, signature: Signature) -> frozenset[str]:
    """Returns the parameters through whose pointers the kernel provably never writes."""
    clang = next((compiler for compiler in host.compilers.values() if not compiler.is_gcc), None)
    if clang is None or not any(each.pointer or each.members for each in signature.parameters):
        return frozenset()

    def write_names(entry: Path) -> None:
        main, names = source.units[0], []
        probe = entry / f"iodc_probe{Path(main).suffix}"
        probe.write_text(_PROBE_TEMPLATE.format(main=main, function=signature.function))
        with suppress(CompileError, ResourceError, subprocess.TimeoutExpired):
            module = _optimize_probe(host, clang, source, probe)
            names = _parse_read_only_parameters(module, signature)
        (entry / "names").write_text(" ".join(names))

    key = compute_digest("read-only", host.id, source.id, str(signature), _PROBE_TEMPLATE, _OPTIONS)
    return frozenset((host.cache.get_or_create(key, write_names) / "names").read_text().split())


def _optimize_probe(host: Host, clang: Compiler, source: CSource, probe: Path) -> str:
    """Returns the optimized LLVM assembly of `probe`, merged with the kernel's other units."""
    directory = host.unpack_files(source.id, source.files)

    def compile_unit(unit: str, *options: str) -> str:
        command = [*create_compile_command(host, clang, source, unit, {}), *_OPTIONS]
        return host.invoke_compiler([*command, *options, unit], directory, _TIMEOUT_SECONDS)

    if len(source.units) == 1:
        return compile_unit(str(probe), *_PRINT_MODULE)
    with host.cache.create_work_directory() as work_directory:
        options, paths = [*llvm_linking.UNOPTIMIZED_IR_FLAGS, "-fvisibility=hidden"], list[str]()
        for index, unit in enumerate(source.units[1:]):
            paths.append(str(work_directory / f"{index}.bc"))
            compile_unit(f"./{unit}", *options, "-c", "-o", paths[-1])
        options += llvm_linking.get_link_options(paths)
        module = compile_unit(str(probe), *options, *_PRINT_MODULE)
        write_source(path := work_directory / "merged.ll", llvm_linking.internalize_symbols(module))
        command = [*clang.command, *_OPTIONS, *_PRINT_MODULE, str(path)]
        return host.invoke_compiler(command, directory, _TIMEOUT_SECONDS)


def _parse_read_only_parameters(module: str, signature: Signature) -> list[str]:
    """Reads the kernel's attributes from LLVM assembly. Returns [] if they cannot be parsed."""
    symbol = re.search(r"(?m)^@iodc_kernel = .* (@[\w.$]+)", module)
    definition = symbol and re.search(
        rf"(?m)^define .* {re.escape(symbol[1])}\((.*%[\w.]+)\).* (#\d+)", module
    )
    if not definition:
        return []
    effects = re.search(rf"(?m)^attributes {definition[2]} = .* memory\((.*?)\)", module)
    # Each effect is `location: access`, or an access alone for all other memory.
    written_locations = {
        effect.rpartition(":")[0].strip()
        for effect in (effects[1] if effects else "write").split(",")
        if "write" in effect
    }
    if not written_locations & {"", "argmem"}:
        return [each.name for each in signature.parameters if each.pointer or each.members]
    # A struct that is passed or returned by value may take any number of LLVM's parameters.
    parameters = re.findall(r"(.*?)%[\w.]+", definition[1])
    if len(parameters) != len(signature.parameters):
        return []
    return [
        parameter.name
        for parameter, attributes in zip(signature.parameters, parameters, strict=True)
        if parameter.pointer
        and re.search(r"\bread(only|none)\b", attributes)
        # What a struct or an iodc_strings points to is other memory.
        and (parameter.element in DTYPES or "" not in written_locations)
    ]
