"""Labels points by a vote among their k nearest examples.

input     id, features array<float>
examples  id, features array<float>, label int from 0 to 7; few enough for the driver to hold
output    id, label
"""

import common
import numpy as np

MAX_K, CLASS_COUNT = 32, 8  # as in knn.c
DIMENSIONS, EXAMPLE_COUNT = 16, 2048  # of generated input

parser = common.create_parser(__doc__)
parser.add_argument("--examples", required=True, metavar="PATH", help="the labelled points")
parser.add_argument("--k", type=common.parse_positive_int, default=5, help="how many examples vote")


def generate_input(args):
    def generate_points(rng, row_count):
        return {"features": common.to_list_array(rng.random((row_count, DIMENSIONS), np.float32))}

    def generate_examples(rng, row_count):
        features = rng.random((row_count, DIMENSIONS), np.float32)
        labels = features[:, :CLASS_COUNT].argmax(axis=1).astype(np.int32)
        return {"features": common.to_list_array(features), "label": labels}

    common.write_generated_input(args.input, args.generate, args.seed, generate_points)
    common.write_generated_input(args.examples, EXAMPLE_COUNT, args.seed, generate_examples)


def run_job(spark, args):
    # Ties in distance go to the earlier example, so the order must be deterministic.
    rows = sorted(spark.read.parquet(args.examples).select("id", "label", "features").collect())
    examples = common.to_matrix([row.features for row in rows], np.float32, "examples")
    labels = [row.label for row in rows]
    if not set(labels) <= set(range(CLASS_COUNT)):
        raise common.JobError(f"Each example's label must be from 0 to {CLASS_COUNT - 1}.")
    if args.k > min(MAX_K, len(rows)):
        raise common.JobError(f"--k may be at most {min(MAX_K, len(rows))}.")

    label_kernel = common.create_kernel(args, "knn", "knn_label").bind(
        examples=common.to_constant(args, examples), labels=labels, k=args.k
    )
    points = common.read_input(spark, args)
    label_kernel.map(points, "features", into="label", keep=["id"]).write.parquet(args.output)


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
