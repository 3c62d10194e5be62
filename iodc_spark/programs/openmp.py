"""OpenMP's choices for a program. They are set in its environment, so they need no build."""

import os
from collections.abc import Mapping

from iodc_spark.model.combination import AFFINITY, SCHEDULE, THREADS
from iodc_spark.model.kernel_spec import CSource, OpenMPInfo
from iodc_spark.toolchain import openmp

PARAMETERS = (THREADS, AFFINITY, SCHEDULE)


def get_parameters(directives: OpenMPInfo | None) -> dict[str, list[str]]:
    """Returns the search parameters. The baseline leaves all three to the OpenMP runtime."""
    parameters = openmp.get_search_parameters(
        CSource(
            {}, (), openmp=OpenMPInfo(False, bool(directives and directives.has_runtime_schedule))
        )
    )
    if not directives or not parameters:
        return {}
    if directives.order_matters:
        return {AFFINITY: parameters[AFFINITY]}
    schedule = {SCHEDULE: ["default", *parameters[SCHEDULE]]} if SCHEDULE in parameters else {}
    return {THREADS: ["all", *parameters[THREADS][:-1]], AFFINITY: parameters[AFFINITY], **schedule}


def make_environment(combination: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables that apply `combination`."""
    values = {name.partition(":")[2]: value for name, value in combination.items()}
    variables = {}
    if THREADS in values:
        variables["OMP_NUM_THREADS"] = values[THREADS]
    # A team smaller than its CPUs would be bound to the first of them, with every other run's.
    elif AFFINITY in values and openmp.get_allowed_cpu_count() == len(os.sched_getaffinity(0)):
        variables |= {"OMP_PROC_BIND": values[AFFINITY], "OMP_PLACES": "threads"}
    if SCHEDULE in values:
        variables["OMP_SCHEDULE"] = values[SCHEDULE].replace("-", ",")
    # The user's variables win, except OMP_NUM_THREADS, a limit that the search space respects.
    return {n: v for n, v in variables.items() if n == "OMP_NUM_THREADS" or n not in os.environ}
