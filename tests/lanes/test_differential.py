"""About 100 seeded random kernels match the baseline in lanes. `test_corpora` runs more."""

import pytest

from tests.lanes import harness
from tests.lanes.corpora import GeneratedCorpus

CORPUS = GeneratedCorpus(refusable=False, batch_size=17)


@pytest.mark.parametrize("first_seed", range(0, 100, CORPUS.batch_size))
def test_generated_kernels_match_the_baseline_without_fallback(first_seed):
    seeds = range(first_seed, first_seed + CORPUS.batch_size)
    verdicts = harness.check_batch(CORPUS, seeds)
    # Groups that fell back to the scalar loop would match the baseline trivially.
    assert verdicts == [harness.ProgramVerdict(seed, harness.IN_LANES) for seed in seeds]
