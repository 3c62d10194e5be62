"""Compiles a regular expression to the pointer-free program of `native/python/regex.h`."""

import re
import struct
import warnings
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from iodc_spark.codegen.frontend.python import regex_tree as tree
from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from iodc_spark.codegen.frontend.python.regex_classes import (
    ALL_SYMBOLS,
    END_SYMBOL,
    WIDE_SYMBOLS,
    CharClass,
    sre_parser,
)
from iodc_spark.codegen.frontend.python.regex_tree import (
    UNBOUNDED,
    Node,
    can_match_empty,
    get_first_symbols,
)

# In the order of `REGEX_OPCODES`.
_Opcode = IntEnum(
    "_Opcode",
    "MATCH BYTE LITERAL CLASS ANCHOR BOUNDARY MARK LOGGED_MARK JUMP SPLIT SWITCH POSSESSIVE GREEDY "
    "LAZY RESET_LOOP GREEDY_LOOP LAZY_LOOP ITERATE ENTER COMMIT REJECT BACK BACKREFERENCE "
    "CONDITION",
    start=0,
)
_HEADER = struct.Struct("<19i")
_INSTRUCTION = struct.Struct("<6i")
_MIN_SWITCH_ALTERNATIVES = 4
_MAX_WINDOW_LENGTH = 7
_FIRST_LEAD_BYTE = 0xC0
_NEEDS_DECODING = 2


class _Shape(IntEnum):
    """The values are those of `regex_shape`."""

    GENERAL = 0
    ANCHORED = 1
    CLASS = 2
    RUN = 3
    WORD = 4


@dataclass
class _Instruction:
    opcode: int
    operand: int = 0
    table: int = 0
    min_count: int = 0
    max_count: int = 0
    target: int = 0


@lru_cache(maxsize=512)
def compile_program(pattern: re.Pattern[str]) -> bytes:
    """Returns the program of `pattern`, or raises `UnsupportedConstantError`."""
    if not isinstance(pattern.pattern, str):
        raise UnsupportedConstantError("only regular expressions of type str are supported")
    flags = pattern.flags & ~re.DEBUG.value  # which would print
    # `re.compile` has already issued the pattern's warnings.
    with warnings.catch_warnings(action="ignore"):
        parsed = sre_parser.parse(pattern.pattern, flags)
    try:
        builder = tree.TreeBuilder()
        nodes = builder.convert_sequence(parsed, flags)
        return _Assembler(pattern, builder.reads_groups).assemble_program(
            nodes, parsed.getwidth()[0]
        )
    except RecursionError:
        raise UnsupportedConstantError("a regular expression is nested too deeply") from None


