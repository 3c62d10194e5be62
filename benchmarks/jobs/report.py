"""Formats the saved results as Markdown."""

import json
from statistics import fmean, geometric_mean, stdev

from benchmarks.jobs.workloads import WORKLOADS
from benchmarks.tables import format_markdown_table

_WALL_TIME_NOTE = (
    "Wall time from the job's first line to its last, with the start of Python workers, every"
    " compile, all tuning, and writing the output and the log. Starting and warming the JVM,"
    " making the SparkContext and generating the data are not timed."
)
_MIN_SAMPLE_SECONDS = 0.3
_OVERHEAD_SERIES = {"long": "each from an empty store", "short": "consecutive, on one store"}


def load_results(path):
    """Returns the rows of results.jsonl by job, then by (variant, run).

    A row with a new record count replaces all earlier rows of its job. A row for run 1 replaces all
    earlier runs of its variant.
    """
    jobs = {}
    for row in map(json.loads, path.read_text().splitlines()):
        key = row["variant"], row.get("run", 1)
        jobs[row["job"]] = {
            old_key: old
            for old_key, old in jobs.get(row["job"], {}).items()
            if old["records"] == row["records"] and key != (old_key[0], 1)
        } | {key: row}
    return jobs


def find_faults(jobs):
    """Yields a message for each output mismatch, and for each wrong record count in the log."""
    for job, results in jobs.items():
        for (variant, run), row in results.items():
            untuned = results.get((variant.replace("tuned", "off"), run), row)
            has_same_input = untuned.get("share") == row.get("share")
            if has_same_input and untuned.get("digest") != row.get("digest"):
                yield f"{job}, {variant}, run {run}: the output differs from that with tuning off."
            if row.get("log") and row["log"]["records"] != row["records"]:
                actual, expected = row["log"]["records"], row["records"]
                yield f"{job}, run {run}: the log has {actual:,} records, not {expected:,}."


def format_report(jobs):
    """Returns the report for the result of `load_results`."""
    example_jobs = {job: results for job, results in jobs.items() if job in WORKLOADS}
    tuned = {
        job: runs for job, runs in example_jobs.items() if {("off", 1), ("tuned", 1)} <= set(runs)
    }
    sections = [
        _format_tuning(tuned),
        _format_estimates(tuned),
        _format_data_path(tuned),
        _format_numba(tuned),
        _format_mllib(tuned),
        _format_overhead({job: jobs[job] for job in _OVERHEAD_SERIES if job in jobs}),
    ]
    sections += [
        f"{job} has no `tuning` part to compare with." for job in example_jobs if job not in tuned
    ]
    sections += [
        f"Warning: the sample of {job} for {variant} was too short to scale. Raise --fraction."
        for job, results in example_jobs.items()
        for (variant, _), row in results.items()
        if row.get("share", 1) < 1 and row["timed"][-1] - row["timed"][-2] < _MIN_SAMPLE_SECONDS
    ]
    sections += [f"**Fault:** {fault}" for fault in find_faults(jobs)]
    return "\n\n".join(filter(None, sections))


class SpeedupCell(float):
    """A table cell that prints as a speedup, and counts toward its column's geometric mean."""

    def __str__(self):
        return f"{self:.2f}×"


def _compute_speedup(reference, result):
    return SpeedupCell(reference["seconds"] / result["seconds"])


def _format_section(title, note, rows, with_means=True):
    """Returns a titled table of `rows`, which are dicts by heading, or "" if there are none.

    If `with_means`, each column that has a speedup in every row gets a geometric mean.
    """
    if not rows:
        return ""
    headings = list(dict.fromkeys(name for row in sorted(rows, key=len)[::-1] for name in row))
    means = {
        name: f"**{SpeedupCell(geometric_mean(row[name] for row in rows))}**"
        for name in headings
        if all(isinstance(row.get(name), SpeedupCell) and row[name] > 0 for row in rows)
    }
    if with_means and means:
        rows = [*rows, {headings[0]: f"**Geometric mean of {len(rows)}**", **means}]
    lines = [[row.get(name, "") for name in headings] for row in rows]
    return f"### {title}\n\n{note}\n\n{format_markdown_table(headings, lines)}"


