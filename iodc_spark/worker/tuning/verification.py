"""Differential checks on synthetic records, which reach paths that a random sample misses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iodc_spark.model.layout import Specialization
from iodc_spark.toolchain.literals import read_literals
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.call_frame import get_state_bytes
from iodc_spark.worker.tuning.replay import NULL_ROW_DIGEST, KernelReplayer
from iodc_spark.worker.tuning.synthetic import (
    SyntheticRecords,
    decode_rows,
    make_plain_rows,
    mutate_rows,
)
from iodc_spark.worker.udf.function_batch import FunctionBatch

_SEED_ROW_COUNT = 64
# The baseline's time: what the records should take at least, and what the literals may take.
_MIN_SECONDS, _MAX_SECONDS = 0.004, 0.1
_MIN_ROW_COUNT, _USUAL_ROW_COUNT, _MAX_ROW_COUNT = 16, 1024, 8192
_MAX_BYTES = 32 << 20
# A mutated row may take this long; an edge value is often a loop's bound.
_ROW_TIMEOUT_FACTOR, _MIN_ROW_TIMEOUT_SECONDS = 20, 2e-4
_SANITIZER_SLOWDOWN = 30
_HEAP_FILL = 0x5A
_PLAIN_LENGTHS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 1024)
_PLAIN_ROW_TIMEOUT_SECONDS = 0.05


@dataclass(frozen=True)
class SyntheticCheck:
    """Compares a candidate with the baseline on mutations of a batch's rows."""

    replayer: KernelReplayer
    baseline: Path
    sanitized: Path  # unoptimized, with its assembly beside it
    record_seconds: float

    def find_difference(
        self,
        candidate: Path,
        batch: InputBatch,
        specialization: Specialization,
        rng: np.random.Generator,
    ) -> str | None:
        """Returns how the candidate differs on a record whose result C defines, if it does."""
        records = self._make_records(batch, specialization, rng)
        timeout = _MIN_ROW_TIMEOUT_SECONDS + _ROW_TIMEOUT_FACTOR * self.record_seconds
        digests = self.replayer.screen_rows(records, self.baseline, timeout).digests
        spec = self.replayer.spec
        if spec.source.is_python and spec.layout.is_reduction:  # it skips all rows after a fallback
            digests = {row: digest for row, digest in digests.items() if digest != NULL_ROW_DIGEST}
        records = records.take_rows(list(digests))
        if not self._compare_builds(candidate, records, timeout):
            return None
        # The sanitizer is slow, so it runs only now. It misses reads of uninitialized memory, but
        # those give other results without optimization and with another heap.
        sanitized_timeout = _SANITIZER_SLOWDOWN * timeout
        sanitized = self.replayer.screen_rows(
            records, self.sanitized, sanitized_timeout, _HEAP_FILL
        )
        expected = enumerate(digests.values())
        defined = [row for row, digest in expected if sanitized.digests.get(row) == digest]
        return self._compare_builds(candidate, records.take_rows(defined), timeout)

    def _make_records(
        self, batch: InputBatch, specialization: Specialization, rng: np.random.Generator
    ) -> SyntheticRecords | FunctionBatch:
        spec = self.replayer.spec
        row_bytes = sum(each.values.nbytes for each in batch.inputs.values()) // batch.row_count + 1
        max_count = min(_MAX_SECONDS / self.record_seconds, _MAX_BYTES / row_bytes, _MAX_ROW_COUNT)
        max_count = max(int(max_count), _MIN_ROW_COUNT)
        min_count = min(int(_MIN_SECONDS / self.record_seconds), _USUAL_ROW_COUNT, max_count)
        seeds = batch.sample_rows(min(_SEED_ROW_COUNT, max_count), rng)
        if isinstance(seeds, FunctionBatch):
            return seeds.mutate_rows(rng, min(max_count, _USUAL_ROW_COUNT))
        rows = decode_rows(spec.layout, seeds.inputs)
        literals, seed = read_literals(self.sanitized.parent), int(rng.integers(2**63))
        return mutate_rows(spec, rows, specialization, literals, range(min_count, max_count), seed)

    def _compare_builds(
        self, candidate: Path, records: SyntheticRecords | FunctionBatch, row_timeout: float
    ) -> str | None:
        if not records.row_count:
            return None
        spec = self.replayer.spec
        # With one state, an infinity or a NaN would hide the rows after it.
        state_bytes = get_state_bytes(spec)
        state_count = min(_MAX_BYTES // state_bytes, records.row_count) if state_bytes else 0
        libraries, timeout = [self.baseline, candidate], 10 + 20 * row_timeout * records.row_count
        replay = self.replayer.replay_builds(
            records, libraries, timeout, state_count=state_count or None
        )
        if replay.fault:
            return None if replay.faulting_index == 0 else f"it {replay.fault}"
        return find_result_difference(spec, *replay.results)


def is_repeatable(replayer: KernelReplayer, baseline: Path) -> bool:
    """Returns whether ordinary records are seen to give the same results twice, with no effect."""
    spec = replayer.spec
    lengths: Sequence[int] = [*_PLAIN_LENGTHS, *(each.length for each in spec.bound.values())]
    rows = make_plain_rows(spec.layout, [n for n in lengths if n <= _PLAIN_LENGTHS[-1]] * 4)
    records = SyntheticRecords(spec.layout, rows * 2)
    screening = replayer.screen_rows(records, baseline, _PLAIN_ROW_TIMEOUT_SECONDS)
    digests = screening.digests
    pairs = [
        (digests[row], digests[row + len(rows)]) for row in digests if row + len(rows) in digests
    ]
    return bool(pairs) and not screening.has_side_effect and all(a == b for a, b in pairs)
