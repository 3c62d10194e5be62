"""Merges the values that several paths give to one variable."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from iodc_spark.codegen.frontend.python.lanes import memory
from iodc_spark.codegen.frontend.python.lanes.builder import Facts, FormBuilder, format_rerun
from iodc_spark.codegen.frontend.python.lanes.memory import Heap
from iodc_spark.codegen.frontend.python.lanes.shapes import Shape, expand_tuple
from iodc_spark.codegen.frontend.python.lanes.values import (
    LIST,
    TEXTS,
    Atom,
    UnmodeledError,
    Value,
)


@dataclass(eq=False)
class Path:
    """The end of a path. `resume` makes the builder continue there, except for its output."""

    lines: list[str]
    facts: Facts
    values: list[Value]
    resume: Callable[[int], None] = lambda index: None
    is_unmodeled: bool = False

    def continue_emission(self, builder: FormBuilder, index: int) -> None:
        builder.lines, builder.facts = self.lines, self.facts
        self.resume(index)


def merge_values(builder: FormBuilder, paths: list[Path], index: int) -> Value:
    """Returns the variables that hold value `index` of each path that is not `is_unmodeled`."""
    shape, first = Shape(), paths[0].values[index]
    if all(path.values[index] == first for path in paths):
        return first

    def include_value(builder: FormBuilder, value: Value) -> Value:
        shape.include_kinds(builder, value := expand_tuple(builder, value))
        return value

    for update_value in include_value, shape.convert_value:
        for path in paths:
            path.continue_emission(builder, index)
            try:
                path.values[index] = update_value(builder, path.values[index])
            except UnmodeledError:
                path.is_unmodeled = True
        if not (paths := [path for path in paths if not path.is_unmodeled]):
            raise UnmodeledError
    sources = defaultdict(list)
    for path in paths:
        path.continue_emission(builder, index)
        memory.release_owner(builder, path.values[index])
        for name, _, source in shape.walk_atoms(path.values[index]):
            sources[name].append(source)

    def merge_atom(name: str, atom: Atom) -> Atom:
        common = sources[name][0]
        is_common = common and all(each and each.text == common.text for each in sources[name])
        if common and is_common and not memory.is_size_variable(common):
            return atom._replace(text=common.text, c_type=common.c_type)
        variable = builder.declare_variable(atom.c_type)
        for path, source in zip(paths, sources[name], strict=True):
            path.lines.append(f"{variable} = {source.text if source else 0};")
        return atom._replace(text=variable)

    return shape.create_value(merge_atom)


def intersect_facts(paths: list[Path]) -> Facts:
    """Returns what holds on all of `paths`."""

    def intersect_pair(left: Facts, right: Facts) -> Facts:
        facts: Facts = {}
        for text, fact in left.items():
            other = right.get(text)
            if isinstance(fact, int) and isinstance(other, int):
                facts[text] = fact | other
            elif isinstance(fact, tuple) and isinstance(other, tuple):
                facts[text] = min(fact[0], other[0]), max(fact[1], other[1])
        return facts

    return dict(reduce(intersect_pair, (path.facts for path in paths)))


def align_sequence(builder: FormBuilder, value: Value) -> Value:
    """Returns a copy of a merged sequence that never changes, so that its start is uniform.

    Otherwise each access would be a gather after `if len(a) < len(b): a, b = b, a`.
    """
    heap, mask = value.memory, value.mask & (TEXTS | LIST)
    if not isinstance(heap, Heap) or heap.root.is_mutated or len(value.sites) < 2 or not mask:
        return value
    copy = memory.concatenate_sequences(builder, [replace(value, mask=mask)], mask)
    assert isinstance(copy.memory, Heap)
    heap.merge_heap(builder, copy.memory)
    return replace(value.replace_parts(**copy.parts), sites=copy.sites)


def emit_conditional(
    builder: FormBuilder,
    condition: Atom,
    if_true: Callable[[], Value],
    if_false: Callable[[], Value],
) -> Value:
    """Returns the value that the branch for `condition` emits."""
    if condition.constant is not None:
        return if_true() if condition.constant else if_false()
    lines, facts, paths = builder.lines, builder.facts, []
    for outcome, emit_value in (True, if_true), (False, if_false):
        paths.append(path := Path([], dict(facts), []))
        path.continue_emission(builder, 0)
        builder.assume_condition(condition, outcome)
        try:
            path.values.append(emit_value())
        except UnmodeledError:
            path.is_unmodeled = True
    try:
        if not (modeled := [path for path in paths if not path.is_unmodeled]):
            raise UnmodeledError
        value = merge_values(builder, modeled, 0)
    finally:
        builder.lines, builder.facts = lines, facts
    for header, path in zip((f"if ({condition.text})", "else"), paths, strict=True):
        body = [format_rerun("true", builder.is_in_loop)] if path.is_unmodeled else path.lines
        lines += [f"{header} {{", *body, "}"]
    return value
