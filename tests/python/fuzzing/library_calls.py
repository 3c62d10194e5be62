"""Derives the templates of calls from the signatures of the library's entries."""

import inspect
from functools import cache

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.library.registry import load_library
from tests.python.fuzzing.samples import SAMPLES

_TYPES_BY_KIND = {
    "int": ["small", "small", "int"],
    "bigint": ["bigint", "uint"],
    "str": ["str", "str", "str", "char", "numeral"],
    "list": ["ints", "floats", "strs"],
    "tuple": ["tuple", "pair"],
    "set": ["set", "str_set"],
    "type": ["dtype"],
}
# By the name of a parameter that accepts a str.
_TEXT_TYPES = {
    "format": "date_format",
    "date_string": "date_text",
    "format_spec": "float_spec",
    "pattern": "regex",
    "fillchar": "char",
}
_COMMON_KINDS = vt.get_mask("None bool int float str list tuple dict")
_SYMBOLS = "add + sub - mul * truediv / floordiv // mod % pow ** lshift << rshift >> and_ & or_ |"
_SYMBOLS += " xor ^ matmul @ lt < le <= eq == ne != gt > ge >="
_OPERATOR_FORMATS = {
    **{
        f"operator.{name}": f"{{0}} {symbol} {{1}}"
        for name, symbol in zip(_SYMBOLS.split()[::2], _SYMBOLS.split()[1::2], strict=True)
    },
    "operator.contains": "{1} in {0}",
    "operator.getitem": "{0}[{1}]",
    "operator.neg": "-{0}",
    "operator.truth": "not {0}",
    "getslice": "{0}[{1}:{2}:{3}]",
}
# Results of these kinds have no comparable form of their own.
_RESULT_FORMATS = {
    "match": "(found := {}) and (found.span(), found.groups())",
    "hash": "({}).hexdigest()",
    "namedtuple": "tuple({})",
    "pattern": "({}).pattern",
    **dict.fromkeys(vt.list_kinds(vt.VIEWS), "list({})"),
}
# Native code gives a plain int for a `calendar.Day`.
_WEEKDAY_FORMATS = {"calendar.weekday": "int({})", "calendar.monthrange": "[*map(int, {})]"}


@cache
def list_public_entries():
    """Returns the entries that Python code can name, grouped by name."""
    return {
        name: entries
        for name, entries in load_library().entries.items()
        if entries and ("." in name or name[0] == "@" or name in _OPERATOR_FORMATS)
    }


def list_parameter_types(parameter):
    """Returns the generator types whose values `parameter` accepts."""
    mask = parameter.annotation.mask
    if mask & vt.STR and mask & vt.OBJECTS != vt.OBJECTS and parameter.name in _TEXT_TYPES:
        return [_TEXT_TYPES[parameter.name]]
    if mask & vt.OBJECTS == vt.OBJECTS:  # the argument may become a part of the result
        mask &= ~vt.get_mask("hash match")
    kinds = vt.list_kinds(mask) + vt.list_kinds(mask & _COMMON_KINDS) * 2
    return [name for kind in kinds for name in _TYPES_BY_KIND.get(kind, [kind]) if name in SAMPLES]


def format_call(name, positional, keywords):
    """Returns the Python expression that calls the entry `name` with these argument texts."""
    arguments = [*positional, *(f"{key}={text}" for key, text in keywords.items())]
    if name in _OPERATOR_FORMATS and not keywords:
        return _OPERATOR_FORMATS[name].format(*positional)
    if name[0] == "@":
        return f"{arguments[0]}.{name[1:]}"
    if name[0] == ".":
        return f"{arguments[0]}{name}({', '.join(arguments[1:])})"
    return f"{name.removeprefix('builtins.')}({', '.join(arguments)})"


def draw_argument_types(rng, name, entry, mistype_rate):
    """Returns the types of the positional and of the keyword arguments of a call of `entry`."""
    positional, keywords, needs_keyword = [], {}, False

    def draw_argument(parameter):
        types = list_parameter_types(parameter)
        if not types or rng.random() < mistype_rate:
            types = ["None", "None", "any", "number", "str", "int_source", "iterator"]
        return rng.choice(types)

    for index, parameter in enumerate(entry.signature.python.parameters.values()):
        is_optional = parameter.default is not inspect.Parameter.empty
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += (draw_argument(parameter) for _ in range(rng.randint(0, 3)))
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= {key: draw_argument(parameter) for key in "ab"[: rng.randint(0, 2)]}
        elif is_optional and name not in _OPERATOR_FORMATS and rng.random() < 0.55:
            needs_keyword = True
        elif parameter.kind is parameter.POSITIONAL_ONLY or parameter.name == "self":
            positional += [] if needs_keyword else [draw_argument(parameter)]
        else:
            may_be_named = index and name not in _OPERATOR_FORMATS and rng.random() < 0.1
            needs_keyword |= bool(may_be_named) or parameter.kind is parameter.KEYWORD_ONLY
            if needs_keyword:
                keywords[parameter.name] = draw_argument(parameter)
            else:
                positional.append(draw_argument(parameter))
    return positional, keywords


def _format_argument(type_name):
    """Returns a template. A `uint` or a `char` is unboxed, and so has overloads of its own."""
    return {"uint": "($uint & MASK)", "char": "$char[0]"}.get(type_name, f"${type_name}")


def draw_call_template(rng):
    """Returns a call of a random entry. A few of its arguments are None or of a wrong type."""
    entries_by_name = list_public_entries()
    names = list(entries_by_name)
    (name,) = rng.choices(names, [len(entries_by_name[name]) ** 0.7 for name in names])
    entry = rng.choice(entries_by_name[name])
    positional, keywords = draw_argument_types(rng, name, entry, 0.06)
    keywords = {key: _format_argument(type_name) for key, type_name in keywords.items()}
    call = format_call(name, list(map(_format_argument, positional)), keywords)
    return _find_result_format(name, entry).format(call)


def _find_result_format(name, entry):
    kinds = vt.list_kinds(entry.signature.result.mask & ~vt.NONE)
    return _WEEKDAY_FORMATS.get(name) or _RESULT_FORMATS.get(" ".join(kinds), "{}")


def has_comparable_result(name, entry):
    return _find_result_format(name, entry) == "{}"
