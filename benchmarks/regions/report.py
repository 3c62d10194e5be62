"""Formats the saved results as Markdown."""

from collections import Counter
from itertools import pairwise
from statistics import fmean, geometric_mean, median

from benchmarks.regions.measure import PREDICTED_BUILDS
from benchmarks.tables import format_markdown_table
from iodc_spark.analysis.formatting import format_combination
from iodc_spark.model.combination import BASELINE_ID, Combination

_GOAL_FRACTION = 0.95  # of a region's best speedup
_RESULT_NAMES = "single", "hybrid", "warm", "picks", "timings"


def format_report(cases, results):
    """Returns the tables of hybrid speedups, replay accuracy and warm starts."""
    saved = {
        case.name: {name: results.load_result(case, name) for name in _RESULT_NAMES}
        for case in cases
    }
    return "\n\n".join([_format_hybrids(saved), _format_replay(saved), _format_warm_start(saved)])


def _compute_median_ratio(numerators, denominators):
    """Returns the median of the ratios within each round, which cancels the host's drift."""
    return median(a / b for a, b in zip(numerators, denominators, strict=True))


def _format_hybrids(saved):
    """Returns the table that compares each kernel's hybrid with its best single combination."""
    rows, ratio_rows = [], []
    for kernel_name, results in saved.items():
        seconds = {name: build["whole"] for name, build in results["timings"]["builds"].items()}
        speedups = {
            name: _compute_median_ratio(seconds["baseline"], seconds[name]) for name in seconds
        }
        best_unsplit, best_single = (
            max((name for name in seconds if name.startswith(prefixes)), key=speedups.get)
            for prefixes in ("single", ("single", "uniform"))
        )
        ratios = [speedups[best_unsplit], speedups[best_single], speedups["hybrid"]]
        ratios += [
            _compute_median_ratio(seconds[name], seconds["hybrid"])
            for name in (best_unsplit, best_single)
        ]
        ratio_rows.append(ratios)
        regions = results["hybrid"]["regions"]
        shares = ", ".join(f"{name} {region['share']:.0%}" for name, region in regions.items())
        winner = format_combination(results["hybrid"]["combination"], brief=True)
        rows.append([kernel_name, shares, *(f"{ratio:.2f}×" for ratio in ratios), winner])
    means = (f"**{geometric_mean(column):.2f}×**" for column in zip(*ratio_rows, strict=True))
    rows.append(["**Geometric mean**", "", *means, ""])
    headings = ["Kernel", "Regions", "Best unsplit", "Best single", "Piecewise"]
    headings += ["Over best unsplit", "Over best single", "Piecewise winner"]
    return format_markdown_table(headings, rows)


def _format_replay(saved):
    """Returns the table that compares the codelet's predictions with whole runs."""
    rows, all_accuracies, single_replay_accuracies, cost_ratios = [], [], [], []
    for kernel_name, results in saved.items():
        builds = [results["timings"]["builds"][name] for name in PREDICTED_BUILDS]
        accuracies = [
            1 - abs(_compute_median_ratio(map(fmean, build["predicted"]), build["whole"]) - 1)
            for build in builds
        ]
        single_replay_accuracy = 1 - fmean(
            abs(prediction / run_seconds - 1)
            for build in builds
            for predictions, run_seconds in zip(build["predicted"], build["whole"], strict=True)
            for prediction in predictions
        )
        run_total, replay_total = (
            sum(sum(build[key]) for build in builds) for key in ("whole", "replay")
        )
        drifts = [abs(a / b - 1) for build in builds for a, b in pairwise(build["whole"])]
        run_time = f"{median(builds[0]['whole']):.1f} s ± {fmean(drifts or [0]):.0%}"
        cells = [f"{accuracy:.1%}" for accuracy in (*accuracies, single_replay_accuracy)]
        rows.append([kernel_name, run_time, *cells, f"{run_total / replay_total:.0f}×"])
        all_accuracies += accuracies
        single_replay_accuracies.append(single_replay_accuracy)
        cost_ratios.append(run_total / replay_total)
    means = [
        f"**{fmean(all_accuracies):.1%}** of all three",
        f"**{fmean(single_replay_accuracies):.1%}**",
        f"**{geometric_mean(cost_ratios):.0f}×**",
    ]
    rows.append(["**Mean**", "", "", "", *means])
    headings = ["Kernel", "Whole run", "Accuracy: baseline", "Unsplit", "Piecewise"]
    return format_markdown_table([*headings, "Single replay", "Run time / replay time"], rows)


def _format_warm_start(saved):
    """Returns the table of trials that each region needs from a cold and from a warm store.

    A region is omitted if its baseline already reaches the goal.
    """
    kernel_counts = Counter(name for results in saved.values() for name in results["picks"])
    rows, shared_counts, new_counts = [], [], []
    for kernel_name, results in saved.items():
        for region_name, speedups in results["picks"].items():
            goal = _GOAL_FRACTION * max(speedups.values())
            if speedups[BASELINE_ID] >= goal:
                continue
            regions = (results[name]["regions"].get(region_name, {}) for name in ("hybrid", "warm"))
            counts = [_count_trials(region.get("picks", []), speedups, goal) for region in regions]
            (new_counts if kernel_counts[region_name] == 1 else shared_counts).append(counts)
            rows.append([f"{kernel_name}: {region_name}", *counts])
    groups = {"in another kernel too": shared_counts, "new to the store": new_counts}
    for label, group in groups.items():
        totals = sum(cold for cold, _ in group), sum(warm for _, warm in group)
        rows.append([f"**{len(group)} {label}**", *totals])
    return format_markdown_table(["Region", "Trials, cold", "From its cluster's winners"], rows)


def _count_trials(candidates, speedups, goal):
    """Returns the 1-based index of the first candidate to reach `goal`, or their count plus 1."""
    for trial_count, candidate in enumerate(candidates, 1):
        if speedups.get(Combination(candidate).id, 0) >= goal:
            return trial_count
    return len(candidates) + 1
