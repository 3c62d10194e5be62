"""The flux control loop, which throttles batch work to keep a service at a target QoS."""

from collections.abc import Generator

from iodc_spark.colocation.backoff import BackoffPolicy
from iodc_spark.colocation.controller import DutyCycleController
from iodc_spark.colocation.duty_cycle import DutyCycleRunner, Throttle
from iodc_spark.colocation.interference import compute_interference
from iodc_spark.colocation.interval_stats import IntervalStats, IntervalTimer
from iodc_spark.colocation.monitoring import MonitoringLoop

# In settling times. A shorter run phase does not show the interference of unthrottled work.
_MIN_SAMPLED_RUN = 0.9


def run_control_loop(
    runner: DutyCycleRunner,
    workload: Throttle,
    target_qos: float,
    window_seconds: float,
    max_probe_interval: float,
) -> Generator[IntervalStats]:
    """Yields after each cycle, when `workload` may be paused. Closing the generator resumes it."""
    controller = DutyCycleController(target_qos, window_seconds)
    policy, timer = BackoffPolicy(target_qos, max_probe_interval), IntervalTimer(runner)
    try:
        while not runner.is_interrupted():
            if runner.is_service_idle:
                workload.resume_work()
                runner.wait_for_progress()
                yield timer.end_interval()
                continue
            runner.ensure_solo_rate(workload)
            run_seconds, pause_seconds = controller.plan_cycle(runner.min_pause_seconds)
            pause_seconds = runner.warmup.choose_pause(pause_seconds)
            burst, stats = (
                runner.run_cycle(workload, run_seconds, pause_seconds),
                timer.end_interval(),
            )
            if burst:
                stats.measured_seconds = burst.cycle_seconds
                stats.lost_seconds = controller.observe_burst(burst)
            yield stats
            if burst and run_seconds >= _MIN_SAMPLED_RUN * runner.settling_seconds:
                # Both pauses always count. If a slow pause were dropped as an outlier, the host's
                # stalls would count only in run phases, and would look like interference.
                interference = compute_interference(burst.solo_rate, burst.steady_rate)
                policy.add_sample(interference, runner.warmup.seconds)
                if policy.can_back_off:
                    loop = MonitoringLoop(
                        runner, workload, policy, timer, window_seconds, burst.steady_rate
                    )
                    deficit_seconds = yield from loop.run_unthrottled()
                    controller = DutyCycleController(target_qos, window_seconds)
                    if policy.must_throttle:
                        controller.set_initial_state(policy.estimator.mean, deficit_seconds)
    finally:
        workload.resume_work()
