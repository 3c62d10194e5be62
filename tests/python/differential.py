"""Runs a function natively and in the interpreter on the same rows, and compares the outcomes.

Arguments and results are passed as objects, without Arrow, so their types are compared too.
"""

import pickle
from collections import Counter

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.constant_types import infer_common_type
from iodc_spark.codegen.frontend.python.pipeline import translate_function
from tests.python.runtime.harness import Fallback, Session, describe_object, load_c_source

_ENTRY_TEMPLATE = """
#undef iodc_udf
py_value call_{index}(py_context *cx, py_value *arguments) {{
    return udf_{index}({arguments});
}}
"""


def infer_argument_types(rows):
    """Returns a type for each column of `rows`, as nullable and as mutable as a column's is."""
    types = [
        infer_common_type(column).join_type(vt.Type(vt.NONE)) for column in zip(*rows, strict=True)
    ]
    for cell in vt.list_reachable_cells(vt.join_types(types)):
        cell.is_shared = False
    return types


def translate_for_rows(function, rows):
    return translate_function(function, infer_argument_types(rows))


def compile_translations(translations, *options):
    """Returns a C entry point for each translation, from one run of the compiler."""
    parts = []
    for index, translation in enumerate(translations):
        count = len(translation.function.blocks[0].parameters)
        arguments = ", ".join(["cx", *(f"arguments[{i}]" for i in range(count))])
        parts += f"#define iodc_udf udf_{index}", translation.c_text
        parts.append(_ENTRY_TEMPLATE.format(index=index, arguments=arguments))
    library = load_c_source("\n".join(parts), "-fno-builtin", *options)
    return [library[f"call_{index}"] for index in range(len(translations))]


def run_natively(translation, entry_point, row):
    """Returns the description of the result, or raises `Fallback`."""
    session = Session(*row, constants=translation.list_encoded_constants())
    return session.describe_value(session.call_function(entry_point, session.values))


def compare_rows(function, translation, entry_point, rows):
    """Asserts that each native result is the interpreter's. Returns the fallbacks by status."""
    fallbacks = Counter()
    for row in rows:
        try:
            actual = run_natively(translation, entry_point, row)
        except Fallback as fallback:
            fallbacks[str(fallback)] += 1
            actual = fallback
        try:
            expected = describe_object(function(*pickle.loads(pickle.dumps(row))))
        except Exception as error:
            expected = error
        if isinstance(actual, Fallback):
            is_wrong = str(actual) == "EXCEPTION" and not isinstance(expected, Exception)
            assert not is_wrong, f"only native code raises on {row!r}"
            if str(actual) == "PATTERN":
                translation.learn_patterns()
        else:
            assert actual == expected, f"on {row!r}: {actual!r} != {expected!r}"
    return fallbacks


def check_function(function, rows, allowed_fallbacks=("EXCEPTION",)):
    """Asserts that `function` matches CPython on `rows`, and falls back only as allowed."""
    rows = [row if type(row) is tuple else (row,) for row in rows]
    translation = translate_for_rows(function, rows)
    (entry_point,) = compile_translations([translation])
    fallbacks = compare_rows(function, translation, entry_point, rows)
    assert fallbacks.keys() <= set(allowed_fallbacks)
    return fallbacks
