"""Runs searches on one data set and times their winners on another.

A variant is one way to build a kernel that is compared with `gcc -O3`.
"""

import random
import shutil
import statistics
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.kernels import gcc_loop, iodc_runner
from iodc_spark.driver import local

TUNING_SEED, TIMING_SEED = 1, 2
VARIANTS = ("native", "random", "opentuner", "numba", "fastmath", "tuned")
TRIAL_COUNTS = {"tuned": 50, "random": 50, "opentuner": 100}
QUICK_TRIAL_COUNTS = {"tuned": 14, "random": 4, "opentuner": 8}
_UNSAFE_MATH_FLAGS = {"-funsafe-math-optimizations", "-fassociative-math", "-freciprocal-math"}
_OPENTUNER_ROW_DIVISOR = 128  # OpenTuner's trials run on 1/128 of a case's rows


def run_search(case, variant, trial_count, results):
    """Runs the search of `variant` from scratch, then saves and returns its result."""
    start = time.perf_counter()
    if variant == "opentuner":
        from benchmarks.kernels import flag_search

        table = case.generate_table(TUNING_SEED, case.row_count // _OPENTUNER_ROW_DIVISOR)
        result = flag_search.search_flags(case, table, trial_count)
    else:
        store = results.get_store_path(case, variant)
        shutil.rmtree(store, ignore_errors=True)
        strategy = "random" if variant == "random" else "guided"
        table = case.generate_table(TUNING_SEED)
        result = iodc_runner.tune_kernel(case, table, trial_count, store, strategy)
    result |= {"trials": trial_count, "seconds": time.perf_counter() - start}
    results.save_result(case, variant, result)
    return result


def time_variants(case, variants, results, row_count, round_count, clock):
    """Times `gcc -O3` and `variants` in interleaved rounds, then saves and returns the timings.

    A variant that needs a search is skipped if `results` has no result of that search.
    """
    table, start_time = case.generate_table(TIMING_SEED, row_count), datetime.now(UTC)
    searches = {
        variant: saved
        for variant in variants
        if variant in TRIAL_COUNTS and (saved := results.load_result(case, variant))
    }
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        winners = create_winner_stores(case, searches, results, directory)
        runners = _create_external_runners(case, table, variants, searches, directory)
        runners |= {
            name: iodc_runner.create_runner(case.create_kernel(), table, directory / name)
            for name in winners
        }
        seconds, is_exact = _time_interleaved(runners, round_count, clock)
        record_shares = {
            name: iodc_runner.get_record_share(winner["combination"], directory / name, start_time)
            for name, winner in winners.items()
        }
        local.close_runs()
    has_floats = any(
        gcc_loop.flatten_array(column.chunk(0)).dtype.kind == "f" for column in table.columns
    )
    timings = {
        name: {
            "speedup": statistics.median(
                gcc_seconds / variant_seconds
                for gcc_seconds, variant_seconds in zip(seconds["gcc"], seconds[name], strict=True)
            ),
            "exact": is_exact[name],
            "seconds": seconds[name],
            "trials": searches.get(name, {}).get("trials"),
            "combination": winners.get(name, {}).get("combination"),
            "reorders": has_floats
            and not _UNSAFE_MATH_FLAGS.isdisjoint(searches.get(name, {}).get("flags", ())),
            "share": record_shares.get(name, 1),
        }
        for name in runners
    }
    if "tuned" in timings:
        timings.setdefault("early", timings["tuned"])
    result = {"rows": row_count, "clock": clock.__name__, "rivals": timings}
    results.save_result(case, "timings", result)
    return timings


def create_winner_stores(case, searches, results, directory):
    """Returns iodc_spark's winners by variant, and creates a store for each in `directory`.

    Timing writes to the store, so it must not use those that the searches saved.
    """
    winners = {name: searches[name] for name in ("random", "tuned") if name in searches}
    tuned = searches.get("tuned")
    if tuned and tuned["early"]["combination"] != tuned["combination"]:
        winners["early"] = tuned["early"]
    for name, winner in winners.items():
        if name == "tuned":
            shutil.copytree(results.get_store_path(case, name), directory / name)
        else:
            iodc_runner.write_promotion(case.create_kernel(), winner, directory / name)
    return winners


def _create_external_runners(case, table, variants, searches, directory):
    """Returns a runner for `gcc -O3` and for each variant that does not use iodc_spark."""
    loop, flags_by_variant = gcc_loop.RecordLoop(case, table), {"gcc": ["-O3"]}
    if "native" in variants:
        flags_by_variant["native"] = ["-O3", "-march=native"]
    if "opentuner" in searches:
        flags_by_variant["opentuner"] = searches["opentuner"]["flags"]
    runners = {
        name: gcc_loop.create_runner(loop, gcc_loop.build_library(loop, flags, directory))
        for name, flags in flags_by_variant.items()
    }
    for name in {"numba", "fastmath"} & set(variants):
        from benchmarks.kernels import numba_ports

        runners[name] = numba_ports.create_runner(loop, fastmath=name == "fastmath")
    return runners


def _time_interleaved(runners, round_count, clock):
    """Returns each runner's seconds by round, and whether all its outputs equal `gcc -O3`'s."""
    expected, rng = runners["gcc"]().tobytes(), random.Random(0)
    # These untimed first calls also compile.
    is_exact = {name: runner().tobytes() == expected for name, runner in runners.items()}
    seconds = {name: [] for name in runners}
    for _ in range(round_count):
        for name in rng.sample(sorted(runners), len(runners)):
            start = clock()
            output = runners[name]()
            seconds[name].append(clock() - start)
            is_exact[name] &= output.tobytes() == expected
    return seconds, is_exact
