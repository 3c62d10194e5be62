"""Formats the saved timings as Markdown."""

from statistics import geometric_mean, median

from benchmarks.kernels.cases import CASES, REFERENCE_CASES, WIDER_CASES
from benchmarks.kernels.iodc_runner import EARLY_TRIAL_COUNT
from benchmarks.tables import format_markdown_table
from iodc_spark.model.combination import Combination

_TITLES = {
    "native": "`-march=native`",
    "random": "Random search",
    "opentuner": "OpenTuner",
    "numba": "Numba",
    "fastmath": "Numba `fastmath`",
    "early": f"iodc_spark, {EARLY_TRIAL_COUNT} trials",
    "tuned": "iodc_spark",
}
_GROUPS = {"reference": REFERENCE_CASES, "wider": WIDER_CASES, "all": CASES.values()}
_MIN_RECORD_SHARE = 0.95


def format_report(timings):
    """Returns the report. `timings` maps a kernel's name to what `time_variants` saved."""
    variants_by_kernel = {kernel: timing["rivals"] for kernel, timing in timings.items()}
    groups = {}
    for name, cases in _GROUPS.items():
        if kernels := [case.name for case in cases if case.name in timings]:
            groups[f"**Geometric mean, {name} ({len(kernels)})**"] = kernels
    sections = [_format_speedups(timings, variants_by_kernel, groups)]
    if all("tuned" in variants for variants in variants_by_kernel.values()):
        sections.append(_format_search_progress(variants_by_kernel, groups))
    sections += [
        f"Warning: on {kernel}, the winner of `{name}` ran only {timing['share']:.0%} of the"
        " records. It was demoted, or the kernel or compilers changed: search again."
        for kernel, variants in variants_by_kernel.items()
        for name, timing in variants.items()
        if timing["share"] < _MIN_RECORD_SHARE
    ]
    return "\n\n".join(sections)


def _summarize_speedups(variants_by_kernel, kernels, name, statistic=geometric_mean):
    """Returns `statistic` of variant `name`'s speedups, or None unless all `kernels` have one."""
    if all(name in variants_by_kernel[kernel] for kernel in kernels):
        return statistic([variants_by_kernel[kernel][name]["speedup"] for kernel in kernels])
    return None


def _format_ratio(value):
    return "" if value is None else f"{value:.2f}"


def _format_speedups(timings, variants_by_kernel, groups):
    """Returns the table of each variant's speedup over `gcc -O3`."""
    timed = {
        name: [variants[name] for variants in variants_by_kernel.values() if name in variants]
        for name in _TITLES
    }
    names = [name for name in _TITLES if timed[name]]

    def format_title(name):
        trial_counts = sorted({timing["trials"] or 0 for timing in timed[name]} - {0})
        if not trial_counts or name == "early":
            return _TITLES[name]
        return f"{_TITLES[name]}, {' or '.join(map(str, trial_counts))} trials"

    def format_cell(timing):
        if not timing:
            return ""
        footnote = " ≠" if not timing["exact"] else " †" if timing["reorders"] else ""
        return _format_ratio(timing["speedup"]) + footnote

    rows = []
    for kernel, variants in variants_by_kernel.items():
        microseconds = 1e6 * median(variants["gcc"]["seconds"]) / timings[kernel]["rows"]
        rows.append(
            [kernel, f"{microseconds:.3g} µs", *(format_cell(variants.get(name)) for name in names)]
        )
    for label, kernels in groups.items():
        rows.append(
            [
                label,
                "",
                *(
                    _format_ratio(_summarize_speedups(variants_by_kernel, kernels, name))
                    for name in names
                ),
            ]
        )
    for label, statistic in (("**Median**", median), ("**Minimum**", min)):
        rows.append(
            [
                label,
                "",
                *(
                    _format_ratio(
                        _summarize_speedups(variants_by_kernel, variants_by_kernel, name, statistic)
                    )
                    for name in names
                ),
            ]
        )
    exact_counts = (
        f"{sum(timing['exact'] for timing in timed[name])} of {len(timed[name])}" for name in names
    )
    rows.append(["**Bit-identical**", "", *exact_counts])
    table = format_markdown_table(
        ["Kernel", "`gcc -O3` per record", *map(format_title, names)], rows
    )
    return (
        f"Speedup over `gcc -O3`.\n\n{table}\n\n≠ The output's bits differ from the baseline's."
        " † They agree on this data, but the flags found let GCC change floating-point results,"
        " as `fastmath` lets Numba."
    )


def _format_search_progress(variants_by_kernel, groups):
    """Returns the table that compares the winner after `EARLY_TRIAL_COUNT` trials with the last."""

    def format_cells(kernels):
        early, final, opentuner = (
            _summarize_speedups(variants_by_kernel, kernels, name)
            for name in ("early", "tuned", "opentuner")
        )
        return [f"{early / final:.0%}", _format_ratio(opentuner and early / opentuner)]

    rows = [
        [kernel, *format_cells([kernel]), f"`{Combination(variants['tuned']['combination'])}`"]
        for kernel, variants in variants_by_kernel.items()
    ]
    rows += [[label, *format_cells(kernels), ""] for label, kernels in groups.items()]
    table = format_markdown_table(
        ["Kernel", "Share of final speedup", "Speedup over OpenTuner", "Final winner"], rows
    )
    return f"The search after {EARLY_TRIAL_COUNT} trials.\n\n{table}"
