"""Each searched setting's effect on the objective, and its importance."""

import statistics
from dataclasses import dataclass
from typing import Any

from fscil_ray.outputs.sweep_folder import Sweep
from fscil_ray.tables.table import setting

MOST_LEVELS = 8  # a number with more values than this, or with all different, is put into bins
MOST_BINS, LEAST_IN_A_BIN = 4, 3


@dataclass(frozen=True)
class Level:
    value: str
    trials: int
    mean: float
    effect: float  # its mean minus that of all trials with this setting


@dataclass(frozen=True)
class Effect:
    setting: str
    importance: float | None  # the share of the objective's variance between its levels, in percent
    levels: list[Level]


def effects(sweep: Sweep) -> list[Effect]:
    """Of the finished trials, most important first. In a full grid these are the main effects."""
    finished = sorted(sweep.ranked, key=lambda trial: trial.number)
    scores = [trial.objective or 0 for trial in finished]
    total = statistics.pvariance(scores) * len(scores) if scores else 0
    found = []
    for name in sweep.searched:
        pairs = [(t.values[name], t.objective or 0) for t in finished if name in t.values]
        is_range = isinstance(sweep.manifest["identity"].get(name), dict)  # or tied, and no number
        if len(groups := _grouped(pairs, is_range)) > 1:
            centre = statistics.fmean(score for _, score in pairs)
            means = {value: statistics.fmean(group) for value, group in groups.items()}
            levels = [Level(v, len(groups[v]), mean, mean - centre) for v, mean in means.items()]
            between = sum(level.trials * level.effect**2 for level in levels)
            found.append(Effect(name, 100 * between / total if total else None, levels))
    return sorted(found, key=lambda effect: -(effect.importance or 0))


def _grouped(pairs: list[tuple[Any, float]], is_range: bool) -> dict[str, list[float]]:
    values = list(dict.fromkeys(value for value, _ in pairs))
    labels = {value: setting(value) for value in values}
    if len(set(labels.values())) < len(values):
        labels = {value: str(value) for value in values}
    if all(type(value) in (int, float) for value in values):
        values.sort()
        if len(values) > MOST_LEVELS or (is_range and len(values) == len(pairs)):
            bins = min(MOST_BINS, max(2, len(pairs) // LEAST_IN_A_BIN))
            for n in range(bins):
                if part := values[n * len(values) // bins : (n + 1) * len(values) // bins]:
                    ends = dict.fromkeys((labels[part[0]], labels[part[-1]]))
                    labels |= dict.fromkeys(part, " to ".join(ends))
    groups: dict[str, list[float]] = {labels[value]: [] for value in values}
    for value, score in pairs:
        groups[labels[value]].append(score)
    return groups
