"""Runs searches on one data set, and times their winners on another."""

import shutil
import tempfile
import time
from contextlib import nullcontext, suppress
from itertools import compress, pairwise, zip_longest
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import numpy as np

import iodc_spark as iodc
from benchmarks.kernels.iodc_runner import use_store
from benchmarks.kernels.measure import TIMING_SEED, TUNING_SEED
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.driver import local
from iodc_spark.driver.codelet import Codelet
from iodc_spark.model.combination import BASELINE, FISSION_KEY, Combination, create_hybrid
from iodc_spark.model.messages import TrialRequest
from iodc_spark.model.settings import read_settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.snapshot import StoreState
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import KernelLibrary
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.trial_runner import run_trial

PREDICTED_BUILDS = ("baseline", "single", "hybrid")  # the builds that the codelet is replayed on
_SEGMENT_COUNT = 4  # per whole run


def run_search(case, search_name, trial_count, results, other_cases=()):
    """Tunes `case`, then saves and returns the winner and each region's trials.

    `search_name` is `single` (regions are disabled), `hybrid` (from an empty store) or `warm` (from
    a copy of the `hybrid` stores of `other_cases`).
    """
    store = results.get_store_path(case, search_name)
    kernel: iodc.Kernel = case.create_kernel(results.directory)
    shutil.rmtree(store, ignore_errors=True)
    for other_case in other_cases if search_name == "warm" else ():
        shutil.copytree(results.get_store_path(other_case, "hybrid"), store, dirs_exist_ok=True)
    table = case.generate_table(TUNING_SEED, case.row_count // 8)
    no_regions = mock.patch.object(
        KernelTarget, KernelTarget.find_regions.__name__, return_value=[]
    )
    with use_store(store), no_regions if search_name == "single" else nullcontext():
        summary = kernel.tune(table, *table.column_names, trials=trial_count)
        local.close_runs()
    (tuning_state,) = StoreState(ParquetLog(str(store))).get_tuning_states(kernel.spec.key)
    regions = {
        region_state.region.name: {
            "share": region_state.region.share,
            "winner": region_state.state.production,
            "picks": [stats.choices for stats in region_state.state.stats.values()],
            "timed": [bool(stats.timing_count) for stats in region_state.state.stats.values()],
        }
        for region_state in tuning_state.region_states or ()
    }
    result = {"combination": summary.production, "speedup": summary.speedup, "regions": regions}
    results.save_result(case, search_name, result)
    return result


def time_region_candidates(case, results):
    """Times again each region's candidates from the cold and warm searches, and saves the speedups.

    All are timed against one reference build, so that the two searches can be compared.
    """
    cold, warm = (results.load_result(case, name)["regions"] for name in ("hybrid", "warm"))
    kernel = case.create_kernel(results.directory)
    codelet = _capture_codelet(kernel, case.generate_table(TIMING_SEED, case.row_count // 8))
    target = codelet.create_target(read_settings())
    winners = {name: Combination(region["winner"]) for name, region in cold.items()}
    candidates = {name: {BASELINE: None} for name in cold}  # the inner dicts are ordered sets
    for name, region in [*cold.items(), *warm.items()]:
        timed_choices = compress(region["picks"], region["timed"])
        candidates.get(name, {}).update(dict.fromkeys(map(Combination, timed_choices)))
    reference = create_hybrid({FISSION_KEY: "on"}, winners)
    speedups = {name: {} for name in reference.regions}
    # One build with loop fission times one candidate of every region.
    for row in zip_longest(*candidates.values(), fillvalue=BASELINE):
        combination = create_hybrid({FISSION_KEY: "on"}, dict(zip(candidates, row, strict=True)))
        request = TrialRequest(
            "",
            dict(combination),
            {},
            is_sanitized=True,
            reference_combination=dict(reference),
            reference_speedups=[1.0] * len(row),
        )
        target.duration_scale = 3
        trials = [run_trial(target, request).region_speedups for _ in range(3)]
        for (name, candidate), samples in zip(
            combination.regions.items(), np.transpose(trials), strict=True
        ):
            speedups[name][candidate.id] = median(samples)
    results.save_result(case, "picks", speedups)


def time_builds(case, results, round_count):
    """Times whole runs of each build, interleaved, and saves them with the codelet's predictions.

    The host's speed drifts within a run, so a prediction is made after each segment of the run.
    """
    kernel: iodc.Kernel = case.create_kernel(results.directory)
    table = case.generate_table(TIMING_SEED, case.row_count)
    codelet, spec = _capture_codelet(kernel, table), kernel.spec
    target, sample, host = (
        codelet.create_target(read_settings()),
        codelet.sample,
        get_current_host(read_settings()),
    )
    batch = sample.batch.concatenate_windows(
        [[column.combine_chunks() for column in table.columns]]
    )
    combinations, libraries = _collect_combinations(case, results), {}
    for name, combination in combinations.items():
        with suppress(VectorizationError):  # one region's winner may use lanes that another cannot
            libraries[name] = KernelLibrary(host, target.build_combination(combination).path)
    timings = {name: {"whole": [], "predicted": [], "replay": []} for name in libraries}
    bounds = list(pairwise(np.linspace(0, batch.row_count, _SEGMENT_COUNT + 1, dtype=int).tolist()))
    for _ in range(round_count):
        frames = {name: CallFrame(spec, batch.inputs, batch.row_count) for name in libraries}
        for frame in frames.values():
            frame.prefault_results()  # as in a job, whose batches reuse their memory
        segments = {name: {key: [] for key in timings[name]} for name in libraries}
        for begin, end in bounds:
            for name, library in libraries.items():
                segments[name]["whole"].append(
                    library.call_entry(frames[name].c_frame, begin, end).seconds
                )
                start = time.perf_counter()
                is_predicted = name in PREDICTED_BUILDS
                predicted = (
                    target.predict_seconds(sample, combinations[name]) if is_predicted else 0
                )
                segments[name]["replay"].append(time.perf_counter() - start)
                segments[name]["predicted"].append(predicted)
        for name, seconds in segments.items():
            timings[name]["whole"].append(sum(seconds["whole"]))
            timings[name]["replay"].append(fmean(seconds["replay"]))
            timings[name]["predicted"].append(seconds["predicted"])
            if reason := find_result_difference(
                spec, frames["baseline"].take_results(), frames[name].take_results()
            ):
                raise SystemExit(
                    f"{case.name}: the {name} build differs from the baseline: {reason}"
                )
    results.save_result(case, "timings", {"builds": timings, "classes": codelet.stratum_count})


def _collect_combinations(case, results):
    """Returns the combinations to time, by build name.

    They are the baseline, the winners of the two searches, and each region's winner applied to the
    whole kernel, both without loop fission (`single N`) and with it (`uniform N`).
    """
    searches = {name: results.load_result(case, name) for name in ("single", "hybrid")}
    combinations = {"baseline": BASELINE}
    combinations |= {name: Combination(search["combination"]) for name, search in searches.items()}
    regions = searches["hybrid"]["regions"]
    winners = dict.fromkeys(Combination(region["winner"]) for region in regions.values())
    for index, winner in enumerate(filter(None, winners)):
        combinations[f"single {index}"] = winner
        combinations[f"uniform {index}"] = create_hybrid(
            {FISSION_KEY: "on"}, dict.fromkeys(regions, winner)
        )
    return combinations


def _capture_codelet(kernel: iodc.Kernel, table) -> Codelet:
    with tempfile.TemporaryDirectory() as directory:
        kernel.capture(table, *table.column_names, path=Path(directory, "codelet"))
        return Codelet.read_file(Path(directory, "codelet"))
