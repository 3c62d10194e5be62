"""Operations that all containers have. Importing this defines the entries of each kind too."""

from iodc_spark.codegen.frontend.python.library import dicts, sequences, sets, sorting  # noqa: F401
from iodc_spark.codegen.frontend.python.library.registry import define_function

_TABLES = "mapping | anyset | dict_keys | dict_values | dict_items"

define_function(
    f"builtins.len(a: {_TABLES}, /) -> int", "py_dict_get_size({a})", header="containers.h"
)
define_function(
    f"operator.truth(a: {_TABLES}, /) -> bool",
    "(py_dict_get_size({a}) != 0)",
    header="containers.h",
)
define_function(
    "operator.contains(a: mapping | anyset | dict_keys, b, /) -> bool",
    "(py_dict_find(cx, {a}, {b}) != NULL)",
)
define_function("operator.contains(a: dict_items, b, /) -> bool", "py_has_member")
define_function("builtins.hash(obj, /) -> int", "py_hash_value")

# Neither a copy nor the items of a deep copy may have the type of a constant, which is read-only.
for _type, _deep_type in [
    ("list[T]", "list[any]"),
    ("set[T]", "set[T]"),
    ("dict[K, V]", "dict[K, any]"),
    ("T", "T"),
]:
    define_function(f"copy.copy(x: {_type}) -> {_type}", "py_copy_shallow")
    define_function(f"copy.deepcopy(x: {_type}) -> {_deep_type}", "py_copy_deep")
