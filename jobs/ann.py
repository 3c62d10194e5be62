"""Trains a three-layer sigmoid network by gradient descent with momentum, one step per epoch.

input   features array<float>, targets array<float> from 0 to 1
output  layer (hidden or output), unit, weights array<float>
"""

import common
import numpy as np

import iodc_spark as iodc

MAX_UNITS = 256  # as in ann.c
INPUT_COUNT, OUTPUT_COUNT = 64, 8  # of generated examples

parser = common.create_parser(__doc__)
parser.add_argument(
    "--hidden", type=common.parse_positive_int, default=64, help="units in the hidden layer"
)
parser.add_argument(
    "--epochs", type=common.parse_positive_int, default=10, help="passes over the input"
)
parser.add_argument("--rate", type=float, default=2.0, help="the learning rate")
parser.add_argument("--momentum", type=float, default=0.8, help="the momentum coefficient")


def generate_input(args):
    planes = np.random.default_rng(args.seed).standard_normal(
        (INPUT_COUNT, OUTPUT_COUNT), np.float32
    )

    def generate_examples(rng, row_count):
        features = 2 * rng.random((row_count, INPUT_COUNT), np.float32) - 1
        targets = (features @ planes > 0).astype(np.float32)
        return {
            "features": common.to_list_array(features),
            "targets": common.to_list_array(targets),
        }

    common.write_generated_input(args.input, args.generate, args.seed, generate_examples)


def initialize_weights(args, input_count, output_count):
    """Returns random weights in the kernel's layout: the hidden layer's rows, then the output's."""
    rng = np.random.default_rng(args.seed)
    hidden = rng.normal(0, input_count**-0.5, args.hidden * input_count)
    output = rng.normal(0, args.hidden**-0.5, output_count * args.hidden)
    return np.concatenate([hidden, output]).astype(np.float32)


def run_job(spark, args):
    first_row = spark.read.parquet(args.input).select("features", "targets").dropna().first()
    if not first_row or not all(first_row):
        raise common.JobError("There are no examples, or the first has an empty array.")
    input_count, output_count = map(len, first_row)
    if max(args.hidden, output_count) > MAX_UNITS:
        raise common.JobError(f"--hidden and the length of targets may be at most {MAX_UNITS}.")

    examples, weights = (
        common.read_input(spark, args),
        initialize_weights(args, input_count, output_count),
    )
    step_kernel = (
        common.create_kernel(args, "ann", "ann_step")
        .bind(inputs=input_count, hidden=args.hidden, outputs=output_count)
        .bind(gradient=iodc.State(weights.size), examples=common.create_counter(args))
        .expect(common.count_rows(examples, args) * args.epochs)
    )
    velocity = 0
    for epoch in range(1, args.epochs + 1):
        kernel = step_kernel.bind(weights=common.to_constant(args, weights))
        [totals] = kernel.reduce(examples, "features", "targets").collect()
        gradient = np.array(totals.gradient) / totals.examples
        if not np.isfinite(gradient).all():
            raise common.JobError("The examples hold a NaN or an infinity. Filter those rows out.")
        velocity = args.momentum * velocity - args.rate * gradient
        weights = (weights + velocity).astype(np.float32)
        print(f"epoch {epoch}: the gradient's length is {np.linalg.norm(gradient):.3g}")

    hidden, output = np.split(weights, [args.hidden * input_count])
    common.write_driver_result(
        spark,
        args.output,
        "layer string, unit int, weights array<float>",
        layer=["hidden"] * args.hidden + ["output"] * output_count,
        unit=[*range(args.hidden), *range(output_count)],
        weights=hidden.reshape(args.hidden, -1).tolist()
        + output.reshape(output_count, -1).tolist(),
    )


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
