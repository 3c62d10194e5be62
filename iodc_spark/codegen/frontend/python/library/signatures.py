"""Parses the signature of a library entry.

| Type | Accepts | C type |
| --- | --- | --- |
| `bool`, `float` | that kind | `bool`, `double` |
| `int` | an int in 64 bits, or a bool | `int64_t` |
| `index` | the same, or a NumPy integer | `int64_t` |
| `real` | a float, an int in 64 bits, a bool or a NumPy number | `double` |
| `number` | the same, but no NumPy number | `double` |
| `char`, `uint` | only a value that is known to be of that kind | `int32_t`, `uint64_t` |
| another kind, an alias or a union | those kinds, unconverted | `py_value` |

A parameter without a type accepts `any`. `*args` is passed as a tuple and `**kwargs` as a dict, and
a default of `...` as a value of kind `unbound`. A result of `None` is `void`.

Containers take arguments: `list[T]`, `dict[K, V]`, `tuple[str, int]`, `tuple[T, ...]`. A capital
letter is a type variable, which stands for the union of everything that it matches. An entry that
`mutates` adds them to the contents of its first argument.
"""

import ast
import inspect
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.value_types import Representation, get_mask

_SEQUENCES = vt.TUPLES | get_mask("list")
_ALIASES = {
    "any": vt.OBJECTS,
    "json": vt.JSON.mask,
    "integer": get_mask("int bool bigint"),
    "anytuple": vt.TUPLES,
    "sequence": _SEQUENCES,
    "mapping": vt.MAPPINGS,
    "anyset": vt.SETS,
    "iterable": vt.CONTAINERS | get_mask("str bytes ndarray dense_vector sparse_vector"),
    "np_number": get_mask("np_bool np_int32 np_int64 np_float32 np_float64"),
}
_INDEXES = get_mask("int bool uint np_int32 np_int64")
_UNBOXED_PARAMETERS = {
    "bool": (vt.BOOL, Representation.BOOL),
    "float": (vt.FLOAT, Representation.FLOAT),
    "int": (get_mask("int bool"), Representation.INT),
    "index": (_INDEXES, Representation.INT),
    "real": (_INDEXES | _ALIASES["np_number"] | vt.FLOAT, Representation.FLOAT),
    "number": (get_mask("int bool uint float"), Representation.FLOAT),
    "char": (vt.CHAR, Representation.CHAR),
    "uint": (vt.UINT, Representation.UINT),
    "wide": (get_mask("wide"), Representation.WIDE),
}


class TypeTerm(NamedTuple):
    """One alternative of a union: a kind, an alias or a type variable, with its arguments."""

    name: str
    mask: int
    arguments: tuple[TypeExpression, ...] = ()
    is_variadic: bool = False  # `tuple[T, ...]`

    @property
    def is_variable(self) -> bool:
        return len(self.name) == 1


class TypeExpression(NamedTuple):
    """The declared type of a parameter or a result."""

    terms: tuple[TypeTerm, ...]
    mask: int
    representation: Representation


class EntrySignature(NamedTuple):
    """`python` binds a call's arguments. The annotation of each parameter is a `TypeExpression`."""

    name: str
    python: inspect.Signature
    result: TypeExpression

    @property
    def returns_void(self) -> bool:
        return self.result.mask == vt.NONE


def parse_signature(text: str) -> EntrySignature:
    """Returns the signature `text`, which has the form `NAME(PARAMETERS) -> TYPE`."""
    name, _, rest = text.partition("(")
    definition = ast.parse(f"def f({rest}: ...").body[0]
    assert isinstance(definition, ast.FunctionDef) and definition.returns
    arguments, kinds = definition.args, inspect.Parameter
    positional = [
        *((node, kinds.POSITIONAL_ONLY) for node in arguments.posonlyargs),
        *((node, kinds.POSITIONAL_OR_KEYWORD) for node in arguments.args),
    ]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + [*arguments.defaults]
    nodes = [
        *(
            (node, kind, default)
            for (node, kind), default in zip(positional, defaults, strict=True)
        ),
        (arguments.vararg, kinds.VAR_POSITIONAL, None),
        *(
            (node, kinds.KEYWORD_ONLY, default)
            for node, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ),
        (arguments.kwarg, kinds.VAR_KEYWORD, None),
    ]
    parameters = []
    for node, kind, default_node in nodes:
        if node is None:
            continue
        implicit_type = ast.Name(name.partition(".")[0] if node.arg == "self" else "any")
        default: Any = ast.literal_eval(default_node) if default_node else kinds.empty
        annotation = _parse_type(node.annotation or implicit_type)
        if default is ...:
            annotation = TypeExpression(
                annotation.terms, annotation.mask | vt.UNBOUND, Representation.BOXED
            )
        parameters.append(inspect.Parameter(node.arg, kind, default=default, annotation=annotation))
    return EntrySignature(name, inspect.Signature(parameters), _parse_type(definition.returns))


def _parse_type(node: ast.expr) -> TypeExpression:
    terms = _parse_terms(node)
    if len(terms) == 1 and terms[0].name in _UNBOXED_PARAMETERS:
        return TypeExpression(terms, *_UNBOXED_PARAMETERS[terms[0].name])
    mask = 0
    for term in terms:
        mask |= term.mask
    return TypeExpression(terms, mask, Representation.BOXED)


def _parse_terms(node: ast.expr) -> tuple[TypeTerm, ...]:
    match node:
        case ast.BinOp(left, ast.BitOr(), right):
            return _parse_terms(left) + _parse_terms(right)
        case ast.Subscript(ast.Name(name), index):
            nodes = index.elts if isinstance(index, ast.Tuple) else [index]
            is_variadic = ast.unparse(nodes[-1]) == "..."
            arguments = tuple(map(_parse_type, nodes[: len(nodes) - is_variadic]))
            return (TypeTerm(name, _get_term_mask(name), arguments, is_variadic),)
    name = ast.unparse(node)
    return (TypeTerm(name, _get_term_mask(name)),)


def _get_term_mask(name: str) -> int:
    if len(name) == 1:
        return vt.OBJECTS
    if name in ("index", "real", "number"):
        return vt.box_mask(_UNBOXED_PARAMETERS[name][0]) & ~vt.BIGINT
    return _ALIASES.get(name) or get_mask(name)
