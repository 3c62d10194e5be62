"""Lists and strings in per-record arrays.

Each allocation site has a region of a heap, which is one array for each atom of its elements. A
sequence is a start and a size. These stay uniform where they can, so that an element is one vector.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers, tables
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.descriptions import Table
from iodc_spark.codegen.frontend.python.lanes.shapes import Shape
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    CAPACITY,
    DICT,
    LIST,
    MAX_CODE_POINT,
    ONE,
    TEXTS,
    ZERO,
    Atom,
    UnmodeledError,
    Value,
    create_char,
    create_constant,
    create_int,
)

_POOL_CAPACITY = 8192  # of all the sequences from one site that other lists hold
_MAX_START = 2**24


@dataclass(eq=False)
class Heap:
    """The arrays of the sites whose sequences one variable may hold. It is a union-find node."""

    name: str
    element: Shape = field(default_factory=lambda: Shape(is_widened=True))
    is_mutated: bool = False  # so a slice must be a copy
    parent: Heap | None = None

    @property
    def root(self) -> Heap:
        return self.parent.root if self.parent else self

    def merge_heap(self, builder: FormBuilder, other: Heap) -> None:
        """The next pass finds the elements of `other` again."""
        if self.root is not other.root:
            builder.assumptions.update_field(other.root, "parent", self.root)


def get_text_heap(builder: FormBuilder) -> Heap:
    """Returns the heap of all strings and bytes, whose elements are code points."""
    atoms = {"tag": create_int(ZERO).tag, "integer": Atom("", "int32_t", 0, MAX_CODE_POINT)}
    return builder.assumptions.get_or_create(
        "text", lambda _: Heap("text", Shape(True, vt.INT, atoms))
    )


def get_memory(value: Value) -> Heap | Table | None:
    return value.memory.root if isinstance(value.memory, Heap) else value.memory


@dataclass(eq=False)
class Site:
    """An allocation in the code. Its region has a slot for each sequence that is live at once."""

    name: str
    heap: Heap
    capacity: int = 0  # of a slot
    slot_count: int = 1
    is_in_loop: bool = False
    is_contained: bool = False  # a list may hold its sequences, so no slot is ever reused
    is_resized: bool = False  # the size of its latest list is then in a variable
    is_aliased: bool = False  # a copy of that size may exist, which resizing would make stale

    @property
    def is_pooled(self) -> bool:
        return self.is_contained and self.is_in_loop

    @property
    def region_size(self) -> int:
        return _POOL_CAPACITY if self.is_pooled else self.slot_count * self.slot_size

    @property
    def slot_size(self) -> int:
        """The padding keeps slots out of each other's cache sets."""
        return self.capacity + 8


def allocate_sequence(builder: FormBuilder, mask: int, size: Atom) -> Value:
    """Returns a new sequence whose `size` elements are uninitialized."""
    assumptions, is_text = builder.assumptions, bool(mask & TEXTS)
    text_heap = get_text_heap(builder) if is_text else None
    site = assumptions.get_or_create(
        (builder.create_key(), is_text), lambda n: Site(f"site{n}", text_heap or Heap(f"heap{n}"))
    )
    size, name = builder.require_range(size, 0, CAPACITY), site.name
    capacity = CAPACITY if is_text else max(site.capacity, size.high if size.constant else CAPACITY)
    assumptions.update_field(site, "capacity", capacity)
    assumptions.update_field(site, "is_in_loop", builder.is_in_loop)
    start = Atom(name, "int32_t", 0, _MAX_START)
    if site.is_pooled:
        builder.emit_line(f"{name}_start = iodc_group_max({name}_start + {name}_size);")
        builder.rerun_if(f"{name}_start > {name} + {_POOL_CAPACITY - CAPACITY}")
        start = builder.emit_variable(start._replace(text=f"{name}_start"))
    elif site.is_in_loop:
        start = _find_free_slot(builder, site, start)
    if site.is_pooled or site.is_resized:
        builder.emit_line(f"{name}_size = {size.text};")
    if site.is_resized:
        builder.emit_line(f"{name}_is_aliased = false;")
        size = Atom(f"{name}_size", "int32_t", 0, CAPACITY)
    parts, owner = {"start": start, "size": size}, site if mask == LIST else None
    return Value(mask, parts, memory=site.heap, sites=frozenset([site]), owner=owner)


def _find_free_slot(builder: FormBuilder, site: Site, first: Atom) -> Atom:
    """Returns the start of the first slot that no live value refers to."""
    starts = dict.fromkeys(each["start"].text for each in _list_references(builder, {site}, True))
    builder.assumptions.update_field(site, "slot_count", max(site.slot_count, len(starts) + 1))
    for _ in starts:
        tests = (f"((uint32_t)({start} - {first.text}) < {site.slot_size})" for start in starts)
        text = f"{' | '.join(tests)} ? {first.text} + {site.slot_size} : {first.text}"
        first = builder.emit_variable(first._replace(text=text))
    return first


