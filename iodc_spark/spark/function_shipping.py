"""Sends a Python UDF to tasks, such that a worker can keep its translation from task to task.

Spark gives each task a new copy of a function, and a translation belongs to one copy. So a worker
reuses the copy that it has translated, for as long as that is indistinguishable from a new one.
"""

import hashlib
import io
import pickle
from dataclasses import dataclass, replace
from typing import Any

from cachetools import TTLCache
from pyspark import cloudpickle
from pyspark.accumulators import Accumulator
from pyspark.serializers import CloudPickleSerializer

from iodc_spark.worker.udf.spec import UdfSpec

# By `pickle_id` and `copy_index`.
_translated_specs: TTLCache[tuple[str, int], UdfSpec, float] = TTLCache(256, ttl=600)


@dataclass(frozen=True)
class ShippedSpec:
    """Holds a spec. It is pickled when Spark pickles the task's function, as a UDF would be."""

    spec: UdfSpec

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_spec, (CloudPickleSerializer().dumps(self.spec),)


def keep_for_reuse(spec: UdfSpec) -> None:
    """Offers a translated `spec` to the later tasks that receive the same bytes."""
    _translated_specs[spec.pickle_id, spec.copy_index] = spec


def find_translated_copy(spec: UdfSpec) -> UdfSpec:
    """Returns an earlier task's copy of `spec` if that is translated and equal, or else `spec`."""
    if earlier := _translated_specs.pop((spec.pickle_id, spec.copy_index), None):
        fingerprint = _compute_fingerprint(spec)
        if fingerprint and fingerprint == _compute_fingerprint(earlier):
            return earlier
    return spec


def _load_spec(data: bytes) -> ShippedSpec:
    pickle_id = hashlib.sha256(data).hexdigest()
    return ShippedSpec(find_translated_copy(replace(pickle.loads(data), pickle_id=pickle_id)))


class _FingerprintPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Accumulator):  # only the copy of the current task is reported
            raise pickle.PicklingError("an accumulator cannot be reused")
        if type(value).__name__ == "Broadcast":  # a worker has one object for each
            return int, (id(value),)
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def _compute_fingerprint(spec: UdfSpec) -> bytes | None:
    """Returns the current state of all that the function holds, or None if it is not reusable."""
    try:
        _FingerprintPickler(stream := io.BytesIO()).dump((spec.function, spec.bound))  # type: ignore[no-untyped-call]
    except Exception:
        return None
    return stream.getvalue()
