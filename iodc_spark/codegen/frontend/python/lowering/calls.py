"""Lowers calls: Python functions are inlined, and library functions become operations."""

import functools
import inspect
import operator
import types
from collections.abc import Callable
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import find_library_name, get_package_name
from iodc_spark.codegen.frontend.python.cfg import Constant, Operation, Value
from iodc_spark.codegen.frontend.python.constants import find_class_kind
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import is_compiler_module
from iodc_spark.codegen.frontend.python.library import iteration, protocols
from iodc_spark.codegen.frontend.python.library.datetimes import raises_warning
from iodc_spark.codegen.frontend.python.library.registry import Intrinsic, load_library
from iodc_spark.codegen.frontend.python.lowering import recursion
from iodc_spark.codegen.frontend.python.lowering.bytecode import decode_code
from iodc_spark.codegen.frontend.python.lowering.context import (
    Lowering,
    create_literal,
    describe_symbol,
)
from iodc_spark.codegen.frontend.python.lowering.iterators import list_known_items
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    NULL,
    Continuation,
    Frame,
    Shape,
    Static,
    Symbol,
    Virtual,
    is_iterator,
)
from iodc_spark.codegen.frontend.python.snapshot import MISSING
lazy from iodc_spark.codegen.frontend.python.lowering import macros

Keywords = dict[str, Symbol]
_MAX_CALL_DEPTH = 40
_COMPUTED_KEYWORDS = "`**` with keys that are computed at run time"
_MAX_INLINED_DEPTH = 3  # of a recursive generator or constructor
_MAX_EXCEPTION_CLASSES = 64 - 1 - len(vt.EXCEPTION_CLASSES)  # a handler tests a 64-bit mask
_ASYNC_FLAGS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Inlining their code would only move the fallback to a line that says less.
_OPAQUE_PACKAGES = {
    *("logging", "warnings", "traceback", "random", "secrets", "uuid", "os", "subprocess"),
    *("threading", "socket", "json", "re", "numpy", "pandas", "pyspark", "scipy", "sklearn"),
}


def call_symbol(
    lowering: Lowering, callee: Symbol, arguments: list[Symbol], keywords: Keywords
) -> None:
    """Pushes the result of a call, or enters a frame that will."""
    match callee:
        case Virtual(Shape.PARTIAL, [function, *first_arguments]):
            call_symbol(lowering, function, [*first_arguments, *arguments], keywords)
        case Virtual(Shape.METHOD, [receiver], name):
            _call_method(lowering, name, [receiver, *arguments], keywords)
        case Virtual(Shape.FUNCTION, [code, namespace, defaults, keyword_defaults, closure]):
            frame = _create_frame(
                code.value,
                namespace.value,
                (arguments, keywords),
                ([] if defaults is NULL else defaults.fields, _unpack_keywords(keyword_defaults)),
                [] if closure is NULL else closure.fields,
            )
            _enter_frame(lowering, frame)
        case Value():
            _push_operation(lowering, "call_value", [callee, *arguments], keywords)
        case Static(value) if callable(value) and _call_static(
            lowering, value, arguments, keywords
        ):
            pass
        case _ if not call_special_method(lowering, "__call__", callee, *arguments, **keywords):
            raise UnsupportedPathError(f"the call of {describe_symbol(callee)}")


def _push_operation(
    lowering: Lowering, name: str, arguments: list[Symbol], keywords: Keywords
) -> None:
    stack = lowering.frame.stack
    stack.append(
        lowering.emit_operation(name, *arguments, *keywords.values(), keywords=[*keywords])
    )


