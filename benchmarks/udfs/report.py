"""Formats the measurements as Markdown."""

from statistics import geometric_mean, median

from benchmarks.tables import format_markdown_table

_TIME_TITLES = {"pyspark": "PySpark", "baseline": "Baseline", "tuned": "Tuned", "numba": "Numba"}
# By title, the variant to compare with and the variant to compare.
_SPEEDUPS = {
    "Baseline over PySpark": ("pyspark", "baseline"),
    "Tuned over PySpark": ("pyspark", "tuned"),
    "Baseline over Numba": ("numba", "baseline"),
    "Tuned over Numba": ("numba", "tuned"),
}


def format_report(measurements):
    """Returns a table for each group of `measurements`."""
    groups = {}
    for measurement in measurements:
        groups.setdefault(measurement.group, []).append(measurement)
    return "\n\n".join(_format_group(name, members) for name, members in groups.items())


def _format_speedup(speedup):
    if speedup is None:
        return ""
    return f"{speedup:.{0 if speedup >= 100 else 1 if speedup >= 3 else 2}f}×"


def _get_speedups(measurements, reference, variant):
    """Returns the speedup of `variant` over `reference` for each UDF that has both, by name."""
    return {
        each.name: each.row_nanoseconds[reference] / each.row_nanoseconds[variant]
        for each in measurements
        if {reference, variant} <= each.row_nanoseconds.keys()
    }


def _format_group(group, measurements):
    variants = [
        name for name in _TIME_TITLES if any(name in each.row_nanoseconds for each in measurements)
    ]
    speedups = {
        title: column
        for title, pair in _SPEEDUPS.items()
        if (column := _get_speedups(measurements, *pair))
    }

    def format_time(measurement, variant):
        if variant not in measurement.row_nanoseconds:
            return ""
        footnote = " ≠" if variant in measurement.mismatches else ""
        return f"{measurement.row_nanoseconds[variant]:,.0f}{footnote}"

    rows = [
        [
            f"`{each.name}`",
            *(format_time(each, variant) for variant in variants),
            *(_format_speedup(column.get(each.name)) for column in speedups.values()),
            f"{each.native_share:.1%}",
            f"{each.compile_seconds:.2f}",
        ]
        for each in measurements
    ]
    for label, statistic in (("**Geometric mean**", geometric_mean), ("**Minimum**", min)):
        cells = [_format_speedup(statistic(column.values())) for column in speedups.values()]
        rows.append([label, *[""] * len(variants), *cells, "", ""])
    time_titles = [f"{_TIME_TITLES[name]}, ns" for name in variants]
    table = format_markdown_table(
        ["UDF", *time_titles, *speedups, "Native rows", "Compile, s"], rows
    )
    compile_seconds = [each.compile_seconds for each in measurements]
    equal_count = sum(not each.mismatches for each in measurements)
    return (
        f"Group `{group}`: time per row, Arrow in to Arrow out.\n\n{table}\n\n"
        f"{equal_count} of {len(measurements)} have PySpark's output in every variant."
        f" Compile time: median {median(compile_seconds):.2f} s,"
        f" maximum {max(compile_seconds):.2f} s."
    )
