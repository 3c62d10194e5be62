"""Chooses the library entries that an operation may call, given the kinds of its arguments."""

import inspect
import itertools
import operator
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.conversions import format_string_literal
from iodc_spark.codegen.frontend.python.library.registry import Entry, load_library

Masks = tuple[int, ...]  # the kinds of each argument
_ALL_KINDS = (1 << len(vt.KINDS)) - 1
_RECORDS = vt.get_mask("row namedtuple")
# The instances of these have attributes that their class does not.
_OPEN_KINDS = _RECORDS | vt.get_mask("type exception uuid dense_vector sparse_vector")
# Whether an operator raises TypeError for these depends only on their classes.
_SAMPLES: dict[str, Any] = {
    "None": None,
    "bool": True,
    "int": 1,
    "float": 1.0,
    "str": "a",
    "char": "a",
    "tuple": (1,),
    "list": [1],
    "dict": {},
    "set": {1},
    "date": date(2000, 1, 1),
    "datetime": datetime(2000, 1, 1),
    "timedelta": timedelta(1),
    "decimal": Decimal(1),
}
_PROBED_FUNCTIONS: dict[str, Any] = {
    "begin_iteration": iter,
    "builtins.len": len,
    "builtins.abs": abs,
    "builtins.int": int,
    "builtins.float": float,
}
_PASS = Entry("check(a, /) -> None", "(void)0")


class Overload(NamedTuple):
    """An entry that fits a call's shape. `slots` has the arguments' indexes for each parameter."""

    entry: Entry
    masks: Masks
    slots: dict[str, Any]


class Case(NamedTuple):
    """One alternative of an operation: a call of `overload`, or else the C constant `exception`."""

    overload: Overload | None
    exception: str
    masks: Masks  # what the arguments may be in this case
    tests: Masks  # 0 for an argument that needs no test, once the earlier cases have failed


class Dispatch(NamedTuple):
    """The cases to try in order. Unless `is_exhaustive`, other arguments fall back."""

    cases: tuple[Case, ...]
    is_exhaustive: bool

    @property
    def calls(self) -> list[Case]:
        return [case for case in self.cases if case.overload]


@lru_cache(maxsize=4096)
def resolve_operation(name: str, keywords: tuple[str, ...], detail: Any, masks: Masks) -> Dispatch:
    """Returns the cases of an `Operation` with these fields."""
    remaining, cases = [masks], list[Case]()
    overloads = list(_list_overloads(name, keywords, detail, masks))

    def add_case(overload: Overload | None, exception: str, accepted: Masks) -> None:
        nonlocal remaining
        overlaps = [_intersect_boxes(box, accepted) for box in remaining]
        if overlaps := [box for box in overlaps if all(box)]:
            pairs = zip(_merge_boxes(remaining), accepted, strict=True)
            tests = tuple(mask & accepted if mask & ~accepted else 0 for mask, accepted in pairs)
            cases.append(Case(overload, exception, _merge_boxes(overlaps), tests))
            remaining = [part for box in remaining for part in _subtract_box(box, accepted)]

    for overload in overloads:
        add_case(overload, "", overload.masks)
    for exception, accepted in (
        _list_errors(name, detail, overloads, remaining) if remaining else ()
    ):
        add_case(None, exception, accepted)
    if not remaining:
        cases[-1] = cases[-1]._replace(tests=(0,) * len(masks))
    return Dispatch(tuple(cases), not remaining)


def _intersect_boxes(first: Masks, second: Masks) -> Masks:
    return tuple(map(operator.and_, first, second, strict=True))


def _merge_boxes(boxes: Sequence[Masks]) -> Masks:
    return tuple(reduce(operator.or_, column) for column in zip(*boxes, strict=True))


def _subtract_box(box: Masks, removed: Masks) -> Iterator[Masks]:
    """Yields disjoint boxes that cover the combinations of kinds in `box` but not in `removed`."""
    if not all(overlap := _intersect_boxes(box, removed)):
        yield box
        return
    for index, mask in enumerate(box):
        if rest := mask & ~removed[index]:
            yield (*overlap[:index], rest, *box[index + 1 :])