def _call_static(
    lowering: Lowering, function: Any, arguments: list[Symbol], keywords: Keywords
) -> bool:
    """Lowers a call of an object from outside. Returns False if it is not modeled."""
    convert = lowering.capture.convert_object
    if macros.expand_macro(lowering, function, arguments, keywords):
        return True
    if isinstance(function, Intrinsic):
        _push_operation(lowering, function.name, arguments, keywords)
    elif name := find_library_name(function):
        if raises_warning(name):
            raise UnsupportedPathError(f"the call of `{name}`, whose warning is an error")
        if implementation := load_library().functions.get(name):
            call_symbol(lowering, convert(implementation), arguments, keywords)
        else:
            _push_operation(lowering, name, arguments, keywords)
    elif isinstance(function, types.FunctionType):
        if get_package_name(function) in _OPAQUE_PACKAGES:
            return False
        _inline_function(lowering, function, arguments, keywords)
    elif type(function) is functools.partial and functools.Placeholder not in function.args:
        lowering.capture.snapshot.record_contents(function.keywords)
        keywords = {name: convert(value) for name, value in function.keywords.items()} | keywords
        arguments = [*map(convert, function.args), *arguments]
        call_symbol(lowering, convert(function.func), arguments, keywords)
    elif type(function) is operator.itemgetter:
        keys = Virtual(Shape.TUPLE, list(map(convert, function.__reduce__()[1])), True)
        call_symbol(lowering, Static(protocols.select_items), [keys, *arguments], keywords)
    elif isinstance(function, types.MethodDescriptorType) and arguments:
        if not (kind := find_class_kind(function.__objclass__)):
            return False
        lowering.emit_operation("require_kind", arguments[0], detail=vt.get_mask(kind))
        _call_method(lowering, function.__name__, arguments, keywords)
    elif isinstance(function, type):
        return _instantiate_class(lowering, function, arguments, keywords)
    else:
        return False
    return True


def _call_method(
    lowering: Lowering, name: str, arguments: list[Symbol], keywords: Keywords
) -> None:
    """Calls the method of a run-time value: its Python implementations first, then its entries."""
    if not isinstance(arguments[0], Value):
        raise UnsupportedPathError(f"the method `{name}` of {describe_symbol(arguments[0])}")
    implementations = load_library().methods.get(name, {})
    if len(arguments) == 2 and is_iterator(arguments[1]) and not keywords:
        implementations = iteration.LAZY_METHODS.get(name, {}) | implementations
    if not implementations:
        _push_operation(lowering, f".{name}", arguments, keywords)
        return
    convert = lowering.capture.convert_object
    cases = [
        Virtual(Shape.TUPLE, [convert(_get_kind_set(kinds)), convert(implementation)], True)
        for kinds, implementation in implementations.items()
    ]
    leading: list[Symbol] = [
        Virtual(Shape.TUPLE, cases, True),
        convert(_get_method_intrinsic(name)),
    ]
    _inline_function(lowering, protocols.dispatch_method, [*leading, *arguments], keywords)


# The key of a block has the identity of each static object, so these must not be created anew.
@functools.cache
def _get_kind_set(kinds: str) -> protocols.KindSet:
    return protocols.KindSet(vt.get_mask(kinds))


@functools.cache
def _get_method_intrinsic(name: str) -> Intrinsic:
    return Intrinsic(f".{name}")


def call_special_method(
    lowering: Lowering, name: str, owner: Symbol, /, *arguments: Symbol, **keywords: Symbol
) -> bool:
    """Calls a method such as `__iter__`, if the class of `owner` has it in Python."""
    match owner:
        case Static(value):
            cls = type(value)
        case Virtual(Shape.INSTANCE, _, detail):
            cls = detail[0]
        case _:
            return False
    method = lowering.capture.look_up_attribute(cls, name)
    if not isinstance(method, types.FunctionType) or get_package_name(method) in _OPAQUE_PACKAGES:
        return False
    _inline_function(lowering, method, [owner, *arguments], keywords)
    return True


def _instantiate_class(
    lowering: Lowering, cls: Any, arguments: list[Symbol], keywords: Keywords
) -> bool:
    stack = lowering.frame.stack
    if issubclass(cls, BaseException):
        stack.append(create_exception(lowering, cls, arguments, keywords))
        return True
    is_plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if not is_plain or hasattr(cls, "__del__") or inspect.isabstract(cls):
        return False
    stack.append(instance := Virtual(Shape.INSTANCE, [], (cls, ())))
    if call_special_method(lowering, "__init__", instance, *arguments, **keywords):
        lowering.frame.continuation = Continuation.DISCARD
        return True
    return cls.__init__ is object.__init__ and not (arguments or keywords)


