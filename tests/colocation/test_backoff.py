"""Flux's back-off from probing, checked against a simulation's ground truth."""

import itertools
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.colocation.interference import InterferenceEstimator
from iodc_spark.colocation.rate_monitor import RateMonitor
from tests.colocation.simulation import SimulatedHost

TARGETS = st.sampled_from([0.95, 0.98])
SEEDS = st.integers(0, 99)


def create_host(**attributes):
    defaults = {"interference": 0, "noise": 0.01, "max_step_seconds": 0.1}
    return SimulatedHost(**defaults | attributes)


def list_probe_intervals(host, start):
    times = [time for time in host.pause_times if time > start]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


@settings(max_examples=10, derandomize=True)
@given(target_qos=TARGETS, fraction_of_allowed_loss=st.floats(0, 0.99), seed=SEEDS)
def test_work_that_meets_the_target_runs_98_percent_of_the_time(
    target_qos, fraction_of_allowed_loss, seed
):
    host = create_host(interference=fraction_of_allowed_loss * (1 - target_qos), seed=seed)
    total = host.run_flux(target_qos, 120)
    assert host.compute_ratio(5) >= 0.98
    assert total.ratio == pytest.approx(host.compute_ratio(), abs=0.001)
    assert total.qos == pytest.approx(host.compute_qos(), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("noise", "noise_seconds"), [(0.1, 3), (0.05, 0.03)])
def test_false_alarms_cost_less_than_two_percent(noise, noise_seconds, seed):
    host = create_host(noise=noise, noise_seconds=noise_seconds, seed=seed)
    host.run_flux(0.95, 200)
    assert host.compute_ratio(5) >= 0.98


def test_heavy_noise_rarely_throttles_harmless_work_and_does_not_hide_harmful_work():
    hosts = [create_host(noise=0.15, noise_seconds=0.3, seed=seed) for seed in range(10)]
    for host in hosts:
        host.schedule_change(120, interference=0.5)
        host.run_flux(0.98, 128)
        assert host.compute_qos(122) >= 0.97
    # At this noise level, about one run in ten has probes that agree on a false increase.
    assert sum(host.compute_ratio(30, 120) >= 0.98 for host in hosts) >= 8


@pytest.mark.parametrize("max_probe_interval", [8, 30])
def test_probe_interval_grows_to_its_limit(max_probe_interval):
    host = create_host(noise=0)
    host.run_flux(0.95, 120, max_probe_interval)
    intervals = list_probe_intervals(host, 2)
    assert intervals[0] < 7
    assert max(intervals) == pytest.approx(max_probe_interval, abs=1)


@settings(max_examples=10, derandomize=True)
@given(target_qos=TARGETS, time=st.floats(5, 50), interference=st.floats(0.2, 1), seed=SEEDS)
def test_qos_recovers_within_two_seconds(target_qos, time, interference, seed):
    host = create_host(seed=seed)
    host.schedule_change(time, interference=interference)
    total = host.run_flux(target_qos, time + 8)
    assert host.compute_qos(time + 2) >= target_qos - 0.01
    assert total.qos == pytest.approx(host.compute_qos(), abs=0.02)


def test_load_drop_costs_one_short_probe():
    host = create_host(noise=0)
    host.schedule_change(40, load=500)
    host.run_flux(0.95, 55)
    assert [time for time in host.pause_times if time > 40] == [pytest.approx(40.7, abs=0.3)]
    assert host.compute_ratio(40) > 0.99


def test_interference_behind_a_constant_rate_is_found_by_a_scheduled_probe():
    host = create_host()
    host.schedule_change(30, interference=0.5, load=2000)
    host.run_flux(0.95, 60, max_probe_interval=10)
    assert host.compute_qos(42) == pytest.approx(0.95, abs=0.01)