class _Assembler:
    """Each `follow` parameter has the symbols at which the rest of the pattern can match."""

    def __init__(self, pattern: re.Pattern[str], reads_groups: bool) -> None:
        self._pattern, self._reads_groups = pattern, reads_groups
        self._code: list[_Instruction] = []
        self._data = bytearray(_HEADER.size)
        self._offsets: dict[bytes, int] = {}
        self._register_count = 2 * pattern.groups + 2

    def assemble_program(self, nodes: list[Node], min_length: int) -> bytes:
        self._emit_sequence(nodes, ALL_SYMBOLS, is_top_level=True)
        self._emit_opcode(_Opcode.MATCH)
        first = get_first_symbols(nodes, ALL_SYMBOLS)
        shape, leading_class = self._find_shape(nodes)
        first_byte = first.bit_length() - 1 if first.bit_count() == 1 and first < 1 << 128 else -1
        prefix = _find_literal_prefix(nodes)
        names = {group: name for name, group in self._pattern.groupindex.items()}
        name_offsets = [
            self._add_text(names[group]) if group in names else 0
            for group in range(self._pattern.groups + 1)
        ]
        code = b"".join(_INSTRUCTION.pack(*vars(item).values()) for item in self._code)
        header = _HEADER.pack(
            self._add_data(code),
            shape,
            self._pattern.groups,
            self._register_count,
            self._reads_groups,
            min(min_length, UNBOUNDED),
            self._add_data(_encode_symbols(first)),
            first_byte,
            _find_required_byte(nodes) if first_byte < 0 and shape == _Shape.GENERAL else -1,
            self._add_class(leading_class) if leading_class else 0,
            self._add_data(_pack_integers(*name_offsets)),
            self._add_text(self._pattern.pattern),
            self._pattern.flags,
            any(item.opcode == _Opcode.LOGGED_MARK for item in self._code),
            *(self._add_window(nodes, min_length) if first_byte < 0 else (0, 0)),
            self._add_text(prefix.decode()) if len(prefix) > 1 else 0,
            *self._add_only_class(nodes),
        )
        return header + self._data[_HEADER.size :]

    def _find_shape(self, nodes: list[Node]) -> tuple[_Shape, CharClass | None]:
        """Returns the `shape` and the `leading_class` of the program."""
        match nodes:
            case [CharClass() as char_class]:
                return _Shape.CLASS, char_class
            case [tree.Repeat([CharClass() as char_class], 1, tree.UNBOUNDED, False)]:
                return _Shape.RUN, char_class
            case [tree.Boundary(word, False) as boundary, *rest] if rest == [
                tree.Repeat([word], 1, UNBOUNDED),
                boundary,
            ]:
                return _Shape.WORD, word
        match next((node for node in nodes if not isinstance(node, tree.Mark)), None):
            case tree.Anchor.TEXT_START:
                return _Shape.ANCHORED, None
            case tree.Repeat(max_count=tree.UNBOUNDED) as repeat if not self._reads_groups:
                return _Shape.GENERAL, repeat.char_class
        return _Shape.GENERAL, None

    def _add_window(self, nodes: list[Node], min_length: int) -> tuple[int, int]:
        """Returns the `window_table` and the `window_length` of the program."""
        length = min(min_length, _MAX_WINDOW_LENGTH)
        previous = tree.get_previous_symbols(nodes)
        if self._reads_groups or length < (2 if previous == ALL_SYMBOLS else 1):
            return 0, 0
        window, bits = [previous, *tree.get_prefix_symbols(nodes, length)], 0
        for index, symbols in enumerate(window):
            bits |= int.from_bytes(_create_symbol_table(symbols)[:128]) << index
        second, third = [*window[2:], ALL_SYMBOLS, ALL_SYMBOLS][:2]
        ascii_sets = b"".join(map(_create_ascii_set, (previous, second, third)))
        return self._add_data(bits.to_bytes(128) + ascii_sets), length

    def _add_only_class(self, nodes: list[Node]) -> tuple[int, bool]:
        """Returns the `only_class` and the `is_run` of the program."""
        match _remove_marks(nodes):
            case [tree.Repeat(body, 1, tree.UNBOUNDED, False)]:
                nodes, is_run = body, True
            case _:
                is_run = False
        match _remove_marks(nodes):
            case [CharClass() as char_class]:
                return self._add_class(char_class), is_run
        return 0, False

    def _add_data(self, data: bytes) -> int:
        """Returns the offset of `data` in the program."""
        if data not in self._offsets:
            self._offsets[data] = len(self._data)
            self._data += data + bytes(-len(data) % 4)
        return self._offsets[data]

    def _add_text(self, text: str) -> int:
        """Returns the offset of a `regex_text`, or 0 if `text` has a surrogate."""
        try:
            encoded = text.encode()
        except UnicodeEncodeError:
            return 0
        return self._add_data(_pack_integers(len(encoded)) + encoded)

    def _add_class(self, char_class: CharClass) -> int:
        return self._add_data(_encode_class(char_class))

    def _emit_opcode(self, opcode: int, *fields: int) -> _Instruction:
        self._code.append(_Instruction(opcode, *fields))
        return self._code[-1]

    def _emit_split(self, preferred: int, other: int) -> _Instruction:
        """Emits a choice between the next instruction and the target, given their first symbols."""
        tables = map(_create_symbol_table, (preferred, other))
        preferred_bits, other_bits = map(int.from_bytes, tables)
        table = (preferred_bits | other_bits << 1).to_bytes(257)
        return self._emit_opcode(_Opcode.SPLIT, 0, self._add_data(table))

    def _bind_targets(self, *instructions: _Instruction) -> None:
        for instruction in instructions:
            instruction.target = len(self._code)

    def _emit_sequence(self, nodes: list[Node], follow: int, *, is_top_level: bool = False) -> None:
        literal = b""
        for index, node in enumerate(nodes):
            if isinstance(node, CharClass) and (encoded := _encode_literal(node)):
                literal += encoded
                continue
            self._emit_literal(literal)
            literal, rest = b"", nodes[index + 1 :]
            if isinstance(node, tree.Mark):
                # Every match sets a top-level mark, so backtracking need not restore it.
                is_logged = not is_top_level or self._reads_groups
                self._emit_opcode(_Opcode.LOGGED_MARK if is_logged else _Opcode.MARK, node.register)
                continue
            if isinstance(node, tree.Repeat) and _is_longest_match_final(node, rest, is_top_level):
                node = node._replace(is_possessive=True)
            self._emit_node(node, get_first_symbols(rest, follow))
        self._emit_literal(literal)

    def _emit_literal(self, literal: bytes) -> None:
        if len(literal) == 1:
            self._emit_opcode(_Opcode.BYTE, literal[0])
        elif literal:
            self._emit_opcode(_Opcode.LITERAL, len(literal), self._add_data(literal))

    def _emit_node(self, node: Node, follow: int) -> None:
        match node:
            case CharClass():
                self._emit_opcode(_Opcode.CLASS, 0, self._add_class(node))
            case tree.Anchor():
                self._emit_opcode(_Opcode.ANCHOR, node)
            case tree.Boundary(word, is_negated):
                self._emit_opcode(_Opcode.BOUNDARY, is_negated, self._add_class(word))
            case tree.Repeat([CharClass() as char_class]):
                self._emit_class_repeat(node, char_class, follow)
            case tree.Repeat():
                self._emit_loop(node, follow)
            case tree.Branch(alternatives):
                self._emit_branch(alternatives, follow)
            case tree.Atomic(body):
                self._emit_opcode(_Opcode.ENTER)
                self._emit_sequence(body, ALL_SYMBOLS)
                self._emit_opcode(_Opcode.COMMIT, False)
            case tree.Lookaround(body, distance, is_negated):
                entry = self._emit_opcode(_Opcode.ENTER, is_negated)
                if distance:
                    self._emit_opcode(_Opcode.BACK, distance)
                self._emit_sequence(body, ALL_SYMBOLS)
                self._emit_opcode(_Opcode.REJECT if is_negated else _Opcode.COMMIT, True)
                self._bind_targets(entry)
            case tree.Backreference(group, flags):
                fold_limit = (128 if flags & re.ASCII else UNBOUNDED) if flags & re.I else 0
                self._emit_opcode(_Opcode.BACKREFERENCE, 2 * group).max_count = fold_limit
            case tree.Conditional(group, if_matched, otherwise):
                condition = self._emit_opcode(_Opcode.CONDITION, 2 * group)
                self._emit_sequence(if_matched, follow)
                jump = self._emit_opcode(_Opcode.JUMP)
                self._bind_targets(condition)
                self._emit_sequence(otherwise, follow)
                self._bind_targets(jump)

    def _emit_class_repeat(self, node: tree.Repeat, char_class: CharClass, follow: int) -> None:
        counts = node.min_count, node.max_count
        if (
            node.is_possessive
            or node.min_count == node.max_count
            or not char_class.symbols & follow
        ):
            self._emit_opcode(_Opcode.POSSESSIVE, 0, self._add_class(char_class), *counts)
            return
        opcode = _Opcode.LAZY if node.is_lazy else _Opcode.GREEDY
        follow_table = self._add_data(_encode_symbols(follow))
        self._emit_opcode(opcode, follow_table, self._add_class(char_class), *counts)

    def _emit_loop(self, node: tree.Repeat, follow: int) -> None:
        body, start = node.body, len(self._code)
        body_follow = follow if node.max_count == 1 else follow | get_first_symbols(body, 0)
        body_first = get_first_symbols(body, body_follow)
        is_plain = node.min_count <= 1 and node.max_count == UNBOUNDED and not can_match_empty(body)
        if (node.min_count, node.max_count) == (0, 1):
            alternatives = [[], body] if node.is_lazy else [body, []]
            self._emit_branch(alternatives, follow)
            return
        if is_plain and not node.is_lazy:
            entry = self._emit_opcode(_Opcode.JUMP) if node.min_count else None
            loop = len(self._code)
            exit_jump = self._emit_split(body_first, follow)
            if entry:
                self._bind_targets(entry)
        else:
            register, loop = self._register_count, start + 1
            self._register_count += 2
            self._emit_opcode(_Opcode.RESET_LOOP, register)
            opcode = _Opcode.LAZY_LOOP if node.is_lazy else _Opcode.GREEDY_LOOP
            exit_jump = self._emit_opcode(opcode, register, 0, node.min_count, node.max_count)
            self._emit_opcode(_Opcode.ITERATE, register, 0, node.min_count)
        self._emit_sequence(body, body_follow)
        self._emit_opcode(_Opcode.JUMP).target = loop
        self._bind_targets(exit_jump)

    def _emit_branch(self, alternatives: list[list[Node]], follow: int) -> None:
        firsts = [get_first_symbols(nodes, follow) for nodes in alternatives]
        later_firsts = [0] * len(firsts)
        for index in range(len(firsts) - 1, 0, -1):
            later_firsts[index - 1] = later_firsts[index] | firsts[index]
        has_switch = len(alternatives) >= _MIN_SWITCH_ALTERNATIVES
        switch = self._emit_opcode(_Opcode.SWITCH) if has_switch else None
        starts, jumps = [], []
        for index, nodes in enumerate(alternatives[:-1]):
            starts.append(len(self._code))
            split = self._emit_split(firsts[index], later_firsts[index])
            self._emit_sequence(nodes, follow)
            if index < len(alternatives) - 2 or alternatives[-1]:
                jumps.append(self._emit_opcode(_Opcode.JUMP))
            self._bind_targets(split)
        starts.append(len(self._code))
        self._emit_sequence(alternatives[-1], follow)
        self._bind_targets(*jumps)
        if switch:
            switch.table = self._add_data(_create_switch_table(firsts, starts))