def create_exception(
    lowering: Lowering, cls: Any, arguments: list[Symbol], keywords: Keywords
) -> Value:
    """Returns an instance of an exception class that adds no behavior of its own."""
    is_exception = isinstance(cls, type) and issubclass(cls, Exception)
    names = ("__init__", "__new__", "__str__")
    if not is_exception or keywords or issubclass(cls, UnicodeError | OSError | ExceptionGroup):
        raise UnsupportedPathError(f"raising {describe_symbol(Static(cls))}")
    if any(isinstance(getattr(cls, name), types.FunctionType) for name in names):
        raise UnsupportedPathError(f"raising {describe_symbol(Static(cls))}")
    if len(lowering.exception_classes) >= _MAX_EXCEPTION_CLASSES:
        raise UnsupportedPathError("so many classes of exceptions")
    lowering.exception_classes[cls] = None
    # A library implementation leaves out a message that it does not reproduce.
    is_omitted = not arguments and is_compiler_module(lowering.frame.globals.get("__name__"))
    has_message = len(arguments) < 2 and cls.__str__ is BaseException.__str__ and not is_omitted
    message = (arguments or [create_literal("")])[0] if has_message else create_literal(None)
    return lowering.emit_operation("create_exception", message, detail=cls, may_raise=False)


def inline_helper(lowering: Lowering, function: Callable[..., Any], *arguments: Symbol) -> None:
    """Enters a function of `library/` that spells out the meaning of an instruction."""
    assert isinstance(function, types.FunctionType)
    _inline_function(lowering, function, list(arguments), {})


def _inline_function(
    lowering: Lowering, function: Any, arguments: list[Symbol], keywords: Keywords
) -> None:
    capture = lowering.capture
    is_bound = not is_compiler_module(function.__module__)
    read_field = capture.read_field if is_bound else getattr
    code, defaults, keyword_defaults = (
        read_field(function, name) for name in ("__code__", "__defaults__", "__kwdefaults__")
    )
    capture.snapshot.record_contents(keyword_defaults)
    convert = functools.partial(capture.convert_object, is_bound=is_bound)
    frame = _create_frame(
        code,
        function.__globals__,
        (arguments, keywords),
        (
            list(map(convert, defaults or ())),
            {name: convert(value) for name, value in (keyword_defaults or {}).items()},
        ),
        list(map(Static, function.__closure__ or ())),
    )
    _enter_frame(lowering, frame)


def _create_frame(
    code: types.CodeType,
    namespace: dict[str, Any],
    call: tuple[list[Symbol], Keywords],
    defaults: tuple[list[Symbol], Keywords],
    closure: list[Any],
) -> Frame:
    """Returns a frame with the arguments and keywords of `call` bound to the parameters."""
    if code.co_flags & _ASYNC_FLAGS:
        raise UnsupportedPathError("an `async` function")
    (arguments, keywords), count = call, code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    values = dict(zip(names[:count], arguments, strict=False))
    keyword_names = names[code.co_posonlyargcount :]
    extra_keywords = {name: keywords[name] for name in keywords if name not in keyword_names}
    named = {name: keywords[name] for name in keywords if name in keyword_names}
    is_valid = values.keys().isdisjoint(named)
    default_values = dict(zip(names[:count][::-1], defaults[0][::-1], strict=False)) | defaults[1]
    values = default_values | values | named
    variables: list[Any] = [values.get(name, MISSING) for name in names]
    if code.co_flags & inspect.CO_VARARGS:
        variables.append(Virtual(Shape.TUPLE, arguments[count:], True))
    else:
        is_valid &= len(arguments) <= count
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables.append(Virtual(Shape.KEYWORDS, [*extra_keywords.values()], (*extra_keywords,)))
    else:
        is_valid &= not extra_keywords
    if not is_valid or MISSING in variables:
        raise UnsupportedPathError(f"a call of `{code.co_name}` with these arguments")
    decoded = decode_code(code)
    variables += [create_literal(...)] * (decoded.variable_count - len(variables) - len(closure))
    return Frame(
        decoded, namespace, variables + closure + [create_literal(...)] * decoded.has_trees
    )


