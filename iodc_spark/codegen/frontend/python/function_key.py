"""Hashes the code of a function. Every UDF needs that, so it imports none of the compiler."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType

from iodc_spark.codegen.errors import escape_surrogates
from iodc_spark.model.combination import compute_digest

LIBRARY_PACKAGES = {*sys.stdlib_module_names, "numpy", "pyspark"}
_MAX_HASHED_FUNCTIONS = 200


def is_compiler_module(name: object) -> bool:
    """Returns whether `name` is a module of this front end, whose code users never see."""
    return isinstance(name, str) and name.startswith(__name__.rpartition(".")[0])


def is_library_module(name: object) -> bool:
    """Returns whether the constants of the module `name` may be treated as literals."""
    return is_compiler_module(name) or str(name).partition(".")[0] in LIBRARY_PACKAGES


def strip_partials(function: Callable[..., object]) -> Callable[..., object]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def find_code(function: Callable[..., object]) -> CodeType | None:
    """Returns the code that a call of `function` starts with, unless it is built in."""
    function = strip_partials(function)
    return getattr(function, "__code__", None) or getattr(
        inspect.getattr_static(type(function), "__call__", None), "__code__", None
    )


def format_location(function: Callable[..., object]) -> str:
    """Returns the file and the first line of `function`, or of a table function's `eval`."""
    code = find_code(
        getattr(function, "eval", function) if isinstance(function, type) else function
    )
    return escape_surrogates(f"{code.co_filename}:{code.co_firstlineno}") if code else "<built-in>"


def compute_function_key(function: Callable[..., object]) -> str:
    """Returns a hash of the code of `function` and its callees, without any captured data."""
    pending: list[object] = [function]
    visited: dict[int, object] = {}
    descriptions: list[object] = []
    while pending and len(descriptions) < _MAX_HASHED_FUNCTIONS:
        if id(value := pending.pop()) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, FunctionType) and not is_library_module(value.__module__):
            descriptions.append(_describe_code(value.__code__))
        elif isinstance(value, FunctionType | BuiltinFunctionType | type):
            descriptions.append(value.__qualname__)
        pending += _list_referents(value)
    return compute_digest(sys.version_info[:2], descriptions)


def _list_referents(value: object) -> Iterator[object]:
    """Yields the objects through which a call of `value` may reach other code."""
    if isinstance(value, FunctionType) and not is_library_module(value.__module__):
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        yield from (value.__globals__.get(name) for name in _list_names(value.__code__))
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, functools.partial):
        yield value.func
    elif isinstance(value, type):
        if not is_library_module(value.__module__):
            yield from vars(value).values()
    elif not is_library_module(type(value).__module__):
        yield type(value)


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _describe_code(code: CodeType) -> list[object]:
    """Returns the parts of `code` that decide its behavior, in a form that any process gives."""

    def describe_constant(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _describe_code(constant)
        if isinstance(constant, tuple):
            return list(map(describe_constant, constant))
        if isinstance(constant, frozenset):
            return sorted(map(ascii, constant))
        return hex(constant) if type(constant) is int else ascii(constant)

    instructions = code.co_code + code.co_exceptiontable
    return [instructions.hex(), code.co_names, describe_constant(code.co_consts)]
