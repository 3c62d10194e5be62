"""Attributes a kernel's measured speedup to parameters and regions, and its time to its parts."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from iodc_spark.analysis.kernel_summary import KernelSummary
from iodc_spark.analysis.totals import Totals, select_production
from iodc_spark.model.combination import BASELINE, BASELINE_ID, Combination
from iodc_spark.model.log_schema import TrialRow
from iodc_spark.model.messages import Verdict

_MAX_COMPARED_CANDIDATES = 80
_RECENT_ROW_COUNT = 50


class Contribution(Struct, frozen=True):
    """The speed ratio of two timed builds, with each one's values where they differ."""

    choices: dict[str, str]
    gain: float
    reference_choices: dict[str, str] = field(name="over")


class RejectedCandidate(Struct, frozen=True):
    """A combination that is quarantined or has no timing."""

    combination_id: str
    combination: dict[str, str]
    verdict: str
    detail: str


class RegionSummary(Struct, frozen=True):
    """The result of tuning one hot region separately."""

    name: str
    share: float  # of the baseline's time
    winner: dict[str, str]
    speedup: float
    trial_count: int = field(name="trials")


class _BuildPair(NamedTuple):
    candidate: Combination
    reference: Combination
    differing_parameters: set[str]


def summarize_regions(summary: KernelSummary) -> list[RegionSummary]:
    """Returns a summary of each hot region. Code outside them is named "the rest"."""
    state = summary.tuning_state
    return [
        RegionSummary(
            "the rest" if region_state.region.name == state.kernel else region_state.region.name,
            region_state.region.share,
            region_state.state.production,
            region_state.state.speedup,
            region_state.state.trial_count,
        )
        for region_state in state.region_states or []
    ]


def compute_contributions(summary: KernelSummary) -> list[Contribution]:
    """Returns the gain from each of production's choices, largest first.

    Each comes from the pair of timed builds that differ in the fewest other parameters.
    """
    trials, space = summary.timed_candidates, summary.tuning_state.space
    speedups = {
        Combination(trial.combination): trial.speedup or 1.0
        for trial in trials[:_MAX_COMPARED_CANDIDATES]
    } | {BASELINE: 1.0}
    # Two builds in one trial ran on the same records, so their ratio is the better estimate.
    paired_gains = {
        (trial.combination_id, trial.incumbent_id): trial.gain for trial in trials if trial.gain
    }
    paired_gains |= {(second, first): 1 / gain for (first, second), gain in paired_gains.items()}
    parameter_values = space.parameters if space else {}

    def get_values(combination: Combination, parameters: set[str]) -> dict[str, str]:
        return {
            name: combination.get(name) or parameter_values.get(name, ["default"])[0]
            for name in sorted(parameters)
        }

    pairs = sorted(
        (
            _BuildPair(candidate, reference, _find_differing_parameters(candidate, reference))
            for candidate in speedups
            for reference in speedups
        ),
        key=lambda pair: (
            len(pair.differing_parameters),
            len(_find_differing_parameters(pair.candidate, summary.production)),
        ),
    )
    contributions = {}
    for name, value in summary.production.items():
        relevant_pairs = [
            pair
            for pair in pairs
            if name in pair.differing_parameters and pair.candidate.get(name) == value
        ]
        best_pairs = [pair for pair in relevant_pairs if name not in pair.reference][:1]
        if best_pairs and len(best_pairs[0].differing_parameters) > 1:
            # `value` was never isolated against the default, but may be against another value.
            isolating = [pair for pair in relevant_pairs if len(pair.differing_parameters) == 1]
            best_pairs += isolating[:1]
        for candidate, reference, parameters in best_pairs:
            contributions[candidate, reference] = Contribution(
                get_values(candidate, parameters),
                paired_gains.get((candidate.id, reference.id))
                or speedups[candidate] / speedups[reference],
                get_values(reference, parameters),
            )
    return sorted(contributions.values(), key=lambda contribution: -contribution.gain)


def format_gain_over_incumbent(trial: TrialRow) -> str:
    """Returns the gain over the production build of the time, or "" if that was the baseline.

    Promotion uses this ratio, so the candidate with the highest speedup may not be production.
    """
    if not trial.gain or trial.incumbent_id == BASELINE_ID:
        return ""
    return f"{trial.gain:.2f}× over {trial.incumbent_id[:6]}"


def list_rejections(summary: KernelSummary) -> list[RejectedCandidate]:
    """Returns the quarantined combinations, then those with no timing, duplicates last."""
    reasons = summary.tuning_state.quarantined
    combinations = {event.combination_id: event.combination for event in summary.events}
    quarantined = [
        RejectedCandidate(
            id_, combinations.get(id_, {}), "quarantined", summary.restore_names(reason)
        )
        for id_, reason in reasons.items()
    ]
    untimed = [
        RejectedCandidate(id_, trial.combination, trial.verdict, _describe_cause(summary, trial))
        for id_, trial in summary.candidates.items()
        if trial.verdict != Verdict.TIMED and id_ not in reasons
    ]
    return quarantined + sorted(
        untimed, key=lambda rejection: rejection.verdict == Verdict.DUPLICATE
    )


def sum_recent_runs(summary: KernelSummary) -> Totals:
    """Returns the totals of the latest runs, preferring those in Spark on the production build."""
    return Totals.from_runs(_select_recent_runs(summary))


def _select_recent_runs(summary: KernelSummary) -> pa.Table:
    runs = select_production(summary.runs).filter(pc.field("records") > 0)
    for predicate in (
        pc.field("app_id") != "",
        pc.field("combination_id") == summary.production.id,
    ):
        runs = filtered if len(filtered := runs.filter(predicate)) else runs
    return runs.slice(max(len(runs) - _RECENT_ROW_COUNT, 0))


def compute_kernel_share(summary: KernelSummary) -> float | None:
    """Returns the fraction of recent task time spent in the kernel, or None without task time."""
    totals = Totals.from_runs(runs := _select_recent_runs(summary))
    seconds: float = totals.kernel_seconds + (pc.sum(runs["interpreter_seconds"]).as_py() or 0.0)
    return min(seconds / totals.task_seconds, 1.0) if totals.task_seconds else None


def _find_differing_parameters(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    return {name for name, _ in first.items() ^ second.items()}


def _describe_cause(summary: KernelSummary, trial: TrialRow) -> str:
    if trial.verdict == Verdict.DUPLICATE:
        return f"the same machine code as {trial.detail}"
    return summary.restore_names(trial.detail)
