"""Validates the arguments of `iodc.kernel`, and collects the source and signature of the kernel."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path

from iodc_spark.api.binding import C_NAME_PATTERN
from iodc_spark.errors import KernelError
from iodc_spark.model.combination import TUNABLE_PREFIX
from iodc_spark.model.kernel_spec import CXX_SUFFIXES, CSource
from iodc_spark.model.layout import Signature
from iodc_spark.model.settings import Settings
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.introspection import inspect_kernel

PathLike = str | os.PathLike[str]
MAX_TUNABLE_ASSIGNMENTS = 4096
_LIBRARY_PATTERN = re.compile(r"\w[\w.+-]*|:[\w.+-]+|/[^\n]+\.(so[.\d]*|a)")
_LANGUAGE_SUFFIXES = {"c": ".c", "c++": ".cpp"}
_CXX_SYNTAX_PATTERN = re.compile(
    r'#\s*include\s*<\w+>|\bextern\s+"C"|\btemplate\s*<|\bnamespace\s+\w|std::'
)


def define_kernel(
    settings: Settings,
    path: PathLike | None,
    function: str,
    text: str | None,
    language: str | None,
    partial_source: CSource,
) -> tuple[CSource, Signature]:
    """Compiles the file at `path`, or `text`, and returns the complete source and the signature.

    `partial_source` has every option. Its `units` are the files other than the main one.
    """
    if not C_NAME_PATTERN.fullmatch(function):
        raise KernelError(f"{function!r} is not the name of a C function.")
    if (path is None) == (text is None):
        raise KernelError(f"kernel {function}: pass either the path of a file or `source=`.")
    host = get_current_host(settings)
    with host.cache.create_work_directory() as work_directory:
        if path is None:
            assert text is not None
            language = language or ("c++" if _CXX_SYNTAX_PATTERN.search(text) else "c")
            if language not in _LANGUAGE_SUFFIXES:
                raise KernelError(f"kernel {function}: language is {language!r}, not 'c' or 'c++'.")
            main_unit = f"source{_LANGUAGE_SUFFIXES[language]}"
            (work_directory / main_unit).write_text(text, "utf-8")
        else:
            main_unit = resolve_source_file(path)
        units = main_unit, *(unit for unit in partial_source.units if unit != main_unit)
        return inspect_kernel(host, replace(partial_source, units=units), function, work_directory)


def resolve_source_file(path: PathLike) -> str:
    """Returns `path` as an absolute path, after checking that it is a C or C++ text file."""
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise KernelError(f"There is no file {file}. To pass the code itself, use `source=`.")
    if file.suffix not in (".c", ".h", *CXX_SUFFIXES):
        raise KernelError(f"{file} needs a C (.c) or C++ suffix ({', '.join(CXX_SUFFIXES)}).")
    if re.search(r'["\n\r]', str(file)):
        raise KernelError(f"{str(file)!r} has a quote or a line break, which C cannot #include.")
    with file.open("rb") as stream:
        if b"\0" in stream.read(64):
            raise KernelError(f"{file} is UTF-16, or is not text. Save it as UTF-8.")
    return str(file)


def resolve_include_directory(path: PathLike) -> str:
    """Returns `path` as an absolute path, after checking that it is a directory."""
    if not (directory := Path(path).expanduser().absolute()).is_dir():
        raise KernelError(f"include_dirs names {directory}, which is not a directory.")
    return str(directory)


def validate_library(name: PathLike) -> str:
    """Returns `name` as a string, after checking that it is a library name or a full path."""
    if not _LIBRARY_PATTERN.fullmatch(os.fspath(name)):
        raise KernelError(f"{name!r} is not a library. Pass a name such as 'z', or a full path.")
    return os.fspath(name)


def to_path_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Returns `paths` as a list. A single path becomes a list of one."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def format_macro_value(name: str, value: object) -> str:
    """Returns the C text of a macro's value. None becomes 1, and a bool becomes 0 or 1."""
    text = "1" if value is None else str(int(value) if isinstance(value, bool) else value)
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or re.search(r"[\n\r\0]", text):
        raise KernelError(f"{name}={text!r} is not a macro. Pass a C name and a one-line value.")
    return text


def enumerate_tunable_assignments(
    tunables: Mapping[str, Sequence[object]], constraints: Sequence[Callable[..., object]]
) -> list[dict[str, str]] | None:
    """Returns the assignments of `tunables` that are allowed, or None if `constraints` is empty."""
    for name, values in tunables.items():
        if isinstance(values, str) or not len(values):
            raise KernelError(f"Tunable {name} needs a list of values, the baseline's first.")
    if not constraints:
        return None
    if math.prod(map(len, tunables.values())) > MAX_TUNABLE_ASSIGNMENTS:
        raise KernelError(
            f"Tunables with constraints may have {MAX_TUNABLE_ASSIGNMENTS} combinations at most."
        )
    assignments = [
        dict(zip(tunables, values, strict=True)) for values in itertools.product(*tunables.values())
    ]
    allowed = [
        values
        for values in assignments
        if all(_is_satisfied(constraint, values) for constraint in constraints)
    ]
    if assignments[0] not in allowed:
        raise KernelError(
            f"The baseline's values, {assignments[0]}, violate a constraint."
            " List allowed values first."
        )
    return [
        {TUNABLE_PREFIX + name: format_macro_value(name, value) for name, value in values.items()}
        for values in allowed
    ]


def _is_satisfied(constraint: Callable[..., object], values: Mapping[str, object]) -> bool:
    """Calls `constraint` with the tunables that its parameters name."""
    names = signature(constraint).parameters if callable(constraint) else None
    if names is None or not set(names) <= set(values):
        raise KernelError(
            f"A constraint is a function of some of the tunables ({', '.join(values)}), such as"
            " `lambda TILE, UNROLL: TILE % UNROLL == 0`."
        )
    return bool(constraint(**{name: values[name] for name in names}))


def parse_tolerance(value: float | tuple[float, float] | None) -> tuple[float, float] | None:
    """Returns (relative, absolute), or None if results must be exact."""
    relative, absolute = value if isinstance(value, tuple) else (value or 0, 0)
    if not (0 <= relative < 1 and 0 <= absolute < math.inf):
        raise KernelError(
            f"tolerance is {value!r}. Pass a relative error below 1, or (relative, absolute)."
        )
    return (float(relative), float(absolute)) if relative or absolute else None
