"""Conversions to text: `str`, `repr`, `format`, `str.format` and the `%` operator."""

from iodc_spark.codegen.frontend.python.library.registry import define_function, define_method

# `int` accepts a bool too, so `bool` must precede it.
_SCALAR_CONVERSIONS = {
    "bool": '({0} ? PY_LITERAL("True") : PY_LITERAL("False"))',
    "int": "py_int_to_str",
    "float | None": "py_to_str",
}

for _path, _parameter, _end in (
    ("builtins.str", "object", ""),
    ("builtins.format", "value", ", /"),
    ("builtins.repr", "obj", ", /"),
):
    _argument = f"{{{_parameter}}}"
    for _type, _implementation in _SCALAR_CONVERSIONS.items():
        define_function(
            f"{_path}({_parameter}: {_type}{_end}) -> str", _implementation.format(_argument)
        )
    if _path != "builtins.repr":
        for _type in ("char", "str"):
            define_function(f"{_path}({_parameter}: {_type}{_end}) -> {_type}", _argument)

define_function("builtins.str(object='') -> str", "py_to_str", raises=True)
define_function("builtins.repr(obj, /) -> str", "py_to_repr", raises=True)
define_function("builtins.ascii(obj, /) -> str", "py_to_ascii", raises=True)
define_function(
    "builtins.format(value, format_spec: str = '', /) -> str", "py_format_value", raises=True
)

define_method("str.format(self, /, *args) -> str", "py_str_format_positional", raises=True)
define_method("str.format(self, /, *args, **kwargs) -> str", "py_str_format", raises=True)
define_method(
    "str.format_map(self, mapping: mapping, /) -> str",
    "py_str_format_map",
    raises=True,
    rejects_none=False,
)
define_function("operator.mod(a: str, b, /) -> str", "py_str_interpolate", raises=True)
