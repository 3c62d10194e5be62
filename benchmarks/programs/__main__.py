"""The command line of `scripts/benchmark programs`."""

import json
import os
import shutil
import sys
from pathlib import Path

import click

from benchmarks.programs import measure, report, serving
from benchmarks.programs.cases import CASES
from benchmarks.results import add_results_option, create_results_directory

_STEPS = ("tune", "time", "serve", "launch", "report")


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(_STEPS))
@click.option("--program", "names", type=click.Choice(list(CASES)), multiple=True)
@add_results_option("sources, stores and timings")
@click.option("--trials", type=click.IntRange(1), default=12, show_default=True)
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    default=20,
    show_default=True,
    help="The running time for which each program is served.",
)
def main(steps, names, results_directory, trials, minutes):
    """Tunes each program, times it on other inputs, then tunes it online from an empty store.

    Name steps to run only those; `time` and `report` read the saved results. Concurrent processes
    may share a results directory if they work on different programs. The exit status is 1 if any
    output differs from that of gcc -O3.
    """
    steps, cases = steps or _STEPS, [CASES[name] for name in names or CASES]
    directory = create_results_directory(results_directory)

    def use_store(name, is_empty=False):
        if is_empty:
            shutil.rmtree(directory / name, ignore_errors=True)
        os.environ["IODC_STORE"] = str(directory / name / "store")
        os.environ["IODC_SCRATCH"] = str(directory / name / "scratch")

    def save_result(step, name, result):
        (directory / f"{step}-{name}.json").write_text(json.dumps(result))

    def load_results(step):
        paths = {name: directory / f"{step}-{name}.json" for name in CASES}
        return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}

    use_store("tuned")
    for case in cases if "tune" in steps else ():
        save_result("tune", case.name, result := measure.tune_program(case, directory, trials))
        click.echo(result["summary"], err=True)
    for case in cases if "time" in steps else ():
        result = measure.time_held_out_inputs(case, directory, load_results("tune")[case.name])
        save_result("time", case.name, result)
    for case in cases if "serve" in steps else ():
        use_store(f"served-{case.name}", is_empty=True)
        save_result("serve", case.name, serving.serve_program(case, directory, 60 * minutes))
    if "launch" in steps:
        use_store("launched", is_empty=True)
        command = [Path(sys.executable).with_name("iodc")]
        overheads = measure.measure_launch_overhead(cases[0], directory, command)
        save_result("launch", cases[0].name, overheads)
    if "report" not in steps:
        return
    if timed := load_results("time"):
        click.echo(f"\n{report.format_offline_results(load_results('tune'), timed)}")
    if served := load_results("serve"):
        click.echo(f"\n{report.report_online_results(served, directory / 'served.png')}")
    for overheads in load_results("launch").values():
        click.echo(f"\n{report.format_launch_overhead(overheads)}")
    if not all(outcome["identical"] for outcome in (*timed.values(), *served.values())):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
