"""Runs one trial of any `TuningTarget`: build, deduplicate, measure, verify and profile."""

import math
import uuid
from typing import Any

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.errors import CompileError, ReservationSpentError
from iodc_spark.model.combination import BASELINE, BASELINE_ID, Combination
from iodc_spark.model.messages import HotRegion, TrialRequest, TrialResult, Verdict
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.tuning.target import (
    IncumbentError,
    Measurement,
    TargetBuild,
    TrialBuilds,
    TrialError,
    TuningTarget,
    to_trial_error,
)


def run_trial[B: TargetBuild, M: Measurement](
    target: TuningTarget[B, M], request: TrialRequest
) -> TrialResult:
    """Returns the result of `request`. A failure becomes its verdict, and is never raised."""
    start = target.read_clock()
    # Filled in step by step, so that a failed trial keeps what it had measured.
    fields: dict[str, Any] = {"choices": request.choices, "verdict": Verdict.TIMED}
    reserved_seconds = math.inf if request.reserved_seconds is None else request.reserved_seconds
    with (
        subprocess_runner.reserve_time(reserved_seconds),
        subprocess_runner.limit_memory(target.child_memory_bytes),
    ):
        try:
            _compare_with_incumbent(target, request, fields)
        except Exception as error:
            failure = to_trial_error(error)
            fields |= {"verdict": failure.verdict, "detail": failure.detail}
            if isinstance(error, CompileError | VectorizationError):
                fields["failed_region"] = error.region_name
            if isinstance(failure, IncumbentError):
                fields |= {"choices": request.incumbent, "binary": ""}
        # If the whole kernel cannot be vectorized, some of its stages still may be.
        is_fission = Combination(request.choices).is_fission
        is_scalar = fields["verdict"] == Verdict.NO_LANES and not is_fission
        if request.find_regions or (is_scalar and target.space.allows_regions):
            fields["regions"] = _try_find_regions(target)
    fields |= {"incumbent": request.incumbent, "cost_seconds": target.read_clock() - start}
    return TrialResult(uuid.uuid4().hex, request.id, **fields)


def build_reference[B: TargetBuild, M: Measurement](
    target: TuningTarget[B, M], combination: Combination, role: str
) -> B:
    """Returns a build to compare the candidate with. Its failure is no verdict on the candidate."""
    try:
        return target.build_combination(combination)
    except ReservationSpentError:
        raise
    except Exception as error:
        detail = f"{role} cannot be built: {to_trial_error(error).detail}"
        raise TrialError(Verdict.INCONCLUSIVE, detail) from None


def _compare_with_incumbent[B: TargetBuild, M: Measurement](
    target: TuningTarget[B, M], request: TrialRequest, fields: dict[str, Any]
) -> None:
    """Adds the candidate's binary, timings and checks to `fields`."""
    combination, incumbent = Combination(request.choices), Combination(request.incumbent)
    start = target.read_clock()
    try:
        candidate = target.build_combination(combination)
    finally:
        fields["compile_seconds"] = target.read_clock() - start
    fields |= {"binary": candidate.binary, "notes": target.get_build_notes(candidate)}
    builds = TrialBuilds(
        target.build_combination(BASELINE),
        build_reference(target, incumbent, "production"),
        candidate,
    )
    ids_by_binary = request.binaries | {
        builds.incumbent.binary: incumbent.id,
        builds.baseline.binary: BASELINE_ID,
    }
    if (duplicate_id := ids_by_binary.get(candidate.binary, combination.id)) != combination.id:
        if duplicate_id == incumbent.id:
            target.record_duplicate(builds)
        raise TrialError(Verdict.DUPLICATE, duplicate_id)

    measurement = target.measure_builds(request, builds)
    required_seconds = target.settings.threshold * sum(measurement.candidate_seconds)
    is_faster = sum(measurement.incumbent_seconds) > required_seconds
    is_verified = target.verify_candidate(request, builds, measurement, is_faster)
    if combination.regions:
        fields["region_speedups"] = target.measure_regions(request, builds, measurement)
    fields |= {
        "baseline_seconds": measurement.baseline_seconds,
        "incumbent_seconds": measurement.incumbent_seconds,
        "candidate_seconds": measurement.candidate_seconds,
        "records": measurement.record_count,
        "is_sanitized": is_verified,
    }


def _try_find_regions[B: TargetBuild, M: Measurement](
    target: TuningTarget[B, M],
) -> list[HotRegion] | None:
    """Returns no regions if the target cannot be profiled, or None to try again later."""
    try:
        return target.find_regions()
    except Exception as error:
        return None if to_trial_error(error).verdict in (Verdict.RESOURCE, Verdict.STOPPED) else []
