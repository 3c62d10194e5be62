"""Attributes a program's running time to its translation units."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from iodc_spark.model.combination import MAX_REGIONS
from iodc_spark.model.messages import HotRegion
from iodc_spark.programs.build_job import ProgramBuild, get_unit_name
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.programs.sandbox import ProgramSandbox
from iodc_spark.programs.state_directory import ProgramInput
from iodc_spark.tuning.hot_regions import MIN_HOT_SHARE
lazy from iodc_spark.programs.executable import Executable

TICKS_PER_SECOND = 10_000
_SAMPLE_COUNT = 1500
_HOT_COVERAGE = 0.96  # of the time in the program's own code


def count_unit_ticks(
    sandbox: ProgramSandbox,
    program: ProgramSource,
    build: ProgramBuild,
    program_input: ProgramInput,
    expected_seconds: float,
    cpu_limit: float,
) -> Counter[str]:
    """Profiles one run. Returns the ticks of each unit, and under "" those of all other code."""
    weight = max(round(TICKS_PER_SECOND * expected_seconds / _SAMPLE_COUNT), 1)
    *_, samples = sandbox.run_with_probe(
        build.path, program_input, cpu_limit, weight / TICKS_PER_SECOND
    )
    ticks = Counter[str]()
    for unit, count in Executable(Path(build.path)).count_ticks_by_unit(samples).items():
        ticks[get_unit_name(program, unit)] += weight * count
    return ticks


def select_hot_units(profiles: Iterable[Counter[str]], baseline: ProgramBuild) -> frozenset[str]:
    """Returns the units that cover each of `profiles`, or all units if none has a sample."""
    units = set()
    for ticks in profiles:
        own_count, covered_count = ticks.total() - ticks[""], 0
        for unit, count in ticks.most_common():
            if unit and covered_count < _HOT_COVERAGE * own_count:
                units.add(unit)
                covered_count += count
    # Units that test the instruction set may share a data layout that depends on it.
    if units.intersection(baseline.instruction_set_units):
        units.update(baseline.instruction_set_units)
    return frozenset(units or baseline.units)


def select_regions(
    ticks: Counter[str], baseline: ProgramBuild, program_name: str
) -> list[HotRegion]:
    """Returns the units to tune separately. The region named `program_name` is the rest."""
    shares = {unit: count / ticks.total() for unit, count in ticks.most_common() if unit}
    coupled_units = baseline.instruction_set_units if baseline.instruction_set_units[1:] else []
    hot_units = [
        unit
        for unit, share in shares.items()
        if share >= MIN_HOT_SHARE and unit not in coupled_units
    ][:MAX_REGIONS]
    rest_share = sum(share for unit, share in shares.items() if unit not in hot_units)
    regions = [HotRegion(unit, shares[unit]) for unit in hot_units]
    rest = HotRegion(program_name, rest_share)
    return [*regions, rest] if rest_share >= MIN_HOT_SHARE else regions