def _extend_mask(mask: int) -> int:
    """Adds the unboxed kinds that can be boxed to one in `mask`."""
    is_any_int = mask & vt.INT and mask & vt.BIGINT
    return mask | (vt.CHAR if mask & vt.STR else 0) | (vt.UINT if is_any_int else 0)


def _list_overloads(
    name: str, keywords: tuple[str, ...], detail: Any, masks: Masks
) -> Iterator[Overload]:
    entries = load_library().entries
    if name in ("require_kind", "require_attribute", "check_local", "check_cell"):
        if name == "require_attribute":
            mask = _ALL_KINDS & ~_find_kinds_without(detail, masks[0])
            # Whether a record has any other method depends on its fields.
            mask &= ~_RECORDS | _find_record_kinds_with(detail)
        else:
            mask = _extend_mask(detail or _ALL_KINDS & ~vt.UNBOUND)
        yield Overload(_PASS, (mask,), {})
        return
    candidates = list(entries.get(name, ()))
    if name.startswith("operator.i") and (plain_name := _find_plain_operator(name)):
        # A mutable operand must not get the plain operator, which would copy it.
        yield from filter(None, (_bind_entry(entry, len(masks), keywords) for entry in candidates))
        for each in _list_overloads(plain_name, keywords, detail, masks):
            yield each._replace(masks=(each.masks[0] & ~vt.MUTABLE, each.masks[1]))
        return
    if name[0] == "@":
        candidates += _create_attribute_entries(name[1:], detail or 0, masks[0])
    elif name == "create_exception":
        code = f"py_create_exception(cx, {detail}, {{message}})"
        candidates = [Entry("create_exception(message, /) -> exception", code)]
    elif name == "get_class_name":
        names = ", ".join(map(format_string_literal, detail))
        code = f"(py_value[]){{{{{names}}}}}[py_get_size({{a}}) - 1]"
        candidates.insert(0, Entry("get_class_name(a: exception, /) -> str", code))
    elif name == "match_exception":
        candidates = [
            Entry("match(a: exception, /) -> bool", f"{detail:#x}ull >> py_get_size({{a}}) & 1"),
            Entry("match(a, /) -> bool", "(bool)0"),
        ]
    yield from filter(None, (_bind_entry(entry, len(masks), keywords) for entry in candidates))


def _find_plain_operator(name: str) -> str | None:
    """Returns `operator.add` for `operator.iadd`, and so on."""
    stem = name.removeprefix("operator.i")
    if not hasattr(operator, f"__i{stem}__") or not hasattr(operator, f"__{stem}__"):
        return None
    return f"operator.{stem}{'_' * (stem in ('and', 'or'))}"


def _create_attribute_entries(name: str, index_hint: int, mask: int) -> Iterator[Entry]:
    """Yields the entries that read `name` as a bound method, and as a field of a record."""
    kinds = vt.list_kinds(vt.box_mask(mask) & vt.OBJECTS & ~vt.get_mask("type"))
    methods = [kind for kind in kinds if callable(getattr(vt.find_kind_class(kind), name, None))]
    if methods:
        text = f"bind_method(a: {' | '.join(methods)}, /) -> method"
        yield Entry(text, "py_make_inline(PY_METHOD, 0)")
    if not name.startswith("__"):
        code = f"py_get_field(cx, {{a}}, {format_string_literal(name)}, {index_hint})"
        yield Entry("get_field(a: row[T] | namedtuple[T], /) -> T", code, raises=True)


@lru_cache(maxsize=4096)
def _bind_entry(entry: Entry, count: int, keywords: tuple[str, ...]) -> Overload | None:
    signature, positional_count = entry.signature.python, count - len(keywords)
    try:
        named = {name: index for index, name in enumerate(keywords, positional_count)}
        slots = signature.bind(*range(positional_count), **named).arguments
    except TypeError:
        return None
    masks = [0] * count
    for name, slot in slots.items():
        for index in list_slot_indexes(slot):
            masks[index] = _extend_mask(signature.parameters[name].annotation.mask) & ~vt.UNBOUND
    return Overload(entry, tuple(masks), dict(slots))


