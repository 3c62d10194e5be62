"""Formats the C that declares and calls a library entry."""

import inspect
from collections.abc import Sequence

from iodc_spark.codegen.frontend.python.library.registry import Entry
from iodc_spark.codegen.frontend.python.value_types import Representation

_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def get_representation(parameter: inspect.Parameter) -> Representation:
    """Returns the form in which an entry receives `parameter`."""
    representation: Representation = parameter.annotation.representation
    return Representation.BOXED if parameter.kind in _VARIADIC_KINDS else representation


def _is_function_name(implementation: str) -> bool:
    return implementation.startswith("py_") and implementation.isidentifier()


def format_declaration(entry: Entry) -> str:
    """Returns the `#include` or the prototype that a call of `entry` needs, if any."""
    if entry.header:
        return f"#include <iodc_python/{entry.header}>"
    if not _is_function_name(entry.implementation):
        return ""
    signature = entry.signature
    types = [get_representation(each).value for each in signature.python.parameters.values()]
    result_type = "void" if signature.returns_void else signature.result.representation.value
    return f"{result_type} {entry.implementation}({', '.join(['py_context *', *types])});"


def format_call(
    entry: Entry, arguments: Sequence[str], escapes_braces: bool = False
) -> tuple[dict[str, str], str]:
    """Returns the entry's checks and its C expression, for these C arguments.

    With `escapes_braces`, the results can be formatted again.
    """
    names = dict(zip(entry.signature.python.parameters, arguments, strict=True))

    def format_code(code: str) -> str:
        if escapes_braces:
            code = code.replace("{{", "{{{{").replace("}}", "}}}}")
        return code.format_map(names)

    checks = {format_code(condition): outcome for condition, outcome in entry.checks.items()}
    if _is_function_name(entry.implementation):
        return checks, f"{entry.implementation}({', '.join(['cx', *arguments])})"
    return checks, format_code(entry.implementation)
