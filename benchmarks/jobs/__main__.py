"""The command line of `scripts/benchmark jobs`."""

import json

import click

from benchmarks.jobs import measure, report
from benchmarks.jobs.applications import prepare_environment
from benchmarks.jobs.workloads import WORKLOADS
from benchmarks.results import add_results_option, create_results_directory

_JOB_MEASUREMENTS = {
    "tuning": measure.measure_tuning,
    "dataframe": measure.measure_dataframe,
    "numba": measure.measure_numba,
    "mllib": measure.measure_mllib,
}
_PARTS = (*_JOB_MEASUREMENTS, "overhead", "report")
_FULL_SIZES = {"scale": 1, "runs": 5, "fraction": 0.1, "long_jobs": 1, "short_jobs": 20}
_QUICK_SIZES = {"scale": 0.1, "runs": 2, "fraction": 0.3, "long_jobs": 1, "short_jobs": 3}
# Time in the kernel. Starting the workers adds about one second.
_LONG_SECONDS, _SHORT_SECONDS = 60, 4


def _parse_job_names(context, parameter, text):
    return [click.Choice(WORKLOADS).convert(name, parameter, context) for name in text.split(",")]


def _add_size_option(name, value_type, description):
    """Returns a decorator that adds an option whose default depends on `--quick`."""
    default = f"By default {_FULL_SIZES[name]}, or {_QUICK_SIZES[name]} with --quick."
    return click.option(
        f"--{name.replace('_', '-')}", type=value_type, help=f"{description} {default}"
    )


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--jobs", default=",".join(WORKLOADS), callback=_parse_job_names, show_default=True)
@add_results_option("results.jsonl and the stores")
@_add_size_option("scale", click.FloatRange(0, min_open=True), "Multiplies the size of every job.")
@_add_size_option("runs", click.IntRange(1), "Consecutive runs, each on a new data set.")
@_add_size_option(
    "fraction",
    click.FloatRange(0, 1, min_open=True),
    "Fraction of the records that `dataframe`, `numba` and `mllib` time.",
)
@_add_size_option(
    "long_jobs", click.IntRange(0), "One-minute jobs in `overhead`, also run untuned."
)
@_add_size_option("short_jobs", click.IntRange(0), "Five-second jobs in `overhead`.")
@click.option("--all-off", is_flag=True, help="Repeat every tuned run with tuning off.")
@click.option("--quick", is_flag=True, help="Smoke test with a few small runs.")
def main(parts, jobs, results_directory, all_off, quick, **size_overrides):
    """Times whole jobs on local[2]. Name parts to run only those.

    Each result is appended to results.jsonl when it is measured, and the report covers the whole
    file, so parts can be run separately. The exit status is 1 if tuning changed any output.
    """
    sizes = (_QUICK_SIZES if quick else _FULL_SIZES) | {
        option: value for option, value in size_overrides.items() if value is not None
    }
    scale, parts = sizes["scale"], parts or _PARTS
    results_directory = create_results_directory(results_directory)
    options = measure.MeasurementOptions(
        results_directory,
        all_off=all_off,
        long_seconds=_LONG_SECONDS * scale,
        short_seconds=_SHORT_SECONDS * min(scale, 1),
        run_count=sizes["runs"],
        sample_fraction=sizes["fraction"],
        long_job_count=sizes["long_jobs"],
        short_job_count=sizes["short_jobs"],
    )
    if "dataframe" in parts and "tuning" not in parts:
        for job in jobs:
            if not options.get_state_directory(WORKLOADS[job]).exists():
                raise click.UsageError(
                    f"{results_directory} has no winner for {job}. Run the `tuning` part first."
                )
    (results_path := results_directory / "results.jsonl").touch()
    prepare_environment()

    for result in _run_parts(parts, [WORKLOADS[job].scale_rows(scale) for job in jobs], options):
        with results_path.open("a") as stream:
            print(json.dumps(result), file=stream)
        name = " ".join(str(result[key]) for key in ("job", "variant", "run") if key in result)
        click.echo(f"{name}: {result['seconds']:.1f} s", err=True)

    if not (results := report.load_results(results_path)):
        raise click.ClickException(f"{results_path} has no results.")
    click.echo(report.format_report(results))
    if any(report.find_faults(results)):
        raise SystemExit(1)


def _run_parts(parts, workloads, options):
    """Yields a row of results.jsonl for each measurement."""
    for workload in workloads:
        for part in [part for name, part in _JOB_MEASUREMENTS.items() if name in parts]:
            for result in part(workload, options):
                yield {"job": workload.name, "records": workload.record_count, **result}
    if "overhead" in parts:
        yield from measure.measure_overhead(options)


if __name__ == "__main__":
    main()
