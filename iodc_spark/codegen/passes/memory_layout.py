"""Groups objects into alias sets, and decides how each set is addressed and laid out.

A pointer is an offset within its alias set, so it is uniform exactly when an integer would be.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.ir import Storage
from iodc_spark.codegen.ir_builder import IRBuilder, build_load
from iodc_spark.codegen.ir_folding import offset_address
from iodc_spark.codegen.passes.alias_analysis import (
    UNKNOWN_OBJECT,
    AliasAnalysis,
    PointerRoot,
    find_roots,
)
from iodc_spark.codegen.passes.alignment import MAX_ALIGNMENT, get_alignment, infer_alignments

# The pointer value of an alias set's first byte. It is not 0, so that no valid pointer is null.
POINTER_BIAS = 64
# Rows are transposed in blocks of this many bytes.
BLOCK_BYTES = 16
# Limits for all lanes together, out of 8 MB of stack.
_MAX_ARENA_BYTES = 5 << 20
_MAX_DYNAMIC_OBJECT_BYTES = 1 << 20
# Each lane copies such a table for each record.
_MAX_LOCALIZED_TABLE_BYTES = 1024
_SHARED_STORAGE = Storage.UNIFORM, Storage.STATE, Storage.EXTERNAL
_UNIFORM_MEMORY = "memory that records share"


class Addressing(Enum):
    """Where the objects of an alias set are, and what a pointer into the set means."""

    ARENA = auto()  # on the stack, one copy per lane, interleaved: offset n is at n * lane_count
    RELATIVE = auto()  # one object, accessed in place; a pointer is an offset from its start
    ABSOLUTE = auto()  # any objects, accessed in place; a pointer is a machine address


@dataclass(eq=False)
class AliasSet:
    """The objects that one pointer may refer to. The last three fields describe an arena."""

    objects: list[ir.MemoryObject] = field(default_factory=list)
    addressing: Addressing = Addressing.ABSOLUTE
    interleave_size: int = MAX_ALIGNMENT  # the number of consecutive bytes that belong to one lane
    size: int = 0  # in bytes per lane
    offsets: dict[ir.MemoryObject, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The C identifier of the set's base address."""
        return f"{self.objects[0].name}m"

    @property
    def is_arena(self) -> bool:
        return self.addressing is Addressing.ARENA

    @property
    def is_local(self) -> bool:
        return all(obj.storage is Storage.LOCAL for obj in self.objects)

    def has_storage(self, *storage_classes: Storage) -> bool:
        """Returns whether some object in the set has one of `storage_classes`."""
        return any(obj.storage in storage_classes for obj in self.objects)


class MemoryLayout:
    """The alias sets of a function. `allocate_arenas` later assigns their sizes and offsets."""

    def __init__(self, function: ir.KernelFunction) -> None:
        self._aliases = AliasAnalysis(function.body, function.objects.values())
        self._alignments = infer_alignments(function.body)
        self._sets_by_root: dict[PointerRoot, AliasSet] = {}
        self.capacities: dict[ir.MemoryObject, int] = {}  # of arena objects, in bytes per lane
        for root in self._aliases.list_roots():
            representative = self._aliases.find_representative(root)
            alias_set = self._sets_by_root.setdefault(representative, AliasSet())
            if isinstance(root, ir.MemoryObject):
                alias_set.objects.append(root)
        self.alias_sets = [entry for entry in self._sets_by_root.values() if entry.objects]
        has_state = any(alias_set.has_storage(Storage.STATE) for alias_set in self.alias_sets)
        for alias_set in self.alias_sets:
            alias_set.addressing = _choose_addressing(alias_set, has_state, function.location)

    def get_alias_set(self, pointer: ir.Expr) -> AliasSet:
        """Returns the set that `pointer` points into, which is empty for a null pointer."""
        root = next(find_roots(pointer), None)
        alias_set = root and self._sets_by_root.get(self._aliases.find_representative(root))
        return alias_set or AliasSet()

    def get_alignment(self, address: ir.Expr, declared_alignment: int) -> int:
        """Returns the proven alignment of `address`, up to `declared_alignment`."""
        return min(declared_alignment, get_alignment(address, self._alignments))

    def find_accesses(self, body: ir.Body) -> Iterator[tuple[AliasSet, int]]:
        """Yields the alias set and the alignment of each memory access in `body`."""
        for statement in ir.walk_statements(body):
            loads = ir.find_loads(*ir.get_operands(statement))
            accesses = [(load.args[0], load.alignment) for load in loads]
            if isinstance(statement, ir.Store):
                accesses.append((statement.address, statement.alignment))
            elif isinstance(statement, ir.Call):
                pointers = (arg for arg in statement.args if arg.type is ir.POINTER)
                yield from ((self.get_alias_set(pointer), MAX_ALIGNMENT) for pointer in pointers)
            for address, alignment in accesses:
                yield self.get_alias_set(address), self.get_alignment(address, alignment)


def localize_tables(function: ir.KernelFunction) -> None:
    """Gives each record a copy of the small constants that share a pointer with its own arrays."""
    aliases = AliasAnalysis(function.body)
    objects = [root for root in aliases.list_roots() if isinstance(root, ir.MemoryObject)]
    per_record = (obj for obj in objects if obj.storage in (Storage.LOCAL, Storage.OUTPUT))
    representatives = set(map(aliases.find_representative, per_record))
    tables = [obj for obj in objects if obj.storage in _SHARED_STORAGE]
    tables = [obj for obj in tables if aliases.find_representative(obj) in representatives]
    if not all(map(_is_small_constant, tables)):
        return
    builder = IRBuilder.create_for(function)
    for table in tables:
        original = replace(table)
        function.objects = {
            name: original if obj is table else obj for name, obj in function.objects.items()
        }
        table.name, table.storage = function.create_name("copy"), Storage.LOCAL
        table.base_address, table.is_read_only = "", True
        _emit_table_copy(builder, table, original)
    function.body[:0] = builder.body