def _is_longest_match_final(node: tree.Repeat, rest: list[Node], is_top_level: bool) -> bool:
    """Returns whether `rest` cannot need `node`, a greedy repeat of a class, to backtrack."""
    if not node.char_class or node.is_lazy:
        return False
    match next((item for item in rest if not isinstance(item, tree.Mark)), None):
        case None:
            return is_top_level
        case tree.Boundary(word, False):
            return node.min_count > 0 and not node.char_class.symbols & ~word.symbols
    return False


def _remove_marks(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if not isinstance(node, tree.Mark)]


def _find_literal_prefix(nodes: list[Node]) -> bytes:
    """Returns the bytes that start every match of `nodes`."""
    prefix = b""
    for node in nodes:
        if isinstance(node, CharClass) and (encoded := _encode_literal(node)):
            prefix += encoded
        elif not isinstance(node, tree.Mark | tree.Boundary):
            break
    return prefix


def _find_required_byte(nodes: list[Node]) -> int:
    """Returns a byte that every match contains, or -1. Punctuation is assumed to be the rarest."""
    literals = b"".join(_encode_literal(node) for node in nodes if isinstance(node, CharClass))
    return min(literals, key=lambda byte: (byte == 32, chr(byte).isalnum(), byte == 46), default=-1)


def _encode_literal(char_class: CharClass) -> bytes:
    """Returns the only member of `char_class` in UTF-8, or nothing if that is not a literal."""
    if len(char_class.members) != 1:
        return b""
    return chr(*char_class.members).encode(errors="ignore")