def test_slowly_increasing_interference_is_throttled_and_logged():
    host = create_host()
    for second in range(150):
        host.schedule_change(second, interference=second / 1000)
    total = host.run_flux(0.95, 150)
    assert host.compute_qos(50) == pytest.approx(0.95, abs=0.01)
    # The logged loss is the mean of earlier probes, which lags a steady increase.
    assert total.qos == pytest.approx(host.compute_qos(), abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_slow_warmup_does_not_hide_interference(seed):
    host = create_host(interference=0.15, warmup_seconds=0.5, seed=seed)
    host.run_flux(0.95, 100)
    assert 0.94 < host.compute_qos(40) < 0.97  # it may still be making up the loss


def test_backoff_resumes_when_work_turns_harmless():
    host = create_host(interference=0.5)
    host.schedule_change(10, interference=0)
    host.run_flux(0.95, 80)
    assert host.compute_ratio(25) >= 0.98


def test_idle_service_is_not_probed_until_it_makes_progress():
    host = create_host()
    host.schedule_change(10, load=0)
    host.schedule_change(60, load=1000, interference=0.5)
    total = host.run_flux(0.95, 70)
    assert host.compute_ratio(12, 60) == 1
    assert host.compute_qos(62) > 0.94
    assert total.measured_seconds == pytest.approx(20, abs=2)


def test_backoff_works_with_a_rarely_updated_counter():
    host = create_host(update_interval=0.1)
    host.schedule_change(80, interference=0.5)
    host.run_flux(0.95, 90)
    assert host.compute_ratio(10, 80) >= 0.98
    assert host.compute_qos(83) > 0.94


def test_one_large_outlier_is_not_a_change_but_two_are():
    estimator = InterferenceEstimator()
    for sample in [0.01, -0.01] * 5 + [0.5, 0.0, 0.01]:
        estimator.add_sample(sample, is_change_likely=True)
    assert estimator.sample_count == 13
    for sample in (0.5, 0.52):
        estimator.add_sample(sample, is_change_likely=True)
    assert estimator.mean == pytest.approx(0.51)


@pytest.mark.parametrize(
    ("samples", "expected_sample_count"),
    [([0.22, 0.18], 12), ([0.22, 0.18, 0.0], 13), ([0.22, 0.18, 0.2], 3), ([0.5, 0.1, 0.5], 3)],
)
def test_moderate_outliers_need_a_third_probe(samples, expected_sample_count):
    estimator = InterferenceEstimator()
    for sample in [0.02, -0.02] * 5 + samples:
        estimator.add_sample(sample, is_change_likely=True)
    assert estimator.sample_count == expected_sample_count


def test_two_slow_pauses_are_not_a_decrease():
    estimator = InterferenceEstimator()
    for sample in [0.22, 0.18] * 10 + [-0.05, -0.07, -0.29, -0.26]:
        estimator.add_sample(sample)
    assert estimator.sample_count == 24


def test_host_stalls_do_not_keep_harmless_work_throttled():
    hosts = [create_host(stalls_per_second=2, max_step_seconds=0.02, seed=i) for i in range(5)]
    for host in hosts:
        host.run_flux(0.98, 60)
    assert statistics.median(host.compute_ratio(20) for host in hosts) >= 0.98


def test_speed_change_on_one_side_of_a_probe_is_ignored():
    estimator = InterferenceEstimator()
    estimator.add_sample(0.01)
    assert estimator.combine_sides([0.4, 0.02]) == 0.02
    assert estimator.combine_sides([0.4, -0.02]) is None
    assert estimator.combine_sides([0.4, 0.42]) == pytest.approx(0.41)


def list_alarms(initial_rate, *rates):
    """Returns whether each of `rates` raises an alarm, which a probe then finds false."""
    monitor, alarms = RateMonitor(initial_rate), []
    for rate in rates:
        alarms.append(False)
        for _ in range(10):
            monitor.add_rate(rate, 0.25)
            if monitor.has_alarm:
                alarms[-1] = True
                monitor.accept_rate()
    return alarms


def test_false_alarm_raises_the_threshold():
    assert list_alarms(100, 80, 100, 80, 100, 30) == [True, False, False, False, True]


def test_record_low_is_an_alarm_at_any_threshold():
    assert list_alarms(100, 80, 64, 62) == [True, True, False]


def test_record_low_of_an_idle_service_expires():
    monitor = RateMonitor(0)
    for rate in [100] * 2400 + [50] * 2:
        monitor.add_rate(rate, 0.25)
    assert monitor.has_large_drop


def test_rise_to_an_accepted_rate_is_not_an_alarm():
    assert list_alarms(100, 200, 100, 200, 400) == [True, True, False, True]
