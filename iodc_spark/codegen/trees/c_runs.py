"""Finds runs: consecutive statements whose trees can all be evaluated before the first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from iodc_spark.codegen.frontend.c.splitter import WORD, Chunk, split_chunks
from iodc_spark.codegen.trees import c_effects
from iodc_spark.codegen.trees.c_conditions import NUMBER, Conditions, list_operands
from iodc_spark.codegen.trees.c_effects import ARITHMETIC_TYPE, Effects, Scope, Variable
from iodc_spark.codegen.trees.c_statements import (
    Kind,
    Statement,
    StatementSyntaxError,
    parse_statement,
)
from iodc_spark.codegen.trees.c_trees import SourceTree, recognize_tree
from iodc_spark.codegen.trees.forest import Tree, walk_splits

_PROTOTYPE = re.compile(r"([\w\s*]*?)(\w+)\s*\(([^()]*)\)")
_PARAMETER_NAME = re.compile(r"(\w+)\s*(?:\[\w*\])?$")
_RETURN_TYPE = re.compile(rf"(?:(?:static|inline|__inline|__inline__)\s+)*({ARITHMETIC_TYPE})")
_RETURN = re.compile(rf"return\s*-?{NUMBER}\s*;")
_PLAIN_CALL = re.compile(r"(?<![\w.>])(\w+)\s*\(([\w\s,]*)\)")
_MIN_SPLIT_COUNT = 7  # fewer tests are faster as code
_MAX_CLOSED_FUNCTION_CHARACTERS = 2000


class Step(NamedTuple):
    """One statement of a run: a tree, or a simple statement that may call tree functions."""

    start: int
    end: int
    trees: list[Tree]
    source: SourceTree  # its text, with the values of all `trees` in order
    effects: Effects | None
    callees: tuple[str, ...] = ()


@dataclass
class Run:
    """Statements of which only the last may change a feature, except through `Effects.lvalues`."""

    function: Chunk
    scope: Scope  # at its start
    steps: list[Step] = field(default_factory=list)
    written_names: set[str] = field(default_factory=set)
    needs_braces: bool = False  # it is the whole body of another statement

    @property
    def trees(self) -> list[Tree]:
        return [*step.trees for step in self.steps]


class _TreeFunction(NamedTuple):
    """A function that only returns the leaf of one tree."""

    source: SourceTree
    return_type: str
    parameters: dict[str, str]


class RunFinder:
    """Finds the runs in one preprocessed unit, whose text starts with a newline."""

    def __init__(self, unit: str) -> None:
        self.conditions = Conditions()
        self._unit = unit
        self._chunks = [chunk for chunk in split_chunks(unit) if not chunk.is_system]
        declarations = (chunk.outline for chunk in self._chunks if not chunk.body_start)
        self._global_names = {*WORD.findall(text.partition("=")[0]) for text in declarations}
        weak_lines = re.findall(r"weak\s+\w+", unit)
        weak_lines += (chunk.outline for chunk in self._chunks if "@" in chunk.outline)
        self._weak_names = {*WORD.findall(text) for text in weak_lines}  # or with other attributes
        self._closed_functions = {"memcpy"}
        self._tree_functions: dict[str, _TreeFunction] = {}
        self._list_variables = cache(lambda text: {match[1] for match in list_operands(text)})
        # Of the current function.
        self._function: Chunk
        self._parameters: dict[str, str] = {}

    def find_runs(self) -> list[Run]:
        """Returns the runs that are large enough for tables, in source order."""
        runs_by_function = {}
        for chunk in self._chunks:
            if chunk.body_start and (prototype := _PROTOTYPE.fullmatch(chunk.outline)):
                try:
                    runs_by_function[prototype[2]] = self._scan_function(chunk, prototype)
                except StatementSyntaxError, RecursionError:
                    continue
        steps = [*run.steps for runs in runs_by_function.values() for run in runs]
        callees = {*step.callees for step in steps}
        # The compiler drops a static tree function once its calls have been replaced.
        return [
            run
            for name, runs in runs_by_function.items()
            for run in runs
            if name not in callees or "static" not in run.function.outline.split()
        ]

    def _scan_function(self, chunk: Chunk, prototype: re.Match[str]) -> list[Run]:
        name, body = prototype[2], self._unit[chunk.body_start : chunk.end]
        self._closed_functions.discard(name)
        if name in self._weak_names or "pragma" in body or "volatile" in body + chunk.outline:
            return []
        declarations = (" ".join(text.split()) for text in prototype[3].split(","))
        self._function = chunk
        self._parameters = {
            match[1]: match.string for match in map(_PARAMETER_NAME.search, declarations) if match
        }
        if len(body) < _MAX_CLOSED_FUNCTION_CHARACTERS and c_effects.is_closed_function(
            self._parameters, body, self._global_names
        ):
            self._closed_functions.add(name)
        block = parse_statement(self._unit, chunk.body_start)
        scope = c_effects.create_scope(self._parameters, body)
        runs = list(self._scan_statements(block.children, scope))
        return_type = _RETURN_TYPE.fullmatch(prototype[1])
        if return_type and (source := self._find_returned_tree(block.children, runs)):
            self._tree_functions[name] = _TreeFunction(source, return_type[1], self._parameters)
        return [
            run for run in runs if sum(len(t.leaves) - 1 for t in run.trees) >= _MIN_SPLIT_COUNT
        ]

    def _find_returned_tree(self, body: list[Statement], runs: list[Run]) -> SourceTree | None:
        """Returns the tree that is the whole of `body`, if each leaf only returns a literal."""
        steps = [*run.steps for run in runs]
        if not steps:  # a tree may be a single leaf
            source = recognize_tree(body, self.conditions)
        elif (steps[0].start, steps[0].end) == _get_span(body) and not steps[0].callees:
            source = steps[0].source
        else:
            return None
        return source if source and _RETURN.fullmatch("0".join(source.leaf_parts)) else None

    def _scan_statements(
        self, statements: Sequence[Statement], scope: Scope, needs_braces: bool = False
    ) -> Iterator[Run]:
        scope, run, end = scope.copy(), None, 0
        for index, statement in enumerate(statements):
            if statement.start < end:  # a tree without `else` has taken the remaining statements
                break
            step = self._create_step(statements, index, scope)
            variables = self._find_variables(step.trees) if step else set()
            if step and not variables <= scope.keys():
                step = None
            if run and (not step or variables & run.written_names):
                yield _trim_run(run)
                run = None
            if step and step.trees and not run:
                run = Run(self._function, scope.copy(), needs_braces=needs_braces)
            if step and run:
                run.steps.append(step)
                end = step.end
                if step.effects:
                    run.written_names |= step.effects.names
                else:
                    yield _trim_run(run)
                    run = None
            if statement.kind is Kind.SIMPLE:
                c_effects.update_scope(scope, statement.text)
            elif not step:
                yield from self._scan_children(statement, scope)
        if run:
            yield _trim_run(run)

    def _scan_children(self, statement: Statement, scope: Scope) -> Iterator[Run]:
        if statement.kind is Kind.BLOCK:
            yield from self._scan_statements(statement.children, scope)
            return
        is_label = statement.kind is Kind.OTHER and not statement.text
        for child in statement.children:
            if is_label and child.kind is Kind.SIMPLE:  # a declaration there outlives the label
                c_effects.update_scope(scope, child.text)
                continue
            inner_scope = scope.copy()
            if statement.kind is Kind.OTHER:
                c_effects.update_scope(inner_scope, statement.text.strip())
            yield from self._scan_statements([child], inner_scope, needs_braces=True)

    def _create_step(
        self, statements: Sequence[Statement], index: int, scope: Scope
    ) -> Step | None:
        statement = statements[index]
        if statement.kind is Kind.SIMPLE:
            return self._create_simple_step(statement, scope)
        if statement.kind is not Kind.IF:
            return None
        # A tree may leave out an `else`, and then continues to the end of the block.
        members = [statement] if len(statement.children) == 2 else statements[index:]
        if not (source := recognize_tree(members, self.conditions)):
            return None
        leaf = "0".join(source.leaf_parts)
        effects = c_effects.find_effects(leaf, scope, self._closed_functions)
        if effects and not all(map(is_invariant_lvalue, effects.lvalues)):
            effects = None
        return Step(*_get_span(members), [source.tree], source, effects)

    def _create_simple_step(self, statement: Statement, scope: Scope) -> Step:
        text, position = statement.text, 0
        parts, types, trees, callees = [""], list[str](), [], []
        has_calls = self._tree_functions and not re.search(r"""["'{]|\bstatic\b""", text)
        for call in _PLAIN_CALL.finditer(text) if has_calls else ():
            function = self._tree_functions.get(call[1])
            if (
                not function
                or call[1] in scope
                or not self._passes_parameters(function, call[2], scope)
            ):
                continue
            first, *others = function.source.leaf_parts
            parts[-1] += f"{text[position : call.start()]}(({function.return_type})({first[6:]}"
            parts += others
            parts[-1], position = parts[-1].removesuffix(";") + "))", call.end()
            types += function.source.value_types
            trees += [function.source.tree] * bool(others)
            callees.append(call[1])
        parts[-1] += text[position:]
        if callees:
            text = _PLAIN_CALL.sub(lambda call: "0" if call[1] in callees else call[0], text)
        effects = c_effects.find_effects(text, scope, self._closed_functions)
        if effects is None and not (text.startswith("return") and c_effects.is_pure(text[6:])):
            # Another part of the statement might change a feature before a call reads it.
            parts, types, trees, callees = [statement.text], [], [], []
        source = SourceTree(Tree(0, [()]), tuple(parts), tuple(types))
        return Step(statement.start, statement.end, trees, source, effects, tuple(callees))

    def _passes_parameters(self, function: _TreeFunction, arguments: str, scope: Scope) -> bool:
        """Returns whether each feature's variable is the caller's parameter, declared alike."""
        names = [argument.strip() for argument in arguments.split(",")]
        if len(names) != len(function.parameters):
            return False
        passed = {
            name
            for name, parameter in zip(names, function.parameters, strict=True)
            if name == parameter
            and scope.get(name) is Variable.PARAMETER
            and self._parameters[name] == function.parameters[name]
        }
        return self._find_variables([function.source.tree]) <= passed

    def _find_variables(self, trees: Sequence[Tree]) -> set[str]:
        features = {split.key.feature for tree in trees for split in walk_splits(tree.root)}
        return {*self._list_variables(feature) for feature in features}


def is_invariant_lvalue(lvalue: str) -> bool:
    """Returns whether an item of `Effects.lvalues` has one address throughout its function."""
    return not re.search(r"\[\D", lvalue)


def _get_span(statements: Sequence[Statement]) -> tuple[int, int]:
    return statements[0].start, statements[-1].end


def _trim_run(run: Run) -> Run:
    while not run.steps[-1].trees:
        run.steps.pop()
    return run
