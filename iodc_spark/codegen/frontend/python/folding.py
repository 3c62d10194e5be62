"""Evaluates operations on constants once, at translation, in the interpreter."""

import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import create_symbol
from iodc_spark.codegen.frontend.python.cfg import Constant, Operation
from iodc_spark.codegen.frontend.python.constants import find_kind
from iodc_spark.codegen.frontend.python.library.registry import load_library

_MAX_REPEAT_COUNT = 4096  # bounds the size of what a branch that never runs could compute
_INTRINSICS: dict[str, Callable[..., Any]] = {
    "build_tuple": lambda *items: items,
    "build_list": lambda *items: list(items),
    "build_dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "build_row": lambda names, *items: _build_row(names, items),
    "getslice": lambda sequence, *bounds: sequence[slice(*bounds)],
    "concat": lambda *parts: "".join(parts),
    "negate": lambda flag: not flag,
}
_SIZED_NAMES = {
    *("operator.mul", "operator.pow", "operator.lshift", "builtins.pow", "builtins.bytes"),
    *("math.factorial", "math.comb", "math.perm", ".zfill", ".center", ".ljust", ".rjust"),
    *("numpy.zeros", "numpy.ones", "numpy.full", "numpy.arange"),
}
# These may read the clock or the time zone, which may change after translation.
_UNFOLDED_NAMES = ("timestamp", "astimezone", "mktime", "localtime", "gmtime", "strftime")


def fold_operation(operation: Operation, allows_mutable: bool) -> Constant | None:
    """Returns the result of `operation` if it is the same for every row, and else None."""
    constants = [each for each in operation.arguments if isinstance(each, Constant)]
    if len(constants) < len(operation.arguments):
        return None
    values = [constant.value for constant in constants]
    function = _find_function(operation.name, values)
    if function is None or any(value is ... for value in values):
        return None
    positional_count = len(values) - len(operation.keywords)
    keywords = dict(zip(operation.keywords, values[positional_count:], strict=True))
    try:
        with warnings.catch_warnings(action="error"):
            result = function(*values[:positional_count], **keywords)
    except Exception:  # each row will raise it
        return None
    is_bound = any(constant.is_bound for constant in constants)
    # Nothing but `translate` reads a translation table.
    if not (allows_mutable or operation.name.endswith("maketrans") or _is_immutable(result)):
        return None
    symbol = create_symbol(result, is_bound)
    return symbol if isinstance(symbol, Constant) else None


def _find_function(name: str, values: list[Any]) -> Callable[..., Any] | None:
    if name in _INTRINSICS:
        return _INTRINSICS[name]
    entries = load_library().entries.get(name)
    if not entries or name.endswith(_UNFOLDED_NAMES) or not (name[0] == "@" or "." in name):
        return None
    receiver_mask = vt.get_mask(find_kind(values[0]) or "") if values else 0
    for entry in entries:
        if entry.mutates and receiver_mask & vt.MUTABLE:
            first_parameter = next(iter(entry.signature.python.parameters.values()))
            if first_parameter.annotation.mask & receiver_mask:
                return None
    if name in _SIZED_NAMES:
        has_large_count = any(type(each) is int and each > _MAX_REPEAT_COUNT for each in values)
        is_product = name == "operator.mul" and {int, float}.issuperset(map(type, values))
        if has_large_count and not is_product:
            return None
    if name[0] == "@":
        return lambda owner: getattr(owner, name[1:])
    if name[0] == ".":
        return lambda owner, /, *args, **kwargs: getattr(owner, name[1:])(*args, **kwargs)
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(name)
    except ImportError, AttributeError:  # an intrinsic with a dotted name
        return None
    return function


def _build_row(names: tuple[str, ...] | None, items: tuple[Any, ...]) -> Any:
    row_class = vt.find_kind_class("row")
    return row_class(*items) if names is None else row_class(*names)(*items)


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return not vt.get_mask(find_kind(value) or "list") & (vt.MUTABLE | vt.VIEWS)