def list_slot_indexes(slot: int | tuple[int, ...] | dict[str, int]) -> Sequence[int]:
    """Returns the arguments of one parameter, which may be `*args` or `**kwargs`."""
    return [slot] if isinstance(slot, int) else [*slot.values()] if isinstance(slot, dict) else slot


def _find_kinds_without(attribute: str, mask: int) -> int:
    classes = {kind: vt.find_kind_class(kind) for kind in vt.list_kinds(mask & ~_OPEN_KINDS)}
    kinds = [kind for kind, cls in classes.items() if cls and not _has_attribute(cls, attribute)]
    return vt.get_mask(" ".join(kinds))


def _find_record_kinds_with(method: str) -> int:
    entries = load_library().entries.get(f".{method}", ())
    masks = (entry.signature.python.parameters["self"].annotation.mask for entry in entries)
    return reduce(operator.or_, masks, 0) & _RECORDS


def _has_attribute(cls: type, name: str) -> bool:
    # `hasattr` would also find the attributes of `type`.
    return any(name in vars(base) for base in inspect.getmro(cls))


def _list_errors(
    name: str, detail: Any, overloads: list[Overload], boxes: list[Masks]
) -> Iterator[tuple[str, Masks]]:
    """Yields the kinds of arguments among `boxes` for which CPython raises, and the exception."""
    if not (masks := _merge_boxes(boxes)):
        return
    if name == "check_local":
        yield "PY_UNBOUND_LOCAL_ERROR", masks
    elif name == "require_attribute":
        yield "PY_ATTRIBUTE_ERROR", (masks[0] & ~_RECORDS,)
    elif name == "require_kind":
        yield "PY_TYPE_ERROR", (vt.NONE,)
    elif name[0] in ".@":
        yield "PY_ATTRIBUTE_ERROR", (_find_kinds_without(name[1:], masks[0]), *masks[1:])
    is_operator = name.startswith("operator.")
    if (is_operator and len(masks) < 3) or (name in _PROBED_FUNCTIONS and len(masks) == 1):
        yield from (("PY_TYPE_ERROR", box) for box in _probe_type_errors(name, masks))
    elif is_operator or name.endswith("slice"):
        yield "PY_TYPE_ERROR", (vt.NONE, *masks[1:])
    if not is_operator and all(overload.entry.rejects_none for overload in overloads):
        for overload in (each for each in overloads if each.entry is not _PASS):
            for index in range(name[0] in ".@", len(masks)):
                if not any(each.masks[index] & vt.NONE for each in overloads):
                    box = [mask | vt.NONE for mask in overload.masks]
                    box[0], box[index] = overload.masks[0] if name[0] in ".@" else box[0], vt.NONE
                    yield "PY_TYPE_ERROR", tuple(box)


def _probe_type_errors(name: str, masks: Masks) -> Iterator[Masks]:
    """Yields the kinds within `masks` that the operator `name` rejects."""
    kind_lists = [[kind for kind in vt.list_kinds(mask) if kind in _SAMPLES] for mask in masks]
    first_masks: dict[int, int] = {}  # by the mask of the last argument
    for first in itertools.product(*kind_lists[:-1]):
        rejected = [kind for kind in kind_lists[-1] if _raises_type_error(name, (*first, kind))]
        last_mask = vt.get_mask(" ".join(rejected))
        first_masks[last_mask] = first_masks.get(last_mask, 0) | vt.get_mask(" ".join(first))
    for last_mask, first_mask in first_masks.items():
        yield (first_mask, last_mask)[-len(masks) :]


@cache
def _raises_type_error(name: str, kinds: tuple[str, ...]) -> bool:
    if name == "operator.mod" and kinds[0] in ("str", "char"):
        return False
    function = _PROBED_FUNCTIONS.get(name) or pkgutil.resolve_name(name)
    samples = [
        type(_SAMPLES[k])(_SAMPLES[k]) if vt.get_mask(k) & vt.MUTABLE else _SAMPLES[k]
        for k in kinds
    ]
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*samples)
    except Exception as error:
        return type(error) is TypeError
    return False
