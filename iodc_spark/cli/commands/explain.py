"""`iodc explain`: a kernel's production build, its candidates, and the next step."""

import textwrap
from collections.abc import Sequence
from typing import Any

from iodc_spark.analysis import advice, attribution
from iodc_spark.analysis.formatting import format_combination, format_count, format_timestamp
from iodc_spark.analysis.kernel_summary import KernelSummary, Speedup
from iodc_spark.analysis.log_view import LogView
from iodc_spark.analysis.udf_summary import UdfSummary
from iodc_spark.cli import output
from iodc_spark.cli.commands.status import format_savings
from iodc_spark.driver.overrides import format_target
from iodc_spark.model.settings import Settings
lazy from iodc_spark.analysis.build_reproduction import reproduce_build
lazy from iodc_spark.toolchain.host import get_current_host

_MAX_TABLE_ROWS = 8
_CANDIDATE_COLUMNS = (
    *("combination_id", "combination", "verdict", "speedup", "speedup_low", "speedup_high"),
    *("incumbent_id", "gain", "detail", "binary", "time"),
)


def select_latest_summary(view: LogView) -> KernelSummary:
    """Returns the most recently updated summary, and prints a hint if `view` has others."""
    if len(view.summaries) > 1:
        output.print_hint(
            f"This is the latest of {len(view.summaries)} matches. `iodc status` lists the others;"
            " select one by its key and --host."
        )
    return view.summaries[0]


def print_build(
    summary: KernelSummary, settings: Settings, include_commands: bool, include_code: bool
) -> None:
    """Prints the production build's compile commands, its generated code, or both."""
    reproduction = reproduce_build(summary, get_current_host(settings))
    for caveat in reproduction.caveats:
        output.print_hint(caveat)
    if include_commands:
        print(output.escape_controls(reproduction.format_script()))
    if include_code:
        print(output.escape_controls(reproduction.unit_path.read_text()), end="")


def print_explanation(summary: KernelSummary, format_: str) -> None:
    """Prints the analysis of `summary`. As `csv`, prints only the candidates."""
    if format_ == "csv":
        output.print_records(_list_candidate_records(summary), _CANDIDATE_COLUMNS, format_)
    elif format_ == "json":
        output.print_json(
            summary.to_record()
            | {
                "host": summary.tuning_state.host,
                "contributions": attribution.compute_contributions(summary),
                "pruning": summary.pruning,
                "data_sets": summary.selection,
                "regions": attribution.summarize_regions(summary),
                "candidates": _list_candidate_records(summary),
                "rejected": attribution.list_rejections(summary),
                "lanes": advice.describe_lanes(summary),
                "kernel_share": attribution.compute_kernel_share(summary),
                "warnings": advice.list_warnings(summary),
                "next_step": advice.suggest_next_step(summary),
            }
            | ({"python": summary.udf.to_record()} if summary.udf else {})
        )
    else:
        _print_overview(summary)
        if summary.udf:
            _print_fallbacks(summary.udf)
        _print_offline_results(summary)
        _print_regions(summary)
        _print_contributions(summary)
        _print_candidates(summary)
        if not summary.is_program:
            _print_section("Lanes", advice.describe_lanes(summary))
            _print_time_breakdown(summary)
        if warnings := advice.list_warnings(summary):
            _print_section("Warnings", "\n".join(warnings))
        _print_section("Next step", advice.suggest_next_step(summary))


def _list_candidate_records(summary: KernelSummary) -> list[dict[str, Any]]:
    return [
        {name: getattr(trial, name) for name in _CANDIDATE_COLUMNS}
        | {"detail": summary.restore_names(trial.detail)}
        for trial in sorted(summary.candidates.values(), key=lambda trial: -(trial.speedup or 0))
    ]


def _print_overview(summary: KernelSummary) -> None:
    state = summary.tuning_state
    since = (
        f" since {format_timestamp(state.decided_at)}"
        if state.production or state.is_pinned
        else ""
    )
    scope = "" if summary.is_program else " in the kernel"
    scope = " from tuning" if summary.udf else scope
    totals = summary.totals
    memoized = f"{totals.memoized_records / max(totals.records, 1):.0%} of records were repeats"
    output.print_line(format_target(state), "bold")
    output.print_table(
        [
            *([("Signature", summary.signature)] if summary.signature else []),
            *([("Location", summary.location)] if summary.location else []),
            *([("Input types", summary.udf.input_types)] if summary.udf else []),
            ("Host", state.host or "unknown"),
            ("Production", f"{format_combination(state.production)} ({summary.status}{since})"),
            (
                "Speedup",
                f"{summary.speedup}{scope}, after {format_count(state.trial_count, 'trial')}",
            ),
            (
                "All runs" if summary.is_program else "Task speedup",
                f"{summary.totals.net_speedup:.2f}× so far, including tuning",
            ),
            ("Savings", format_savings(summary.totals)),
            *([("Memoized", memoized)] if totals.memoized_records else []),
        ]
    )


