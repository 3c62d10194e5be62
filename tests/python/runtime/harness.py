"""Calls library entries directly, without the compiler, and compares them with CPython.

IODC_TEST_ASAN=1 builds the runtime with the address sanitizer; Python must then preload it.
"""

import ctypes
import hashlib
import inspect
import os
import pkgutil
import re
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.constants import (
    encode_value,
    find_kind,
    get_encoding,
    join_constants,
)
from iodc_spark.codegen.frontend.python.entry_calls import (
    format_call,
    format_declaration,
    get_representation,
)
from iodc_spark.codegen.frontend.python.library.registry import load_library
from iodc_spark.codegen.frontend.python.value_types import Representation
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.toolchain.python_runtime import PREBUILT_DIRECTORY, build_runtime, get_library_name

NATIVE_DIRECTORY = Path(__file__).parents[3] / "native"
BUILD_DIRECTORY = Path(tempfile.gettempdir()) / f"iodc-test-python-runtime-{os.getuid()}"
SANITIZER_OPTIONS = ["-fsanitize=address", "-g"] if os.getenv("IODC_TEST_ASAN") else []
# At -O0, calling the inline functions compiles several times faster than inlining them.
UNOPTIMIZED_OPTIONS = ("-O0", "-Dalways_inline=unused", "-g0", "--param=asan-stack=0")
EXCEPTIONS = [None, *map(pkgutil.resolve_name, vt.EXCEPTION_CLASSES.values())]
KIND_NAMES = list(vt.KINDS)

_UNBOX = {
    Representation.BOOL: "{}.integer",
    Representation.INT: "{}.integer",
    Representation.UINT: "{}.integer",
    Representation.CHAR: "py_decode_char({}.bytes)",
    Representation.FLOAT: "unbox_real({})",
    Representation.BOXED: "{}",
}
_BOX = {
    Representation.BOOL: "py_make_bool({})",
    Representation.INT: "py_make_int({})",
    Representation.UINT: "py_box_wide_int(cx, (uint64_t)({}))",
    Representation.CHAR: "py_box_char(cx, {})",
    Representation.FLOAT: "py_make_float({})",
    Representation.BOXED: "{}",
}
_WRAPPER_PRELUDE = """
#include <iodc_python/operators.h>
static py_buffer call_stack; /* a local of a recursive function */
static double unbox_real(py_value v) {
    return py_is(v, PY_FLOAT) || py_is(v, PY_NP_FLOAT32) || py_is(v, PY_NP_FLOAT64)
        ? v.real : (double)v.integer;
}
"""
_PRELUDE = """
#include <iodc_python.h>
#include <setjmp.h>
typedef py_value (*wrapper)(py_context *, py_value *);
static py_context *cx;
int open_context(const uint8_t *constants) { return !!(cx = py_open_context(constants)); }
const py_value *get_constant(int index) { return cx->constants + index; }
int get_site(void) { return cx->site; }
/* Returns a fallback's status, or minus the exception's class, or 0. */
int call_wrapper(wrapper call, py_value *arguments, py_value *result) {
    jmp_buf resume;
    cx->resume = &resume;
    if (_setjmp(resume)) return cx->status;
    *result = call(cx, arguments);
    int exception = cx->exception;
    if (exception) *result = cx->exception_message ? *cx->exception_message : py_make_none();
    cx->exception = 0;
    return -exception;
}
py_value list_items(py_context *cx, py_value *arguments) {
    py_span items = py_get_items(cx, arguments[0]);
    return py_make_object(PY_TUPLE, items.items, items.size);
}
py_value list_dict_items(py_context *cx, py_value *arguments) {
    py_value view = py_make_object(PY_DICT_ITEMS, arguments[0].object, 0);
    return list_items(cx, &view);
}
py_value build_dict(py_context *cx, py_value *parts) {
    py_value dict = py_new_dict(cx, PY_DICT, 0);
    for (int64_t i = 0; i < py_get_size(*parts); i += 2)
        py_dict_set(cx, dict, parts->items[i], parts->items[i + 1]);
    return dict;
}
"""


