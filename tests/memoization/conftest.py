"""Makes memoization independent of the clock."""

import pytest

from iodc_spark.worker.memoization import memoizer
from iodc_spark.worker.memoization.policy import MemoizationPolicy


class _EagerPolicy(MemoizationPolicy):
    """Memoizes every batch that passes its probe, in small chunks."""

    record_seconds = 1.0

    def choose_probe_size(self, pending_row_count):
        return 0 if self.is_enabled or self._next_probe_seconds > 1e9 else pending_row_count

    def choose_chunk_size(self):
        return 37

    def record_probe(self, *_):
        self.is_enabled = True

    def record_lookups(self, *_):
        pass


@pytest.fixture
def eager_policy(monkeypatch):
    monkeypatch.setattr(memoizer, "MemoizationPolicy", _EagerPolicy)
