"""The kernel of `pfsp.py --language python`."""

import iodc_spark as iodc


def compute_makespan(sequence, times):
    completion_times = [0] * len(times[0])
    for job in sequence:
        end = 0
        for machine, time in enumerate(times[job]):
            end = max(end, completion_times[machine]) + time
            completion_times[machine] = end
    return completion_times[-1]


def build_neh_schedule(order, times):
    """Returns the schedule that NEH insertion builds from `order`."""
    schedule = []
    for job in order:
        candidates = (
            [*schedule[:slot], job, *schedule[slot:]] for slot in range(len(schedule) + 1)
        )
        schedule = min(candidates, key=lambda candidate: compute_makespan(candidate, times))
    return schedule


@iodc.udf("struct<result: int, child: array<int>>")
def pfsp_child(order_id, order, mates, cuts, times):
    """Crosses `order` with one of the mates, and returns the child's makespan and the child.

    The child starts with the mate's jobs, up to that mate's cut, and has the others in `order`.
    """
    if order_id is None or order is None:
        return None
    if sorted(order) != list(range(len(times))):
        raise ValueError("the order does not list each job once")
    mate = order_id % len(mates)
    head = mates[mate][: cuts[mate]]
    child = head + [job for job in order if job not in head]
    return compute_makespan(build_neh_schedule(child, times), times), child
