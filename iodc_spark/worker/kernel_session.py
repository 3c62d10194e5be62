"""The session of a C kernel: its builder, and the libraries that are loaded in this process."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from cachetools import LRUCache

from iodc_spark.model.combination import BASELINE, Combination, get_lane_count
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetKind
from iodc_spark.worker.session import LoadedBuild, WorkerSession
from iodc_spark.worker.tuning.listener_client import ListenerClient
lazy from iodc_spark.model.kernel_spec import KernelSpec
lazy from iodc_spark.toolchain.host import get_current_host
lazy from iodc_spark.toolchain.kernel_builder import KernelBuild, KernelBuilder
lazy from iodc_spark.worker.memoization.memoizer import Memoizer
lazy from iodc_spark.worker.memory_checks import GuardedRowSelector
lazy from iodc_spark.worker.native import KernelLibrary, load_runtime
lazy from iodc_spark.worker.tuning.specialization import SpecializationTracker

_MAX_LOADED_COUNT, _MAX_MEMOIZER_COUNT = 8, 256
# A class would resolve a lazy import in the type of a field, but not in an alias.
type _Library = KernelLibrary


@dataclass
class LoadedKernel(LoadedBuild):
    """A kernel's shared library."""

    library: _Library
    net_trap_count: int = 0  # recent sub-batches that trapped, less those that did not


class KernelSession(WorkerSession):
    """Serves every binding of one kernel, so methods take the `KernelSpec` of the current task."""

    kind = TargetKind.KERNEL

    def __init__(
        self, run_id: str, spec: KernelSpec, settings: Settings, client: ListenerClient
    ) -> None:
        self.builder = builder = KernelBuilder(get_current_host(settings), spec.source, spec.layout)
        super().__init__(
            run_id,
            settings,
            client,
            name=spec.name,
            key=spec.key,
            host_class=builder.host_class,
            space=builder.space,
        )
        self.host = builder.host
        self._initialize_builds()

    def _initialize_builds(self) -> None:
        self.slowest_seconds = 0.0  # of a sub-batch that timed out but was not a hang
        self._memoizers = LRUCache[Hashable, "Memoizer"](_MAX_MEMOIZER_COUNT)
        self._loaded = LRUCache[Hashable, LoadedKernel](_MAX_LOADED_COUNT)

    @cached_property
    def specializations(self) -> SpecializationTracker:
        return SpecializationTracker()

    @cached_property
    def guarded_rows(self) -> GuardedRowSelector:
        return GuardedRowSelector(self.host)

    def get_memoizer(self, key: Hashable) -> Memoizer:
        """Returns the memoizer of one use of the kernel, which outlives a task."""
        if key not in self._memoizers:
            self._memoizers[key] = Memoizer(load_runtime(self.host), self.settings.memoize_memory)
        return self._memoizers[key]

    def clear_memoized_results(self) -> None:
        for memoizer in self._memoizers.values():
            memoizer.clear_cache()

    def find_loaded(
        self, spec: KernelSpec, combination: Combination, specialization: Hashable
    ) -> LoadedKernel | None:
        """Returns the library of `combination` and `specialization`, if it is loaded."""
        return self._loaded.get(_make_key(spec, combination, specialization))

    def load_build(
        self,
        spec: KernelSpec,
        combination: Combination,
        specialization: Hashable,
        build: KernelBuild,
    ) -> LoadedKernel:
        """Loads `build`, which may unload the least recently used library."""
        library = KernelLibrary(self.host, build.path, spec.source.has_statics)
        usage, lanes = self.get_usage(combination, build.binary), get_lane_count(combination)
        loaded = LoadedKernel(combination, build.binary, usage, library, lanes=lanes)
        self._loaded[_make_key(spec, combination, specialization)] = loaded
        return loaded

    def load_baseline(self, spec: KernelSpec) -> LoadedKernel:
        """Returns the baseline, after building and loading it if necessary."""
        if loaded := self.find_loaded(spec, BASELINE, None):
            return loaded
        build = self.builder.build_library()
        self.baseline_compile_seconds = build.compile_cpu_seconds
        return self.load_build(spec, BASELINE, None, build)


def _make_key(spec: KernelSpec, combination: Combination, specialization: Hashable) -> Hashable:
    # A static table filled under one binding's constants must not serve another's.
    binding_id = spec.binding_id if spec.source.has_statics else ""
    return spec.source.id, combination.id, specialization, binding_id
