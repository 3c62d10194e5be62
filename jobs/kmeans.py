"""Clusters points by Lloyd's algorithm, until the centres stop moving.

input   id, features array<float>
output  cluster, centre array<float>, points: how many were nearest to it in the last pass
"""

import common
import numpy as np

import iodc_spark as iodc

DIMENSIONS = 32  # of generated points
SAMPLE_ROWS_PER_CENTRE = 8
# The job may converge early, and passing too many records to `expect` would overspend on tuning.
EXPECTED_PASS_COUNT = 10

parser = common.create_parser(__doc__)
parser.add_argument(
    "--k", type=common.parse_positive_int, default=256, help="the number of clusters"
)
parser.add_argument(
    "--iterations",
    type=common.parse_positive_int,
    default=100,
    help="the maximum number of iterations",
)
parser.add_argument(
    "--tolerance", type=float, default=1e-2, help="stop when no centre moves further"
)
parser.add_argument("--assignments", metavar="PATH", help="also write each id's cluster here")


def generate_input(args):
    true_centres = np.random.default_rng(args.seed).random((args.k, DIMENSIONS), np.float32)

    def generate_points(rng, row_count):
        noise = rng.random((row_count, DIMENSIONS), np.float32) - 0.5
        points = true_centres[rng.integers(args.k, size=row_count)] + noise
        return {"features": common.to_list_array(points)}

    common.write_generated_input(args.input, args.generate, args.seed, generate_points)


def initialize_centres(spark, args):
    """Returns `args.k` centres, chosen by k-means++ from the input's first rows."""
    points = spark.read.parquet(args.input).select("features").dropna()
    head = points.head(SAMPLE_ROWS_PER_CENTRE * args.k)
    sample = common.to_matrix([row.features for row in head], np.float64, "points")
    rng = np.random.default_rng(args.seed)
    centres, squared_distances = [sample[0]], np.inf
    while len(centres) < args.k:
        squared_distances = np.minimum(squared_distances, ((sample - centres[-1]) ** 2).sum(axis=1))
        if not squared_distances.any():
            raise common.JobError(
                f"The first {len(sample)} rows hold only {len(centres)} distinct points. Lower --k."
            )
        centres.append(rng.choice(sample, p=squared_distances / squared_distances.sum()))
    return np.array(centres, np.float32)


def run_job(spark, args):
    common.check_path_is_new(args.assignments)
    points, centres = common.read_input(spark, args), initialize_centres(spark, args)
    step_kernel = (
        common.create_kernel(args, "kmeans", "kmeans_step", k=args.k)
        .bind(sums=iodc.State(centres.size), counts=common.create_counter(args, args.k))
        .expect(common.count_rows(points, args) * min(args.iterations, EXPECTED_PASS_COUNT))
    )
    for iteration in range(1, args.iterations + 1):
        kernel = step_kernel.bind(centres=common.to_constant(args, centres))
        [totals] = kernel.reduce(points, "features").collect()
        sums, counts = np.reshape(totals.sums, centres.shape), np.array(totals.counts)[:, None]
        if not np.isfinite(sums).all():
            raise common.JobError("The points hold a NaN or an infinity. Filter those rows out.")
        previous_centres = centres
        centres = np.where(counts > 0, sums / counts.clip(1), previous_centres).astype(np.float32)
        max_shift = np.linalg.norm(centres - previous_centres, axis=1).max()
        print(f"iteration {iteration}: a centre moved by at most {max_shift:.3g}")
        if max_shift <= args.tolerance:
            break
    else:
        print("The centres were still moving. Raise --iterations to go further.")

    common.write_driver_result(
        spark,
        args.output,
        "cluster int, centre array<float>, points long",
        cluster=range(args.k),
        centre=centres.tolist(),
        points=totals.counts,
    )
    if args.assignments:
        cluster_kernel = common.create_kernel(args, "kmeans", "kmeans_cluster", k=args.k)
        kernel = cluster_kernel.bind(centres=common.to_constant(args, centres))
        assignments = kernel.map(points, "features", into="cluster", keep=["id"])
        assignments.write.parquet(args.assignments)


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