class NativeValue(ctypes.Structure):
    """A `py_value`. It is valid until the next `Session` starts."""

    _fields_ = (("bits", ctypes.c_uint64), ("meta", ctypes.c_uint64))

    @property
    def kind(self):
        return KIND_NAMES[self.meta & 255]


class Fallback(Exception):
    """Native code left the row to the interpreter."""


class NativeError(Exception):
    """Native code raised. The arguments are the class, and the message if it is known."""


def run_compiler(arguments):
    process = subprocess.run(["cc", *arguments], capture_output=True, text=True)
    assert not process.returncode, process.stderr


@cache
def _get_library_name():
    paths = (path for path in NATIVE_DIRECTORY.rglob("*") if path.is_file())
    return get_library_name(
        {str(path.relative_to(NATIVE_DIRECTORY)): path.read_bytes() for path in paths}
    )


@cache
def get_runtime_path():
    """Returns the build hook's runtime library if it is current, and else builds one."""
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    prebuilt = NATIVE_DIRECTORY.parent / "iodc_spark" / PREBUILT_DIRECTORY / _get_library_name()
    if prebuilt.exists() and not SANITIZER_OPTIONS:
        ctypes.CDLL(str(prebuilt))  # so that the loader can resolve its soname, if it has one
        return prebuilt
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return build_runtime(
            NATIVE_DIRECTORY, BUILD_DIRECTORY, run_compiler, SANITIZER_OPTIONS, pool.map
        )


def load_c_source(text, *options):
    """Compiles `text` against the runtime, and loads it."""
    runtime_path = str(get_runtime_path())
    key = text, options, runtime_path, _get_library_name()
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    path = BUILD_DIRECTORY / f"{digest[:16]}.so"
    if not path.exists():
        source = BUILD_DIRECTORY / f"{digest[:16]}-{os.getpid()}.c"
        source.write_text(text)
        flags = ["-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"]
        flags += ["-Werror=implicit-function-declaration", f"-I{NATIVE_DIRECTORY / 'include'}"]
        inputs = [str(source), runtime_path, "-lm", *SANITIZER_OPTIONS, *options]
        run_compiler([*flags, *inputs, "-o", str(source.with_suffix(".so"))])
        source.with_suffix(".so").rename(path)
        source.unlink()
    return ctypes.CDLL(str(path), mode=os.RTLD_LAZY)


@cache
def _load_prelude():
    library = load_c_source(_PRELUDE)
    library.get_constant.restype = ctypes.POINTER(NativeValue)
    return library


def _format_wrapper(entry, name):
    signature = entry.signature
    arguments = [
        _UNBOX[get_representation(parameter)].format(f"arguments[{index}]")
        for index, parameter in enumerate(signature.python.parameters.values())
    ]
    checks, call = format_call(entry, [f"({argument})" for argument in arguments])
    lines = [f"py_value {name}(py_context *cx, py_value *arguments) {{"]
    for condition, outcome in checks.items():
        action = "py_fall_back" if "FALLBACK" in outcome else "return py_raise"
        lines.append(f"if ({condition}) {action}(cx, {outcome});")
    result = _BOX[signature.result.representation].format(call)
    lines.append(
        f"{call}; return py_make_none();" if signature.returns_void else f"return {result};"
    )
    return "\n".join([*lines, "}"])


@cache
def _load_wrapper_library():
    """Returns one library with a wrapper for each entry, and the symbol of each wrapper."""
    entries = [
        entry
        for overloads in load_library().entries.values()
        for entry in overloads
        if not re.search(r"(:|->) wide\b", entry.text)
    ]
    symbols = {entry: f"call_{index}" for index, entry in enumerate(entries)}
    declarations = dict.fromkeys(map(format_declaration, entries))
    wrappers = (_format_wrapper(entry, symbol) for entry, symbol in symbols.items())
    text = "\n".join([_WRAPPER_PRELUDE, *declarations, *wrappers])
    return load_c_source(text, *UNOPTIMIZED_OPTIONS), symbols


