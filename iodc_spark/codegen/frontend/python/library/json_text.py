"""Structured text: `json.loads`, `json.dumps` and `ast.literal_eval`."""

from iodc_spark.codegen.frontend.python.library.registry import define_function

define_function(
    "json.loads(s, *, strict: int = True) -> json", "py_json_loads", raises=True, rejects_none=False
)
define_function(
    "json.dumps(obj, *, ensure_ascii: int = True, allow_nan: int = True,"
    " indent: int | str | None = None, separators: sequence | None = None,"
    " default: type | None = None, sort_keys: int = False) -> str",
    "py_json_dumps",
    raises=True,
    rejects_none=False,
)
define_function(
    "ast.literal_eval(node_or_string) -> json | tuple[json, ...] | list[tuple[json, ...]]",
    "py_literal_eval",
    raises=True,
)
