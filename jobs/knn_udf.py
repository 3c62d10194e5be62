"""The kernel of `knn.py --language python`."""

import heapq

import iodc_spark as iodc


@iodc.udf("int")
def knn_label(x, examples, labels, k):
    """Returns the majority label of the `k` examples nearest to `x`; in a tie, the lowest."""
    if x is None:
        return None
    distances = [
        sum((a - b) * (a - b) for a, b in zip(x, example, strict=True)) for example in examples
    ]
    nearest = heapq.nsmallest(k, range(len(examples)), key=lambda index: distances[index])
    votes = [labels[index] for index in nearest]
    return max(sorted(votes), key=votes.count)
