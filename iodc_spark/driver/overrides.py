"""Manual overrides of tuning: pin, unpin and forget.

Each appends an event to the log and deletes nothing. Applications that start later apply it.
"""

import math
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from iodc_spark.errors import StoreError
from iodc_spark.model.combination import BASELINE, BASELINE_ID, Combination
from iodc_spark.model.log_schema import Event, EventRow, Row
from iodc_spark.model.messages import Verdict
from iodc_spark.store.log import ParquetLog
from iodc_spark.tuning.state import TuningState
lazy from iodc_spark.system.users import get_user_name


def pin_combination(
    log: ParquetLog, states: Sequence[TuningState], id_prefix: str | None = None
) -> list[EventRow]:
    """Pins each of `states` that has timed the combination, and returns the logged events.

    `id_prefix` is `baseline` or the start of a combination id; None pins each production build.
    Raises `StoreError`, and logs nothing, if it is ambiguous, quarantined or never timed.
    """
    events = [
        _create_event(state, Event.PIN, *resolved)
        for state in states
        if (resolved := _resolve_combination(state, id_prefix))
    ]
    if not events:
        raise StoreError(
            f"No combination whose id starts with {id_prefix!a} has been timed."
            " `iodc explain` lists those that have."
        )
    log.append_rows(EventRow, events)
    return events


def remove_pins(log: ParquetLog, states: Sequence[TuningState]) -> list[TuningState]:
    """Unpins those of `states` that are pinned, and returns them."""
    if pinned := [state for state in states if state.is_pinned]:
        log.append_rows(EventRow, [_create_event(state, Event.UNPIN) for state in pinned])
    return pinned


def forget_tuning(log: ParquetLog, states: Sequence[TuningState]) -> None:
    """Resets each of `states` to the baseline, with no trials, pin or quarantines."""
    log.append_rows(EventRow, [_create_event(state, Event.FORGET) for state in states])


def format_target(target: TuningState | Row) -> str:
    """Returns the name, key and host class that identify a tuning target in messages."""
    return f"{target.kernel} (key {target.kernel_key[:8]}, host class {target.host_class[:8]})"


def _resolve_combination(
    state: TuningState, id_prefix: str | None
) -> tuple[Combination, float] | None:
    """Returns the combination to pin and its speedup, or None if `state` has not timed it.

    Only a timed combination is known to give the same results as the baseline.
    """
    if id_prefix is None:
        return Combination(state.production), state.speedup
    if id_prefix == BASELINE_ID:
        return BASELINE, 1.0
    ids = [id_ for id_ in {*state.stats, *state.quarantined} if id_.startswith(id_prefix)]
    if len(ids) > 1:
        raise StoreError(f"{len(ids)} ids start with {id_prefix!a}. Give a longer prefix.")
    if not ids:
        return None
    if reason := state.quarantined.get(ids[0]) or state.baseline_only_reason:
        raise StoreError(f"{ids[0]} may not run in {format_target(state)}: {reason}")
    stats = state.stats[ids[0]]
    is_timed = stats.verdict == Verdict.TIMED
    return (Combination(stats.choices), math.exp(stats.log_speedup)) if is_timed else None


def _create_event(
    state: TuningState,
    kind: Event,
    combination: Combination = BASELINE,
    speedup: float | None = None,
) -> EventRow:
    return EventRow(
        id=uuid.uuid4().hex,
        # Rows are applied in time order, and a driver's clock may be ahead of this host's.
        time=max(datetime.now(UTC), state.updated_at + timedelta(microseconds=1)),
        app_name="iodc",
        user_name=get_user_name(),
        kernel=state.kernel,
        kernel_key=state.kernel_key,
        host_class=state.host_class,
        combination_id=combination.id,
        combination=dict(combination),
        kind=kind.value,
        value=speedup,
    )
