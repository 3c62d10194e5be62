"""The mix of batch jobs: one job of each class beside each service, so equal thirds.

Every job runs gzip on the batch core. Cores may interfere very little through the cache, so a
moderate or harmful job also runs a second gzip on the service's core. The scheduler's weight for
that process's nice level sets the interference: 10% at nice 10, and 50% at nice 0.
"""

from typing import NamedTuple


class JobClass(NamedTuple):
    """A job, and the range of unthrottled QoS that defines its class."""

    name: str
    service_core_nice: int | None
    min_qos: float
    max_qos: float


PROGRAM = "gzip"
TARGETS = 0.95, 0.98
HARMLESS = JobClass("harmless", None, 0.98, float("inf"))
MODERATE = JobClass("moderate", 10, 0.8, 0.95)
HARMFUL = JobClass("harmful", 0, 0, 0.8)
MIX = HARMLESS, MODERATE, HARMFUL
# Not in the mix: for each target, a job that just meets it, where static placement is at its best.
MARGINAL_JOBS = {
    0.95: JobClass("marginal", 14, 0.95, 0.98),
    0.98: JobClass("marginal", 19, 0.98, 0.99),
}
