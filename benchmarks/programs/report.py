"""Formats the results as Markdown, and plots the cumulative speedups."""

from statistics import geometric_mean, harmonic_mean

import numpy as np
from matplotlib.figure import Figure

from benchmarks.programs.cases import CASES
from benchmarks.tables import format_markdown_table
from iodc_spark.analysis.formatting import format_combination


def format_offline_results(tuned, held_out):
    """Returns the table of each winner's speedup on the held-out inputs."""
    rows = [
        [
            name,
            CASES[name].category,
            f"{harmonic_mean(result['speedups']):.2f}×",
            f"{min(result['speedups']):.2f}×",
            f"{harmonic_mean(result['fractions']):.1%}",
            "yes" if result["identical"] else "NO",
            f"{tuned[name]['seconds']:.0f} s",
            f"`{format_combination(tuned[name]['production'])}`",
        ]
        for name, result in held_out.items()
    ]
    means = np.array([harmonic_mean(result["speedups"]) for result in held_out.values()])
    fraction = np.mean([harmonic_mean(result["fractions"]) for result in held_out.values()])
    headings = "Program", "Kind", "Speedup", "Minimum", "Of each input's best", "Same output"
    return (
        f"{format_markdown_table([*headings, 'Tuning', 'Winner'], rows)}\n\nThe mean speedup is"
        f" {means.mean():.2f}× (geometric {geometric_mean(means):.2f}×, harmonic"
        f" {harmonic_mean(means):.2f}×), at {fraction:.1%} of each input's best."
    )


def estimate_reference_seconds(rows):
    """Returns the time that `gcc -O3` would take on each row, and the standard error of their sum.

    Rows are grouped by the builds that served them. Each group is scaled by the ratio on those of
    its rows on which `gcc -O3` also ran. A group with none is taken to have gained nothing.
    """
    seconds, variance = np.array([row["program"] for row in rows]), 0.0
    groups = np.array([row["builds"] for row in rows])
    for group in set(groups):
        pairs = [
            (row["reference"], row["program"])
            for row in rows
            if row["builds"] == group and "reference" in row
        ]
        if pairs:
            reference, program = np.array(pairs).T
            ratio, scale = reference.sum() / program.sum(), seconds[groups == group].sum()
            variance += np.square(scale * (reference - ratio * program) / program.sum()).sum()
            seconds[groups == group] *= ratio
    return seconds, np.sqrt(variance)


def report_online_results(results, plot_path):
    """Plots the cumulative speedups to `plot_path`, and returns a table of their last values."""
    table_rows, speedups, figure = [], [], Figure(figsize=(14, 6), layout="constrained")
    for plot_index, (name, result) in enumerate(results.items(), 1):
        rows = result["rows"]
        reference, error = estimate_reference_seconds(rows)
        run, tuner = (np.array([row[column] for row in rows]) for column in ("run", "tuner"))
        running_minutes, spent = np.cumsum(run) / 60, result["setup"] + np.cumsum(run + tuner)
        curve = (result["reference_build"] + np.cumsum(reference)) / spent
        speedups.append(curve[-1])
        # A curve within its error of 1 has not broken even.
        has_gain = curve[-1] - 2 * error / spent[-1] > 1
        loss_minutes = running_minutes[curve < 1].max(initial=0)
        first_trial_minutes = running_minutes[tuner >= next(iter(result["trial_seconds"]), np.inf)]
        table_rows.append(
            [
                name,
                f"{len(rows):,}",
                f"{first_trial_minutes[0]:.1f} min" if first_trial_minutes.size else "none",
                len(result["trial_seconds"]),
                f"{tuner.sum() / run.sum():.2%}",
                f"{loss_minutes:.1f} min" if has_gain else "not reached",
                f"{curve[-1]:.3f}× ± {2 * error / spent[-1]:.3f}",
                "yes" if result["identical"] else "NO",
                f"`{format_combination(result['winner'])}`",
            ]
        )
        axes = figure.add_subplot(2, -(-len(results) // 2), plot_index, title=name)
        axes.axhline(1, color="lightgrey")
        axes.plot(running_minutes, curve)
        axes.set(xlabel="minutes of running time", ylabel="cumulative speedup", ylim=(0.95, None))
    figure.savefig(plot_path)
    headings = "Program", "Runs", "First trial", "Trials", "Tuner's time", "Break-even"
    table = format_markdown_table(
        [*headings, "Cumulative speedup", "Same output", "Last build"], table_rows
    )
    return (
        f"{table}\n\nThe mean is {np.mean(speedups):.3f}× (geometric"
        f" {geometric_mean(speedups):.3f}×). The plot is {plot_path}."
    )


def format_launch_overhead(overheads):
    """Returns the table of the time that each interface adds to a run."""
    rows = [
        [name, *(f"{1000 * seconds:.2f} ms" for seconds in np.quantile(values, [0.5, 0.95]))]
        for name, values in overheads.items()
    ]
    return format_markdown_table(["Added to a run", "Median", "95th percentile"], rows)
