"""Proves that a function, which need not compile, has no effect and reads no changing state.

There is no data flow analysis. Every object that the code can reach by name must be harmless: each
attribute name that occurs anywhere is looked up on every module and class that is reached.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from iodc_spark.codegen.frontend.python.capture import shadows_standard_module
from iodc_spark.codegen.frontend.python.snapshot import MISSING, Snapshot

_MAX_FUNCTION_COUNT = 200
# The public functions and classes of these modules, and their methods, are pure.
_PURE_MODULES = frozenset(
    [
        "base64",
        "binascii",
        "cmath",
        "colorsys",
        "datetime",
        "difflib",
        "fnmatch",
        "fractions",
        "hashlib",
        "hmac",
        "html",
        "ipaddress",
        "itertools",
        "math",
        "re",
        "struct",
        "textwrap",
        "unicodedata",
        "urllib.parse",
        "zlib",
    ]
)
_PURE_NAMES = {
    "builtins": "abs all any ascii bin bool bytearray bytes chr complex dict divmod enumerate"
    " filter float format frozenset hex int isinstance iter len list map max min next oct ord pow"
    " range repr reversed round set slice sorted str sum tuple zip",
    "bisect": "bisect bisect_left bisect_right",
    "calendar": "isleap leapdays monthrange timegm weekday",
    "collections": "Counter OrderedDict defaultdict deque",
    "decimal": "Decimal",
    "functools": "cmp_to_key partial reduce",
    "heapq": "merge nlargest nsmallest",
    "json": "dumps loads",
    "operator": "add itemgetter mul sub",
    "socket": "htonl htons inet_aton inet_ntoa inet_ntop inet_pton ntohl ntohs",
    "statistics": "fmean mean median mode pstdev pvariance quantiles stdev variance",
    "string": "Template capwords",
}
_IMMUTABLE_TYPES = frozenset({str, bytes, int, float, complex, bool, range, type(None)})
_IMMUTABLE_LIBRARY_TYPES = {
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "ipaddress": "IPv4Address IPv4Network IPv6Address IPv6Network",
    "re": "Pattern RegexFlag",
    "socket": "AddressFamily",
    "struct": "Struct",
}
# Clocks, registries, and ways to reach a frame or an arbitrary class.
_DENIED_ATTRIBUTES = frozenset(("now", "utcnow", "today", "register", "mro", "compiler_flag"))
_DENIED_PREFIXES = ("_", "gi_", "cr_", "ag_", "tb_", "cache_")
_DENIED_OPERATIONS = frozenset(
    [
        "STORE_GLOBAL",
        "DELETE_GLOBAL",
        "STORE_ATTR",
        "DELETE_ATTR",
        "LOAD_BUILD_CLASS",
        "LOAD_NAME",
        "LOAD_SUPER_ATTR",
        "MATCH_CLASS",
    ]
)
# The methods and operations that can change a container of each type.
_MUTATORS: dict[type, set[str]] = {
    list: {*["append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort", "+=", "*="]}
    | {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"},
    dict: {
        *["clear", "pop", "popitem", "setdefault", "update", "|=", "STORE_SUBSCR", "DELETE_SUBSCR"]
    },
    set: {*["add", "clear", "discard", "pop", "remove", "update", "|=", "&=", "-=", "^="]}
    | {f"{name}_update" for name in ("difference", "intersection", "symmetric_difference")},
}
_READING_METHODS = frozenset(("get", "items", "keys", "values", "index", "count"))


class _ImpurityError(Exception):
    """The function cannot be proved pure."""


def prove_purity(function: Callable[..., object], bound: Iterable[object] = ()) -> Snapshot | None:
    """Returns the state that `function` depends on, or None unless it is certainly pure.

    A call may change its own arguments. `bound` are further values that every call gets.
    """
    try:
        return _PurityAnalysis([function, *bound]).snapshot
    except _ImpurityError, RecursionError:
        return None


class _PurityAnalysis:
    """Visits every object that `roots` can reach, or raises `_ImpurityError`."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.snapshot = Snapshot()
        self._visited: dict[int, object] = {}
        self._namespaces: set[object] = set()  # modules and classes
        self._attribute_names: set[str] = set()
        self._operations: set[str] = set()
        self._escaping_types: set[type] = set()  # of captured containers that may be aliased
        self._function_count = 0
        for root in roots:
            self._visit_value(root)
        visited_count = 0
        while visited_count < (visited_count := len(self._visited)):
            self._visit_attributes()
        used_names = self._attribute_names | self._operations
        if any(used_names & _MUTATORS[each] for each in self._escaping_types):
            raise _ImpurityError

    def _visit_attributes(self) -> None:
        for namespace in list(self._namespaces):
            for name in list(self._attribute_names):
                read_attribute = partial(inspect.getattr_static, namespace, name, MISSING)
                if (value := read_attribute()) is MISSING:
                    continue
                if isinstance(namespace, ModuleType):
                    self._visit_value(self._record_binding(read_attribute))
                elif isinstance(value, list | dict | set):
                    raise _ImpurityError

    def _record_binding(self, read: Callable[[], Any]) -> Any:
        return self.snapshot.record_binding(read, bool)  # nothing is ever restored

    def _visit_value(self, value: Any, may_escape: bool = True) -> None:
        value_type: Any = type(value)
        if value_type in _IMMUTABLE_TYPES:
            return
        if may_escape and value_type in _MUTATORS:
            self._escaping_types.add(value_type)
        if id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if value_type in (list, dict, set, tuple, frozenset):
            self.snapshot.record_contents(value)
            for item in (*value, *value.values()) if value_type is dict else value:
                self._visit_value(item)
        elif value_type is partial:
            self._visit_value((value.func, value.args, tuple(value.keywords.values())))
        elif value_type is ModuleType and _is_known_module(value):
            self._namespaces.add(value)
        elif _is_pure_callable(value) or _is_immutable_library_type(value_type):
            self._namespaces.add(value if isinstance(value, type) else value_type)
        elif value_type is FunctionType:
            self._visit_function(value)
        else:
            raise _ImpurityError

    def _visit_function(self, function: FunctionType) -> None:
        self._function_count += 1
        if self._function_count > _MAX_FUNCTION_COUNT:
            raise _ImpurityError
        self._visit_value((function.__defaults__, *(function.__kwdefaults__ or {}).values()))
        code = self._record_binding(lambda: function.__code__)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for nested_code in _walk_code(code):
            instructions = [
                each for each in dis.get_instructions(nested_code) if each.opname != "EXTENDED_ARG"
            ]
            for index, instruction in enumerate(instructions):
                operation, name = instruction.opname, instruction.argval
                self._operations.add(instruction.argrepr if operation == "BINARY_OP" else operation)
                if operation in _DENIED_OPERATIONS:
                    raise _ImpurityError
                if operation in ("LOAD_ATTR", "IMPORT_FROM"):
                    if name in _DENIED_ATTRIBUTES or name.startswith(_DENIED_PREFIXES):
                        raise _ImpurityError
                    self._attribute_names.add(name)
                elif operation == "IMPORT_NAME":
                    self._visit_import(name, level=instructions[index - 2].argval)
                elif operation == "LOAD_GLOBAL" or (operation.endswith("_DEREF") and name in cells):
                    if not operation.startswith("LOAD_"):
                        raise _ImpurityError
                    is_global = operation == "LOAD_GLOBAL"
                    read = partial(_read_variable, function, name, None if is_global else cells)
                    may_escape = not _is_only_read(instructions, index)
                    self._visit_value(self._record_binding(read), may_escape)

    def _visit_import(self, name: str, level: object) -> None:
        if level != 0:
            raise _ImpurityError
        for module_name in {name, name.partition(".")[0]}:
            self._visit_value(sys.modules.get(module_name, MISSING))