def _is_small_constant(obj: ir.MemoryObject) -> bool:
    is_constant = obj.storage is Storage.UNIFORM and not obj.is_writable
    return is_constant and 0 < (obj.size or 0) <= _MAX_LOCALIZED_TABLE_BYTES


def _emit_table_copy(builder: IRBuilder, copy: ir.MemoryObject, table: ir.MemoryObject) -> None:
    def copy_element(offset: ir.Expr) -> None:
        source, target = (offset_address(ir.Address(obj), offset) for obj in (table, copy))
        value = build_load(ir.UNSIGNED[table.element_size], source)
        builder.emit_statement(
            ir.Store(target, value, table.element_size, builder.location, is_initialization=True)
        )

    builder.emit_offset_loop(ir.Const(ir.I64, table.size or 0), table.element_size, copy_element)


def _choose_addressing(alias_set: AliasSet, has_state: bool, location: str) -> Addressing:
    cannot_be_copied = alias_set.has_storage(*_SHARED_STORAGE)
    is_single_object = len(alias_set.objects) == 1 and alias_set.objects[0] is not UNKNOWN_OBJECT
    if alias_set.has_storage(Storage.LOCAL, Storage.OUTPUT):
        if cannot_be_copied:
            names = (f"`{obj.name.rpartition('_')[0] or obj.name}`" for obj in alias_set.objects)
            raise VectorizationError(
                f"{location}: one pointer may refer to any of {', '.join(names)};"
                " use separate pointers for per-record and shared memory"
            )
        return Addressing.ARENA
    if cannot_be_copied:
        is_relative = is_single_object and not alias_set.has_storage(Storage.EXTERNAL)
        return Addressing.RELATIVE if is_relative else Addressing.ABSOLUTE
    return Addressing.ARENA if is_single_object or not has_state else Addressing.ABSOLUTE


def replace_illegal_writes(
    body: ir.Body, memory: MemoryLayout, is_conditional: bool = False
) -> None:
    """Replaces each write to uniform memory or to an input by a scalar fallback.

    Raises VectorizationError for one that is not under a source `if`: every group would fall back.
    """
    for index, statement in enumerate(body):
        if isinstance(statement, ir.Store | ir.Call) and (
            destination := _describe_illegal_write(statement, memory)
        ):
            reason = f"{statement.location}: this writes to {destination}"
            if not is_conditional:
                raise VectorizationError(reason)
            body[index:] = [ir.ScalarFallback(reason)]
            return
        is_source_branch = isinstance(statement, ir.If) and statement.is_source_branch
        for nested_body in ir.get_bodies(statement):
            replace_illegal_writes(nested_body, memory, is_conditional or is_source_branch)


def _describe_illegal_write(statement: ir.Store | ir.Call, memory: MemoryLayout) -> str | None:
    """Describes the memory that `statement` may write and SIMD code must not, if there is any."""
    if isinstance(statement, ir.Store):
        alias_set = memory.get_alias_set(statement.address)
        if alias_set.has_storage(Storage.UNIFORM, Storage.EXTERNAL) or not alias_set.objects:
            return _UNIFORM_MEMORY
        is_input = all(obj.storage is Storage.COLUMN for obj in alias_set.objects)
        return "an input column" if is_input else None
    for index, arg in enumerate(statement.args):
        for obj in memory.get_alias_set(arg).objects if arg.type is ir.POINTER else ():
            if obj.is_writable or (obj is UNKNOWN_OBJECT and index in statement.written_args):
                return _UNIFORM_MEMORY
    return None


def allocate_arenas(function: ir.KernelFunction, memory: MemoryLayout, lane_count: int) -> None:
    """Assigns each arena object its capacity and offset, and each arena its interleave size."""
    arenas = [alias_set for alias_set in memory.alias_sets if alias_set.is_arena]
    sizes = [obj.size for arena in arenas for obj in arena.objects]
    free_bytes = _MAX_ARENA_BYTES // lane_count - sum((n or 0) + 2 * BLOCK_BYTES for n in sizes)
    dynamic_count = sizes.count(None)
    if free_bytes < BLOCK_BYTES * dynamic_count:
        raise VectorizationError(
            f"{function.location}: the kernel's arrays are too large for {lane_count} lanes;"
            f" the limit for all lanes together is {_MAX_ARENA_BYTES >> 20} MB"
        )
    max_bytes = min(free_bytes // max(dynamic_count, 1), _MAX_DYNAMIC_OBJECT_BYTES // lane_count)
    dynamic_capacity = max_bytes // BLOCK_BYTES * BLOCK_BYTES
    for arena in arenas:
        for obj in arena.objects:
            memory.capacities[obj] = dynamic_capacity if obj.size is None else obj.size
            arena.offsets[obj] = arena.size
            # The padding block also keeps arrays of equal size out of the same cache sets.
            arena.size += -(-memory.capacities[obj] // BLOCK_BYTES) * BLOCK_BYTES + BLOCK_BYTES
            arena.interleave_size = min(arena.interleave_size, obj.element_size)
    for alias_set, alignment in memory.find_accesses(function.body):
        alias_set.interleave_size = min(alias_set.interleave_size, alignment)


def reject_fallback_with_copied_static(function: ir.KernelFunction) -> None:
    """Raises VectorizationError if SIMD and scalar code would use different copies of a static."""
    statements = ir.walk_statements(function.body)
    if function.fallback_error and any(isinstance(node, ir.ScalarFallback) for node in statements):
        raise VectorizationError(function.fallback_error)
