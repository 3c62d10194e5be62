"""Finds declarations in preprocessed C by name, and parses only those that are asked for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from pycparser import c_ast, c_parser

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c.number_lists import PLACEHOLDER, extract_number_lists
from iodc_spark.codegen.frontend.c.splitter import (
    QUOTED,
    WORD,
    Chunk,
    split_chunks,
    strip_attributes,
)

Node = Any  # pycparser has no types

_PRAGMA = re.compile(r"\n#\s*pragma[^\n]*")
_ARITHMETIC_PRAGMA = re.compile(r"#\s*pragma\s+(GCC optimize|clang fp|float_control|STDC F)")
_SYMBOL_PRAGMA = re.compile(r"\n#\s*pragma\s+(?:weak|redefine_extname)\s+(\w+)")
_PARSE_ERROR = "this is not C that lanes can read"
_NUMBER_LIST = "number list"
_GNU_KEYWORD = re.compile(rf"{QUOTED}|\b__(extension|restrict|inline|const|signed|typeof)(?:__)?\b")


def format_location(node: Node) -> str:
    """Returns the "file:line" of `node`."""
    coord = node.coord
    return f"{PurePath(coord.file).name}:{coord.line}" if coord else "?"


def walk_nodes(*roots: Node) -> Iterator[Node]:
    """Yields each of `roots` followed by its descendants, without recursion."""
    pending = list(reversed(roots))
    while pending:
        yield (node := pending.pop())
        pending.extend(node)


def has_node(roots: Iterable[Node], *node_types: type) -> bool:
    """Returns whether one of `roots` or their descendants has one of `node_types`."""
    return any(isinstance(node, node_types) for node in walk_nodes(*roots))


def is_const(declaration: Node) -> bool:
    """Returns whether the declared object itself, not what it points to, is read-only."""
    node = declaration.type
    while isinstance(node, c_ast.ArrayDecl):
        node = node.type
    return "const" in (getattr(node, "quals", None) or ())


def list_assignment_targets(root: Node) -> list[Node]:
    """Returns the target of each assignment, increment and decrement in `root`."""
    return [
        node.lvalue if isinstance(node, c_ast.Assignment) else node.expr
        for node in walk_nodes(root)
        if isinstance(node, c_ast.Assignment)
        or (isinstance(node, c_ast.UnaryOp) and node.op[-2:] in ("++", "--"))
    ]


def find_modified_names(root: Node) -> tuple[set[str], set[str]]:
    """Returns the names that `root` assigns to, and those whose address it takes."""
    operands = (n.expr for n in walk_nodes(root) if isinstance(n, c_ast.UnaryOp) and n.op == "&")
    return (
        {node.name for node in list_assignment_targets(root) if isinstance(node, c_ast.ID)},
        {node.name for node in operands if isinstance(node, c_ast.ID)},
    )


class _ParsedChunk(NamedTuple):
    declarations: dict[str, Node]  # by name or tag
    error: str = ""


class TranslationUnit:
    """One preprocessed file. A chunk is parsed when a name that it mentions is first looked up."""

    def __init__(self, text: str) -> None:
        self.text = "\n" + text
        self.has_layout_pragma = bool(re.search(r"#\s*pragma\s+(pack|scalar_storage_order)", text))
        # Such a pragma would apply to the user's functions, but not to the generated vector code.
        self.has_arithmetic_pragma = bool(_ARITHMETIC_PRAGMA.search(text))
        self.numeric_suffixes = set(re.findall(r"_\d+\b", text))  # generated names avoid these
        self.typedef_names = {"__builtin_va_list", "__int128_t", "__uint128_t"}
        self._rebound_symbols = set(_SYMBOL_PRAGMA.findall(self.text))
        self._chunks_by_name = defaultdict[str, list[Chunk]](list)
        self._parse_chunk = cache(self._parse_uncached)
        for chunk in split_chunks(self.text):
            self._index_chunk(chunk)

    def find_declaration(self, name: str) -> Node | None:
        """Returns the definition of `name`, or else its last declaration.

        A tag is written as `struct name` or `enum name`. An enumerator gives its whole enum.
        """
        if name in self._rebound_symbols:
            raise VectorizationError(
                f"{name}: a pragma lets the linker bind it to another definition"
            )
        if error := self.get_prototype_error(name):
            raise VectorizationError(error)
        latest = None
        for chunk in self._chunks_by_name.get(name.rpartition(" ")[2], ()):
            parsed = self._parse_chunk(chunk)
            node, error = parsed.declarations.get(name), error or parsed.error
            if node is not None and isinstance(latest, c_ast.Decl):
                _merge_declarations(latest, getattr(node, "decl", node))
            if node is not None and (not isinstance(node, c_ast.Decl) or node.init):
                return node
            latest = node or latest
        if error and (latest is None or isinstance(latest.type, c_ast.FuncDecl)):
            raise VectorizationError(error)
        return latest

    def find_supported_declaration(self, name: str) -> Node | None:
        """Returns `find_declaration(name)`, or None where that raises `VectorizationError`."""
        try:
            return self.find_declaration(name)
        except VectorizationError:
            return None

    def get_prototype_error(self, name: str) -> str:
        """Returns the parse error, if any, in a declaration of the function `name`.

        An assembler label or an attribute there can change what a call of it means.
        """
        for chunk in self._chunks_by_name.get(name, ()):
            error = self._parse_chunk(chunk).error
            if error and re.search(rf"\b{name}\s*\)?\s*\((?!\s*\*)", chunk.outline):
                return error
        return ""

    def _index_chunk(self, chunk: Chunk) -> None:
        """Indexes `chunk` under every name that it may declare."""
        names = WORD.findall(chunk.outline)
        if chunk.body_start:
            names = re.findall(r"(\w+)\s*\)?\s*\(", chunk.outline)
        elif "typedef" in names:
            declarators = re.sub(r"\[[^]]*\]", "", chunk.outline.rpartition("}")[2])
            before_parameters = declarators[: declarators.find("(") + 1] or declarators
            self.typedef_names.update(
                re.findall(r"\(\s*\*\s*(\w+)\s*\)", declarators)[:1]
                or re.findall(r"(\w+)\s*[,;(]", before_parameters)
            )
        for name in set(names):
            self._chunks_by_name[name].append(chunk)

    def _parse_uncached(self, chunk: Chunk) -> _ParsedChunk:
        text = _PRAGMA.sub("\n", self.text[chunk.start : chunk.end])
        text, number_lists = extract_number_lists(text)
        text = _GNU_KEYWORD.sub(_get_standard_keyword, strip_attributes(text))
        # The parser must know which names are types, but not what they stand for.
        typedef_names = self.typedef_names.intersection(WORD.findall(text))
        stubs = "".join(f"typedef int {name};" for name in typedef_names)
        try:
            tree = _create_parser(text).parse(
                f"{stubs}\n# {max(chunk.line, 1)} {chunk.file}\n{text}"
            )
            if number_lists:
                _restore_number_lists(tree, number_lists)
            return _ParsedChunk(dict(_iterate_declarations(tree.ext[len(typedef_names) :])))
        except (c_parser.ParseError, AssertionError, AttributeError, ValueError) as error:
            location = re.match(r"(.*?):(\d+)", str(error))
            file, line = location.groups() if location else (chunk.file.strip('"'), chunk.line)
            return _ParsedChunk({}, f"{PurePath(file).name}:{line}: {_PARSE_ERROR}")


@lru_cache(maxsize=16)
def load_unit(text: str) -> TranslationUnit:
    """Returns the cached unit for `text`: a search translates one source many times."""
    return TranslationUnit(text)


def is_number_list(node: Node) -> bool:
    """Returns whether `node` is an initializer list that is kept as text, in its `value`."""
    return isinstance(node, c_ast.Constant) and node.type == _NUMBER_LIST


def parse_number_list(node: Node) -> Node:
    """Returns the syntax tree of a list for which `is_number_list` holds."""
    try:
        declaration: Node = c_parser.CParser().parse(f"int numbers[] = {node.value};").ext[0]
    except c_parser.ParseError, ValueError:
        raise VectorizationError(f"{format_location(node)}: {_PARSE_ERROR}") from None
    return declaration.init


def _restore_number_lists(tree: Node, number_lists: list[str]) -> None:
    for node in walk_nodes(tree):
        attribute = "init" if isinstance(node, c_ast.Decl) else "expr"
        initializer = getattr(node, attribute, None)
        if isinstance(initializer, c_ast.ID) and initializer.name.startswith(PLACEHOLDER):
            text = number_lists[int(initializer.name.removeprefix(PLACEHOLDER))]
            setattr(node, attribute, c_ast.Constant(_NUMBER_LIST, text, initializer.coord))


def _create_parser(text: str) -> c_parser.CParser:
    """Returns a C23 parser only for `typeof`: it reserves more words, and accepts attributes."""
    if "typeof" in text and not re.search(r"\[\s*\[", text):
        return c_parser.CParser(dialect="c23")
    return c_parser.CParser()


def _merge_declarations(earlier: Node, later: Node) -> None:
    """Gives `later` the internal linkage and the array length of `earlier`."""
    if "static" in earlier.storage:
        later.storage = ["static"]
    if isinstance(earlier.type, c_ast.ArrayDecl) and isinstance(later.type, c_ast.ArrayDecl):
        later.type.dim = later.type.dim or earlier.type.dim


def _iterate_declarations(nodes: list[Node]) -> Iterator[tuple[str, Node]]:
    """Yields each name, tag and enumerator that `nodes` declare, with its node."""
    for node in nodes:
        if isinstance(node, c_ast.FuncDef):
            _convert_to_prototype(node)
            yield node.decl.name, node
        elif isinstance(node, c_ast.Decl | c_ast.Typedef):
            if node.name:
                yield node.name, node
            for specifier in walk_nodes(node.type):
                if isinstance(specifier, c_ast.Enum) and specifier.values:
                    yield f"enum {specifier.name}", specifier
                    yield from ((item.name, specifier) for item in specifier.values.enumerators)
                elif (
                    isinstance(specifier, c_ast.Struct | c_ast.Union)
                    and specifier.decls is not None
                ):
                    yield f"struct {specifier.name}", specifier


def _convert_to_prototype(function: Node) -> None:
    """Moves the parameter declarations of an old-style definition into its parameter list."""
    if function.param_decls:
        declarations = {node.name: node for node in function.param_decls}
        parameters = function.decl.type.args
        parameters.params = [declarations.get(node.name, node) for node in parameters.params]
        function.param_decls = None


def _get_standard_keyword(match: re.Match[str]) -> str:
    return match[0] if not match[1] else "" if match[1] == "extension" else match[1]