def _read_variable(function: Any, name: str, cells: dict[str, Any] | None) -> object:
    if cells is None:
        builtins = function.__builtins__
        return function.__globals__.get(name, builtins.get(name, MISSING))
    try:
        return cells[name].cell_contents
    except ValueError:
        return MISSING


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _is_only_read(instructions: Sequence[dis.Instruction], index: int) -> bool:
    """Returns whether the value that an instruction loads is only searched, iterated or indexed."""
    following = instructions[index + 1]
    if following.opname in ("CONTAINS_OP", "GET_ITER"):
        return True
    if following.opname == "LOAD_ATTR":
        return following.argval in _READING_METHODS
    depth = 0  # of the values above it on the stack
    for position in range(index + 1, len(instructions)):
        instruction = instructions[position]
        if depth == 1 and instruction.opname == "BINARY_OP":
            return instruction.argrepr == "[]"
        if not instruction.opname.startswith(("LOAD_", "CALL", "BINARY_", "PUSH_NULL")):
            return False
        if (depth := depth + dis.stack_effect(instruction.opcode, instruction.arg)) < 1:
            return False
    return False


def _is_known_module(module: ModuleType) -> bool:
    name = module.__name__
    is_listed = name in _PURE_MODULES or name in _PURE_NAMES or name == "urllib"
    return is_listed and not shadows_standard_module(name.partition(".")[0])


def _is_pure_callable(value: object) -> bool:
    if not isinstance(value, type | FunctionType | BuiltinFunctionType):
        return False
    package = str(value.__module__).partition(".")[0]
    if package not in sys.stdlib_module_names or shadows_standard_module(package):
        return False  # which excludes a mock in a library function's place
    if isinstance(value, type) and issubclass(value, Exception):
        return True
    public_names = {
        name: " ".join(getattr(module, "__all__", None) or filter(_is_public, vars(module)))
        for name in _PURE_MODULES
        if (module := sys.modules.get(name))
    }
    return _is_library_value(value, public_names | _PURE_NAMES)


@lru_cache(maxsize=64)
def _is_immutable_library_type(value_type: Any) -> bool:
    return _is_library_value(value_type, _IMMUTABLE_LIBRARY_TYPES)


def _is_public(name: str) -> bool:
    return not name.startswith("_")


def _is_library_value(value: object, names_by_module: dict[str, str]) -> bool:
    return any(
        vars(module).get(name) is value
        for module_name, names in names_by_module.items()
        if (module := sys.modules.get(module_name)) and not shadows_standard_module(module_name)
        for name in names.split()
    )
