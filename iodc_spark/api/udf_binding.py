"""Matches columns, bound values and states to the parameters of a Python function."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import Any

import numpy as np

from iodc_spark.api.binding import State, bind_result
from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.model import layout
from iodc_spark.model.kernel_spec import Buffers
from iodc_spark.worker.udf.spec import UdfSpec, find_signature

_STATE_ELEMENTS = {dtype: element for element, dtype in layout.DTYPES.items()}


def bind_state(kernel_name: str, name: str, state: State) -> tuple[layout.Slot, Buffers]:
    """Returns the slot and the initial value of a state, or raises `KernelError`."""
    error_prefix, has_function = f"kernel {kernel_name}: `{name}`", callable(state.merge)
    if has_function == (state.identity is None) or not (
        has_function or state.merge in layout.MERGES
    ):
        raise KernelError(
            f"{error_prefix}: merge is {state.merge!r}. Pass `sum`, `min` or `max` alone, or a"
            " function with `identity=`."
        )
    try:
        identity_dtype = np.asarray(state.identity).dtype if has_function else np.float64
        dtype = np.dtype(identity_dtype if state.dtype is None else state.dtype)
        element = _STATE_ELEMENTS[dtype.name]
    except TypeError, ValueError, KeyError:
        raise KernelError(
            f"{error_prefix}: a state's dtype must be bool, an integer type, float32 or float64."
        ) from None
    parameter = layout.Parameter(name, element, pointer=True)
    slot = layout.Slot(parameter, layout.Role.OUTPUT, layout.Form.ARRAY)
    state = replace(state, merge="merge" if has_function else state.merge, dtype=None)
    slot, buffers = bind_result(slot, state, error_prefix)
    # `UdfSpec.merge_states` calls a merge function, so generated code needs none.
    return replace(slot, merge="sum") if has_function else slot, buffers


def list_positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Returns the parameters that can be passed by position, if the signature is known."""
    signature = find_signature(function, follows_wrapped=True)
    kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    parameters = signature.parameters.values() if signature else ()
    return tuple(parameter.name for parameter in parameters if parameter.kind in kinds)


def check_parameter(kernel_name: str, function: Callable[..., Any], name: str) -> None:
    """Raises `KernelError` unless `function` can take the keyword argument `name`."""
    if (signature := find_signature(function, follows_wrapped=True)) is None:
        return
    try:
        signature.bind_partial(**{name: None})
    except TypeError:
        if name in signature.parameters:
            reason = f"`{name}` cannot be passed by name, so it cannot be bound."
        else:
            close_matches = difflib.get_close_matches(name, signature.parameters, 1)
            hint = f" Did you mean `{close_matches[0]}`?" if close_matches else ""
            reason = f"there is no parameter `{name}`.{hint}"
        raise KernelError(f"kernel {kernel_name}: {reason}") from None


def check_call(spec: UdfSpec, positional_count: int, keywords: Sequence[str]) -> None:
    """Raises `ColumnError` if the function cannot take these columns and its bound parameters."""
    names = [*keywords, *spec.bound, *spec.states]
    try:
        if repeated := [name for name in names if names.count(name) > 1]:
            raise TypeError(f"multiple values for argument {repeated[0]!r}")
        # A decorator may supply arguments, so only the outermost signature is certain.
        if signature := find_signature(spec.function, follows_wrapped=False):
            signature.bind(*[None] * positional_count, **dict.fromkeys(names))
    except TypeError as error:
        raise ColumnError(
            f"kernel {spec.name}: the columns do not match `{spec.format_signature()}`: {error}."
        ) from None
