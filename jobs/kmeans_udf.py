"""The kernels of `kmeans.py --language python`."""

import math

import iodc_spark as iodc


def find_nearest(x, centres):
    """Returns the index of the centre nearest to `x`."""
    best_index, best_distance = 0, math.inf
    for index, centre in enumerate(centres):
        distance = 0.0
        for a, b in zip(x, centre, strict=True):
            distance += (a - b) * (a - b)
        if distance < best_distance:
            best_index, best_distance = index, distance
    return best_index


@iodc.udf
def kmeans_step(x, centres, sums, counts):
    """Adds `x` to its nearest centre's sum, as one step of Lloyd's algorithm."""
    if x is None:
        return
    cluster = find_nearest(x, centres)
    for axis, value in enumerate(x):
        sums[cluster * len(x) + axis] += value
    counts[cluster] += 1


@iodc.udf("int")
def kmeans_cluster(x, centres):
    return None if x is None else find_nearest(x, centres)
