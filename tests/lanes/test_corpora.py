"""Thousands of programs give the baseline's output in lanes. Run with `-s` to see the counts.

LANES_TORTURE    a regular expression that selects torture tests by file name (all)
LANES_CSMITH     the number of Csmith programs (2,000)
LANES_KERNELS    the number of generated kernels (5,000)
LANES_LOOPS      the number of generated scans, and of each kind of recurrence (1,000)
LANES_FIRST      the first seed of all generated programs (1,000)
LANES_NARROW     the value of `lanes:narrow`, except for recurrences (off)
LANES_TARGETS    the instruction sets to choose from (native avx2 generic)
LANES_WORKERS    the number of worker processes (one for each CPU)
LANES_CACHE      the directory for Debian's packages (under the temporary directory)
LANES_VERBOSE    if set, each program's status is printed
"""

import os
import re

import pytest

from tests.lanes import harness
from tests.lanes.corpora import CsmithCorpus, GeneratedCorpus, TortureCorpus
from tests.lanes.recurrences import RecurrenceCorpus
from tests.lanes.scans import ScanCorpus

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]
WELL_DEFINED_STATUSES = {harness.IN_LANES, harness.PARTLY_SCALAR, harness.REFUSED}


def get_seeds(variable, default_count):
    first = int(os.environ.get("LANES_FIRST", "1000"))
    return range(first, first + int(os.environ.get(variable, default_count)))


def test_gcc_torture_tests():
    corpus, pattern = TortureCorpus.fetch_package(), os.environ.get("LANES_TORTURE", "")
    counts = harness.check_corpus(corpus, [k for k in corpus.list_keys() if re.search(pattern, k)])
    assert pattern or counts[harness.IN_LANES] > counts.total() / 4


def test_csmith_programs():
    counts = harness.check_corpus(CsmithCorpus.fetch_package(), get_seeds("LANES_CSMITH", 2000))
    assert counts[harness.IN_LANES] > counts.total() / 2
    assert counts.keys() <= WELL_DEFINED_STATUSES


def test_generated_kernels():
    counts = harness.check_corpus(GeneratedCorpus(), get_seeds("LANES_KERNELS", 5000))
    assert counts[harness.IN_LANES] > counts.total() * 0.8
    assert counts.keys() <= WELL_DEFINED_STATUSES


@pytest.mark.parametrize("may_overflow", [False, True])
def test_generated_recurrences(may_overflow):
    counts = harness.check_corpus(RecurrenceCorpus(may_overflow), get_seeds("LANES_LOOPS", 1000))
    assert counts.keys() <= {harness.IN_LANES, *[harness.PARTLY_SCALAR] * may_overflow}


def test_generated_scans():
    counts = harness.check_corpus(ScanCorpus(), get_seeds("LANES_LOOPS", 1000))
    assert counts.keys() == {harness.IN_LANES}
