"""Generates a lanes form by abstract interpretation of the typed IR, with emission as it goes.

Each pass assumes what the earlier ones learned about loops and memory, and skips the branches that
those assumptions rule out. Only the output of the last pass, which learns nothing, is correct.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Instruction, Register
from iodc_spark.codegen.frontend.python.columns.kernel import CONSTANTS
from iodc_spark.codegen.frontend.python.lanes import (
    LanesForm,
    columns,
    instructions,
    is_costly,
    memory,
    merging,
    numbers,
    sequences,
)
from iodc_spark.codegen.frontend.python.lanes.builder import RERUN, Assumptions, FormBuilder
from iodc_spark.codegen.frontend.python.lanes.hoisting import find_range_step, find_row_loads
from iodc_spark.codegen.frontend.python.lanes.merging import Path
from iodc_spark.codegen.frontend.python.lanes.shapes import Shape
from iodc_spark.codegen.frontend.python.lanes.structuring import (
    LoopForest,
    Node,
    TypedBlock,
    emit_structured,
    remove_dead_ends,
)
from iodc_spark.codegen.frontend.python.lanes.values import CAPACITY, Atom, UnmodeledError, Value
from iodc_spark.model.kernel_spec import PYTHON_LANES_FUNCTION

_MAX_PASS_COUNT = 24
_HASH_ENTRIES = ("wide_mod", "wrapping_mul", "wrapping_lshift")
_MAX_DUPLICATED_SIZE = 6  # of a block that leads straight to a return


def emit_form(form: LanesForm, is_narrow: bool) -> str:
    """Returns C for the vectorizer. Raises `VectorizationError` if no loop would run in lanes."""
    # The arguments of a hash function are often hashes themselves.
    entries = (each.entry for block in form.function.blocks for each in block.body)
    is_hash = any(entry.signature.name in _HASH_ENTRIES for entry in entries if entry)
    name, assumptions = form.interface.name, Assumptions(is_narrow, is_narrow and not is_hash)
    parameters = ", ".join(map(str, form.interface.layout.signature.parameters))
    try:
        analysis = _Analysis(form)
        for _ in range(_MAX_PASS_COUNT):
            assumptions.is_changed = False
            current = _Pass(analysis, assumptions)
            current.visit_blocks()
            if not assumptions.is_changed:
                body = "\n".join(current.format_body())
                header = f"void {PYTHON_LANES_FUNCTION}({parameters})"
                return f"#include <iodc_python/lanes_form.h>\n{header} {{\n{body}\n}}\n"
    except UnmodeledError as error:
        raise VectorizationError(f"{name}: {error}") from None
    except RecursionError:
        pass
    raise VectorizationError(f"{name}: its code or its values are nested too deeply for lanes")


class _Analysis:
    """What all passes share."""

    def __init__(self, form: LanesForm) -> None:
        self.form, self.forest = form, LoopForest(form.function.blocks)
        self.row_loads = find_row_loads(self.forest)
        self.return_paths: set[TypedBlock] = set()
        for block in reversed(self.forest.blocks[1:]):
            end = block.terminator
            is_jump = isinstance(end, cfg.Jump) and end.target in self.return_paths
            if (is_jump or isinstance(end, cfg.Return)) and len(block.body) <= _MAX_DUPLICATED_SIZE:
                self.return_paths.add(block)

    @cached_property
    def live_out(self) -> dict[TypedBlock, set[Register]]:
        live_in = defaultdict[TypedBlock, set[Register]](set)
        live_out: dict[TypedBlock, set[Register]] = {}
        is_changed = True
        while is_changed:
            is_changed = False
            for block in reversed(self.forest.blocks):
                live_out[block] = {*live_in[target] for target in block.list_successors()}
                live = _find_live_registers(block, 0, live_out[block]) - set(block.parameters)
                is_changed |= live != live_in[block]
                live_in[block] = live
        return live_out


def _find_live_registers(block: TypedBlock, index: int, live_out: set[Register]) -> set[Register]:
    """Returns the registers that are live before instruction `index` of `block`."""
    live = live_out | set(cfg.list_terminator_operands(block.terminator))
    for instruction in reversed(block.body[index:]):
        live.discard(instruction.result)
        live.update(instruction.operands)
    return live


@dataclass
class _LoopVariable:
    """A parameter of a loop's header. A list that is resized in the loop must stay the same."""

    shape: Shape = field(default_factory=lambda: Shape(is_widened=True))
    is_reassigned: bool = False
    is_irregular: bool = False  # it is a range's counter, but does not always increase by 1


