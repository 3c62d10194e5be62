"""Factories for rows of the `sharing` table."""

from iodc_spark.model.log_schema import SharingRow
from tests.store.rows import make_row

BUBBLE_SIZES_MIB = [2.0, 8.0, 32.0]


def make_sharing_row(kind, **columns):
    return make_row(SharingRow, kind=kind, **{"kernel": "", "kernel_key": ""} | columns)


def make_bubble_row(kind, qos_values, **columns):
    defaults = {
        "bubble_threads": 1,
        "bubble_mib": BUBBLE_SIZES_MIB,
        "bubble_qos": qos_values,
        "bubble_margins": [0.01] * 3,
    }
    return make_sharing_row(kind, **defaults | columns)


def make_curve_row(service, qos_values, **columns):
    return make_bubble_row("curve", qos_values, service=service, **columns)


def make_score_row(job, mib, **columns):
    return make_bubble_row("score", [0.9, 0.7, 0.5], job=job, score_mib=mib, qos=0.7, **columns)


def make_run_rows(**durations):
    """Returns the rows of jobs that started together. Each keyword maps a job to its seconds."""
    return [
        make_sharing_row(
            "run",
            job=job,
            job_key="key",
            seconds=seconds,
            company={other: "key" for other in durations if other != job},
            shared_seconds=(sum(min(seconds, other) for other in durations.values()) - seconds)
            / max(len(durations) - 1, 1),
        )
        for job, seconds in durations.items()
    ]