def _get_runs(results, variant):
    return [row for (name, _), row in sorted(results.items()) if name == variant]


def _get_untuned_run(results, row):
    """Returns the untuned run on `row`'s data set, or else on the first one, of the same size."""
    return results.get(("off", row["run"]), results["off", 1])


def _format_seconds(seconds):
    return f"{seconds:.1f} s"


def _compare_outputs(result, reference):
    if not reference or result.get("share") != reference.get("share"):
        return "not compared"
    return "same" if result["digest"] == reference["digest"] else "differs"


def _format_tuning(jobs):
    rows = []
    for job, results in jobs.items():
        runs, tuning_off = _get_runs(results, "tuned"), results["off", 1]
        compared = [run for run in runs if ("off", run["run"]) in results]
        same_count = sum(
            _compare_outputs(run, _get_untuned_run(results, run)) == "same" for run in compared
        )
        rows.append(
            {
                "Job": job,
                "Records": f"{tuning_off['records']:,}",
                "Tuning off": _format_seconds(tuning_off["seconds"]),
            }
            | {
                f"Run {run['run']}": _compute_speedup(_get_untuned_run(results, run), run)
                for run in runs
            }
            | {"Same output": f"{same_count} of {len(compared)} compared"}
            | {"Last run's main build": runs[-1]["log"]["build"]}
        )
    return _format_section("Speedup over tuning off, on the same data path", _WALL_TIME_NOTE, rows)


def _format_estimates(jobs):
    """Returns the section that compares the log's saved time with Spark's task times."""
    rows = []
    for job, results in jobs.items():
        runs = _get_runs(results, "tuned")
        for run in [runs[0], *runs[1:][-1:]]:
            log, tuning_off = run["log"], _get_untuned_run(results, run)
            net = log["saved_seconds"] - log["tuning_seconds"]
            measured = tuning_off["spark_task_seconds"] - run["spark_task_seconds"]
            rows.append(
                {
                    "Job": job,
                    "Run": run["run"],
                    "Trials": log["trials"],
                    "Task time": _format_seconds(log["task_seconds"]),
                    "In the kernel": _format_seconds(log["kernel_seconds"]),
                    "Saved": _format_seconds(log["saved_seconds"]),
                    "Tuning": _format_seconds(log["tuning_seconds"]),
                    "Net": _format_seconds(net),
                    "Measured": _format_seconds(measured),
                    "Error": f"{net / measured - 1:+.1%}" if measured else "",
                }
            )
    note = (
        "The log's figures, beside the measured difference: the task time that Spark counted with"
        " tuning off, minus that with it on."
    )
    return _format_section("The log's estimate of time saved", note, rows)


def _describe_sampling(results):
    shares = sorted({f"{row['share']:.0%}" for row in results if row})
    return (
        f"timed on {' or '.join(shares)} of the records, and scaled with fixed costs counted once"
    )


def _format_data_path(jobs):
    rows, sampled = [], []
    for job, results in jobs.items():
        tuning_off = results.get(("dataframe off", 1))
        tuning_on = results.get(("dataframe tuned", 1))
        if tuning_off and tuning_on:
            scan_off, scan_on = results["off", 1], _get_runs(results, "tuned")[-1]
            sampled += [tuning_off, tuning_on]
            rows.append(
                {
                    "Job": job,
                    "DataFrame, off": _format_seconds(tuning_off["seconds"]),
                    "Tuning alone": _compute_speedup(tuning_off, tuning_on),
                    "`scan_parquet` alone": _compute_speedup(tuning_off, scan_off),
                    "Both": _compute_speedup(tuning_off, scan_on),
                    "Tuned output": _compare_outputs(tuning_on, tuning_off),
                }
            )
    note = (
        f"Speedup over the baseline on a plain DataFrame, {_describe_sampling(sampled)}."
        " `Tuning alone` runs the stored winner on the same sample, with tuning frozen. `Both` is"
        " the last run above."
    )
    return _format_section("Speedup from tuning and from the data path", note, rows)


