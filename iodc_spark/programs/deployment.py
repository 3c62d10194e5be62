"""Installs a program's builds on this host, and publishes which of them its runs use."""

import os
import shutil
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from iodc_spark.model.combination import BASELINE, Combination, compute_digest
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.settings import Settings
from iodc_spark.programs.build_job import ProgramBuild, get_cpu_seconds
from iodc_spark.programs.builder import ProgramBuilder
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.programs.sandbox import build_launcher
from iodc_spark.programs.state_directory import (
    POOL_SIZE,
    DeployedBuild,
    DeploymentState,
    StateDirectory,
    find_state_directories,
)
from iodc_spark.programs.trial_costs import predict_trial_seconds
from iodc_spark.programs.tuning_context import ProgramSetup, TuningContext
from iodc_spark.system.files import write_atomically
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.tuning.ab_test import MAX_AB_TEST_RUNS

_DAY_SECONDS = 86400
# Starting the tuner costs about half a second, so this keeps it to 0.2% of the running time.
_ROUTINE_INTERVAL_SECONDS = 250.0
_MIN_INTERVAL_SECONDS = 1.0
_MAX_UNUSED_DAYS = 30


class BuildDeployer:
    """A program's builder and state directory. Creating one builds the baseline if necessary."""

    def __init__(
        self,
        program: ProgramSource,
        settings: Settings,
        state_directory: StateDirectory | None = None,
    ) -> None:
        host = get_current_host(settings)
        start = get_cpu_seconds()
        self.program, self.builder = program, ProgramBuilder(host, program)
        self._baseline_cpu_seconds = get_cpu_seconds() - start
        # The background tuner may start in another directory, and with another environment.
        store = make_absolute(settings.store_location)
        self.settings = replace(
            settings, store=store, scratch=str(host.cache.scratch_directory.parent)
        )
        builder, manifest = self.builder, program.manifest
        self.setup = ProgramSetup(
            program,
            self.settings,
            builder.host_class,
            builder.baseline.seconds,
            builder.baseline_only_reason,
        )
        io_options = manifest.input_suffix, manifest.output_suffix, manifest.ignore_stdout
        configuration = builder.host_class, self.settings.id, *io_options
        digest = compute_digest(configuration, manifest.account, manifest.pool_size)
        name = f"{program.key}-{digest[:12]}"
        self.state_directory = state_directory or StateDirectory(
            host.cache.scratch_directory / "programs" / name
        )
        self.state_directory.create_directories()
        self._generation = self.state_directory.read_generation()

    @property
    def is_expired(self) -> bool:
        """Whether the store has been overridden since this was created, as by `iodc pin`."""
        return self.state_directory.read_generation() != self._generation

    def prepare_state(self, start_cpu_seconds: float) -> DeploymentState:
        """Returns the state that runs use, publishing it first if there is none.

        The budget pays for CPU time since `start_cpu_seconds`, except one build of the baseline.
        """
        with self.state_directory.acquire_lock("setup", blocking=True):
            self.setup.write_file(self.state_directory)
            if state := self.state_directory.read_state():
                return state
            self._remove_stale_data()
            if not self.settings.enabled:
                return self.publish_state(None)
            charged_cpu_seconds = start_cpu_seconds + self._baseline_cpu_seconds
            charged_cpu_seconds -= self.builder.discarded_seconds
            with closing(self.open_context(charged_cpu_seconds)) as context:
                state = self.publish_state(context)
                context.charge_cpu_time()
                self.schedule_first_trial(context, state)
            return state

    def open_context(
        self, charged_cpu_seconds: float | None, origin: Origin = Origin.RUN
    ) -> TuningContext:
        """Returns a `TuningContext` whose master knows this host and its search space."""
        context = TuningContext(self.state_directory, self.setup, charged_cpu_seconds, origin)
        context.send_report(
            space=self.builder.space,
            host=self.builder.host.description,
            baseline_compile_seconds=self.builder.baseline.seconds,
        )
        return context

    def get_deployed_build(self, combination: Combination, speedup: float) -> DeployedBuild | None:
        """Returns the installed build, or None unless this host has built and checked it."""
        state, builder = self.state_directory.read_state(), self.builder
        build = (
            builder.find_verified_build(combination) if combination else builder.build_combination()
        )
        if build:
            return self._install_build(combination, build, speedup)
        for deployed in state.builds if state else ():  # the cache may have evicted it
            if deployed.choices == dict(combination) and Path(deployed.path).exists():
                return deployed._replace(speedup=speedup)
        return None

    def publish_state(
        self, context: TuningContext | None, challenger: DeployedBuild | None = None
    ) -> DeploymentState:
        """Tells later runs which builds to use. With no `context`, that is the baseline."""
        stored = context.study.state if context else None
        baseline = self.get_deployed_build(BASELINE, 1.0)
        previous = self.state_directory.read_state()
        assert baseline
        builds, is_tunable = [baseline], bool(stored and not stored.baseline_only_reason)
        if stored and is_tunable:
            production = self.get_deployed_build(Combination(stored.production), stored.speedup)
            builds += [production, *filter(None, [challenger])] if production else []
        # Named after its cache entry, so that an upgrade does not keep an older launcher.
        launcher = build_launcher(self.builder.host)
        launcher_link = self.state_directory.path / f"start-{launcher.parent.name}"
        state = DeploymentState(
            self.program.create_invocation(self._install_sources()),
            str(_ensure_link(launcher, launcher_link)),
            builds,
            self.builder.baseline.is_threaded,
            context is not None,
            self.program.pool_bytes // POOL_SIZE if is_tunable else 0,
        )
        if not self.is_expired:
            self.state_directory.write_state(state)
            # A run may have read the previous state, so its builds stay too.
            self._remove_builds_except([*builds, *(previous.builds if previous else ())])
        if context and not is_tunable:
            self.state_directory.trim_pool(0)
        return state

    def schedule_first_trial(self, context: TuningContext, state: DeploymentState) -> None:
        """Schedules the background tuner for a trial whose candidate is not yet known."""
        study, account, cost_seconds = context.study, context.account, None
        if study.is_exploring and not study.is_backing_off(account.task_seconds):
            cost_seconds = predict_trial_seconds(
                self.builder, None, account.record_seconds, bool(study.production)
            )
        self.schedule_tuner(context, state, cost_seconds, can_check_winner=True)

    def schedule_tuner(
        self,
        context: TuningContext,
        state: DeploymentState,
        step_seconds: float | None,
        can_check_winner: bool,
    ) -> None:
        """Sets the running time after which the background tuner next starts.

        `step_seconds` is the cost of its next step, or None if it has none.
        """
        study, policy, delay = context.study, context.budget_policy, _ROUTINE_INTERVAL_SECONDS
        with context.edit_budget() as budget:
            budget.set_next_trial_cost(step_seconds)
        others = context.other_budgets
        if (cost := budget.required_seconds) is not None:
            wait = budget.estimate_wait_seconds(cost, study.state.speedup, policy, others.values())
            if wait < 2 * delay:  # a routine start-up shortly before it would only postpone it
                delay = wait + _MIN_INTERVAL_SECONDS
        if state.builds[2:]:  # an A/B test is under way
            test_seconds = MAX_AB_TEST_RUNS * context.account.record_seconds
            affordable_seconds = budget.startup_seconds / max(policy.opening_rate, 1e-9)
            delay = min(delay, max(test_seconds / 10, affordable_seconds))
        if study.production and not state.builds[1:] and can_check_winner:
            delay = 0.0  # a winner from another host needs only an input to be checked on
        self.state_directory.schedule_tuner(delay, _DAY_SECONDS)
        for name, other in others.items():
            peers = [each for each in (budget, *others.values()) if each is not other]
            if (
                other.required_seconds is not None
                and other.get_available_seconds(peers) >= other.required_seconds
            ):
                with suppress(OSError):
                    StateDirectory(self.state_directory.path.with_name(name)).schedule_tuner(
                        0, _DAY_SECONDS
                    )
                break  # the shared account may not hold enough for two

    def _install_build(
        self, combination: Combination, build: ProgramBuild, speedup: float
    ) -> DeployedBuild:
        """Links `build` into the state directory, where cache eviction cannot remove it."""
        path = self.state_directory.path / "bin" / build.code / self.program.file_name
        path.parent.mkdir(exist_ok=True)
        _ensure_link(Path(build.path), path)
        return DeployedBuild(str(path), dict(combination), build.binary, speedup, build.environment)

    def _remove_builds_except(self, builds: list[DeployedBuild]) -> None:
        """Deletes the other installed builds, and old temporary files."""
        installed = set(self.state_directory.path.glob("bin/*/"))
        unused = installed - {Path(build.path).parent for build in builds}
        _remove_older_than(unused, _ROUTINE_INTERVAL_SECONDS)
        _remove_older_than(list(self.state_directory.temporary.iterdir()), _DAY_SECONDS)

    def _install_sources(self) -> Path | None:
        """Returns a copy of the sources, if the program reads them as it runs."""
        if not self.program.needs_sources:
            return None
        if not (directory := self.state_directory.path / "sources").exists():
            with (
                self.builder.host.cache.create_work_directory() as work_directory,
                suppress(OSError),
            ):
                self.program.write_files(work_directory / "sources")
                (work_directory / "sources").rename(directory)
        return directory

    def _remove_stale_data(self) -> None:
        """Deletes the inputs saved for earlier versions of the program, and unused directories."""
        scratch = self.builder.host.cache.scratch_directory
        spec_path = os.fsencode(self.program.path)
        write_atomically(self.state_directory.path / "spec", spec_path)
        for other in find_state_directories(scratch):
            with suppress(OSError):
                has_same_spec = (other.path / "spec").read_bytes() == spec_path
                if has_same_spec and not other.path.name.startswith(self.program.key):
                    other.trim_pool(0)
        # A state directory in use changes daily, when its tuner is scheduled.
        paths = [
            *(each.path for each in find_state_directories(scratch)),
            *scratch.glob("lookups/*"),
        ]
        _remove_older_than(paths, _MAX_UNUSED_DAYS * _DAY_SECONDS)


def make_absolute(store: str) -> str:
    """Returns a store's location in a form that does not depend on the working directory."""
    return store if ":/" in store else str(Path(store).expanduser().absolute())


def _ensure_link(source: Path, path: Path) -> Path:
    with suppress(FileExistsError):
        path.hardlink_to(source)
    return path


def _remove_older_than(paths: Iterable[Path], age_seconds: float) -> None:
    for path in paths:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > age_seconds:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
