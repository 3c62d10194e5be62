"""The last overloads of operators, which accept any kind, and the operations of the compiler."""

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.library.operators import COMPARISONS
from iodc_spark.codegen.frontend.python.library.registry import define_function, define_intrinsic

_UNSUPPORTED = "PY_FALLBACK_UNSUPPORTED"
# Comparing one of these does not give a bool.
_NUMPY_MASK = vt.get_mask("np_bool np_int32 np_int64 np_float32 np_float64 ndarray")
_PLAIN = " | ".join(vt.list_kinds(vt.OBJECTS & ~_NUMPY_MASK))

for _name, _result in (("eq", "true"), ("ne", "false")):
    define_function(f"operator.{_name}(a: None, b: None, /) -> bool", f"(bool){_result}")
    _OTHER = "bool | int | float | str | list | dict | tuple | date | datetime"
    for _types in (f"a: None, b: {_OTHER}", f"a: {_OTHER}, b: None"):
        define_function(f"operator.{_name}({_types}, /) -> bool", f"!{_result}")
for _name in COMPARISONS:
    define_function(
        f"operator.{_name}(a: {_PLAIN}, b: {_PLAIN}, /) -> bool",
        f"py_compare(cx, {{a}}, {{b}}, PY_{_name.upper()})",
        raises=True,
    )
define_function("operator.truth(a, /) -> bool", "py_is_truthy", raises=True)

define_intrinsic("build_tuple(*items) -> tuple", "({items})")
define_intrinsic("build_list(*items: T) -> list[T]", "py_convert_to_list(cx, {items})")
define_intrinsic("build_dict(*parts) -> dict", "py_build_dict", raises=True)
define_intrinsic("build_row(*parts) -> row", "py_convert_to_record(PY_ROW, {parts})")
define_intrinsic(
    "build_namedtuple(*parts) -> namedtuple", "py_convert_to_record(PY_NAMEDTUPLE, {parts})"
)
define_intrinsic(
    "build_row_from_dict(fields: mapping[K, V], /) -> row[V]", "py_build_row_from_dict"
)
define_intrinsic("freeze(a: dict, /) -> dict", "py_make_inline({a}.meta | PY_SHARED, {a}.integer)")
define_intrinsic(
    "get_field(a: row[T], name: str, /) -> T",
    "py_get_computed_field",
    raises=True,
    rejects_none=False,
)

_WRONG_COUNT = "{star} ? SIZE < {count} : SIZE != {count}"
for _kind, _size in (("anytuple", "py_get_size({a})"), ("list", "{a}.list->size")):
    define_intrinsic(
        f"unpack(a: {_kind}, count: int, star: bool, /) -> {_kind}",
        "({a})",
        checks={_WRONG_COUNT.replace("SIZE", _size): "PY_VALUE_ERROR"},
    )
define_intrinsic(
    "unpack(a: iterable[T], count: int, star: bool, /) -> tuple[T, ...]",
    "py_unpack_iterable",
    raises=True,
)
define_intrinsic(
    "load_item(a: anytuple[T], i: int, /) -> T", "{a}.items[{i} < 0 ? py_get_size({a}) + {i} : {i}]"
)
define_intrinsic(
    "load_item(a: list[T], i: int, /) -> T", "{a}.list->items[{i} < 0 ? {a}.list->size + {i} : {i}]"
)
define_intrinsic("load_rest(a: sequence[T], before: int, after: int, /) -> list[T]", "py_load_rest")

define_intrinsic("is_identical(a: bool, b: bool, /) -> bool", "{a} == {b}")
define_intrinsic("is_identical(a: any | method, b: any | method, /) -> bool", "py_is_identical")
define_intrinsic("get_class_name(a, /) -> str", "py_get_class_name")
_SEVERAL_CLASSES = "PY_BIT(PY_NAMEDTUPLE) | PY_BIT(PY_EXCEPTION) | PY_BIT(PY_HASH)"
define_function(
    "builtins.type(a, /) -> type",
    "py_make_inline(PY_TYPE, py_is({a}, PY_BIGINT) ? PY_INT : py_get_tag({a}))",
    checks={f"py_is_any({{a}}, {_SEVERAL_CLASSES})": _UNSUPPORTED},
)

define_intrinsic(
    "increase_depth(depth: int, step: int, limit: int, /) -> int",
    "{depth} + {step}",
    checks={"{depth} > {limit}": "PY_FALLBACK_RECURSION"},
)
define_intrinsic("save_call_site(index: int, /) -> None", "PY_SAVE(cx, int64_t, {index})")
define_intrinsic("restore_call_site() -> int", "PY_RESTORE(int64_t)")

define_intrinsic("catch_exception() -> exception", "py_catch_exception(cx)")
# CPython turns it into a RuntimeError.
define_intrinsic(
    "reject_stop_iteration(a: exception, /) -> None",
    "(void)0",
    checks={"py_get_size({a}) == PY_STOP_ITERATION": _UNSUPPORTED},
)

define_function(
    "re.compile(pattern: pattern, flags: int = 0) -> pattern",
    "({pattern})",
    checks={"{flags}": "PY_VALUE_ERROR"},
    rejects_none=False,
)
define_function("re.compile(pattern: str, flags: int = 0) -> pattern", "py_find_pattern")