@dataclass
class _LoopNest:
    """An outermost loop. A record with a null in a column that it tests is rerun before it."""

    tested_columns: frozenset[str] = frozenset()


class _Pass:
    def __init__(self, analysis: _Analysis, assumptions: Assumptions) -> None:
        self._analysis, self._forest, self._form = analysis, analysis.forest, analysis.form
        self._builder = FormBuilder(assumptions)
        self._builder.list_live_values = self._list_live_values
        self._values: dict[Register, Value] = {}
        self._hoisted_rows: dict[Instruction, Value] = {}
        self._nodes: dict[TypedBlock, Node] = {}
        self._edges: defaultdict[TypedBlock, dict[Path, Node]] = defaultdict(dict)
        self._variables: dict[tuple[Register, str], str] = {}  # by a parameter and an atom's path
        self._position = self._forest.blocks[0], 0
        self._visited: list[Node] = []
        self._merged_atoms: set[str] = set()
        self._trip_count_slots: list[int] = []
        self._obstacle = "no record can run a loop or a call of libm in lanes"

    def visit_blocks(self) -> None:
        builder, first = self._builder, self._forest.blocks[0]
        for index, block in enumerate(self._forest.blocks):
            header_of = block if block in self._forest.latches else None
            self._nodes[block] = Node(index, self._forest.loops[block], header_of)
        builder.lines = self._nodes[first].lines
        arguments = columns.load_arguments(builder, self._form.interface)
        self._values.update(zip(first.parameters, arguments, strict=True))
        for block, node in self._nodes.items():
            if block is not first and not self._edges[block]:
                continue
            self._visited.append(node)
            try:
                if block is not first:
                    self._enter_block(block)
                self._visit_block(block, block)
            except UnmodeledError:
                node.successors, node.returns = [], False
            if node.loops:
                nest = self._get_loop_nest(node.loops[0])
                paths = (p for p, v in builder.columns.items() if v.tag.text in builder.tested_tags)
                builder.assumptions.update_field(
                    nest, "tested_columns", nest.tested_columns | {*paths}
                )
            builder.tested_tags.clear()

    def format_body(self) -> list[str]:
        nodes = remove_dead_ends(self._visited)
        if not any(node.is_costly for node in nodes):
            raise UnmodeledError(self._obstacle)
        sites, arrays = memory.declare_memory(self._builder)
        statements = columns.remove_unused_loads(self._builder, emit_structured(nodes, arrays))
        names_by_type = defaultdict(list)
        for name, c_type in self._builder.declarations.items():
            names_by_type[c_type].append(name)
        lines = [f"{c_type} {', '.join(names)};" for c_type, names in names_by_type.items()]
        lines += [*sites, "iodc_set_rerun(false);"]
        lines += (f"iodc_sort_by_slot({slot});" for slot in self._trip_count_slots[:1])
        lines += columns.clear_results(self._form.interface)
        if any(f"{instructions.CONSTANTS}[" in line for line in statements):
            name = instructions.CONSTANTS
            lines.append(f"py_items {name} = iodc_scalar_get_constants({CONSTANTS});")
            lines.append(f"if (!{name}) {RERUN}")
        return lines + statements

    # Instructions.

    def _read_register(self, register: Register) -> Value:
        if register.literal:
            return instructions.load_constant(self._builder, register, self._form.constants)
        return self._builder.refine_value(self._values[register])

    def _list_live_values(self, with_operands: bool) -> list[Value]:
        block, index = self._position
        live_out = self._analysis.live_out[block]
        live = _find_live_registers(block, index + (not with_operands), live_out)
        live -= {each.result for each in block.body[index : index + 1]}
        return [value for register, value in self._values.items() if register in live]

    def _visit_block(self, block: TypedBlock, origin: TypedBlock) -> None:
        """Emits `block` into the node of `origin`, which differs if `block` is duplicated."""
        builder, node = self._builder, self._nodes[origin]
        for index, instruction in enumerate(block.body):
            self._position = block, index
            builder.begin_operation((origin, instruction))
            self._visit_instruction(instruction)
            node.is_costly |= is_costly(instruction)
        self._position = block, len(block.body)
        builder.begin_operation((origin, block))
        operands = list(map(self._read_register, cfg.list_terminator_operands(block.terminator)))
        match block.terminator:
            case cfg.Jump(target) if target in self._analysis.return_paths:
                # A merge of results would make tags and positions varying.
                self._values.update(zip(target.parameters, operands, strict=True))
                self._visit_block(target, origin)
            case cfg.Jump(target) if self._forest.latches.get(target) is block:
                self._close_loop(target, operands)
                node.successors, node.is_costly = [self._nodes[target]], True
            case cfg.Jump(target):
                if target in self._forest.latches:
                    self._prepare_loop(target)
                self._add_edge(block, target, operands)
            case cfg.Branch(_, if_true, if_false):
                condition = numbers.test_number(builder, operands[0])
                self._visit_branch(block, condition, if_true, if_false)
            case cfg.Return():
                columns.store_result(builder, self._form.interface, operands[0])
                node.returns = True

    def _visit_instruction(self, instruction: Instruction) -> None:
        try:
            value = self._hoisted_rows.get(instruction) or instructions.evaluate_instruction(
                self._builder, instruction, self._read_register
            )
        except UnmodeledError:
            if not instruction.status:
                file, line, operation = self._form.sites[instruction.site]
                self._obstacle = f"{file}:{line}: {operation} cannot run in lanes"
            raise
        if instruction.result:
            self._values[instruction.result] = value

    # Edges.

    def _visit_branch(
        self, block: TypedBlock, condition: Atom, if_true: TypedBlock, if_false: TypedBlock
    ) -> None:
        builder, facts = self._builder, self._builder.facts
        if condition.constant is not None or if_true is if_false:
            self._add_edge(block, if_true if condition.constant else if_false, [])
            return
        self._nodes[block].condition = condition.text
        if self._forest.loops[if_true] != self._forest.loops[if_false]:
            self._trip_count_slots += builder.list_source_slots(condition)
        for outcome, target in (True, if_true), (False, if_false):
            builder.facts = dict(facts)
            builder.assume_condition(condition, outcome)
            self._add_edge(block, target, [])

    def _add_edge(self, source: TypedBlock, target: TypedBlock, arguments: list[Value]) -> None:
        node = self._nodes[source]
        node.successors.append(self._nodes[target])
        resume = partial(self._move_to, source, len(source.body))
        self._edges[target][Path(node.lines, self._builder.facts, arguments, resume)] = node

    def _move_to(self, block: TypedBlock, position: int, parameter_index: int) -> None:
        self._position, self._builder.is_in_loop = (
            (block, position),
            bool(self._forest.loops[block]),
        )
        self._builder.begin_operation((block, position, parameter_index))

    def _enter_block(self, block: TypedBlock) -> None:
        """Assigns the parameters of `block` on each edge, and starts its own output."""
        builder, edges, is_header = self._builder, self._edges[block], block in self._forest.latches
        paths = list(edges)
        for index, parameter in enumerate(block.parameters):
            if is_header:
                paths[0].continue_emission(builder, index)
                self._values[parameter] = self._open_loop(parameter, paths[0].values[index])
                self._share_counter(block, parameter, paths[0].values[index])
            else:
                self._values[parameter] = value = merging.merge_values(builder, paths, index)
                self._merged_atoms.update(atom.text for atom in value.parts.values() if paths[1:])
            paths = [path for path in paths if not path.is_unmodeled]
        for path in edges.keys() - paths:
            edges[path].successors = []
        builder.lines, builder.facts = self._nodes[block].lines, merging.intersect_facts(paths)
        self._move_to(block, 0, -1)
        for parameter in block.parameters if len(paths) > 1 and not builder.is_in_loop else ():
            self._values[parameter] = merging.align_sequence(builder, self._values[parameter])

    # Loops.

    def _get_loop_nest(self, header: TypedBlock) -> _LoopNest:
        return self._builder.assumptions.get_or_create(header, lambda _: _LoopNest())

    def _get_loop_variable(self, parameter: Register) -> _LoopVariable:
        return self._builder.assumptions.get_or_create(parameter, lambda _: _LoopVariable())

    def _prepare_loop(self, header: TypedBlock) -> None:
        """Emits the work that the loop would otherwise repeat."""
        builder = self._builder
        for path in sorted(self._get_loop_nest(header).tested_columns):
            builder.require_kind(builder.refine_value(builder.columns[path]), ~vt.NONE)
        for load, index_steps in self._analysis.row_loads.get(header, ()):
            with suppress(UnmodeledError):
                for step in index_steps:
                    self._visit_instruction(step)
                operands = map(self._read_register, load.operands)
                self._hoisted_rows[load] = sequences.load_row(builder, *operands)

    def _open_loop(self, parameter: Register, value: Value) -> Value:
        builder, variable = self._builder, self._get_loop_variable(parameter)
        if value.owner and not variable.is_reassigned:
            return value
        value = variable.shape.convert_value(builder, builder.refine_value(value))

        def declare_atom(path: str, atom: Atom) -> Atom:
            self._variables[parameter, path] = builder.declare_variable(atom.c_type)
            return atom._replace(text=self._variables[parameter, path])

        result = variable.shape.create_value(declare_atom)
        self._assign_loop_variables([(parameter, value)])
        return result

    def _share_counter(self, header: TypedBlock, parameter: Register, start: Value) -> None:
        """Makes the counter of a window such as `range(max(0, i - width), stop)` uniform.

        It starts at the least start of any lane, and each lane waits for its own.
        """
        step = find_range_step(self._forest, header)
        if not step or step.operands[0] is not parameter:
            return
        first, counter = start["integer"], self._values[parameter]["integer"]
        is_window = first.text in self._merged_atoms and first.is_within(0, 2 * CAPACITY)
        is_regular = not self._get_loop_variable(parameter).is_irregular
        if is_window and is_regular and counter.constant is None:
            self._builder.emit_line(f"{counter.text} = -iodc_group_max(-(int32_t){first.text});")
            self._nodes[header].shared_counter = counter.text, first.text

    def _close_loop(self, header: TypedBlock, arguments: Sequence[Value]) -> None:
        builder, pairs = self._builder, []
        for parameter, value in zip(header.parameters, arguments, strict=True):
            variable = self._get_loop_variable(parameter)
            if not self._values[parameter].owner:
                pairs.append((parameter, variable.shape.convert_value(builder, value)))
            elif value != self._values[parameter]:
                builder.assumptions.update_field(variable, "is_reassigned", True)
            step = self._nodes[header].shared_counter and find_range_step(self._forest, header)
            if step and step.result and step.operands[0] is parameter:
                pairs.pop()  # the header increments it
                if value["integer"].text != self._values[step.result]["integer"].text:
                    builder.assumptions.update_field(variable, "is_irregular", True)
        self._assign_loop_variables(pairs)

    def _assign_loop_variables(self, pairs: list[tuple[Register, Value]]) -> None:
        """Assigns all at once, since a value may read any of the variables."""
        builder, moves = self._builder, []
        for parameter, value in pairs:
            memory.release_owner(builder, value)
            for path, atom, source in self._get_loop_variable(parameter).shape.walk_atoms(value):
                name, text = self._variables.get((parameter, path)), source.text if source else "0"
                if name and name != text:
                    copy = builder.emit_variable(atom._replace(text=text))
                    moves.append(f"{name} = {copy.text};")
        builder.lines += moves
