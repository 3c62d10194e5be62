"""Schedules a permutation flow shop by a small genetic search.

An individual is an order in which NEH insertion takes the jobs. Each generation crosses every
order of the input with one of the elite, and the best of the elite and the children survive.

input   id, order array<int>: each job's number once
times   id (the job's number, from 0), times array<int>: one for each machine
output  the last elite: makespan, order, and the schedule that NEH builds from it
"""

import common
import numpy as np

import iodc_spark as iodc

MAX_JOBS, MAX_MACHINES = 128, 64  # as in pfsp.c
JOB_COUNT, MACHINE_COUNT = 20, 10  # of a generated shop
ELITE_SIZE, MATE_COUNT = 16, 1024

parser = common.create_parser(__doc__)
parser.add_argument("--times", required=True, metavar="PATH", help="the shop's processing times")
parser.add_argument(
    "--generations", type=common.parse_positive_int, default=4, help="passes over the input"
)


def generate_input(args):
    def generate_orders(rng, row_count):
        ascending = np.tile(np.arange(JOB_COUNT, dtype=np.int32), (row_count, 1))
        return {"order": common.to_list_array(rng.permuted(ascending, axis=1))}

    def generate_times(rng, row_count):
        times = rng.integers(1, 100, (row_count, MACHINE_COUNT), np.int32)
        return {"times": common.to_list_array(times)}

    common.write_generated_input(args.input, args.generate, args.seed, generate_orders)
    common.write_generated_input(args.times, JOB_COUNT, args.seed, generate_times)


def read_times(spark, args):
    """Returns the validated processing times, with a row for each job and a column per machine."""
    rows = sorted(spark.read.parquet(args.times).select("id", "times").collect())
    times = common.to_matrix([row.times for row in rows], np.float64, "times")
    if [row.id for row in rows] != list(range(len(rows))):
        raise common.JobError("The ids of the times must number the jobs: 0, 1, 2 and so on.")
    if len(times) > MAX_JOBS or times.shape[1] > MAX_MACHINES:
        raise common.JobError(
            f"A shop may have {MAX_JOBS} jobs and {MAX_MACHINES} machines at most."
        )
    if (times < 0).any() or (times % 1).any() or times.sum() >= 2**31 - 1:
        raise common.JobError("The times must be whole, not negative, and less than 2³¹ in all.")
    return times.astype(np.int32)


def build_neh_schedule(order, times):
    """Returns the schedule that NEH insertion builds from `order`.

    The kernel returns only a makespan, so the driver builds the few schedules that it writes.
    """
    schedule = []
    for job in order:
        candidates = [
            [*schedule[:slot], job, *schedule[slot:]] for slot in range(len(schedule) + 1)
        ]
        completion_times = np.zeros((len(candidates), times.shape[1]), np.int64)
        for job_times in times[candidates].swapaxes(0, 1):  # the next job of every candidate
            cumulative_times = job_times.cumsum(axis=1)
            completion_times = cumulative_times + np.maximum.accumulate(
                completion_times - cumulative_times + job_times, axis=1
            )
        schedule = candidates[completion_times[:, -1].argmin()]
    return schedule


def run_job(spark, args):
    times, orders = read_times(spark, args), common.read_input(spark, args)
    job_count, machine_count = times.shape
    crossover_kernel = (
        common.create_kernel(
            args, "pfsp", "pfsp_child", machines=machine_count, child=iodc.Out(job_count)
        )
        .bind(times=common.to_constant(args, times))
        .expect(common.count_rows(orders, args) * args.generations)
    )
    rng = np.random.default_rng(args.seed)
    parents = [np.argsort(-times.sum(axis=1), kind="stable")]  # NEH's own order: longest first
    elite = []
    for generation in range(1, args.generations + 1):
        mates = rng.choice(parents, MATE_COUNT)
        crossover_points = rng.integers(job_count // 2 + 1, size=MATE_COUNT)
        kernel = crossover_kernel.bind(
            mates=common.to_constant(args, mates), cuts=common.to_constant(args, crossover_points)
        )
        children = kernel.map(orders, "id", "order", into="out", keep=[])
        children = children.select("out.result", "out.child").dropna()
        best = children.sort("result", "child").head(ELITE_SIZE)
        if not best:
            raise common.JobError("There are no orders.")
        best = [(makespan, tuple(child)) for makespan, child in best]
        elite = sorted({*elite, *best})[:ELITE_SIZE]
        makespans, parents = zip(*elite, strict=True)
        print(f"generation {generation}: the least makespan is {makespans[0]}")

    common.write_driver_result(
        spark,
        args.output,
        "makespan int, order array<int>, schedule array<int>",
        makespan=makespans,
        order=[list(order) for order in parents],
        schedule=[build_neh_schedule(order, times) for order in parents],
    )


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
