"""Minimizes a winner, by removing the choices that do not affect its speed."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec import Struct

from iodc_spark.model.combination import Combination, SearchSpace, create_hybrid
from iodc_spark.tuning.search.surrogate import is_major_parameter

_MIN_RELATIVE_SPEED = 0.99
_MAX_TRIALS = 24


class ChoiceGain(Struct, frozen=True):
    """The contribution of one choice to a winner."""

    choice: str
    gain: float | None  # the winner's speed over its speed without `choice`; None if not measured


class MinimizationResult(Struct, frozen=True):
    """The detail of a `pruning` event, whose combination is the minimized one.

    The log and `iodc explain` have these fields by name.
    """

    kept: list[ChoiceGain]
    dropped: list[str]

    def __str__(self) -> str:
        labels = (f"{c.choice} ({c.gain:.2f}×)" if c.gain else c.choice for c in self.kept)
        return f"Choices that matter: {', '.join(labels)}. Pruned away: {len(self.dropped)}."


class _ChoiceKey(NamedTuple):
    region: str  # empty for the top level
    parameter: str  # empty for the choice to compile the region separately


def minimize_combination(
    winner: Combination, space: SearchSpace, measure_speed: Callable[[Combination], float | None]
) -> tuple[Combination, MinimizationResult]:
    """Returns `winner` without the choices whose removal keeps it within 1% of its speed.

    `measure_speed` returns a combination's speed relative to `winner`, or None if it is unusable.
    Every step is compared with `winner` itself, so small losses cannot accumulate.
    """
    current, trial_count = winner, 0
    gains: dict[_ChoiceKey, float] = {}
    labels = _label_choices(winner)
    flags = [k for k in labels if ":" in k.parameter and not is_major_parameter(k.parameter)]
    # Most flags have no effect, so they are removed together, and bisected only if that is slower.
    groups = [flags, *([key] for key in labels if key not in flags)]
    while groups and trial_count < _MAX_TRIALS:
        group = groups.pop(0)
        candidate = space.normalize_choices(_remove_group(current, group))
        if candidate == current or not space.is_allowed(candidate):
            continue
        trial_count += 1
        speed = measure_speed(candidate)
        if speed and speed >= _MIN_RELATIVE_SPEED:
            current = candidate
        elif len(group) > 1:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
        elif speed:
            gains[group[0]] = 1 / speed
    remaining = _label_choices(current)
    choice_gains = [ChoiceGain(label, gains.get(key)) for key, label in remaining.items()]
    choice_gains.sort(key=lambda choice: -(choice.gain or 0))
    removed = [label for key, label in labels.items() if key not in remaining]
    return current, MinimizationResult(choice_gains, removed)


def _label_choices(combination: Combination) -> dict[_ChoiceKey, str]:
    """Returns each removable choice, with the text that the log has for it."""
    labels = {_ChoiceKey(name, ""): f"{name} apart" for name in combination.regions}
    for name, part in {"": combination, **combination.regions}.items():
        suffix = name and f" in {name}"
        labels |= {_ChoiceKey(name, k): f"{k}={v}{suffix}" for k, v in part.top_level.items()}
    return labels


def _remove_group(combination: Combination, group: Collection[_ChoiceKey]) -> Combination:
    reduced = combination.remove_choices(lambda region, parameter: (region, parameter) in group)
    regions = {name: part for name, part in reduced.regions.items() if (name, "") not in group}
    return create_hybrid(reduced.top_level, regions, reduced.is_fission)
