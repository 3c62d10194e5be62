"""Describes a C kernel or a Python UDF to the master and the log."""

import inspect
import linecache
import sysconfig
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from types import CodeType, FunctionType, MethodType

import msgspec

from iodc_spark.codegen.frontend.python.function_key import format_location
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.target import TargetInfo, TargetKind
from iodc_spark.toolchain.reproducibility import find_impure_symbols
from iodc_spark.worker.udf.spec import UdfSpec

_MAX_LOGGED_FILE_BYTES = 256 << 10
_MAX_LOGGED_FUNCTION_COUNT = 32


def describe_kernel(spec: KernelSpec) -> TargetInfo:
    """Returns the kernel's identity, source and layout. It omits constants, which are data."""
    files = {
        name: text.decode(errors="replace") if len(text) <= _MAX_LOGGED_FILE_BYTES else None
        for name, text in spec.source.files.items()
    }
    source = asdict(spec.source) | {"files": files}
    detail = {
        "signature": str(spec.layout.declared.signature),
        "source": source,
        "layout": spec.layout,
    }
    symbols = ", ".join(find_impure_symbols(spec.source))
    reason = symbols and f"it uses {symbols}, so a record may not always give one result"
    source_json = msgspec.json.encode(detail).decode()
    return TargetInfo(TargetKind.KERNEL, spec.name, spec.key, source_json, reason)


def describe_udf(spec: UdfSpec) -> TargetInfo:
    """Returns the function's identity, with its source and its callees' where that is available."""
    lines: dict[tuple[str, int], str] = {}
    for code in _find_user_code(spec.function):
        last_line = max(line or 0 for _, line, _, _ in code.co_positions())
        for number in range(code.co_firstlineno, last_line + 1):
            if text := linecache.getline(code.co_filename, number).rstrip():
                lines[code.co_filename, number] = text
    files: dict[str, str] = {}
    for (file, _), text in sorted(lines.items()):
        files[file] = f"{files.get(file, '')}{text}\n"[:_MAX_LOGGED_FILE_BYTES]
    detail = {
        "signature": spec.format_signature(),
        "source": {"files": files},
        "is_python": True,
        "location": format_location(spec.function),
    }
    source_json = msgspec.json.encode(detail).decode()
    source_lines = {location: text.strip() for location, text in lines.items()}
    return TargetInfo(TargetKind.KERNEL, spec.name, spec.key, source_json, "", source_lines)


def _find_user_code(function: object) -> list[CodeType]:
    """Returns the code of `function` and of the functions that it names, outside libraries."""
    library_directories = tuple(map(sysconfig.get_path, ("stdlib", "purelib")))
    pending, found = [function], list[CodeType]()
    if not inspect.isroutine(function):
        pending.append(type(function).__call__)
    while pending and len(found) < _MAX_LOGGED_FUNCTION_COUNT:
        match pending.pop():
            case MethodType(__func__=callee) | partial(func=callee):
                pending.append(callee)
            case FunctionType(__code__=code) as callee if code not in found:
                if found and code.co_filename.startswith(library_directories):
                    continue
                found.append(code)
                pending += map(callee.__globals__.get, _list_names(code))
                for cell in callee.__closure__ or ():
                    with suppress(ValueError):  # the cell is empty
                        pending.append(cell.cell_contents)
    return found


def _list_names(code: CodeType) -> list[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in nested for name in _list_names(each))]
