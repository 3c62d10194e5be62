"""The command line of `scripts/benchmark kernels`."""

import click

from benchmarks.kernels import measure, report
from benchmarks.kernels.cases import CASES, REFERENCE_CASES, WIDER_CASES
from benchmarks.options import add_clock_option, add_list_option
from benchmarks.results import ResultFiles, add_results_option, create_results_directory

_STEPS = ("search", "time", "report")
_CASES_BY_NAME = {name: [case] for name, case in CASES.items()}
_CASES_BY_NAME |= {"reference": REFERENCE_CASES, "wider": WIDER_CASES}


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(_STEPS))
@add_list_option("--kernels", "kernel_names", list(_CASES_BY_NAME), CASES)
@add_list_option("--rivals", "variants", measure.VARIANTS, measure.VARIANTS)
@add_results_option("search results and timings")
@click.option("--again", is_flag=True, help="Repeat searches whose results are already saved.")
@click.option("--rounds", type=click.IntRange(1), help="Timings of each variant. By default 7.")
@add_clock_option
@click.option("--quick", is_flag=True, help="Smoke test with few trials, rows and rounds.")
def main(steps, kernel_names, variants, results_directory, again, rounds, clock, quick):
    """Searches on one data set, times on another, and reports. Name steps to run only those.

    Concurrent processes may share a results directory if they search different kernels or
    variants. The exit status is 1 if any output of iodc_spark differs from that of gcc -O3.
    """
    steps = steps or _STEPS
    cases = {case.name: case for name in kernel_names for case in _CASES_BY_NAME[name]}.values()
    results = ResultFiles(create_results_directory(results_directory))
    trial_counts = measure.QUICK_TRIAL_COUNTS if quick else measure.TRIAL_COUNTS
    for case in cases if "search" in steps else ():
        for variant, trial_count in trial_counts.items():
            saved = results.load_result(case, variant) or {}
            if variant in variants and (again or saved.get("trials", 0) < trial_count):
                search = measure.run_search(case, variant, trial_count, results)
                outcome = f"{search['speedup']:.2f}× on its sample, in {search['seconds']:.0f} s"
                click.echo(f"{case.name}, {variant}: {outcome}", err=True)
    round_count = rounds or (3 if quick else 7)
    for case in cases if "time" in steps else ():
        row_count = case.row_count // 8 if quick else case.row_count
        timed = measure.time_variants(case, variants, results, row_count, round_count, clock)
        speedups = ", ".join(f"{name} {timing['speedup']:.2f}×" for name, timing in timed.items())
        click.echo(f"{case.name}: {speedups}", err=True)
    timings = {
        case.name: saved for case in cases if (saved := results.load_result(case, "timings"))
    }
    if "report" in steps:
        if not timings:
            raise click.ClickException(f"{results.directory} has no timings. Run the `time` step.")
        click.echo(report.format_report(timings))
    mismatches = [
        f"{kernel_name} ({variant})"
        for kernel_name, saved in timings.items()
        for variant, timing in saved["rivals"].items()
        if timing["combination"] is not None and not timing["exact"]
    ]
    if mismatches and {"time", "report"} & set(steps):
        raise click.ClickException(f"the output differs from gcc -O3's: {', '.join(mismatches)}.")


if __name__ == "__main__":
    main(prog_name="scripts/benchmark kernels")
