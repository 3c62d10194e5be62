"""Predicts the CPU time of the background tuner's steps, from the baseline's build."""

from iodc_spark.model.combination import COMPILER, Combination, get_compiler_family
from iodc_spark.programs.builder import ProgramBuilder
from iodc_spark.programs.program_target import SCREENING_ROUND_COUNT

# Until there is a profile, the largest unit is taken to be hot, with this share of the others.
_HOT_COMPILE_SHARE = 0.25
_CLANG_FACTOR, _SANITIZER_FACTOR = 0.7, 0.7  # of the baseline's compile time
_PROFILED_BUILD_COUNT = 2.2  # the instrumented build is the larger one
_SANDBOX_SECONDS = 0.02  # for each run: to copy its input, and to hash its output
_ANALYSIS_SECONDS = 0.1  # to read an executable's symbols, or to disassemble it
_TRAINING_RUN_COUNT, _SANITIZER_RUN_COUNT = 7, 5  # in runs of the baseline
# Until a run has been timed. If runs are much longer, a premature start-up hardly matters.
_DEFAULT_RUN_SECONDS = 0.1


def predict_trial_seconds(
    builder: ProgramBuilder, candidate: Combination | None, run_seconds: float, has_winner: bool
) -> float:
    """Returns the cost of a trial that finds no gain. The savings pay for one that continues.

    A `candidate` of None stands for the first, which builds once with the fastest compiler.
    """
    baseline, compile_factor = builder.baseline, _CLANG_FACTOR
    run_count = 1 + SCREENING_ROUND_COUNT * (2 + has_winner)
    seconds, build_count = _ANALYSIS_SECONDS, 1.0
    if candidate is not None:
        parts = candidate, *candidate.regions.values()
        compilers = (builder.space.get_value(part, COMPILER) for part in parts)
        if "gcc" in map(get_compiler_family, compilers):
            compile_factor = 1.0
        if candidate.is_profiled:
            build_count, run_count = _PROFILED_BUILD_COUNT, run_count + _TRAINING_RUN_COUNT
    compile_seconds = sum(baseline.unit_seconds.values())
    if builder.needs_profile(candidate) if candidate else baseline.units[1:]:
        largest_seconds = max(baseline.unit_seconds.values())
        compile_seconds = largest_seconds + _HOT_COMPILE_SHARE * (compile_seconds - largest_seconds)
        seconds, run_count = seconds + _ANALYSIS_SECONDS, run_count + 1
    elif candidate and (units := builder.get_tuned_units(candidate)) is not None:
        compile_seconds = sum(baseline.unit_seconds.get(unit, 0.0) for unit in units)
    seconds += build_count * (compile_factor * compile_seconds + baseline.fixed_seconds)
    return seconds + _predict_run_seconds(run_count, run_seconds)


def predict_sanitizer_seconds(builder: ProgramBuilder, run_seconds: float) -> float:
    """Returns the cost of building the program with the sanitizer, and of running it."""
    baseline = builder.baseline
    build_seconds = _SANITIZER_FACTOR * sum(baseline.unit_seconds.values()) + baseline.fixed_seconds
    return build_seconds + _predict_run_seconds(_SANITIZER_RUN_COUNT, run_seconds)


def _predict_run_seconds(run_count: int, run_seconds: float) -> float:
    return run_count * ((run_seconds or _DEFAULT_RUN_SECONDS) + _SANDBOX_SECONDS)