def _list_references(
    builder: FormBuilder, sites: set[Site] | frozenset[Site], with_operands: bool
) -> list[Value]:
    values = (*value.walk_values() for value in builder.list_live_values(with_operands))
    return [value for value in values if not value.sites.isdisjoint(sites)]


def release_owner(builder: FormBuilder, value: Value) -> None:
    """Records that the sizes of the lists in `value` are copied. Resizing one is then a rerun."""
    for each in value.walk_values():
        if each.owner and each.owner.is_resized:
            builder.assumptions.update_field(each.owner, "is_aliased", True)
            builder.emit_line(f"{each.owner.name}_is_aliased = true;")


def mark_mutated(builder: FormBuilder, sequence: Value) -> None:
    if not isinstance(sequence.memory, Heap):
        raise UnmodeledError
    builder.assumptions.update_field(sequence.memory.root, "is_mutated", True)


def resize_list(builder: FormBuilder, sequence: Value, size: Atom) -> None:
    if (site := sequence.owner) is None:
        mark_mutated(builder, sequence)  # if it is a slice, the next pass makes it a copy
        raise UnmodeledError
    builder.assumptions.update_field(site, "is_resized", True)
    builder.assumptions.update_field(site, "capacity", CAPACITY)
    if site.is_aliased:
        builder.rerun_if(f"{site.name}_is_aliased")
    builder.emit_line(f"{site.name}_size = {builder.require_range(size, 0, CAPACITY).text};")


def is_size_variable(atom: Atom) -> bool:
    """Returns whether `atom` is the size of a site's latest list, and so may change."""
    return atom.text.endswith("_size")


def get_size(builder: FormBuilder, sequence: Value) -> Atom:
    if "char" in sequence.parts:
        return ONE
    if sequence.fields is not None:
        return create_constant(len(sequence.fields))
    if sequence.owner and sequence.owner.is_resized:
        return builder.emit_variable(sequence["size"])
    return sequence["size"]


def load_element(builder: FormBuilder, sequence: Value, index: Atom) -> Value:
    """Returns the element at a valid `index`. That of a string is its code point."""
    if "char" in sequence.parts:
        return create_int(sequence["char"])
    if sequence.fields is not None:
        if sequence.mask & DICT:
            raise UnmodeledError
        if index.constant is None or not 0 <= index.constant < len(sequence.fields):
            items = [_get_field(sequence, each) for each in sequence.fields]
            return load_element(builder, create_sequence(builder, LIST, items), index)
        return _get_field(sequence, sequence.fields[index.constant])
    if isinstance(memory := get_memory(sequence), Table):
        return tables.load_element(builder, sequence, memory, index)
    if memory is None:
        raise UnmodeledError
    position = _format_position(sequence, index)
    if sequence.mask == BYTES:
        return create_int(builder.emit_integer(f"{memory.name}_integer[{position}]", 0, 255))

    def read_atom(path: str, atom: Atom) -> Atom:
        atom = builder.emit_variable(atom._replace(text=f"{memory.name}_{path}[{position}]"))
        if path != "start" or not atom.is_integer or memory.element.mask != LIST:
            return atom
        # The rows of a table are at the same positions in all lanes, as a rule.
        start = builder.emit_variable(
            atom._replace(text=f"iodc_group_pick({atom.text}, {position})")
        )
        builder.rerun_if(f"{start.text} != {atom.text}")
        return start

    return memory.element.create_value(read_atom)


def load_row(builder: FormBuilder, rows: Value, index: Atom, is_valid: str) -> Value:
    """Returns a list in `rows`, whose start is uniform if `index` is, or else an empty list."""
    heap, position = get_memory(rows), _format_position(rows, index)
    assert isinstance(heap, Heap)
    row = heap.element.create_value(
        lambda path, atom: builder.emit_variable(
            atom._replace(text=f"{heap.name}_{path}[{position}]")
        )
    )
    own_start, size = row["start"], row["size"]
    text = f"iodc_group_pick({is_valid} ? {own_start.text} : 0, {position})"
    start = builder.emit_variable(own_start._replace(text=text))
    text = f"{is_valid} & ({start.text} == {own_start.text}) ? {size.text} : 0"
    return row.replace_parts(start=start, size=builder.emit_integer(text, 0, size.high))


def _get_field(sequence: Value, value: Value) -> Value:
    return create_int(value["char"]) if sequence.mask == vt.STR else value


