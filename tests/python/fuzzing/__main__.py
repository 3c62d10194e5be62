"""Runs the fuzzer, and prints each failure. `--seed S --count 1` repeats the function of seed S."""

import argparse
import gc
import itertools
import os
import subprocess
import sys
import warnings

# The harness must be imported after `set_environment`.
lazy from tests.python.fuzzing import lanes_runner, profiles, runner
lazy from tests.python.runtime import harness

_BATCH_SIZE = 250
_OPTIMIZED_PERIOD = 12  # one function in this many is compiled with -O2


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.python.fuzzing", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of functions")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first function")
    parser.add_argument("--asan", action="store_true", help="use the address sanitizer")
    parser.add_argument("--lanes", action="store_true", help="run loops through Arrow, in lanes")
    parser.add_argument(
        "--vectorize-every",
        type=int,
        default=100,
        metavar="N",
        help="with --lanes, vectorize one function in N; the other forms run as scalar C",
    )
    parser.add_argument("--reasons", type=int, default=0, help="print this many fallback reasons")
    parser.add_argument("--min-native-share", type=float, default=0, help="fail below this share")
    return parser.parse_args()


def set_environment(uses_sanitizer):
    """Restarts the interpreter unless it has the variables that it reads only at start-up."""
    variables = {"PYTHONHASHSEED": "0", "TZ": "America/New_York", "OPENBLAS_NUM_THREADS": "1"}
    if uses_sanitizer:
        library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True)
        variables |= {
            "LD_PRELOAD": library.strip(),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0",
            "IODC_TEST_ASAN": "1",
        }
    if not variables.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | variables)
    os.environ.pop("LD_PRELOAD", None)  # it would slow the C compiler


def check_seeds(seeds, uses_lanes, vectorized_period):
    """Yields a report for each batch."""
    generate_case = profiles.generate_loop_case if uses_lanes else profiles.generate_case
    period = vectorized_period if uses_lanes else _OPTIMIZED_PERIOD
    for is_sample in False, True:
        group = [seed for seed in seeds if (seed % period == 0) == is_sample]
        for batch in itertools.batched(group, _BATCH_SIZE, strict=False):
            cases = {seed: generate_case(seed) for seed in batch}
            if uses_lanes:
                yield lanes_runner.check_lanes_batch(cases, is_sample)
            else:
                options = ("-O2", "-g0") if is_sample else harness.UNOPTIMIZED_OPTIONS
                yield runner.check_batch(cases, options)


def main():
    arguments = parse_arguments()
    set_environment(arguments.asan)
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)
    total = runner.Report()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    for report in check_seeds(seeds, arguments.lanes, arguments.vectorize_every):
        for failure in report.failures:
            print(failure, flush=True)
        total.add_report(report)
    for reason, count in total.reasons.most_common(arguments.reasons):
        print(f"{count:7} {reason}")
    print(", ".join(f"{count} {name}" for name, count in total.counts.most_common()))
    print(", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in total.seconds.items()))
    print(f"{len(total.failures)} failures; {total.native_share:.1%} of rows ran natively")
    return bool(total.failures) or total.native_share < arguments.min_native_share


if __name__ == "__main__":
    sys.exit(main())
