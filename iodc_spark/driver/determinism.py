"""Decides whether Spark may treat a kernel as a function of its arguments."""

import subprocess

from cachetools import cached

from iodc_spark.errors import ResourceError
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.settings import Settings
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.toolchain.reproducibility import has_nondeterministic_calls, may_have_side_effects
from iodc_spark.worker.tuning.replay import KernelReplayer
from iodc_spark.worker.tuning.verification import is_repeatable


def is_deterministic(spec: KernelSpec, settings: Settings) -> bool:
    """Returns whether Spark may evaluate the kernel twice on a row, as it does to push a filter.

    Symbols do not tell a lookup table from a generator's state, or what a library does. Such a
    kernel is run in a replay, and counts as deterministic only if that shows it to be.
    """
    source = spec.source
    if has_nondeterministic_calls(source):
        return False
    if not source.has_statics and not may_have_side_effects(source):
        return True
    try:
        return _is_repeatable_in_replay(spec, settings)
    except ResourceError, subprocess.TimeoutExpired:
        return False


@cached({}, key=lambda spec, settings: spec.key)
def _is_repeatable_in_replay(spec: KernelSpec, settings: Settings) -> bool:
    host = get_current_host(settings)
    baseline = KernelBuilder(host, spec.source, spec.layout).build_library().path
    return is_repeatable(KernelReplayer(host, spec, settings.trial_memory), baseline)
