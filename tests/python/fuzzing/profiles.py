"""Generates the case for a seed."""

import random

from tests.python.fuzzing.generator import FunctionGenerator, indent_lines
from tests.python.fuzzing.language import GRAMMAR, WORD_GRAMMAR
from tests.python.fuzzing.library_calls import draw_call_template
from tests.python.fuzzing.loops import (
    LOOP_STATEMENTS,
    RESULT_TYPES,
    create_loop_grammar,
    format_result,
)

ROW_COUNT, LOOP_ROW_COUNT = 8, 50


def generate_case(seed):
    """Returns a function over the whole subset."""
    rng = random.Random(seed)
    if (choice := rng.random()) < 0.4:
        generator = FunctionGenerator(rng, GRAMMAR, rng.choice((0, 0, 1, 2)))
        call = generator.expand_template(draw_call_template(rng), 1)
        # The arguments are results too, since the call may change them.
        body = [f"return ({call}), {', '.join(generator.list_result_variables())}"]
    elif choice < 0.5:
        generator = FunctionGenerator(rng, WORD_GRAMMAR, 16)
        body = [generator.generate_statement() for _ in range(rng.randint(0, 2))]
        body.append(generator.expand_template("return #int & MASK, $uint", 3))
    else:
        generator = FunctionGenerator(rng, GRAMMAR, rng.choice((4, 6, 8, 12)))
        body = [generator.generate_statement() for _ in range(rng.choice((1, 2, 2, 3)))]
        body.append(f"return {', '.join([*generator.list_result_variables()][-5:])}")
    # An uncaught exception is a fallback, which hides its class.
    if rng.random() < 0.85:
        handler = "except Exception as error:\n    return error"
        body = ["try:", indent_lines(body), handler]
    return generator.create_case(body, ROW_COUNT)


def generate_loop_case(seed):
    """Returns a function that has a loop, and whose parameters and result have Arrow types."""
    rng = random.Random(seed)
    result_type = rng.choice(RESULT_TYPES)
    grammar = create_loop_grammar(result_type, uses_words=rng.random() < 0.15)
    generator = FunctionGenerator(rng, grammar, rng.choice((6, 10, 14)))
    body = [generator.expand_template("!int = $int", 1)]
    body += (generator.generate_assignment() for _ in range(rng.randint(0, 2)))
    body.append(generator.expand_template(rng.choice(LOOP_STATEMENTS), 1))
    body += (generator.generate_statement() for _ in range(rng.randint(0, 1)))
    body.append(f"return {format_result(generator.list_result_variables(), result_type)}")
    return generator.create_case(body, LOOP_ROW_COUNT, result_type)
