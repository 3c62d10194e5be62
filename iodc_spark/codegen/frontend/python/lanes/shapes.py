"""The shapes of variables and of the elements of lists, which may hold any of several values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.lanes import integers
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.descriptions import Table
from iodc_spark.codegen.frontend.python.lanes.tables import TEXT_TABLE
from iodc_spark.codegen.frontend.python.lanes.values import (
    BYTES,
    CAPACITY,
    INT32,
    INT64,
    INTEGERS,
    NARROW,
    TEXTS,
    Atom,
    Interval,
    UnmodeledError,
    Value,
    choose_integer_type,
    create_constant,
)

# A heap has a shape, and a shape may copy a value to a heap.
lazy from iodc_spark.codegen.frontend.python.lanes.memory import (
    Heap,
    Site,
    concatenate_sequences,
    get_memory,
    get_size,
    get_text_heap,
    load_item,
)

_WIDE_UPPER_BOUNDS = (NARROW[1], INT32[1], 2**32 - 1, INT64[1], 2**64 - 1)


@dataclass(eq=False)
class Shape:
    """The atoms that hold any of several values. Their texts are those of the first value."""

    is_widened: bool = False  # it outlives a pass, so its ranges must converge
    mask: int = 0
    atoms: dict[str, Atom] = field(default_factory=dict)
    fields: list[Shape] | None = None
    memory: Heap | Table | None = None
    sites: frozenset[Site] = frozenset()
    is_view: bool = False
    names: tuple[str, ...] | None = None

    def include_kinds(self, builder: FormBuilder, value: Value) -> None:
        """Chooses a representation that `convert_value` can give to `value` too."""
        self._update_field(builder, "mask", self.mask | value.mask)
        if self.mask & vt.STR and self.mask & BYTES:
            raise UnmodeledError
        memory = get_memory(value)
        if value.mask & TEXTS:
            if "char" in value.parts and not self.memory:
                return
            if memory != TEXT_TABLE or "char" in self.atoms or self.memory not in (None, memory):
                memory = get_text_heap(builder)
            if memory != self.memory:
                if self.mask & vt.CONTAINERS:
                    raise UnmodeledError
                for name in "char", "start", "size":
                    self.atoms.pop(name, None)
                self._update_field(builder, "memory", memory)
        elif value.mask & vt.CONTAINERS and self.mask & TEXTS:
            raise UnmodeledError
        elif value.fields is not None or (isinstance(memory, Table) and memory.fields):
            size = get_size(builder, value).low
            if self.fields is None and not self.memory:
                self._update_field(builder, "fields", [Shape(self.is_widened) for _ in range(size)])
                self.names = value.names
            if self.fields is None or len(self.fields) != size or self.names != value.names:
                raise UnmodeledError
            for shape, each in zip(self.fields, value.fields or (), strict=False):
                shape.include_kinds(builder, each)
        elif isinstance(memory, Heap) and isinstance(self.memory, Heap):
            self.memory.merge_heap(builder, memory)
        elif memory and (self.fields is not None or self.memory not in (None, memory)):
            raise UnmodeledError
        elif memory:
            self._update_field(builder, "memory", memory)

    def convert_value(self, builder: FormBuilder, value: Value) -> Value:
        """Returns `value` in this shape, which is extended to hold it."""
        self.include_kinds(builder, value)
        tag = value.tag
        if value.mask & TEXTS and self.memory and get_memory(value) != self.memory:
            if not value.is_only(TEXTS):
                raise UnmodeledError
            self._update_field(builder, "memory", get_text_heap(builder))
            value = concatenate_sequences(builder, [value], value.mask)
        elif self.fields is not None and value.mask & vt.CONTAINERS:
            if value.fields is None and not value.is_only(vt.CONTAINERS):
                raise UnmodeledError
            items = expand_tuple(builder, value).fields or ()
            fields = [s.convert_value(builder, v) for s, v in zip(self.fields, items, strict=True)]
            numbers = {k: v for k, v in value.parts.items() if k in ("integer", "real")}
            value = Value(value.mask, numbers, tuple(fields), names=value.names)
        parts = {**value.parts, "tag": tag}
        if self.mask & vt.FLOAT and value.mask & INTEGERS and not value.mask & vt.FLOAT:
            parts["real"] = Atom(integers.format_real(value["integer"]), "double")
        for name, atom in parts.items():
            parts[name] = self._include_atom(builder, name, atom)
        self._update_field(builder, "sites", self.sites | value.sites)
        self._update_field(builder, "is_view", self.is_view or value.is_view)
        return replace(value, parts=parts)

    def _update_field(self, builder: FormBuilder, name: str, value: object) -> None:
        if self.is_widened:
            builder.assumptions.update_field(self, name, value)
        else:
            setattr(self, name, value)

    def _include_atom(self, builder: FormBuilder, name: str, atom: Atom) -> Atom:
        old = self.atoms.get(name)
        if name in ("estimate", "magnitude") or (old and old.is_integer != atom.is_integer):
            raise UnmodeledError
        new = old or atom
        if atom.is_integer:
            is_wide = atom.is_wide or new.is_wide
            if self.is_widened and builder.assumptions.is_narrow and not is_wide:
                atom = builder.require_range(atom, *NARROW)
            new = old or atom
            low, high = min(new.low, atom.low), max(new.high, atom.high)
            is_bool = new.c_type == atom.c_type == "bool"
            if old and self.is_widened and name == "integer" and not is_bool:
                low, high = _widen_range((old.low, old.high), low, high, is_wide)
            elif old and self.is_widened and name in ("start", "size") and high > old.high:
                high = max(high, CAPACITY) if high <= CAPACITY else NARROW[1]
            c_type = "bool" if is_bool else choose_integer_type(low, high)
            new = Atom(new.text, c_type, low, high, is_wide)
        if new != old:
            self._update_field(builder, "atoms", self.atoms | {name: new})
        return atom

    def walk_atoms(
        self, value: Value | None = None, prefix: str = ""
    ) -> Iterator[tuple[str, Atom, Atom | None]]:
        """Yields the path of each atom that is not constant, the atom, and that of `value`."""
        for name, atom in self.atoms.items():
            if atom.constant is None:
                yield prefix + name, atom, value.parts.get(name) if value else None
        for index, shape in enumerate(self.fields or ()):
            each = value.fields[index] if value and value.fields else None
            yield from shape.walk_atoms(each, f"{prefix}{index}_")

    def create_value(self, read_atom: Callable[[str, Atom], Atom], prefix: str = "") -> Value:
        """Returns a value of this shape. `read_atom` takes the path of an atom, and the atom."""
        if not self.mask:
            raise UnmodeledError
        parts = {
            name: read_atom(prefix + name, atom)
            if atom.constant is None
            else _create_literal_atom(atom)
            for name, atom in self.atoms.items()
        }
        shapes = enumerate(self.fields or ())
        fields = tuple(shape.create_value(read_atom, f"{prefix}{i}_") for i, shape in shapes)
        items = None if self.fields is None else fields
        return Value(
            self.mask, parts, items, self.memory, self.sites, None, self.is_view, self.names
        )


def expand_tuple(builder: FormBuilder, value: Value) -> Value:
    """Returns `value` with the fields of each small constant tuple in it loaded."""
    items = value.fields if value.mask & vt.CONTAINERS else None
    if isinstance(value.memory, Table) and value.memory.fields and value.is_only(vt.TUPLES):
        indexes = map(create_constant, range(len(value.memory.fields)))
        items, value = tuple(load_item(builder, value, i) for i in indexes), Value(value.mask)
    if items is None:
        return value
    return replace(value, fields=tuple(expand_tuple(builder, each) for each in items))


def _create_literal_atom(atom: Atom) -> Atom:
    return create_constant(bool(atom.low) if atom.c_type == "bool" else atom.low)


def _widen_range(old: Interval, low: int, high: int, is_wide: bool) -> Interval:
    if low < old[0]:
        low = next(bound for bound in (0, NARROW[0], INT64[0]) if bound <= low)
    if high > old[1]:
        bounds = _WIDE_UPPER_BOUNDS if is_wide else (NARROW[1], *_WIDE_UPPER_BOUNDS[-2:])
        high = next(bound for bound in bounds if bound >= high)
    return low, high
