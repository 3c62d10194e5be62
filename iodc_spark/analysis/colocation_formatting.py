"""Formats bubble scores and placement predictions, for the terminal and for the report."""

from collections.abc import Sequence

from iodc_spark.colocation.placement import Pairing, is_score_clamped
from iodc_spark.model.log_schema import SharingRow


def format_score(row: SharingRow) -> str:
    """Returns the bubble score in `row`, with its unit."""
    return f"{row.score_mib or 0:.3g} MiB{' or more' if is_score_clamped(row) else ''}"


def format_qos(pairing: Pairing) -> str:
    """Returns the predicted QoS as a percentage."""
    return f"{'at most ' if pairing.at_most else ''}{pairing.qos:.1%}"


def format_advice(pairing: Pairing) -> str:
    """Returns how to run the job, as a phrase that follows "run it"."""
    if pairing.ratio < 1:
        return f"under flux, {pairing.ratio:.0%} of the time"
    return "under flux, to be safe" if pairing.at_most else "unthrottled"


def build_table(
    pairings: Sequence[Pairing], target_qos: float
) -> tuple[list[tuple[str, ...]], tuple[str, ...]]:
    """Returns the rows and the headings of a table of `pairings`, for the caller to print."""
    return (
        [
            (pairing.service, pairing.job, format_qos(pairing), format_advice(pairing))
            for pairing in pairings
        ],
        ("Service", "Job", "Predicted QoS>", f"For {100 * target_qos:g}%, run it"),
    )
