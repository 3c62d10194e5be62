"""Expands the templates of a grammar into a function and its rows.

| Placeholder | Becomes |
| --- | --- |
| `$int` | an expression of that type |
| `$$int` | the same, and it may use the template's `@` variables |
| `@int`, `@int2` | a new variable that only this template uses |
| `!int` | a new variable that later statements may use |
| `#int` | an existing variable, which is the same throughout the template |
| `$block`, `$loop` | statements; those of `$loop` may be `break` or `continue` |

A type is a prediction, not a guarantee: a variable may be None, rebound or unassigned.
"""

import re
import textwrap
from typing import NamedTuple

from tests.python.fuzzing.samples import PARAMETER_TYPES, SAMPLES, draw_sample

_TYPE_NAMES = "|".join([*SAMPLES, "block", "loop", "index"])
_PLACEHOLDER = re.compile(rf"(\$\$|[$@!#])({_TYPE_NAMES})(\d?)\b")
_MAX_PARAMETER_COUNT = 4
_SEQUENCE_TYPES = ("str", "ints", "floats", "strs", "bytes", "tuple", "grid")


class Grammar(NamedTuple):
    """Templates, which are drawn uniformly."""

    expressions: dict[str, list[str]]  # by type
    simple_statements: list[str]
    compound_statements: list[str]
    variable_types: list[str]
    mistype_rate: float  # the share of expressions and assignments that have another type
    parameter_types: frozenset[str] = PARAMETER_TYPES


class Case(NamedTuple):
    """A function named `udf`, and rows of arguments, all as source text."""

    source: str
    parameter_types: list[str]
    rows: list[tuple[str, ...]]
    result_type: str = "any"


def indent_lines(lines):
    return textwrap.indent("\n".join(lines), "    ")


