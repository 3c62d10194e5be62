"""Clusters hot regions, to reuse the winners of similar ones."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
lazy from scipy.cluster import hierarchy  # slow to import, and few kernels need it

from iodc_spark.model.combination import Combination, remove_flags
from iodc_spark.model.messages import HotRegion
from iodc_spark.tuning.state import RegionState

MIN_HOT_SHARE = 0.05
_FEATURE_NOISE = 0.02  # the typical distance between two profiles of one region
# A small store's clusters are wide. Beyond this, the whole kernel's winner is the better prior.
_MAX_FEATURE_DISTANCE = 0.15


def assign_clusters(features: Sequence[Sequence[float]]) -> list[int]:
    """Returns a label for each point, by Ward's method. The elbow rule sets the cluster count."""
    if len(features) < 3:
        return [0] * len(features)
    tree = hierarchy.linkage(np.array(features), "ward")
    # The variance within clusters, for each count from one cluster to one for each point.
    variances = np.append(np.cumsum(tree[:, 2] ** 2)[::-1], 0)
    cluster_count = int(np.argmax(np.linspace(variances[0], 0, len(variances)) - variances)) + 1
    return [int(label) for label in hierarchy.fcluster(tree, cluster_count, "maxclust")]


def rank_cluster_winners(region: HotRegion, others: Sequence[RegionState]) -> list[Combination]:
    """Returns the winners of `others` in the cluster of `region`, by distance-weighted vote."""
    comparable = [
        other
        for other in others
        if other.state.trial_count
        and len(other.region.features) == len(region.features) > 0
        # Only stages can be vectorized, so they and translation units have different winners.
        and other.region.is_stage == region.is_stage
    ]
    points = [*(other.region.features for other in comparable), region.features]
    *labels, region_label = assign_clusters(points)
    neighbors = [
        (math.dist(other.region.features, region.features), other.state.production)
        for other, label in zip(comparable, labels, strict=True)
        if label == region_label
    ]
    votes: dict[Combination, float] = defaultdict(float)
    nearest_winners: dict[Combination, Combination] = {}
    for distance, winner in sorted(neighbors, key=lambda neighbor: neighbor[0]):
        if distance <= _MAX_FEATURE_DISTANCE:
            key = remove_flags(winner)
            votes[key] += 1 / (distance + _FEATURE_NOISE) ** 2
            nearest_winners.setdefault(key, Combination(winner))
    return [nearest_winners[key] for key in sorted(votes, key=lambda key: -votes[key])]
