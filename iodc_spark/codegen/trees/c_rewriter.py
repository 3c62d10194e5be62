"""Replaces the trees in preprocessed C by calls of the functions in `iodc_trees.h`."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from iodc_spark.codegen.frontend.c.splitter import DIRECTIVE, WORD
from iodc_spark.codegen.passes.tree_aliasing import DISJOINTNESS_CHECK
from iodc_spark.codegen.trees.c_conditions import list_operands
from iodc_spark.codegen.trees.c_effects import Variable
from iodc_spark.codegen.trees.c_runs import Run, RunFinder, Step, is_invariant_lvalue
from iodc_spark.codegen.trees.encoding import INTERLEAVE, encode_forest

HEADER = "iodc_trees.h"
_ESCAPES = [chr(n) if chr(n).isalpha() and n < 128 else f"\\{n:o}" for n in range(256)]


def rewrite_unit(text: str) -> str:
    """Returns the preprocessed unit `text`, which has included `HEADER`, with tables for trees."""
    return _Rewriter(is_for_lanes=False).rewrite_unit(text)


def rewrite_for_lanes(files: Sequence[str]) -> tuple[list[str], str]:
    """Returns `files` for the vectorizer, and the C that must precede the code that it emits."""
    rewriter = _Rewriter(is_for_lanes=True)
    files = list(map(rewriter.rewrite_unit, files))
    return files, "".join([f"#include <{HEADER}>\n", *rewriter.definitions.values()])


class _Rewriter:
    def __init__(self, is_for_lanes: bool) -> None:
        self._is_for_lanes = is_for_lanes
        self.definitions: dict[str, str] = {}  # by the name of the forest

    def rewrite_unit(self, text: str) -> str:
        unit = f"\n{text}"
        finder = RunFinder(unit)
        edits: list[tuple[int, int, str]] = []
        for run in finder.find_runs():
            if not (forest := encode_forest(run.trees, self._is_for_lanes)):
                continue
            name = f"forest_{hashlib.sha256(forest.data).hexdigest()[:12]}"
            declarations = self._declare_forest(name, forest.data)
            edits.append((run.function.start, run.function.start, declarations))
            emitter = _RunEmitter(run, name, forest.features, self._is_for_lanes)
            assertions = {*finder.conditions.assertions[each] for each in forest.features}
            start, end = run.steps[0].start, run.steps[-1].end
            code = " ".join(emitter.emit_statements(assertions))
            edits.append((start, end, code + _extract_line_breaks(unit[start:end])))
        parts, position = list[str](), 1
        for start, end, code in sorted(edits, key=lambda edit: edit[:2]):
            parts += unit[position:start], code
            position = end
        return "".join([*parts, unit[position:]])

    def _declare_forest(self, name: str, data: bytes) -> str:
        """Returns the declarations, on one line, that a function needs to use the forest."""
        is_new = name not in self.definitions
        table = f"iodc_lanes_{name}" if self._is_for_lanes else f"iodc_{name}"
        if is_new:
            self.definitions[name] = (
                f"static const char {table}[] __attribute__((__aligned__(64))) ="
                f' "{"".join(map(_ESCAPES.__getitem__, data))}";'
            )
        if not self._is_for_lanes:
            return self.definitions[name] * is_new
        for function in ("find_leaves", "get_leaf_value") * is_new:
            self.definitions[name] += (
                f"\n#define iodc_vector_{function}_{name}(slots, group, ...)"
                f" iodc_{function}_in_lanes({table}, __VA_ARGS__)\n"
            )
        return (
            f"int iodc_vector_find_leaves_{name}(double *, unsigned *);"
            f"double iodc_vector_get_leaf_value_{name}(unsigned *, int);"
            f"int {DISJOINTNESS_CHECK}(const void *, const void *);"
        )


class _RunEmitter:
    def __init__(self, run: Run, name: str, features: list[str], is_for_lanes: bool) -> None:
        self._run, self._name, self._features = run, name, features
        self._is_for_lanes = is_for_lanes
        self._leaves = f"iodc_leaves_at{run.steps[0].start}"
        self._completed_checks: set[str] = set()
        self._extents: dict[str, int] = {}  # the number of elements, by pointer
        for operand in (*list_operands(feature) for feature in features):
            if run.scope[operand[1]] is Variable.PARAMETER and (operand[2] or operand[3]):
                extent = int(operand[2] or 0) + 1
                self._extents[operand[1]] = max(self._extents.get(operand[1], 0), extent)

    def emit_statements(self, assertions: set[str]) -> Iterator[str]:
        yield "{" * self._run.needs_braces
        yield from self._emit_search(assertions)
        tree_index = 0
        for _, group in groupby(_split_before_trees(self._run.steps), _get_loop_key):
            steps, *repeats = group
            if repeats:
                bounds = f"iodc_tree = {tree_index}; iodc_tree <= {tree_index + len(repeats)}"
                for step in steps:
                    yield from self._emit_alias_checks(step, is_invariant_only=True)
                yield f"for (int {bounds}; iodc_tree++) {{"
            for step in steps:
                yield from self._emit_step(step, "iodc_tree" if repeats else str(tree_index))
            yield "}" * bool(repeats)
            tree_index += len(steps[0].trees) + len(repeats)
        yield "}" * self._run.needs_braces

    def _emit_step(self, step: Step, first_tree: str) -> Iterator[str]:
        if not self._is_for_lanes:
            yield from map(_format_assertion, step.source.assertions)
        yield from self._emit_alias_checks(step)
        values = [
            self._format_value(f"{first_tree} + {index}", offset)
            for index, tree in enumerate(step.trees)
            for offset in range(len(tree.leaves[0]))
        ]
        code = step.source.format_leaf(values).replace("\n", " ")
        yield f"{{ {code} }}" if step.trees and not step.callees else code

    def _emit_search(self, assertions: set[str]) -> Iterator[str]:
        """Emits C that reads the features, and finds the leaf of every tree."""
        yield f"unsigned {self._leaves}[{len(self._run.trees)}]; {{"
        values = [f"(double)({feature})" for feature in self._features]
        values += ["0"] * (-len(values) % INTERLEAVE)
        yield f"double iodc_features[{len(values)}];"
        # GCC 12 drops the rounding of `(double)(float)x` if it vectorizes these stores.
        target = "iodc_features" if self._is_for_lanes else "((volatile double *)iodc_features)"
        yield from (f"{target}[{index}] = {value};" for index, value in enumerate(values))
        if self._is_for_lanes:
            yield f"iodc_vector_find_leaves_{self._name}(iodc_features, {self._leaves}); }}"
        else:
            yield from map(_format_assertion, sorted(assertions))
            yield f"iodc_find_leaves(iodc_{self._name}, iodc_features, {self._leaves}); }}"

    def _emit_alias_checks(self, step: Step, is_invariant_only: bool = False) -> Iterator[str]:
        """Emits checks that `step` writes to no feature, since those have been read already."""
        has_single_tree = len(self._run.steps) == 1
        for lvalue in step.effects.lvalues if step.effects and not has_single_tree else ():
            is_invariant = self._is_for_lanes or is_invariant_lvalue(lvalue)
            for pointer, extent in self._extents.items():
                check = f"{DISJOINTNESS_CHECK}({WORD.findall(lvalue)[0]}, {pointer});"
                if not self._is_for_lanes:
                    ranges = f"&{lvalue}, sizeof({lvalue}), {pointer}, {extent} * sizeof *{pointer}"
                    check = f"iodc_require_disjoint({ranges});"
                if check not in self._completed_checks and (is_invariant or not is_invariant_only):
                    yield check
                if is_invariant:
                    self._completed_checks.add(check)

    def _format_value(self, tree_index: str, offset: int) -> str:
        if self._is_for_lanes:
            function = f"iodc_vector_get_leaf_value_{self._name}"
            return f"{function}({self._leaves} + {tree_index}, {offset})"
        return f"iodc_get_leaf_value(iodc_{self._name}, {self._leaves}[{tree_index}] + {offset})"


def _split_before_trees(steps: list[Step]) -> list[list[Step]]:
    """Returns each step that has trees, with the steps after it that have none."""
    starts = [index for index, step in enumerate(steps) if step.trees]
    return [steps[start:end] for start, end in pairwise([*starts, len(steps)])]


def _get_loop_key(steps: list[Step]) -> object:
    """Returns a value that is equal for consecutive lists of steps that one loop can replace."""
    if len(steps[0].trees) == 1 and all(step.effects for step in steps):
        # Equal statements of one block declare nothing, since that would be a redeclaration.
        return [(step.source[1:], bool(step.callees)) for step in steps]
    return steps[0].start


def _format_assertion(condition: str) -> str:
    return f'_Static_assert({condition}, "decision tree tables do not support this type");'


def _extract_line_breaks(text: str) -> str:
    """Returns the last line marker of `text` and the newlines after it."""
    marker = DIRECTIVE.match(text, max(text.rfind("\n#"), 0))
    return (marker[0] if marker else "") + "\n" * text.count("\n", marker.end() if marker else 0)