class FunctionGenerator:
    """Generates one function. It adds a parameter when an expression needs a new input."""

    def __init__(self, rng, grammar, template_budget):
        self.rng, self.grammar = rng, grammar
        self.variables = {}  # the type of each local that is in scope
        self._parameters = {}
        self._prologue = []
        self._budget = template_budget  # when it is spent, only leaves are generated
        self._name_count = self._loop_depth = self._block_depth = 0

    def create_case(self, body, row_count, result_type="any"):
        """Returns the function with the statements `body`."""
        if not self._parameters:
            self._add_parameter("int")
        header = f"def udf({', '.join(self._parameters)}):"
        source = "\n".join([header, indent_lines([*self._prologue, *body])])
        types = list(self._parameters.values())
        rows = [self._create_row(types, index / row_count) for index in range(row_count)]
        self.rng.shuffle(rows)
        return Case(source, types, rows, result_type)

    def _create_row(self, types, position):
        """Returns a row. Edge values and None are more frequent as `position` approaches 1."""
        return tuple(
            "None"
            if self.rng.random() < position**4 / 3
            else draw_sample(self.rng, type_name, position * 0.7)
            for type_name in types
        )

    def _create_name(self, prefix):
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def _add_parameter(self, type_name):
        self._parameters[name := self._create_name("p")] = type_name
        return name

    def _find_input(self, type_name):
        """Returns a variable or a parameter of the type, or None."""
        scope = self._parameters | self.variables
        names = [name for name in scope if scope[name] == type_name]
        may_add = (
            type_name in self.grammar.parameter_types
            and len(self._parameters) < _MAX_PARAMETER_COUNT
        )
        if may_add and self.rng.random() < 0.25 ** len(names):
            return self._add_parameter(type_name)
        # The latest variables are the likeliest, so that results flow through the function.
        return self.rng.choice(names + names[-2:] + names[-1:]) if names else None

    def _require_variable(self, type_name):
        if not (name := self._find_input(type_name)):
            name = self._create_name("v")
            self._prologue.append(f"{name} = {draw_sample(self.rng, type_name, 0.1)}")
            self.variables[name] = type_name
        return name

    def generate_expression(self, type_name, depth=2):
        rng = self.rng
        may_mistype = type_name in PARAMETER_TYPES and type_name != "small"  # which bounds loops
        if may_mistype and rng.random() < self.grammar.mistype_rate:
            type_name = rng.choice(self.grammar.variable_types)
        templates = self.grammar.expressions.get(type_name)
        if templates and depth > 0 and self._budget > 0 and rng.random() < 0.25 + 0.3 * depth:
            self._budget -= 1
            return f"({self.expand_template(rng.choice(templates), depth - 1)})"
        name = rng.random() < (0.3 if type_name == "small" else 0.8) and self._find_input(type_name)
        return name or f"({draw_sample(rng, type_name, 0.15)})"

    def expand_template(self, template, depth=2):
        names, bound, declared = {}, {}, {}
        for sigil, type_name, suffix in _PLACEHOLDER.findall(template):
            if sigil in "@!#" and (key := sigil + type_name + suffix) not in names:
                if sigil == "#":
                    names[key] = self._require_variable(type_name)
                else:
                    names[key] = self._create_name("v")
                    (bound if sigil == "@" else declared)[names[key]] = type_name

        def expand_placeholder(match):
            sigil, type_name, _ = match.groups()
            if match[0] in names:
                return names[match[0]]
            outer = self.variables
            if sigil == "$" and type_name not in ("block", "loop"):
                return self.generate_expression(type_name, depth)
            self.variables = outer | bound
            if sigil == "$$":
                text = self.generate_expression(type_name, max(depth, 1))
            else:
                margin = template[template.rfind("\n", 0, match.start()) + 1 : match.start()]
                text = self._generate_block(type_name == "loop").replace("\n", "\n" + margin)
            # A variable that outlives its block may be unassigned.
            if sigil == "$$" or self.rng.random() > 4 * self.grammar.mistype_rate:
                self.variables = outer
            return text

        text = _PLACEHOLDER.sub(expand_placeholder, template)
        self.variables |= declared
        return text

    def _generate_block(self, is_loop):
        self._block_depth += 1
        self._loop_depth += is_loop
        statements = [self.generate_statement() for _ in range(self.rng.choice((1, 1, 2)))]
        if self.rng.random() < (0.4 if self._loop_depth else 0.15):
            jumps = ["break", "continue"] * 3 * bool(self._loop_depth)
            jump = self.rng.choice([*jumps, *self.grammar.expressions["exit"]])
            is_conditional = is_loop or self.rng.random() < 0.4
            position = self.rng.randint(0, len(statements)) if is_conditional else len(statements)
            template = f"if $bool:\n    {jump}" if is_conditional else jump
            statements.insert(position, self.expand_template(template, 1))
        self._loop_depth -= is_loop
        self._block_depth -= 1
        return "\n".join(statements)

    def generate_statement(self):
        rng, grammar = self.rng, self.grammar
        self._budget -= 1
        if self._budget > 0 and rng.random() < (0.45, 0.3, 0.15, 0)[self._block_depth]:
            return self.expand_template(rng.choice(grammar.compound_statements), 1)
        if rng.random() < 0.5:
            return self.generate_assignment()
        template = rng.choice(grammar.simple_statements)
        # `+` marks a statement that enlarges its first variable, perhaps while a loop reads it.
        if template[0] == "+":
            guard = f"if len({_PLACEHOLDER.search(template)[0]}) < 20: "
            template = guard * bool(self._loop_depth) + template[1:]
        return self.expand_template(template, 1)

    def generate_assignment(self):
        rng = self.rng
        type_name = rng.choice(self.grammar.variable_types)
        scope = self._parameters | self.variables
        names = [name for name in scope if scope[name] in self.grammar.variable_types]
        if names and rng.random() < (0.85 if self._block_depth else 0.2):
            name = rng.choice(names)
            if rng.random() > 10 * self.grammar.mistype_rate:
                type_name = scope[name]
        else:
            name = self._create_name("v")
        expression = self.generate_expression(type_name)
        self.variables[name] = type_name
        is_growing = self._loop_depth and type_name in _SEQUENCE_TYPES
        return f"{name} = {expression}{'[:20]' * bool(is_growing)}"

    def list_result_variables(self):
        """Returns the variables in scope whose values can be compared, with their types."""
        scope = self._parameters | self.variables
        return {name: scope[name] for name in scope if scope[name] in PARAMETER_TYPES}
