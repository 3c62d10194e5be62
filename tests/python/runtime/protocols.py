"""Checks C functions that have no entry of their own: comparison, hashing, text and Arrow."""

import operator
from functools import cache

from tests.python.runtime.harness import NativeError, Session, describe_object, load_c_source

_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_PROTOCOL_EXPRESSION = """({
    py_buffer text = {0};
    if (c.integer == 7) py_write_str(cx, &text, a);
    if (c.integer == 8) py_write_repr(cx, &text, a);
    if (c.integer == 9) py_write_formatted(cx, &text, a, b);
    c.integer < 6 ? py_make_bool(py_compare(cx, a, b, c.integer))
        : c.integer == 6 ? py_make_int(py_hash_value(cx, a)) : py_finish_str(&text); })"""


@cache
def _compile_expression(expression):
    return load_c_source(f"""
        #include <iodc_python/containers.h>
        #include <iodc_python/datetimes.h>
        #include <iodc_python/decimals.h>
        py_value evaluate(py_context *cx, py_value *arguments) {{
            py_value a = arguments[0], b = arguments[1], c = arguments[2];
            return {expression};
        }}""").evaluate


def check_expression(expression, expected, a, b=None, c=None):
    """Asserts that a C expression of `a`, `b` and `c` gives `expected`, or raises that class."""
    function, session = _compile_expression(expression), Session(a, b, c)
    try:
        actual = session.describe_value(session.call_function(function, session.values))
    except NativeError as error:
        assert error.args[0] is expected, (a, b, c)
    else:
        assert actual == describe_object(expected), (a, b, c, expected)


def check_protocols(value, other, spec):
    """Checks the comparisons of `value` with `other`, and its hash, str, repr and format."""
    calls = [(compare, value, other) for compare in _COMPARISONS]
    calls += [(hash, value), (str, value), (repr, value), (format, value, spec)]
    for index, (function, *arguments) in enumerate(calls):
        try:
            expected = function(*arguments)
        except (TypeError, ArithmeticError) as error:
            expected = type(error)
        check_expression(_PROTOCOL_EXPRESSION, expected, *arguments, c=index)
