"""Measures how differently data sets respond to combinations, by principal component analysis."""

import numpy as np
from msgspec import Struct

from iodc_spark.model.kernel_spec import Array


class DatasetCoverage(Struct, frozen=True):
    """Part of the detail of a `data_sets` event."""

    points: list[tuple[float, float]]  # each data set, projected on the first two components
    explained: tuple[float, float]  # each component's fraction of the variance
    spread: float  # the typical relative deviation of a speedup from its combination's mean


def compute_coverage(matrix: Array) -> DatasetCoverage:
    """Returns the PCA of log speedups. `matrix` is as in `selection`.

    The features share a unit, so they are not standardized. That would magnify a combination whose
    speedups differ only by noise.
    """
    features = np.log(matrix).T
    features -= features.mean(axis=0)
    _, singular_values, components = np.linalg.svd(features, full_matrices=False)
    # A component's sign is arbitrary, so it is normalized to make the chart reproducible.
    signs = np.sign(components[np.arange(len(components)), np.abs(components).argmax(axis=1)])
    projections = np.pad(features @ components.T * signs, ((0, 0), (0, 1)))
    variances = np.pad(np.square(singular_values), (0, 1))
    first, second = variances[:2] / (variances.sum() or 1)
    cell_count = features.shape[0] * max(features.shape[1] - 1, 1)  # the baseline's are constant
    return DatasetCoverage(
        [(float(x), float(y)) for x, y in projections[:, :2]],
        (float(first), float(second)),
        float(np.expm1(np.sqrt(variances.sum() / cell_count))),
    )
