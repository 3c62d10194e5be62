"""When memoization turns on and off, on a fake clock."""

from collections import Counter

import numpy as np
import pytest

from iodc_spark.worker.memoization.policy import KeySample, MemoizationPolicy

LOOKUP_SECONDS, PROBE_FIXED_SECONDS, BATCH_ROWS = 3e-8, 1e-4, 10_000


def sample_keys(keys):
    frequencies = Counter(Counter(keys.tolist()).values())
    return KeySample(len(keys), frequencies[1], frequencies[2], 1, 8 * len(keys))


def simulate_job(generate_keys, record_seconds, batch_count=100):
    """Returns the job's speedup, and the policy at its end."""
    policy, rng, seen, total_seconds = MemoizationPolicy(), np.random.default_rng(0), set(), 0.0
    for batch_index in range(batch_count):
        keys = generate_keys(rng, batch_index)
        if size := policy.choose_probe_size(len(keys)):
            seconds = PROBE_FIXED_SECONDS + LOOKUP_SECONDS * min(size, len(keys))
            policy.record_probe(sample_keys(keys[:size]), seconds, len(keys))
            total_seconds += seconds
        while len(keys):
            is_lookup = policy.is_enabled and policy.record_seconds
            chunk, keys = np.split(
                keys, [policy.choose_chunk_size() if policy.is_enabled else None]
            )
            keys = keys if policy.is_enabled else keys[:0]
            seen = seen if is_lookup else set()
            new_keys = set(chunk.tolist()) - seen if is_lookup else chunk
            policy.record_calls(len(new_keys), len(new_keys) * record_seconds)
            total_seconds += len(new_keys) * record_seconds
            if is_lookup:
                seen |= new_keys
                overhead = LOOKUP_SECONDS * len(chunk)
                policy.record_lookups(len(chunk), len(chunk) - len(new_keys), overhead)
                total_seconds += overhead
    return batch_count * BATCH_ROWS * record_seconds / total_seconds, policy


def generate_distinct(_, batch_index):
    return np.arange(BATCH_ROWS) + batch_index * BATCH_ROWS


def generate_postcodes(rng, _):
    return rng.integers(-40_000, 0, BATCH_ROWS)


@pytest.mark.parametrize("record_seconds", [5e-8, 1e-6, 1e-4])
def test_distinct_rows_cost_under_half_a_percent(record_seconds):
    assert simulate_job(generate_distinct, record_seconds, 500)[0] > 0.995


def test_distinct_rows_of_a_function_of_ten_microseconds_are_only_probed():
    assert not simulate_job(generate_distinct, 1e-5)[1].is_enabled


def test_repeats_that_a_probe_barely_sees_are_found():
    assert simulate_job(generate_postcodes, 1e-6)[0] > 10


def test_a_function_that_is_cheaper_than_a_lookup_is_left_alone():
    speedup, policy = simulate_job(lambda rng, _: rng.integers(5, size=BATCH_ROWS), 1e-8, 500)
    assert speedup > 0.99 and not policy.is_enabled


def test_it_turns_off_when_hits_end_and_on_when_they_resume():
    def generate_keys(rng, batch_index):
        is_distinct = 5 <= batch_index < 250
        return (generate_distinct if is_distinct else generate_postcodes)(rng, batch_index)

    assert not simulate_job(generate_keys, 1e-6, 250)[1].is_enabled
    assert simulate_job(generate_keys, 1e-6, 900)[1].is_enabled


def test_a_first_batch_that_misleads_the_probe_costs_under_one_percent():
    def generate_keys(rng, batch_index):
        return generate_distinct(rng, batch_index) if batch_index else np.zeros(BATCH_ROWS)

    assert simulate_job(generate_keys, 1e-7, 300)[0] > 0.99
