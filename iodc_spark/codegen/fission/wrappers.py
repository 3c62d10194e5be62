"""Wraps C functions in guards that specialize them for constant arguments."""

import re
from collections.abc import Mapping

from iodc_spark.codegen.batch_loop import format_integer_literal
from iodc_spark.codegen.frontend.c.declarators import parse_declaration, split_parameters
from iodc_spark.codegen.frontend.c.outline import Definition, read_definitions
from iodc_spark.codegen.frontend.c.splitter import DIRECTIVE, replace_function_name, replace_in_code

# Without this, compilers notice that a guard's two paths do the same, and merge them again.
# Subtracting zero drops `const` and, unlike adding it, keeps the sign of -0.
_OPAQUE_VALUE = (
    '({ __auto_type iodc_any = %s - 0; __asm__ volatile("" : "+r"(iodc_any)); iodc_any; })'
)
_REAL_TYPE_CLASS = 8
# A wrapper would drop variadic arguments, and evaluate an array bound twice.
_UNFORWARDABLE = re.compile(r"\.\.\.|\[[^]]*(\+\+|--|[=(])")
_UNINLINABLE = re.compile(
    r"\b(_*(con|de)structor_*|_*weak_*|__builtin_(FUNCTION|(return|frame)_address))\b"
)


def add_specialization_guards(
    preprocessed: str, constant_arguments: Mapping[str, Mapping[int, int]]
) -> str:
    """Returns the unit with a guard around each non-static function in `constant_arguments`.

    That maps a function's name to the expected values of its arguments, by index.
    """
    text, parts, position = "\n" + preprocessed, [], 0
    definitions = read_definitions(text)
    guarded_names = constant_arguments.keys() - {
        declarator.name
        for definition in definitions
        if definition.is_static
        for declarator in definition.declarators
    }
    for definition in definitions:
        if definition.body and (name := definition.declarators[0].name) in guarded_names:
            wrapped = _wrap_function(definition, constant_arguments[name])
            parts += [text[position : definition.chunk.start], wrapped]
            position = definition.chunk.end
    return "".join([*parts, text[position:]])


def _emit_guard(values: Mapping[int, int], callee: str, parameters: list[str]) -> str:
    """Returns a body that passes `values`, by index, as constants if the arguments equal them."""
    constant_args = [
        format_integer_literal(values[index]) if index in values else name
        for index, name in enumerate(parameters)
    ]
    generic_args = [
        _OPAQUE_VALUE % name if index in values else name for index, name in enumerate(parameters)
    ]
    conditions = [f"{parameters[index]} == {constant_args[index]}" for index in values]
    conditions += [  # -0.0 equals 0, so a zero must be of an integer type
        f"__builtin_classify_type({parameters[index]}) < {_REAL_TYPE_CLASS}"
        for index, value in values.items()
        if not value
    ]
    return (
        f"if (__builtin_expect({' && '.join(conditions)}, 1))"
        f" return {callee}({', '.join(constant_args)});\n"
        f"return {callee}({', '.join(generic_args)});"
    )


def _wrap_function(function: Definition, values: Mapping[int, int]) -> str:
    """Returns the text of `function`, wrapped if its arguments can be forwarded exactly."""
    name, parameter_list = function.declarators[0].name, function.declarators[0].parameters
    declared = [parse_declaration(text).declarators for text in split_parameters(parameter_list)]
    signature, inner_name = DIRECTIVE.sub("", function.head), f"iodc_inner_{name}"
    # A tag or a parameter may have the function's name too.
    inner_head, rename_count = re.subn(rf"\b{name}\b(?=\s*\)?\s*\()", inner_name, function.head)
    if (
        rename_count != 1
        or not all(declared)
        or _UNFORWARDABLE.search(parameter_list)
        or _UNINLINABLE.search(function.code)
    ):
        return function.text
    inner_head = replace_in_code(r"\b(?:extern|noinline|__noinline__)\b", "", inner_head)
    return (
        f"{signature};\nstatic inline __attribute__((always_inline)) "
        f"{inner_head}{replace_function_name(function.body, name)}\n"
        f"__attribute__((flatten)) {signature} {{\n"
        f"{_emit_guard(values, inner_name, [declarators[0].name for declarators in declared])}\n}}"
    )
