"""Searches for co-schedules: partitions of jobs into groups that each share a host."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.optimize import LinearConstraint, milp

from iodc_spark.colocation.dmi import DmiTable, JobGroup, make_group

Schedule = tuple[JobGroup, ...]

MAX_JOB_COUNT = 64
# Exploration bonuses, added to the DMI of a group that has run never, or once.
_UNMEASURED_BONUS, _MEASURED_BONUS = 0.2, 0.02
_SOLVER_TIMEOUT_SECONDS = 10


def compute_total_dmi(table: DmiTable, schedule: Schedule) -> float:
    """Returns the sum of the DMI of the schedule's groups."""
    return sum(map(table.get_dmi, schedule))


def find_best_schedule(table: DmiTable, jobs: Sequence[str], group_size: int) -> Schedule:
    """Returns the schedule of measured groups with the highest total DMI.

    If measured groups cannot cover `jobs`, it returns a local optimum of the estimated total.
    """
    if schedule := _solve_partition(table, jobs, group_size, sign=+1):
        return schedule
    group_count = math.ceil(len(jobs) / group_size)
    schedule = tuple(sorted(make_group(jobs[i::group_count]) for i in range(group_count)))
    get_dmi = cache(table.get_dmi)
    while improved := _apply_best_swap(schedule, get_dmi):
        schedule = improved
    return schedule


def find_worst_schedule(table: DmiTable, jobs: Sequence[str], group_size: int) -> Schedule | None:
    """Returns the schedule of measured groups with the lowest total DMI, if there is one."""
    return _solve_partition(table, jobs, group_size, sign=-1)


def explore_schedule(table: DmiTable, schedule: Schedule) -> Schedule:
    """Returns `schedule`, with two jobs swapped if that raises an upper bound on its total DMI."""

    @cache
    def get_upper_bound(group: JobGroup) -> float:
        if len(group) == 1:
            return 1.0
        entry = table.entries.get(group)
        bonus = _MEASURED_BONUS / math.sqrt(entry.run_count) if entry else _UNMEASURED_BONUS
        return table.get_dmi(group) + bonus

    return _apply_best_swap(schedule, get_upper_bound) or schedule


def _apply_best_swap(schedule: Schedule, get_value: Callable[[JobGroup], float]) -> Schedule | None:
    """Returns `schedule` after the swap of two jobs that gains most, or None if none gains."""
    swaps = []
    for old_groups in itertools.combinations(schedule, 2):
        old_value = sum(map(get_value, old_groups))
        for swapped_jobs in itertools.product(*old_groups):
            new_groups = [make_group(set(group) ^ set(swapped_jobs)) for group in old_groups]
            if (gain := sum(map(get_value, new_groups)) - old_value) > 1e-9:
                swaps.append((gain, old_groups, new_groups))
    if not swaps:
        return None
    _, old_groups, new_groups = max(swaps)
    return tuple(sorted({*schedule, *new_groups} - set(old_groups)))


def _solve_partition(
    table: DmiTable, jobs: Sequence[str], group_size: int, sign: int
) -> Schedule | None:
    """Maximizes `sign` × total DMI by set partitioning over the measured groups.

    The schedule has the fewest possible groups, and their sizes differ by at most 1.
    """
    group_count = math.ceil(len(jobs) / group_size)
    sizes = len(jobs) // group_count, math.ceil(len(jobs) / group_count)
    measured_groups = [*table.entries, *((job,) for job in jobs)]
    groups = [group for group in measured_groups if len(group) in sizes and set(group) <= set(jobs)]
    if not groups:
        return None
    membership = np.array([[job in group for group in groups] for job in jobs], float)
    result = milp(
        [-sign * table.get_dmi(group) for group in groups],
        integrality=np.ones(len(groups)),
        constraints=[
            LinearConstraint(membership, 1, 1),
            LinearConstraint(np.ones(len(groups)), group_count, group_count),
        ],
        options={"time_limit": _SOLVER_TIMEOUT_SECONDS, "mip_rel_gap": 0},
    )
    return None if result.x is None else tuple(sorted(itertools.compress(groups, result.x > 0.5)))