@cache
def _load_wrappers(name):
    """Returns a C function for each overload of `name`."""
    entries = load_library().entries.get(name)
    assert entries, f"there is no entry {name}"
    library, symbols = _load_wrapper_library()
    return [(entry, library[symbols[entry]]) for entry in entries]


class Session:
    """Native copies of `values`, on which entries are called. Only the latest one is usable."""

    def __init__(self, *values, constants=()):
        self._library = _load_prelude()
        self._keepalive = []
        # The random part makes the runtime load these again, since an entry may have changed them.
        encoded = [*constants, *map(encode_value, [*values, os.urandom(8)])]
        is_open = self._library.open_context(join_constants(encoded))
        assert is_open, "the runtime rejected an encoded constant"
        indexes = range(len(constants), len(constants) + len(values))
        self.values = [self._library.get_constant(index)[0] for index in indexes]
        for value in self.values:
            if 1 << (value.meta & 255) & vt.MUTABLE:
                value.meta &= ~(1 << 9)  # PY_SHARED

    def call_entry(self, name, /, *args, **kwargs):
        """Calls the first overload of `name` that accepts these `NativeValue`s.

        `name` is as in `Library`: `math.sqrt`, `.split` or `@year`.
        """
        for entry, wrapper in _load_wrappers(name):
            if (arguments := self._bind_arguments(entry, args, kwargs)) is None:
                continue
            try:
                result = self.call_function(wrapper, arguments)
            except NativeError:
                assert entry.raises or entry.checks, f"{entry.text} raised without raises=True"
                raise
            declared_mask = vt.box_mask(entry.signature.result.mask)
            assert declared_mask & vt.get_mask(result.kind), f"{entry.text} gave {result.kind}"
            return result
        raise Fallback("no overload")

    def _bind_arguments(self, entry, args, kwargs):
        signature = entry.signature.python
        try:
            bound = signature.bind(*args, **kwargs).arguments
        except TypeError:
            return None
        arguments = []
        for name, parameter in signature.parameters.items():
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                values = bound.get(name, ())
                argument = self._create_tuple(values)
            elif parameter.kind is inspect.Parameter.VAR_KEYWORD:
                values = bound.get(name, {}).values()
                argument = self._create_dict(bound.get(name, {}))
            else:
                argument = bound[name] if name in bound else self._create_scalar(parameter.default)
                values = [argument]
            if not all(_is_accepted(parameter.annotation.mask, value) for value in values):
                return None
            arguments.append(argument)
        return arguments

    def _create_scalar(self, value):
        if value is ...:
            return NativeValue(0, vt.TAGS["unbound"])
        kind, (payload, meta) = get_encoding(value)
        if isinstance(payload, float):
            payload = struct.unpack("q", struct.pack("d", payload))[0]
        elif not isinstance(payload, int):
            self._keepalive.append(block := ctypes.create_string_buffer(bytes(payload)))
            payload, meta = ctypes.addressof(block), meta | len(payload) << 32
        return NativeValue(payload % 2**64, meta | vt.TAGS[kind])

    def _create_tuple(self, values):
        self._keepalive.append(array := (NativeValue * len(values))(*values))
        return NativeValue(ctypes.addressof(array), vt.TAGS["tuple"] | len(values) << 32)

    def _create_dict(self, values):
        parts = [part for name in values for part in (self._create_scalar(name), values[name])]
        return self.call_function(self._library.build_dict, [self._create_tuple(parts)])

    def call_function(self, wrapper, arguments):
        result, array = NativeValue(), (NativeValue * len(arguments))(*arguments)
        status = self._library.call_wrapper(wrapper, array, ctypes.byref(result))
        if status > 0:
            raise Fallback(RowStatus(status).name)
        if status < 0:
            message = _read_block(result).decode() if result.kind == "str" else None
            raise NativeError(EXCEPTIONS[-status], message)
        return result

    def get_site(self):
        """Returns the index of the source location of the last fallback."""
        return self._library.get_site()

    def describe_value(self, value):
        """Returns a `NativeValue` in the form that `describe_object` gives."""
        kind, mask = value.kind, 1 << (value.meta & 255)
        if mask & vt.CONTAINERS:
            lister = "list_dict_items" if mask & vt.MAPPINGS else "list_items"
            items = (
                value if mask & vt.TUPLES else self.call_function(self._library[lister], [value])
            )
            first = {"row": -1, "namedtuple": -2}.get(kind, 0)
            pointer = ctypes.cast(items.bits, ctypes.POINTER(NativeValue))
            return kind, [self.describe_value(pointer[i]) for i in range(first, items.meta >> 32)]
        if kind in DESCRIBERS:
            return kind, DESCRIBERS[kind][0](self, value)
        if kind == "str":
            text = _read_block(value).decode()
            assert text.isascii() or not value.meta & 1 << 8, f"{text!r} is flagged as ASCII"
            return kind, text
        if kind in ("float", "np_float32", "np_float64"):
            return kind, repr(struct.unpack("d", struct.pack("Q", value.bits))[0])
        if vt.TAGS[kind] < vt.TAGS["str"]:
            return kind, (ctypes.c_int64(value.bits).value, value.meta & ~255)
        return kind, (_read_block(value), value.meta & 0xFFFFFD00)


