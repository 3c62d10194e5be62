"""The flux control loop and the dynamic bubble, checked against a simulation's ground truth."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.colocation.controller import DutyCycleController
from iodc_spark.colocation.duty_cycle import DutyCycleRunner
from iodc_spark.colocation.dynamic_bubble import PressureSource, measure_sources
from iodc_spark.colocation.trace import Burst, ProgressTrace
from iodc_spark.errors import ColocationError
from tests.colocation.simulation import SimulatedHost

RATES = st.floats(1e-6, 1e9)


@settings(max_examples=12)
@given(
    target_qos=st.sampled_from([0.9, 0.95, 0.98]),
    interference=st.floats(0.15, 0.9),
    noise=st.floats(0, 0.1),
    load=st.floats(1e-3, 1e12),
    seed=st.integers(0, 99),
)
def test_qos_converges_to_within_one_point_of_target(target_qos, interference, noise, load, seed):
    host = SimulatedHost(interference=interference, noise=noise, load=load, seed=seed)
    total = host.run_flux(target_qos, 60)
    assert host.compute_qos(5) == pytest.approx(target_qos, abs=0.01)
    assert total.qos == pytest.approx(host.compute_qos(), abs=0.01)
    assert total.ratio == pytest.approx(host.compute_ratio(), abs=0.001)
    assert host.is_running


def test_work_without_interference_is_barely_throttled():
    host = SimulatedHost(interference=0, noise=0.02)
    host.run_flux(0.95, 40)
    assert host.compute_ratio(10) > 0.98


@pytest.mark.parametrize("warmup_seconds", [0.1, 0.5])
def test_slow_warmup_does_not_bias_qos(warmup_seconds):
    host = SimulatedHost(warmup_seconds=warmup_seconds, noise=0.02)
    host.run_flux(0.95, 100)
    assert host.compute_qos(40) == pytest.approx(0.95, abs=0.01)
    assert host.runner.warmup.seconds >= warmup_seconds


@pytest.mark.parametrize("update_interval", [0.1, 1])
def test_target_is_met_with_a_rarely_updated_counter(update_interval):
    host = SimulatedHost(update_interval=update_interval)
    host.run_flux(0.95, 150)
    assert host.compute_qos(40) == pytest.approx(0.95, abs=0.01)


def test_unrelated_stalls_are_not_attributed_to_batch_work():
    host = SimulatedHost(interference=0.2, noise=0.05, stalls_per_second=1)
    host.run_flux(0.95, 150)
    assert host.compute_qos(5) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("change_time", [20, 20.4, 20.8, 21.2])
@pytest.mark.parametrize("load", [300, 1000, 3000])
def test_qos_recovers_within_two_seconds_of_a_load_change(change_time, load):
    host = SimulatedHost(interference=0.02, noise=0.02)
    host.schedule_change(change_time, interference=0.6, load=load)
    host.run_flux(0.95, 30)
    assert host.compute_ratio(15, 20) > 0.85
    assert host.compute_qos(change_time + 2, change_time + 6) > 0.94


def test_duty_ratio_increases_when_interference_decreases():
    host = SimulatedHost(interference=0.6, noise=0.02)
    host.schedule_change(15, interference=0.1)
    host.run_flux(0.95, 30)
    assert host.compute_ratio(5, 15) < 0.1
    assert host.compute_ratio(22) == pytest.approx(0.5, abs=0.08)


def test_work_is_unthrottled_while_the_service_is_idle():
    host = SimulatedHost(interference=0.6)
    host.schedule_change(10, load=0)
    host.schedule_change(20, load=1000)
    host.run_flux(0.95, 35)
    assert host.compute_ratio(13.2, 20) == 1
    assert host.compute_qos(22) > 0.94


def test_counter_reset_and_torn_write_do_not_count_as_progress():
    trace = ProgressTrace(0)
    for time, reading in enumerate([100, 110, 1, 130, 5, 15, 25]):
        trace.add_reading(time, reading)
    assert trace.compute_rate(0, 3) == 10
    assert trace.compute_rate(0, 6) == pytest.approx(40 / 6)


@given(st.floats(0.01, 0.999), st.lists(st.tuples(RATES, RATES, st.floats(0, 1e9)), max_size=20))
def test_phase_durations_are_bounded_for_any_rates(target_qos, rates):
    controller = DutyCycleController(target_qos, 0.25)
    for rate_before, rate_after, affected_rate in rates:
        run_seconds, pause_seconds = controller.plan_cycle(0.1)
        assert 0.01 <= run_seconds <= 1.5
        assert 0.1 <= pause_seconds <= 2
        durations = run_seconds, run_seconds + pause_seconds / 2, run_seconds + pause_seconds
        burst = Burst(*durations, rate_before, rate_after, affected_rate, affected_rate)
        controller.observe_burst(burst)


def test_dynamic_bubble_measures_each_source_and_meets_its_target():
    host, levels = SimulatedHost(noise=0.02), [0.0, 0.1, 0.4, 0.8]
    sources = [
        PressureSource(host, partial(setattr, host, "interference", level)) for level in levels
    ]
    measure_sources(DutyCycleRunner(host, 0.05, 3, clock=host), sources, 8, 0.95)
    assert [1 - source.estimate_qos()[0] for source in sources] == pytest.approx(levels, abs=0.02)
    assert host.compute_qos() == pytest.approx(0.95, abs=0.01)


def test_dynamic_bubble_rejects_an_idle_service():
    host = SimulatedHost(load=0)
    runner = DutyCycleRunner(host, 0.05, 3, clock=host)
    with pytest.raises(ColocationError, match="has not changed for 3 s"):
        measure_sources(runner, [PressureSource(host)], 99, 0.95)