def _format_numba(jobs):
    """Returns the section that compares the first and last tuned runs with Numba."""
    rows, sampled = [], []
    for job, results in jobs.items():
        runs, cells = _get_runs(results, "tuned"), {}
        for variant, name in {"numba": "Numba", "numba fastmath": "`fastmath`"}.items():
            if result := results.get((variant, 1)):
                sampled.append(result)
                cells |= {
                    name: _format_seconds(result["seconds"]),
                    f"First run over {name}": _compute_speedup(result, runs[0]),
                    f"Last run over {name}": _compute_speedup(result, runs[-1]),
                    f"{name} output": _compare_outputs(result, results.get(("dataframe off", 1))),
                }
        if cells:
            rows.append({"Job": job} | cells)
    note = f"The same jobs and loops on a plain DataFrame, {_describe_sampling(sampled)}."
    return _format_section("Against Numba", note, rows)


def _format_mllib(jobs):
    """Returns the section that compares the first and last tuned runs with MLlib."""
    rows, sampled = [], []
    for job, results in jobs.items():
        if result := results.get(("mllib", 1)):
            sampled.append(result)
            runs, pass_count = _get_runs(results, "tuned"), WORKLOADS[job].pass_count
            all_passes = {"seconds": result["seconds"] * pass_count}
            iteration = results.get(("iteration", 1))
            rows.append(
                {
                    "Job": f"{job}, an iteration" if pass_count > 1 else job,
                    "MLlib": _format_seconds(result["seconds"]),
                    "First run over it": _compute_speedup(all_passes, runs[0]),
                    "Last run over it": _compute_speedup(all_passes, runs[-1]),
                    "Same method": _compute_speedup(result, iteration) if iteration else "",
                }
            )
    note = (
        f"KMeans with the block solver, and MinHashLSH, {_describe_sampling(sampled)}. MLlib's"
        " iteration excludes reading and caching, and its MinHash writes nothing. An iteration of"
        " iodc_spark is its whole job divided by the iteration count, except in the last column."
    )
    return _format_section("Against MLlib", note, rows, with_means=False)


def _format_change(tuning_on, tuning_off, time_key):
    """Returns the relative change in mean `time_key`, with its standard error if it is known."""
    tuning_on, tuning_off = ([row[time_key] for row in rows] for rows in (tuning_on, tuning_off))
    if not tuning_off:
        return ""
    change = f"{fmean(tuning_on) / fmean(tuning_off) - 1:+.1%}"
    if min(len(tuning_on), len(tuning_off)) < 2:
        return change
    error = sum(stdev(times) ** 2 / len(times) for times in (tuning_on, tuning_off)) ** 0.5
    return f"{change} ± {error / fmean(tuning_off):.1%}"


def _format_overhead(jobs):
    rows = []
    for job, results in jobs.items():
        tuning_on, tuning_off = _get_runs(results, "tuned"), _get_runs(results, "off")
        if not tuning_on:
            continue
        mean_time = _format_seconds(fmean(row["seconds"] for row in tuning_on))
        task_seconds, tuning_seconds, saved_seconds, trial_count = (
            sum(row["log"][name] for row in tuning_on)
            for name in ("task_seconds", "tuning_seconds", "saved_seconds", "trials")
        )
        rows.append(
            {
                "Jobs": f"{len(tuning_on)} of {mean_time}, {_OVERHEAD_SERIES[job]}",
                "Trials": trial_count,
                "Saved": f"{saved_seconds / task_seconds:.2%}",
                "Tuning": f"{tuning_seconds / task_seconds:.2%}",
                "Runs with tuning off": len(tuning_off),
                "Wall time": _format_change(tuning_on, tuning_off, "seconds"),
                "Spark's task time": _format_change(tuning_on, tuning_off, "spark_task_seconds"),
                "CPU time outside the JVM": _format_change(tuning_on, tuning_off, "cpu_seconds"),
            }
        )
    note = (
        "`Saved` and `Tuning` are shares of task time, from the log. The last three columns are the"
        " change from tuning off to on, in runs between those, with one standard error."
    )
    return _format_section("The cost of tuning a kernel with nothing to gain", note, rows)
