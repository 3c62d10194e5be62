"""Helpers for the tests of `iodc.udf`."""

from collections import Counter

import pyarrow as pa

from iodc_spark.worker.udf import compilation, native_function

# Calls of this are never compiled, so they show which rows the interpreter ran.
interpreted_values = []


class _Recorder:
    def __getattr__(self, name):
        return interpreted_values.append


recorder = _Recorder()


def run_rows(kernel, *columns):
    """Returns the results of `kernel` on `columns`, as Python values."""
    table = pa.table({f"c{index}": column for index, column in enumerate(columns)})
    results = kernel.run(table, *table.column_names)
    return results.to_pylist()


def get_summary(kernel):
    """Returns the summary of the kernel's latest run."""
    return kernel.results()[-1]


def count_fallbacks(kernel):
    """Returns the number of interpreted rows by reason, in the kernel's latest run."""
    counts = Counter()
    for fallback, count in get_summary(kernel).fallbacks:
        counts[str(fallback.reason)] += count
    return dict(counts)


def inject_mistranslation(monkeypatch, function):
    """Makes every translation one of `function`, as if the compiler had a bug."""

    def create_native_function(name, _, *arguments, **options):
        return native_function.create_native_function(name, function, *arguments, **options)

    monkeypatch.setattr(compilation, "create_native_function", create_native_function)


def patch_generated_c(monkeypatch, statement):
    """Makes each row of generated code run the C `statement` first."""
    translate_function = native_function.translate_function

    def translate_with_statement(*arguments):
        translation = translate_function(*arguments)
        head, name, tail = translation.c_text.rpartition(" iodc_udf(")
        translation.c_text = head + name + tail.replace("{", "{" + statement, 1)
        return translation

    monkeypatch.setattr(native_function, "translate_function", translate_with_statement)
