"""A Python function with its bound values and states, as tasks receive it."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

lazy import numpy as np

lazy from iodc_spark.model.kernel_spec import Array, Buffers, CSource, KernelSpec
lazy from iodc_spark.model.layout import Layout, Signature, Slot

# A class would resolve a lazy import in the type of a field, but not in an alias.
type _States = Mapping[str, tuple[Slot, Buffers]]
type MergeFunction = Callable[[Array, Array], object]

# As in Spark, NaN is greater than every number.
_MERGE_UFUNCS = {"sum": "add", "min": "fmin", "max": "maximum"}


def find_signature(function: Callable[..., Any], follows_wrapped: bool) -> inspect.Signature | None:
    """Returns the signature of `function`, or None, since some built-in functions have none."""
    try:
        return inspect.signature(
            function, follow_wrapped=follows_wrapped, annotation_format=Format.FORWARDREF
        )
    except TypeError, ValueError:
        return None


@dataclass(frozen=True, eq=False)
class UdfSpec:
    """A function, and all that a call passes to it besides the values of a row.

    Attributes:
        key: the log's `kernel_key`. It depends on neither the input types nor any captured value.
        return_type: Spark's type of the result, which only the `spark` package interprets.
        merges: the merge function of each state that has one of its own.
        positional_names: if some parameters are bound, those that take arguments by position.
        keywords: the parameters to which the last columns are passed by name.
        pickle_id: equal for copies that were unpickled from the same bytes, and else empty.
        copy_index: distinguishes such copies within one task.
        location: the file and line of a function that the hook found, and else empty.
    """

    name: str
    function: Callable[..., Any]
    key: str
    return_type: Any
    bound: Mapping[str, object] = field(default_factory=dict)
    states: _States = field(default_factory=dict)
    merges: Mapping[str, MergeFunction] = field(default_factory=dict)
    positional_names: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    expected_records: int = 0
    is_deterministic: bool = True
    pickle_id: str = ""
    copy_index: int = 0
    location: str = ""

    @property
    def is_discovered(self) -> bool:
        """Whether the hook found it, so that the log gets nothing that could quote its source."""
        return bool(self.location)

    @property
    def object_ids(self) -> Hashable:
        """Equal for specs that hold the same objects, while one of them is alive."""
        return id(self.function), *map(id, self.bound.values())

    @property
    def is_nullary(self) -> bool:
        """Whether no parameter is left to take a column."""
        parameters = self.list_parameters()
        return parameters is not None and all(each.name in self.bound for each in parameters)

    @cached_property
    def state_spec(self) -> KernelSpec:
        """A kernel that has only this function's states, for the code that lays them out."""
        layout = Layout(Signature(self.name, (), None), tuple(s for s, _ in self.states.values()))
        buffers = {name: initial for name, (_, initial) in self.states.items()}
        return KernelSpec(CSource({}, ()), layout, buffers, "")

    def find_keywords(self, column_count: int) -> tuple[str, ...]:
        """Returns the parameters of the columns that follow a bound parameter, so need names."""
        bound_names = {*self.bound, *self.states}
        unbound = [name for name in self.positional_names if name not in bound_names]
        leading_count = len(list(takewhile(unbound.__contains__, self.positional_names)))
        return tuple(unbound[leading_count:column_count]) if column_count <= len(unbound) else ()

    def format_signature(self) -> str:
        """Returns the function's name, parameters and result type, without any default value."""
        parameters = self.list_parameters()
        names = ["..."] if parameters is None else [str(each) for each in parameters]
        result = "" if self.states else f" -> {self.return_type.simpleString()}"
        return f"{self.name}({', '.join(names)}){result}"

    def format_input_types(self, spark_types: Sequence[Any]) -> str:
        """Returns the SQL types of the columns, as the log shows them."""
        prefixes = [""] * (len(spark_types) - len(self.keywords)) + [f"{k}=" for k in self.keywords]
        pairs = zip(prefixes, spark_types, strict=True)
        return ", ".join(prefix + each.simpleString() for prefix, each in pairs)

    def list_parameters(self) -> list[inspect.Parameter] | None:
        """Returns the parameters without annotations and defaults, if the signature is known."""
        if (signature := find_signature(self.function, follows_wrapped=True)) is None:
            return None
        parameters = signature.parameters.values()
        return [each.replace(annotation=each.empty, default=each.empty) for each in parameters]

    def merge_states(self, states: Mapping[str, Array], groups: Array) -> None:
        """Folds each state, in order, into the one at its index in `groups`, if that is another."""
        rows = np.flatnonzero(groups != np.arange(len(groups)))
        for name, (slot, _) in self.states.items():
            state = states[name]
            if merge := self.merges.get(name):
                for row in rows:
                    merge(state[groups[row]], state[row])
            else:
                ufunc = getattr(np, _MERGE_UFUNCS[slot.merge or "sum"])
                with np.errstate(all="ignore"):
                    ufunc.at(state, groups[rows], state[rows])