def _print_fallbacks(udf: UdfSummary) -> None:
    _print_section("Native code", udf.overview)
    rows = [
        (
            f"{count.records:,}",
            count.fallback.description,
            "\n".join(filter(None, [count.fallback.location, count.source])),
        )
        for count in udf.fallbacks
    ]
    _print_table_section("Interpreted rows", ("Rows>", "Reason", "Line"), rows, _MAX_TABLE_ROWS)


def _print_offline_results(summary: KernelSummary) -> None:
    if pruning := summary.pruning:
        _print_section("The choices that matter")
        rows = [
            (entry.choice, f"{entry.gain:.2f}×" if entry.gain else "not timed")
            for entry in pruning.kept
        ]
        output.print_table(rows, ("Choice", "Gain>"))
        if pruning.dropped:
            output.print_line(
                f"Removed by pruning: {textwrap.shorten(', '.join(pruning.dropped), 300)}", "dim"
            )
    if summary.selection:
        _print_section("Across data sets", str(summary.selection))


def _print_regions(summary: KernelSummary) -> None:
    rows = [
        (
            region.name,
            f"{region.share:.0%}",
            format_combination(region.winner, brief=True),
            f"{region.speedup:.2f}×",
            region.trial_count,
        )
        for region in attribution.summarize_regions(summary)
    ]
    _print_table_section("Regions", ("Region", "Share>", "Winner", "Speedup>", "Trials>"), rows)


def _print_contributions(summary: KernelSummary) -> None:
    contributions = [] if summary.pruning else attribution.compute_contributions(summary)
    rows = [
        (
            format_combination(entry.choices),
            f"{entry.gain:.2f}×",
            format_combination(entry.reference_choices),
        )
        for entry in contributions
    ]
    _print_table_section("Gain by choice", ("Choice", "Gain>", "Relative to"), rows)
    if any(len(entry.choices) > 1 for entry in contributions):
        output.print_line("Choices that share a line have only been timed together.", "dim")


def _print_candidates(summary: KernelSummary) -> None:
    _print_table_section(
        "Candidates",
        ("Id", "Combination", "Speedup (95% CI)", "Gain over incumbent"),
        [
            (
                trial.combination_id,
                format_combination(trial.combination, brief=True),
                Speedup.from_trial(trial),
                attribution.format_gain_over_incumbent(trial),
            )
            for trial in summary.timed_candidates
        ],
        _MAX_TABLE_ROWS,
    )
    _print_table_section(
        "Rejected",
        ("Combination", "Verdict", "Reason"),
        [
            (
                format_combination(entry.combination, brief=True),
                entry.verdict,
                textwrap.shorten(entry.detail, 200),
            )
            for entry in attribution.list_rejections(summary)
        ],
        _MAX_TABLE_ROWS,
    )


def _print_time_breakdown(summary: KernelSummary) -> None:
    if (share := attribution.compute_kernel_share(summary)) is not None:
        recent = attribution.sum_recent_runs(summary)
        task_time = summary.totals.time_unit.format_seconds(recent.task_seconds)
        location = "the function" if summary.udf else "the kernel"
        _print_section(
            "Time breakdown",
            f"{share:.0%} in {location} and {1 - share:.0%} in data transfer, over the latest"
            f" {format_count(recent.records, 'record')} ({task_time} of task time).",
        )


def _print_section(title: str, text: str = "") -> None:
    output.print_line(f"\n{title}", "bold")
    if text:
        output.print_paragraph(text)


def _print_table_section(
    title: str,
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    max_row_count: int | None = None,
) -> None:
    """Prints a titled table of up to `max_row_count` rows, or nothing if `rows` is empty."""
    if rows:
        _print_section(title)
        output.print_table(rows[:max_row_count], headings)
    if max_row_count and (omitted_rows := rows[max_row_count:]):
        output.print_line(f"and {len(omitted_rows)} more, which --format json lists", "dim")