def load_item(builder: FormBuilder, sequence: Value, index: Atom) -> Value:
    """Returns `sequence[index]`, for a valid `index`."""
    if sequence.mask & TEXTS and sequence.mask.bit_count() > 1:
        raise UnmodeledError
    element = load_element(builder, sequence, index)
    return create_char(element["integer"]) if sequence.mask == vt.STR else element


def _format_position(sequence: Value, index: Atom) -> str:
    return f"{sequence['start'].text} + {index.format_as('int32_t')}"


def store_element(builder: FormBuilder, sequence: Value, index: Atom, value: Value) -> None:
    if not isinstance(heap := get_memory(sequence), Heap):
        raise UnmodeledError
    if sequence.mask & TEXTS:
        value = create_int(builder.require_range(value["integer"], 0, MAX_CODE_POINT))
    value = heap.element.convert_value(builder, value)
    release_owner(builder, value)
    for site in (*each.sites for each in value.walk_values()):
        builder.assumptions.update_field(site, "is_contained", True)
    for path, _, source in heap.element.walk_atoms(value):
        if source or not path.endswith(("integer", "real")):  # these are read only after the tag
            target = f"{heap.name}_{path}[{_format_position(sequence, index)}]"
            builder.emit_line(f"{target} = {source.text if source else 0};")


def swap_elements(
    builder: FormBuilder, sequence: Value, first: Atom, second: Atom, condition: Atom
) -> None:
    """Swaps two elements if `condition` holds, without a branch."""
    heap = get_memory(sequence)
    assert isinstance(heap, Heap)
    for path, atom, _ in heap.element.walk_atoms():
        targets = [f"{heap.name}_{path}[{_format_position(sequence, i)}]" for i in (first, second)]
        old = [builder.emit_variable(atom._replace(text=target)).text for target in targets]
        for target, own, other in zip(targets, old, reversed(old), strict=True):
            builder.emit_line(f"{target} = {condition.text} ? {other} : {own};")


def create_sequence(builder: FormBuilder, mask: int, items: Sequence[Value]) -> Value:
    result = allocate_sequence(builder, mask, create_constant(len(items)))
    for index, item in enumerate(items):
        store_element(builder, result, create_constant(index), item)
    return result


def copy_elements(
    builder: FormBuilder, target: Value, offset: Atom, source: Value, count: Atom
) -> None:
    """Copies the first `count` elements of `source` to `target`, from index `offset` on."""
    load = load_element if target.mask & TEXTS else load_item

    def copy_element(index: Atom) -> None:
        position = integers.emit_sum(builder, offset, index)
        store_element(builder, target, position, load(builder, source, index))

    builder.emit_for_each(count, copy_element)


def concatenate_sequences(
    builder: FormBuilder, sources: Sequence[Value], mask: int, may_reuse: bool = False
) -> Value:
    """Returns a new sequence. With `may_reuse`, a first string that is dead is extended."""
    sizes = [builder.require_range(get_size(builder, each), 0, CAPACITY) for each in sources]
    offsets = [ZERO]
    for size in sizes:
        offsets.append(integers.emit_sum(builder, offsets[-1], size))
    total = builder.require_range(offsets.pop(), 0, CAPACITY)
    is_reused = may_reuse and _is_reusable(builder, sources[0])
    if is_reused:
        result = sources[0].replace_parts(size=total)
    else:
        result = allocate_sequence(builder, mask, total)
    for source, offset, size in [*zip(sources, offsets, sizes, strict=True)][is_reused:]:
        copy_elements(builder, result, offset, source, size)
    return result


def _is_reusable(builder: FormBuilder, text: Value) -> bool:
    is_shared = text.is_view or any(site.is_contained for site in text.sites)
    return bool(text.sites) and not is_shared and not _list_references(builder, text.sites, False)


def declare_memory(builder: FormBuilder) -> tuple[list[str], dict[str, str]]:
    """Returns the declarations of the sites, and those of the heaps' arrays by name."""
    lines, arrays, sizes = [], {}, dict[Heap, int]()
    for site in builder.assumptions.objects.values():
        if isinstance(site, Site):
            name, heap = site.name, site.heap.root
            lines.append(f"enum {{ {name} = {sizes.get(heap, 0)} }};")
            lines.append(f"int32_t {name}_start = {name}, {name}_size = 0;")
            lines.append(f"bool {name}_is_aliased = false;")
            sizes[heap] = sizes.get(heap, 0) + site.region_size
    for heap, size in sizes.items():
        for path, atom, _ in heap.element.walk_atoms():
            c_type = "int32_t" if atom.c_type == "bool" else atom.c_type  # as wide as a mask
            arrays[f"{heap.name}_{path}"] = f"{c_type} {heap.name}_{path}[{size}];"
    return lines, arrays
