"""Assigns batch jobs to services, using the jobs' bubble scores and the services' curves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from iodc_spark.colocation.sensitivity import SensitivityCurve, predict_duty_ratio
from iodc_spark.model.log_schema import SharingKind, SharingRow

_QOS_TIE_BREAK_WEIGHT = 1e-3  # of placements with equal batch throughput, prefer the higher QoS


class Pairing(NamedTuple):
    """The prediction for one job beside one service. The field names are JSON output keys."""

    service: str
    job: str
    qos: float  # with the job unthrottled
    ratio: float  # the fraction of the time that flux would let the job run
    at_most: bool  # the job's pressure exceeds the largest bubble's, so `qos` is an upper bound


def select_latest(rows: Sequence[SharingRow], kind: SharingKind) -> list[SharingRow]:
    """Returns the latest valid curve of each service, or score of each job, by host class."""
    valid_rows = (row for row in rows if row.kind == kind and _is_valid(row))
    return list({(row.service, row.job, row.host_class): row for row in valid_rows}.values())


def is_score_clamped(score_row: SharingRow) -> bool:
    """Returns whether the score was clamped to the size of the largest bubble."""
    return score_row.score_mib == score_row.bubble_mib[-1]


def predict_pairings(rows: Sequence[SharingRow], target_qos: float) -> list[Pairing]:
    """Returns a prediction for each curve and score with the same host class and thread count."""
    pairings = []
    for service in select_latest(rows, SharingKind.CURVE):
        curve = SensitivityCurve(service.bubble_mib, service.bubble_qos)
        for job in select_latest(rows, SharingKind.SCORE):
            if (job.host_class, job.bubble_threads) == (service.host_class, service.bubble_threads):
                qos = curve.predict_qos(job.score_mib or 0)
                ratio = predict_duty_ratio(qos, target_qos)
                pairings.append(
                    Pairing(service.service, job.job, qos, ratio, is_score_clamped(job))
                )
    return pairings


def assign_jobs(candidates: Sequence[Pairing]) -> list[Pairing]:
    """Returns the one-to-one matching of jobs and services that maximizes batch throughput."""
    by_names = {(pairing.service, pairing.job): pairing for pairing in candidates}
    services, jobs = (sorted({names[index] for names in by_names}) for index in (0, 1))
    weights = np.zeros((len(services), len(jobs)))
    for (service, job), pairing in by_names.items():
        weight = pairing.ratio + _QOS_TIE_BREAK_WEIGHT * pairing.qos
        weights[services.index(service), jobs.index(job)] = weight
    indices = zip(*linear_sum_assignment(weights, maximize=True), strict=True)
    matched = ((services[row], jobs[column]) for row, column in indices)
    return [by_names[names] for names in matched if names in by_names]


def _is_valid(row: SharingRow) -> bool:
    """Returns whether the bubble columns are consistent. The store may have been edited."""
    values = [*row.bubble_mib, *row.bubble_qos, *row.bubble_margins, row.score_mib or 0]
    return (
        0 < len(row.bubble_mib) == len(row.bubble_qos) == len(row.bubble_margins)
        and all(0 <= value < math.inf for value in values)
        and row.bubble_mib[0] > 0
    )
