"""`iodc.Out` and `iodc.State`, which declare a parameter as a result in `Kernel.bind`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iodc_spark.api.constants import check_length, convert_numbers
from iodc_spark.errors import KernelError
from iodc_spark.model.kernel_spec import Array, Buffers, get_element_bytes
from iodc_spark.model.layout import (
    DTYPES,
    MERGES,
    Form,
    Role,
    Slot,
)

MAX_RESULT_BYTES = 256 << 20
C_NAME_PATTERN = re.compile(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)


@dataclass(frozen=True)
class Out:
    """Declares a non-const pointer parameter as a fixed-size result: `bind(v=iodc.Out(8))`.

    The buffer is zeroed before each record. A `char *` result is a string up to its first NUL, a
    `uint8_t *` result is binary, and any other is an array, of numbers or of structs.

    Args:
        n: the number of elements, at most 256 MiB in total. If None, the result is a scalar.
    """

    n: int | None = None


@dataclass(frozen=True)
class State:
    """Declares a parameter as an accumulator: `bind(sum=iodc.State())`.

    A kernel with a state is a reduce. In C, the parameter is a non-const pointer, and the function
    returns `void` and has no `Out`. A Python function gets a NumPy array, of one element for a
    scalar, and its return value is ignored.

    Args:
        n: the number of elements, at most 256 MiB in total. If None, the state is a scalar.
        merge: how two partial states are combined: `sum`, `min`, `max`, or the name of a function
            `void f(T *into, const T *from, int64_t n)` in the kernel's file. For a Python
            function, it may be a callable `f(into, other)` that updates the array `into`. States
            are merged in partition order, so the function need not be commutative.
        identity: the initial state, as one value or `n` values. A merge function requires it;
            `sum`, `min` and `max` do not accept it.
        dtype: for a Python function, the NumPy type of the elements. By default it is that of
            `identity`, or else float64. A C kernel's state has the type of its parameter.
    """

    n: int | None = None
    merge: str | Callable[[Any, Any], object] = "sum"
    identity: Any = None
    dtype: Any = None


def bind_result(slot: Slot, value: Out | State, error_prefix: str) -> tuple[Slot, Buffers]:
    """Returns the slot and buffers of an output, or of a state filled with its identity."""
    class_name = type(value).__name__
    if slot.role is not Role.OUTPUT:
        raise KernelError(
            f"{error_prefix} cannot be written to, so it cannot be an iodc.{class_name}."
        )
    if slot.form is not Form.ARRAY:
        raise KernelError(f"{error_prefix} is already a variable-length result. Leave it unbound.")
    if isinstance(value, State) and not slot.parameter.is_plain:
        raise KernelError(
            f"{error_prefix} cannot be an iodc.State, whose elements are numbers of up to 64 bits."
            " Declare a state for each part."
        )
    max_length = MAX_RESULT_BYTES // get_element_bytes(slot.parameter)
    length = 1 if value.n is None else value.n
    if not isinstance(length, int | np.integer) or not 0 < length <= max_length:
        raise KernelError(
            f"{error_prefix}: iodc.{class_name} takes an integer from 1 to {max_length},"
            f" not {length!r}."
        )
    length = int(length)
    check_length(slot, length, error_prefix)
    slot = replace(slot, form=Form.SCALAR if value.n is None else Form.ARRAY)
    if isinstance(value, Out):
        parameter = replace(slot.parameter, extent=0 if value.n is None else length)
        return replace(slot, parameter=parameter), Buffers(np.zeros(0), length=length)
    dtype = np.dtype(DTYPES[slot.element])
    identity = _get_identity(slot, value, dtype, error_prefix)
    if identity.size not in (1, length):
        raise KernelError(
            f"{error_prefix}: the identity has {identity.size} values, not 1 or {length}."
        )
    initial_state = np.broadcast_to(identity, length).copy()
    return replace(slot, role=Role.STATE, merge=str(value.merge)), Buffers(
        initial_state, length=length
    )


def _get_identity(slot: Slot, state: State, dtype: np.dtype[Any], error_prefix: str) -> Array:
    """Returns `state.identity` as an array, or the identity of its built-in merge."""
    if state.dtype is not None:
        raise KernelError(f"{error_prefix} has its parameter's type, so it takes no `dtype`.")
    merge = state.merge if isinstance(state.merge, str) else ""
    needs_identity = merge not in MERGES
    if needs_identity == (state.identity is None) or not C_NAME_PATTERN.fullmatch(merge):
        raise KernelError(
            f"{error_prefix}: merge is {state.merge!r}. Pass `sum`, `min` or `max` alone,"
            " or the name of a C function with `identity=`."
        )
    if needs_identity:
        return convert_numbers(slot, state.identity, error_prefix)
    if dtype.kind == "f":
        min_value, max_value = -np.inf, np.inf
    else:
        min_value, max_value = (
            (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
    return np.array([{"sum": 0, "min": max_value, "max": min_value}[merge]], dtype)
