"""The table of library entries that have a lanes form."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    DICT,
    INTEGERS,
    LIST,
    NUMBERS,
    TEXTS,
    Value,
)

Model = Callable[..., Value]  # takes the builder, and then a value for each parameter

_CATEGORIES = {
    "any": -1,
    "None": vt.NONE,
    "int": INTEGERS,
    "float": vt.FLOAT,
    "number": NUMBERS,
    "str": vt.STR,
    "bytes": BYTES,
    "text": TEXTS,
    "list": LIST,
    "dict": DICT,
    "iterable": LIST | vt.TUPLES | vt.get_mask("iterator") | TEXTS | DICT | vt.VIEWS,
    "items": LIST | vt.TUPLES | vt.get_mask("iterator"),
    "sequence": LIST | vt.TUPLES | vt.get_mask("iterator") | TEXTS,
}
_MODELS: defaultdict[str, list[tuple[list[int], Model]]] = defaultdict(list)


def define_model[F: Model](names: str, categories: str = "") -> Callable[[F], F]:
    """Registers a model of the entries `names`, for first operands of these `categories`.

    A model must rerun each record for which the entry raises or falls back.
    """

    def register_model(model: F) -> F:
        for name in names.split():
            _MODELS[name].append(([_CATEGORIES[each] for each in categories.split()], model))
        return model

    return register_model


def find_model(name: str, operands: Sequence[Value]) -> Model | None:
    for masks, model in _MODELS.get(name, ()):
        if len(operands) >= len(masks) and all(map(Value.is_only, operands, masks, strict=False)):
            return model
    return None
