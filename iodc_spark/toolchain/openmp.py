"""Analyzes OpenMP directives, and defines the thread count, affinity and schedule parameters."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from iodc_spark.errors import CompileError
from iodc_spark.model.combination import AFFINITY, SCHEDULE, THREADS
from iodc_spark.model.kernel_spec import CSource, OpenMPInfo

# libgomp keeps threads that run the library's code, so it must never be unloaded.
LINK_FLAGS = ("-lgomp", "-lpthread", "-Wl,-z,nodelete")
_SCHEDULES = ["static", "dynamic", "guided", "static-1", "dynamic-16"]
_PRAGMA = re.compile(rb'(pragma\s+|"\s*)omp\s')
_DIRECTIVE = re.compile(r"(?m)^\s*#pragma omp [^\n]*")
_ORDER_DEPENDENT_CONSTRUCT = re.compile(
    r"\b(atomic|critical|threadprivate|scan|declare reduction)\b"
)
_REDUCTION = re.compile(r"(reduction\s*\()[^:]*:")


def get_allowed_cpu_count() -> int:
    """Returns the number of CPUs in the affinity mask, limited by OMP_NUM_THREADS.

    Spark sets that variable to `spark.task.cpus` in each Python worker.
    """
    cpu_count, limit = len(os.sched_getaffinity(0)), os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count, max(int(limit), 1)) if limit.isdecimal() else cpu_count


def has_directives(source: CSource) -> bool:
    """Returns whether the text of any source file has an OpenMP pragma."""
    return any(map(_PRAGMA.search, source.files.values()))


def analyze_directives(
    source: CSource, run_gcc: Callable[[str, list[str]], str], work_directory: Path
) -> OpenMPInfo | None:
    """Returns the properties of the OpenMP directives, or None if they must be ignored.

    `run_gcc(unit, options)` returns GCC's output.
    """
    all_text = b"\n".join(source.files.values())
    # The functions of <iodc.h> work on the task's own thread only.
    if any(name.startswith("iodc_") for name in source.imports):
        return None
    order_matters, directives = bool(re.search(rb"\bomp_\w+\s*\(", all_text)), ""
    for unit in source.units:
        text = run_gcc(f"./{unit}", ["-fopenmp", "-E"])
        directives += "\n".join(_DIRECTIVE.findall(text))
        # The compiler accepts a `|` reduction only on integers, whose reductions are exact.
        or_reduction_text = _DIRECTIVE.sub(lambda match: _REDUCTION.sub(r"\1|:", match[0]), text)
        if or_reduction_text != text:
            probe = work_directory / f"reductions{Path(unit).suffix}"
            probe.write_text(or_reduction_text)
            try:
                run_gcc(str(probe), ["-fopenmp", "-fpreprocessed", "-fsyntax-only"])
            except CompileError:
                order_matters = True
    if "parallel" not in directives or re.search(rb"(set_|\b)num_threads\s*\(", all_text):
        return None  # an explicit thread count could exceed the task's CPUs
    return OpenMPInfo(
        order_matters or bool(_ORDER_DEPENDENT_CONSTRUCT.search(directives)),
        bool(re.search(r"schedule\s*\(\s*runtime", directives)),
    )


def get_search_parameters(source: CSource) -> dict[str, list[str]]:
    """Returns the values of each OpenMP search parameter, whose name has no compiler prefix here.

    The baseline has one thread, and ignores the directives.
    """
    properties, cpu_count = source.openmp, get_allowed_cpu_count()
    if not properties or (properties.order_matters and not source.tolerance) or cpu_count < 2:
        return {}
    counts = sorted({*(2**power for power in range(cpu_count.bit_length())), cpu_count})
    schedule = {SCHEDULE: _SCHEDULES} if properties.has_runtime_schedule else {}
    return {THREADS: list(map(str, counts)), AFFINITY: ["none", "close", "spread"], **schedule}


def get_thread_options(choices: Mapping[str, str]) -> list[str]:
    """Returns the options that pass one compiler's OpenMP `choices` to `native/threads.c`."""
    if THREADS not in choices:
        return []
    kind, _, chunk_size = choices.get(SCHEDULE, _SCHEDULES[0]).partition("-")
    return [
        "-fopenmp",
        f"-DIODC_THREADS={choices[THREADS]}",
        f"-DIODC_AFFINITY=IODC_{choices.get(AFFINITY, 'none')}",
        f"-DIODC_SCHEDULE=omp_sched_{kind}",
        f"-DIODC_CHUNK={chunk_size or 0}",
    ]