def _enter_frame(lowering: Lowering, frame: Frame) -> None:
    code, frame.continuation = frame.code.code, Continuation.PUSH
    if code in lowering.recursion.codes:
        recursion.enter_recursive_frame(lowering, frame)
        return
    depth = sum(each.code is frame.code for each in lowering.frames)
    if depth and not is_compiler_module(frame.globals.get("__name__")):
        if not frame.code.is_generator and code.co_name != "__init__":
            raise recursion.RecursionFound(code)
        if depth >= _MAX_INLINED_DEPTH:
            raise UnsupportedPathError(f"the recursive call of `{code.co_name}`")
    if len(lowering.frames) > _MAX_CALL_DEPTH:
        raise UnsupportedPathError(f"a call that is over {_MAX_CALL_DEPTH} levels deep")
    lowering.frames.append(frame)


def _unpack_keywords(symbol: Any) -> Keywords:
    return {} if symbol is NULL else dict(zip(symbol.detail, symbol.fields, strict=True))


def pair_keywords(parts: list[Any]) -> Virtual | None:
    """Returns alternating keys and values as keywords, if the keys are distinct literal names."""
    keys = parts[::2]
    if not all(isinstance(key, Constant) and type(key.value) is str for key in keys):
        return None
    names = tuple(key.value for key in keys)
    return Virtual(Shape.KEYWORDS, parts[1::2], names) if len({*names}) == len(names) else None


def _find_keywords(lowering: Lowering, mapping: Symbol) -> Keywords | None:
    """Returns the items of `mapping` if they are known, and are the same for each row."""
    match mapping:
        case Virtual(Shape.KEYWORDS):
            return _unpack_keywords(mapping)
        case Constant(value=dict() as values) if all(type(name) is str for name in values):
            return {name: lowering.capture.convert_object(values[name]) for name in values}
    return {} if mapping is NULL else None


def merge_keywords(lowering: Lowering, display: Symbol, mapping: Symbol) -> Symbol:
    """Returns the keyword arguments of `f(**display, **mapping)`. `display` has just been built."""
    match display:
        case Value(definition=Operation("build_dict", parts)):
            display = pair_keywords(parts) or display
    left, right = _find_keywords(lowering, display), _find_keywords(lowering, mapping)
    if left == {} and right is None and isinstance(mapping, Value):
        return lowering.emit_operation("freeze", mapping)  # so that it is not taken for a display
    if left is None or right is None or not left.keys().isdisjoint(right):
        raise UnsupportedPathError(_COMPUTED_KEYWORDS)
    return Virtual(Shape.KEYWORDS, [*left.values(), *right.values()], (*left, *right))


def call_with_unpacking(
    lowering: Lowering, callee: Symbol, iterable: Symbol, mapping: Symbol
) -> None:
    """Lowers `callee(*iterable, **mapping)`."""
    arguments = list_known_items(lowering, iterable)
    if isinstance(mapping, Value):
        is_row = isinstance(callee, Static) and callee.value is vt.find_kind_class("row")
        if is_row and arguments == []:
            _push_operation(lowering, "build_row_from_dict", [mapping], {})
            return
        match callee, arguments:
            case Value(definition=Operation("@format", [template])), []:
                inline_helper(lowering, protocols.format_with_mapping, template, mapping)
                return
    if (keywords := _find_keywords(lowering, mapping)) is None:
        raise UnsupportedPathError(_COMPUTED_KEYWORDS)
    if arguments is None:
        _inline_function(lowering, protocols.call_with_items, [callee, iterable], keywords)
    else:
        call_symbol(lowering, callee, arguments, keywords)