# For kinds without an encoding: functions that describe a native value, and a Python object.
DESCRIBERS = {}


def _is_accepted(mask, value):
    if mask == vt.CHAR:
        return value.kind == "str" and len(_read_block(value).decode()) == 1
    return bool(mask & vt.get_mask(value.kind))


def _read_block(value):
    return ctypes.string_at(value.bits, value.meta >> 32)


def describe_object(value):
    """Returns a form of `value` that is equal only for the same types, order and bits."""
    kind = find_kind(value)
    mask = vt.get_mask(kind)
    if mask & vt.CONTAINERS:
        items = value.items() if mask & vt.MAPPINGS else value
        parts = get_encoding(value)[1].payload if mask & vt.TUPLES else items
        return kind, list(map(describe_object, parts))
    if kind in DESCRIBERS:
        return kind, DESCRIBERS[kind][1](value)
    if kind == "str":
        return kind, value
    if kind in ("float", "np_float32", "np_float64"):
        return kind, repr(float(value))
    return kind, tuple(get_encoding(value)[1])


def check_entry(name, /, *args, reference=None, may_fall_back=False, **kwargs):
    """Asserts that the entry `name` gives CPython's result or exception. Returns whether it ran.

    It also compares a mutable first argument afterwards, which CPython may have changed.
    """
    session = Session(*args, *kwargs.values())
    native_args, native_kwargs = session.values[: len(args)], session.values[len(args) :]
    try:
        native_kwargs = dict(zip(kwargs, native_kwargs, strict=True))
        actual = session.describe_value(session.call_entry(name, *native_args, **native_kwargs))
    except Fallback as fallback:
        assert may_fall_back, f"{name}{args} {kwargs} fell back: {fallback}"
        return False
    except NativeError as error:
        actual = error.args
    call = f"{name}{args!r:.2000} {kwargs}"
    try:
        expected = describe_object((reference or _find_reference(name))(*args, **kwargs))
    except Exception as error:
        expected = type(error), str(error) if actual[0] in EXCEPTIONS and actual[1] else None
    assert actual == expected, f"{call}: {actual!r:.300} != {expected!r:.300}"
    if args and vt.get_mask(native_args[0].kind) & vt.MUTABLE:
        assert session.describe_value(native_args[0]) == describe_object(args[0]), call
    return True


def _find_reference(name):
    if name[0] == ".":
        return lambda receiver, /, *args, **kwargs: getattr(receiver, name[1:])(*args, **kwargs)
    if name[0] == "@":
        return lambda receiver: getattr(receiver, name[1:])
    return pkgutil.resolve_name(name)
