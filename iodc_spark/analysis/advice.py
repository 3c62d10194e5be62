"""Diagnostics for a kernel as text: the status of lanes, warnings, and the next step."""

from iodc_spark.analysis.attribution import compute_kernel_share
from iodc_spark.analysis.formatting import format_count
from iodc_spark.analysis.kernel_summary import KernelSummary
from iodc_spark.model.combination import LANES, get_lane_count
from iodc_spark.model.log_schema import PICKLED_SUFFIX, Event
from iodc_spark.tuning.state import is_compile_timeout

_MAX_WARNINGS = 5
# After this many trials without improvement, the search is reported as converged.
_CONVERGENCE_TRIAL_COUNT = 16


def describe_lanes(summary: KernelSummary) -> str:
    """Returns whether the production build uses lanes, and if not, why."""
    state = summary.tuning_state
    if summary.is_program:
        return "Not applicable to programs."
    if summary.udf and not state.space:
        return "Not applicable until the function is compiled."
    notes = summary.restore_names(state.lanes_notes)
    scalar_parts = f"\nThese parts run one lane at a time:\n{notes}" if notes else ""
    if LANES in summary.production:
        return f"In use: {summary.production[LANES]} records run at once.{scalar_parts}"
    if vectorized_regions := [
        f"{combination[LANES]} records at once in {summary.restore_names(name)}"
        for name, combination in summary.production.regions.items()
        if LANES in combination
    ]:
        return f"In use: {', '.join(vectorized_regions)}.{scalar_parts}"
    if state.no_lanes_reason:
        return f"Not applicable: {summary.restore_names(state.no_lanes_reason)}"
    if state.space and LANES not in state.space.parameters:
        if summary.udf:
            return "Not applicable to this function."
        return "Not applicable: lanes require C, and this kernel is C++."
    for trial in summary.timed_candidates:
        if LANES in trial.combination:
            return f"Applicable, but not promoted: at best {trial.speedup:.2f}×.{scalar_parts}"
    if any(LANES in trial.combination for trial in summary.candidates.values()):
        return "Tried, but no build with lanes could be timed."
    return "Not tried yet."


def list_warnings(summary: KernelSummary) -> list[str]:
    """Returns a warning for each disabled compiler family, then the latest distinct warnings."""
    kinds = Event.WARNING, Event.WRONG_RESULT
    details = (event.detail for event in reversed(summary.events) if event.kind in kinds)
    return [
        f"{family} gave different results from the baseline, and is disabled for this"
        f" {summary.target_kind}"
        for family in summary.tuning_state.disabled_families
    ] + list(dict.fromkeys(map(summary.restore_names, details)))[:_MAX_WARNINGS]


def suggest_next_step(summary: KernelSummary) -> str:
    """Returns the action that is most likely to improve the speedup."""
    state = summary.tuning_state
    if summary.udf and (udf_advice := summary.udf.suggest_next_step(summary.is_discovered)):
        return udf_advice
    if state.baseline_only_reason:
        reason = summary.restore_names(state.baseline_only_reason)
        return f"Change the {summary.target_kind}. It runs only on the baseline, because {reason}."
    if state.is_pinned:
        return f"No trials run while it is pinned. To resume: iodc unpin {state.kernel_key[:8]}"
    advice = _advise_program(summary) if summary.is_program else _advise_kernel(summary)
    trials = summary.candidates.values()
    if timeout_count := sum(is_compile_timeout(trial.verdict, trial.detail) for trial in trials):
        advice += (
            f" {format_count(timeout_count, 'build')} did not compile in time: raise"
            " spark.iodc.compile_timeout to try again."
        )
    return advice


def _advise_kernel(summary: KernelSummary) -> str:
    state, kernel_share = summary.tuning_state, compute_kernel_share(summary)
    if summary.is_discovered:
        is_pickled = summary.udf and summary.udf.input_types.endswith(PICKLED_SUFFIX)
        if is_pickled and kernel_share is not None and kernel_share < 0.5:
            return (
                "Most of its task time is now Spark's pickling. Pass useArrow=True to `udf`, if"
                " Arrow's conversion of its results suits the job."
            )
        return "None: it runs natively, and is tuned further where the savings pay for that."
    if kernel_share is not None and kernel_share < 0.5:
        return (
            f"Reduce data transfer: the kernel is only {kernel_share:.0%} of task time. Read the"
            " input with iodc.scan_parquet, cache it with iodc.pack if the job iterates, and pass"
            " `keep` only the columns that you need."
        )
    if not state.trial_count:
        return (
            "The savings account has not yet paid for a trial. To start sooner, call the kernel's"
            " `expect` or `tune`, or raise spark.iodc.opening_percent."
        )
    if state.no_lanes_reason and get_lane_count(state.production) == 1:
        return "Rewrite the line that prevents vectorization; lanes often give the largest speedup."
    if state.trials_since_improvement >= _CONVERGENCE_TRIAL_COUNT:
        options = (
            " To widen the search, declare `tunables`, or a `tolerance` if inexact results are"
            " acceptable."
        )
        return (
            f"None: the last {state.trials_since_improvement} trials gave little improvement, so"
            f" trials are now infrequent.{'' if summary.udf else options}"
        )
    if not summary.speedup.is_gain:
        return _advise_without_gain(summary, "call the kernel's `tune`")
    return "Keep running it: the search continues in each run, paid for by the savings."


def _advise_program(summary: KernelSummary) -> str:
    state = summary.tuning_state
    if not state.trial_count:
        return (
            "The savings account has not yet paid for a trial. To start sooner, use `iodc tune`,"
            " or set `expected_runs` in the spec."
        )
    if state.trials_since_improvement >= _CONVERGENCE_TRIAL_COUNT:
        return f"None: the last {state.trials_since_improvement} trials gave little improvement."
    if not summary.speedup.is_gain:
        return _advise_without_gain(summary, "use `iodc tune`")
    return "Keep running it: the search continues between runs. `iodc build` writes the winner."


def _advise_without_gain(summary: KernelSummary, tune_instruction: str) -> str:
    state = summary.tuning_state
    return (
        "No build is clearly faster than the baseline after"
        f" {format_count(state.trial_count, 'trial')}. To search further, {tune_instruction}."
        f" To stop: `iodc pin {state.kernel_key[:8]} baseline`."
    )
