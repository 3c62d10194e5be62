"""Describes what each chunk of a preprocessed file defines, from its text alone."""

import re
from collections.abc import Collection
from functools import cached_property

from iodc_spark.codegen.frontend.c.declarators import Declaration, parse_declaration
from iodc_spark.codegen.frontend.c.splitter import (
    DIRECTIVE,
    QUOTED,
    WORD,
    Chunk,
    split_chunks,
    strip_attributes,
    strip_literals,
)
from iodc_spark.errors import CompileError

_ASSEMBLY = re.compile(r"\b(?:asm|__asm|__asm__)\b")
# Lexical forms that `splitter` would misread: raw strings, digit separators, digraphs, and
# identifiers that are not plain ASCII.
_UNSUPPORTED_TOKEN = re.compile(
    rf"""(\b(?:u8|[uUL])?R"|\b\d\w*'|<%|%>|<:|:>|[$\\]|[^\x00-\x7f])|\n#[^\n]*|{QUOTED}"""
)
# These give an object a second name, or let code reach it without a name.
_LINKER_ATTRIBUTE = re.compile(
    r"(?:\b__attribute(?:__)?\s*\(\(|\bgnu\s*::)[^;{]*?\b(?:__)?(alias|ifunc|weakref|section)(?:__)?"
    r"\s*\("
)
_LINKER_PRAGMA = re.compile(r"\n#\s*pragma\s+(weak|redefine_extname)\b")
_STATIC = re.compile(r"\bstatic\b")
_COMPOUND_LITERAL = re.compile(r"\)\s*\{")


class Definition:
    """One chunk, with the names that it declares."""

    def __init__(self, chunk: Chunk, file_text: str) -> None:
        self.chunk = chunk
        self.text = file_text[chunk.start : chunk.end]
        self.head = file_text[chunk.start : chunk.body_start or chunk.end]
        self.body = self.text[len(self.head) :]
        specifiers, self.declarators = parse_declaration(chunk.outline)
        self.is_static = "static" in specifiers
        self.is_typedef = "typedef" in specifiers
        self.variables = [
            declarator
            for declarator in self.declarators
            if not (declarator.is_function or self.is_typedef)
        ]

    @cached_property
    def code(self) -> str:
        """`text` without directives, strings and character literals."""
        return strip_literals(self.text)

    @cached_property
    def identifiers(self) -> frozenset[str]:
        """The identifiers and keywords in `code`."""
        return frozenset(WORD.findall(self.code))

    @cached_property
    def defined_names(self) -> list[str]:
        """Its declarators except function prototypes, then its tags and enumerators."""
        if self.body:
            return [declarator.name for declarator in self.declarators]
        declarators = self.declarators if self.is_typedef else self.variables
        names = [declarator.name for declarator in declarators]
        outline = re.sub(QUOTED, "0", self.chunk.outline).replace("@", " ")
        names += re.findall(r"\b(?:struct|union|enum)\s+(\w+)\s*\{", outline)
        for enumerators in re.findall(r"\benum\b[^{};]*\{([^{}]*)\}", outline):
            names += re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)", enumerators)
        return names

    @cached_property
    def referenced_names(self) -> Collection[str]:
        """`identifiers`, and with inline assembly the words in its strings too."""
        if "asm" in self.code and _ASSEMBLY.search(self.code):
            return WORD.findall(re.sub(r"\\[nt]", " ", DIRECTIVE.sub("", self.text)))
        return self.identifiers

    def is_type(self, name: str) -> bool:
        """Returns whether `name`, one of `defined_names`, is a typedef name, tag or enumerator."""
        return not self.body and all(name != variable.name for variable in self.variables)

    @cached_property
    def has_mutable_state(self) -> bool:
        """Whether it defines a writable object of static storage duration."""
        if not self.body:
            is_writable = not all(variable.is_read_only for variable in self.variables)
            return is_writable or bool(_COMPOUND_LITERAL.search(self.code.partition("=")[2]))
        code = strip_attributes(strip_literals(self.body))
        statics = (parse_declaration(code[match.start() :]) for match in _STATIC.finditer(code))
        return self.has_assembly_directive or not all(map(_is_read_only, statics))

    @cached_property
    def has_assembly_directive(self) -> bool:
        """Whether it has inline assembly with a section directive, which can define data."""
        if not _ASSEMBLY.search(self.code):
            return False
        literals = " ".join(re.findall(QUOTED, DIRECTIVE.sub("", self.text)))
        return bool(re.search(r"\.(\w*section|data|bss|l?comm)\b", literals))


def read_definitions(text: str) -> list[Definition]:
    """Returns the definitions in `text`, which starts with a newline.

    Raises `CompileError` for C that cannot be analyzed reliably without a parser.
    """
    for match in _UNSUPPORTED_TOKEN.finditer(text):
        if match[1]:
            raise CompileError(f"loop fission does not support the token {match[1]!a}")
    if pragma := _LINKER_PRAGMA.search(text):
        raise CompileError(f"loop fission does not support `#pragma {pragma[1]}`")
    definitions = [Definition(chunk, text) for chunk in split_chunks(text)]
    for definition in definitions:
        if construct := _find_unsupported_construct(definition):
            location = f"{definition.chunk.file}:{definition.chunk.line}"
            raise CompileError(f"{location}: loop fission does not support {construct}")
    return definitions


def _find_unsupported_construct(definition: Definition) -> str | None:
    chunk = definition.chunk
    is_function = [declarator.is_function for declarator in definition.declarators] == [True]
    if chunk.is_old_style or (chunk.body_start and not is_function):
        return "an old-style or unrecognized function definition"
    if chunk.is_system:
        return None
    if attribute := _LINKER_ATTRIBUTE.search(definition.code):
        return f"the attribute `{attribute[1]}`"
    if _ASSEMBLY.search(strip_literals(definition.head)):
        return "assembly or an assembler name at file scope"
    return None


def _is_read_only(declaration: Declaration) -> bool:
    return bool(declaration.declarators) and all(
        declarator.is_read_only for declarator in declaration.declarators
    )
