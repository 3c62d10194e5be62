"""Reads the globals, cells and attributes that a function uses."""

import enum
import functools
import inspect
import re
import sys
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from iodc_spark.codegen.frontend.python.cfg import Constant
from iodc_spark.codegen.frontend.python.constants import encode_value, find_kind
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import (
    LIBRARY_PACKAGES,
    is_compiler_module,
    is_library_module,
)
from iodc_spark.codegen.frontend.python.library.registry import (
    UnsupportedConstantError,
    load_library,
)
from iodc_spark.codegen.frontend.python.lowering.symbols import Shape, Static, Symbol, Virtual
from iodc_spark.codegen.frontend.python.snapshot import MISSING, Snapshot
from iodc_spark.codegen.frontend.python.value_types import find_loaded_object

_STANDARD_DIRECTORY = Path(functools.__file__).parent


def get_package_name(value: object) -> str:
    """Returns the top-level package that defines a function or a class."""
    return str(getattr(value, "__module__", "")).partition(".")[0]


def find_library_name(value: object) -> str | None:
    """Returns the name under which the library models `value`, if it does."""
    owner = getattr(value, "__self__", None)
    definition = owner if isinstance(owner, type) else value
    if not isinstance(definition, type | FunctionType | BuiltinFunctionType):
        definition = type(value)
    # This also excludes whatever a program has put in a library function's place, such as a mock.
    if get_package_name(definition) not in LIBRARY_PACKAGES and definition.__module__:
        return None
    if shadows_standard_module(get_package_name(definition)):
        return None
    return _index_library(len(sys.modules)).get(value) if isinstance(value, Hashable) else None


def shadows_standard_module(name: str) -> bool:
    """Returns whether `name` is a job's own module, such as its `statistics.py`."""
    path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    # The standard library's extension modules may be in another directory.
    is_elsewhere = path.suffix == ".py" and not path.is_relative_to(_STANDARD_DIRECTORY)
    return is_elsewhere and name in sys.stdlib_module_names


@lru_cache(maxsize=1)
def _index_library(_module_count: int) -> dict[object, str]:
    library = load_library()
    paths = (path for path in (*library.functions, *library.entries) if path.find(".") > 0)
    values = {path: find_loaded_object(path) for path in paths}
    return {value: path for path, value in reversed(values.items()) if callable(value)}


class Capture:
    """Converts objects from outside the function to symbols, and records what was read."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        # By id. The objects are kept, so that their ids stay unique.
        self._symbols: dict[tuple[int, bool], tuple[object, Constant | Static]] = {}

    def convert_object(self, value: Any, is_bound: bool = True) -> Symbol:
        """Returns a constant for data that native code can hold, and else a static or virtual."""
        convert = partial(self.convert_object, is_bound=is_bound)
        if isinstance(value, re.RegexFlag):
            value = value.value
        if type(value) is slice:
            return Virtual(Shape.SLICE, list(map(convert, (value.start, value.stop, value.step))))
        if type(value) is MethodType and not find_library_name(value):
            return Virtual(Shape.PARTIAL, [convert(value.__func__), convert(value.__self__)])
        if type(value) in (BuiltinFunctionType, MethodWrapperType):
            receiver = value.__self__
            if receiver is not None and not isinstance(receiver, ModuleType | type):
                return Virtual(Shape.METHOD, [convert(receiver)], value.__name__)
            if name := find_library_name(value):  # each access to a class method creates one
                return self._symbols.setdefault((hash(name), True), (name, Static(value)))[1]
        if (id(value), is_bound) not in self._symbols:
            self.snapshot.record_contents(value)
            self._symbols[id(value), is_bound] = value, create_symbol(value, is_bound)
        return self._symbols[id(value), is_bound][1]

    def read_global(self, namespace: dict[str, Any], name: str) -> Symbol:
        module_name = namespace.get("__name__")
        if is_compiler_module(module_name):
            # A lazy import is resolved only by an instruction or by attribute access.
            value = getattr(sys.modules[str(module_name)], name, MISSING)
        else:
            value = self._read_item(namespace, name)
        if value is MISSING:
            builtins = namespace.get("__builtins__", sys.modules["builtins"])
            value = self._read_item(getattr(builtins, "__dict__", builtins), name)
        if value is MISSING:
            raise UnsupportedPathError(f"the undefined name `{name}`")
        return self.convert_object(value, not is_library_module(module_name))

    def _read_item(self, namespace: dict[str, Any], name: str) -> Any:
        def write_item(value: Any) -> None:
            namespace[name] = value
            if value is MISSING:
                del namespace[name]

        if type(namespace.get(name)).__name__ == "lazy_import":
            with suppress(ImportError):
                namespace[name] = namespace[name].resolve()
        return self.snapshot.record_binding(partial(namespace.get, name, MISSING), write_item)

    def read_cell(self, cell: CellType) -> Symbol:
        value = self.read_field(cell, "cell_contents")
        if value is MISSING:
            raise UnsupportedPathError("a free variable without a value")
        return self.convert_object(value)

    def read_field(self, owner: object, name: str) -> Any:
        """Returns an attribute whose lookup runs no Python code, or `MISSING`."""

        def read_attribute() -> Any:
            try:
                return getattr(owner, name)
            except AttributeError, ValueError:  # an empty cell raises ValueError
                return MISSING

        return self.snapshot.record_binding(read_attribute, partial(setattr, owner, name))

    def look_up_attribute(self, owner: object, name: str) -> Any:
        """Returns an attribute without applying a descriptor, or `MISSING`."""
        read_attribute = partial(inspect.getattr_static, owner, name, MISSING)
        return self.snapshot.record_binding(read_attribute, partial(setattr, owner, name))


def create_symbol(value: Any, is_bound: bool) -> Constant | Static:
    """Returns a constant if native code can hold `value`. A class stays static until it is used."""
    if find_kind(value) not in (None, "type"):
        with suppress(UnsupportedConstantError):
            return Constant(value=value, is_bound=is_bound, encoded=encode_value(value))
    return Static(value)


def is_precomputed_attribute(owner: object, name: str) -> bool:
    """Returns whether this property always gives one object, and so may be read in advance."""
    if isinstance(owner, enum.Enum):
        return name in ("name", "value")
    return name == "value" and type(owner) is find_loaded_object("pyspark.core.broadcast.Broadcast")
