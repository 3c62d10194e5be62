"""The kernel of `ann.py --language python`."""

import math

import iodc_spark as iodc


def compute_layer(values, weights, start, unit_count):
    """Returns the outputs of the sigmoid units whose rows of `weights` begin at index `start`."""
    outputs = []
    for unit in range(unit_count):
        row, total = start + unit * len(values), 0.0
        for index, value in enumerate(values):
            total += weights[row + index] * value
        outputs.append(1 / (1 + math.exp(min(-total, 700))))  # `exp` overflows above 709
    return outputs


@iodc.udf
def ann_step(x, target, weights, inputs, hidden, outputs, gradient, examples):
    """Adds one example's squared-error gradient, and counts the example.

    `weights` and `gradient` hold the hidden layer's rows, then the output layer's.
    """
    if x is None or target is None:
        return
    if len(x) != inputs or len(target) != outputs:
        raise ValueError("features or targets differs in length from the first row's")
    output_start = hidden * inputs
    activations = compute_layer(x, weights, 0, hidden)
    predictions = compute_layer(activations, weights, output_start, outputs)
    errors = [(y - t) * y * (1 - y) for y, t in zip(predictions, target, strict=True)]
    for unit, activation in enumerate(activations):
        hidden_error = 0.0
        for output, error in enumerate(errors):
            index = output_start + output * hidden + unit
            gradient[index] += error * activation
            hidden_error += weights[index] * error
        hidden_error *= activation * (1 - activation)
        for index, value in enumerate(x):
            gradient[unit * inputs + index] += hidden_error * value
    examples[0] += 1
