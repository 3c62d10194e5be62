"""The state of lowering: the symbol table, the values that names denote, and the context."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import libc_model
from iodc_spark.codegen.frontend.c.c_types import VOID, CType
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    TranslationUnit,
    find_modified_names,
    load_unit,
)
from iodc_spark.codegen.ir_builder import IRBuilder


@dataclass(frozen=True)
class RValue:
    """The result of an expression. For a struct or union, `expr` is its address."""

    expr: ir.Expr
    type: CType


@dataclass(frozen=True)
class LValue:
    """An assignable object. `expr` is its address if `is_in_memory`, or else its IR variable."""

    expr: ir.Expr
    type: CType
    is_in_memory: bool = True


@dataclass(frozen=True)
class TypeSymbol:
    """A typedef name or a tag."""

    type: CType


Symbol = RValue | LValue | TypeSymbol
VOID_VALUE = RValue(ir.Const(ir.I32, 0), VOID)


class SymbolTable:
    """Nested scopes, of which the outermost is the file scope of `unit`.

    `visible` maps each name in scope to its symbol. Assigning to it binds in the innermost scope.
    """

    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        self._file_scopes = defaultdict[TranslationUnit, dict[str, Symbol]](dict)
        self.visible = ChainMap[str, Symbol]({}, self._file_scopes[unit])

    def enter_block_scope(self) -> AbstractContextManager[None]:
        """Opens a scope inside the current one."""
        return self._switch_scope(self.unit, self.visible.new_child())

    def enter_file_scope(self, unit: TranslationUnit | None = None) -> AbstractContextManager[None]:
        """Hides all local scopes, and switches to `unit` if there is one."""
        unit = unit or self.unit
        return self._switch_scope(unit, ChainMap(self._file_scopes[unit]))

    def enter_function_scope(self) -> AbstractContextManager[None]:
        """Opens a scope directly inside the file scope, which hides the caller's locals."""
        return self._switch_scope(self.unit, ChainMap({}, self._file_scopes[self.unit]))

    @contextmanager
    def _switch_scope(
        self, unit: TranslationUnit, visible: ChainMap[str, Symbol]
    ) -> Iterator[None]:
        previous = self.unit, self.visible
        self.unit, self.visible = unit, visible
        try:
            yield
        finally:
            self.unit, self.visible = previous


@dataclass(frozen=True)
class JumpTarget:
    """The end of `block`. If several labels share it, `selector` is first set to `index`."""

    block: ir.Block
    selector: ir.Var | None = None
    index: int = 0


@dataclass
class InlineFrame:
    """The state of one call that is being inlined."""

    function: Node
    exit_block: ir.Block
    result: LValue | None
    assigned_names: set[str]
    address_taken_names: set[str]
    allows_fallback: bool  # whether an unsupported branch may become a scalar fallback
    labels: dict[str, JumpTarget] = field(default_factory=dict)  # with "break" and "continue"


class LoweringContext:
    """The symbol table, IR builder and caches for lowering one kernel.

    `files` are preprocessed, with the main file first. `is_gcc` selects the order in which call
    arguments are evaluated.
    """

    def __init__(self, files: Sequence[str], location: str, is_gcc: bool) -> None:
        self.files, self.is_gcc = files, is_gcc
        self.main_unit = load_unit(files[0])
        self.libc_unit = load_unit(libc_model.get_model_source(files))
        self.symbols = SymbolTable(self.main_unit)
        self.builder = IRBuilder(location, self.main_unit.numeric_suffixes)
        self.frames: list[InlineFrame] = []
        self.loop_depth = self.inlined_call_count = self.math_model_count = 0
        # By text. Units are compared by identity, and `load_unit` may evict one from its cache.
        self.units = {files[0]: self.main_unit}
        self.string_literals: dict[bytes, ir.MemoryObject] = {}
        self.ctype_tables: dict[str, RValue] = {}
        self.static_copies: dict[Node, LValue] = {}  # by declaration, so each has one address
        # By the `id` of an element's address, which is kept alive: its maximum offset in bytes.
        self.max_offsets: dict[int, tuple[ir.Expr, int]] = {}
        self.find_modified_names = cache(find_modified_names)
        self.self_containment: dict[tuple[TranslationUnit, str], bool] = {}  # by function name

    @property
    def is_in_main_unit(self) -> bool:
        return self.symbols.unit is self.main_unit
