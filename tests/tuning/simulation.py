"""A master with a fake clock, and a simulated worker whose builds have the test's speedups."""

import copy

import numpy as np

from iodc_spark.model.combination import Combination, SearchSpace
from iodc_spark.model.messages import (
    COMPILE_TIMEOUT_DETAIL,
    BuildUsage,
    Report,
    TrialRequest,
    TrialResult,
    Verdict,
)
from iodc_spark.model.settings import Settings
from iodc_spark.tuning.master import Master
from iodc_spark.tuning.state import TuningState
from iodc_spark.tuning.study import Study

PARAMETERS = {
    "compiler": ["gcc", "clang-zig"],
    "target": ["generic", "native", "native-512", "avx2"],
    "specialise": ["off", "on"],
    "level": ["O3", "O2", "O1"],
    "lanes": ["off", "8", "16", "32", "64"],
    **{f"{scope}:f{n}": ["default", "on"] for scope in ("gcc", "clang-zig") for n in range(40)},
}
RECORD_SECONDS, TRIAL_SECONDS, STEP_SECONDS = 1e-5, 0.4, 0.1


def model_no_gain(choices):
    return 1.0


def model_simd_gain(choices):
    speedup = {"8": 2.0, "16": 3.0, "32": 2.4, "64": 1.5}.get(choices.get("lanes"), 1.0)
    return speedup * (1.5 if "target" in choices else 1) * (0.8 if "compiler" in choices else 1)


def model_simd_loss(choices):
    return (0.5 if "lanes" in choices else 1) * (2 if "specialise" in choices else 1)


class Simulation:
    """One run with one worker. `speed_model` returns a combination's true speedup or verdict."""

    space = SearchSpace(PARAMETERS)
    baseline_compile_seconds = 0.0

    def __init__(
        self, speed_model, states=(), seed=0, noise=0.01, key="key", policy=None, **options
    ):
        self.speed_model, self.noise, self.rng = speed_model, noise, np.random.default_rng(seed)
        self.now, self.trial_seconds = 1e9 + seed * 1e6, 0.0
        self.settings = Settings(**options)
        columns = {"run_id": f"run{seed}", "kernel": key, "kernel_key": key}
        self.master = Master(
            columns, self.settings, states, lambda: self.now, self.rng, policy=policy
        )
        self.usage: dict[Combination, BuildUsage] = {}
        self.sequence = 0
        self.candidates: list[dict[str, str]] = []  # of each trial, in order
        report = self.create_report(
            space=self.space, baseline_compile_seconds=self.baseline_compile_seconds
        )
        self.plan = self.master.exchange_report(report)

    @property
    def study(self) -> Study:
        return self.master.get_run_state("host").study

    @property
    def state(self) -> TuningState:
        return self.study.state

    @property
    def production(self) -> dict[str, str]:
        return self.study.production.flatten()

    def create_report(self, **fields) -> Report:
        self.sequence += 1
        usage = list(map(copy.copy, self.usage.values()))
        return Report("run", "worker", self.sequence, "host", "executor", usage=usage, **fields)

    def get_compile_seconds(self, choices):
        return TRIAL_SECONDS

    def simulate_trial(self, request: TrialRequest) -> TrialResult:
        full_seconds = self.get_compile_seconds(request.choices)
        timeout_seconds = self.settings.compile_timeout
        seconds = min(full_seconds, timeout_seconds, request.reserved_seconds or full_seconds)
        self.now += seconds
        self.trial_seconds += seconds
        self.candidates.append(request.choices)
        header = request.id, request.id, request.choices, request.incumbent
        costs = {"compile_seconds": seconds, "cost_seconds": seconds}
        if seconds == timeout_seconds:
            return TrialResult(*header, Verdict.TIMEOUT, COMPILE_TIMEOUT_DETAIL, **costs)
        if seconds < full_seconds:
            return TrialResult(*header, Verdict.STOPPED, **costs)
        if isinstance(outcome := self.speed_model(request.choices), Verdict):
            return TrialResult(*header, outcome, "simulated failure", **costs)
        timings = {
            f"{name}_seconds": (0.003 / speedup * self.rng.lognormal(0, self.noise, 10)).tolist()
            for name, speedup in [
                ("baseline", 1),
                ("incumbent", self.speed_model(request.incumbent)),
                ("candidate", outcome),
            ]
        }
        return TrialResult(
            *header, Verdict.TIMED, binary=request.id, is_sanitized=True, **timings, **costs
        )

    def run_trials(self, trial_count) -> Simulation:
        """Runs trials with no budget, as `tune` does."""
        for _ in range(trial_count):
            if request := self.study.request_trial([]):
                self.study.record_result(self.simulate_trial(request))
        return self

    def run_job(self, baseline_seconds, is_size_known=True):
        """Runs a job that takes `baseline_seconds` untuned, and returns its elapsed time."""
        total_count, start = int(baseline_seconds / RECORD_SECONDS), self.now
        remaining_count, results = total_count, []
        while remaining_count > 0:
            choices = self.plan.productions["host"].choices
            speedup = self.speed_model(choices)
            row_count = min(int(STEP_SECONDS * speedup / RECORD_SECONDS), remaining_count)
            remaining_count -= row_count
            seconds = row_count * RECORD_SECONDS / speedup
            usage = self.usage.setdefault(Combination(choices), BuildUsage(choices))
            usage.records += row_count
            usage.task_seconds += seconds
            usage.kernel_seconds += seconds
            usage.saved_seconds += seconds * (speedup - 1)
            if choices:
                usage.audit_baseline_seconds += 0.003
                usage.audit_production_seconds += 0.003 / speedup
            self.now += seconds
            report = self.create_report(trials=results, stage_records=total_count * is_size_known)
            report = copy.replace(report, accepts_trial=remaining_count > 0)
            self.plan = self.master.exchange_report(report)
            request = self.plan.trial_request
            results = [self.simulate_trial(request)] if request else []
        self.master.flush(is_closing=True)
        return self.now - start
