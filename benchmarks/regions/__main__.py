"""The command line of `scripts/benchmark regions`."""

import click

from benchmarks.regions import measure, report
from benchmarks.regions.cases import CASES
from benchmarks.results import ResultFiles, add_results_option, create_results_directory

_TRIAL_COUNTS = {"single": 30, "hybrid": 30, "warm": 18}
_STEPS = (*_TRIAL_COUNTS, "picks", "time", "report")


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(_STEPS))
@click.option("--kernel", "names", type=click.Choice(list(CASES)), multiple=True)
@add_results_option("search results and timings")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
def main(steps, names, results_directory, rounds):
    """Compares hybrids with single combinations, and replay with whole runs.

    Name steps to run only those. Two kernels fetch Debian's libstb-dev with `apt-get download`.
    """
    steps, cases = steps or _STEPS, [CASES[name] for name in names or CASES]
    results = ResultFiles(create_results_directory(results_directory))
    for search_name in [search_name for search_name in _TRIAL_COUNTS if search_name in steps]:
        for case in cases:
            other_cases = [other for other in CASES.values() if other is not case]
            result = measure.run_search(
                case, search_name, _TRIAL_COUNTS[search_name], results, other_cases
            )
            outcome = f"{result['speedup']:.2f}× on its sample"
            click.echo(f"{case.name}, {search_name}: {outcome}", err=True)
    for case in cases if "picks" in steps else ():
        measure.time_region_candidates(case, results)
    for case in cases if "time" in steps else ():
        measure.time_builds(case, results, rounds)
    if "report" in steps:
        click.echo(report.format_report(cases, results))


if __name__ == "__main__":
    main(prog_name="scripts/benchmark regions")