def _pack_integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


@lru_cache(maxsize=1024)
def _create_symbol_table(symbols: int) -> bytes:
    """Returns 1 for each byte that can start one of `symbols`. Index 256 is the subject's end."""
    ascii_part = bytes(symbols >> byte & 1 for byte in range(128))
    lead_part = bytes([bool(symbols & WIDE_SYMBOLS)]) * (256 - _FIRST_LEAD_BYTE)
    return ascii_part.ljust(_FIRST_LEAD_BYTE, b"\0") + lead_part + bytes([symbols >= END_SYMBOL])


def _create_ascii_set(symbols: int) -> bytes:
    """Returns the `ascii_set` of `symbols`."""
    return bytes(
        sum((symbols >> 16 * high + low & 1) << high for high in range(8)) for low in range(16)
    )


@lru_cache(maxsize=1024)
def _encode_symbols(symbols: int) -> bytes:
    """Returns a `regex_symbols`."""
    return _create_symbol_table(symbols) + _create_ascii_set(symbols)


def _create_switch_table(firsts: list[int], starts: list[int]) -> bytes:
    """Returns the start of the first alternative that can match at each byte, or else 0."""
    targets, seen = [0] * 257, 0
    for first, start in zip(firsts, starts, strict=True):
        if first & ~seen:
            flags = _create_symbol_table(first)
            targets = [old or start * flag for old, flag in zip(targets, flags, strict=True)]
            seen |= first
    return _pack_integers(*targets)


@lru_cache(maxsize=1024)
def _encode_class(char_class: CharClass) -> bytes:
    """Returns a `regex_class`."""
    symbols, categories, bounds, is_negated, exceptions, _ = char_class
    wide_entry = 1 if char_class.has_all_wide_chars else _NEEDS_DECODING
    table = _create_symbol_table(symbols)[:128]
    table += bytes([wide_entry if symbols & WIDE_SYMBOLS else 0]) * 128
    table += _create_ascii_set(symbols)
    exception_bounds = [bound for point in exceptions for bound in (point, point + 1)]
    counts = len(bounds), len(exception_bounds)
    return table + _pack_integers(
        categories >> 128, is_negated, *counts, *bounds, *exception_bounds
    )
