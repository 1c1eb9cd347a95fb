"""Which methods are best, which cannot be told from the best, and how far behind the rest lie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fscil_ray.reporting.statistics.intervals import LEVEL, Estimate, difference
from fscil_ray.reporting.statistics.metric_values import Scores
from fscil_ray.reporting.tables.table import Standing


@dataclass(frozen=True)
class Lag:
    """A method minus the best."""

    gap: Estimate
    p: float | None  # with Holm's correction
    interval: tuple[float, float] | tuple[None, None]


def standings(methods: Sequence[Scores], lower_wins: bool = False) -> list[Standing | None]:
    """Ranks each method against the best. One that has no score, or no rival, gets None."""
    sign = -1 if lower_wins else 1
    means = {
        n: sign * np.nanmean(scores.values)
        for n, scores in enumerate(methods)
        if not np.isnan(scores.values).all()
    }
    found: list[Standing | None] = [None] * len(methods)
    if len(means) < 2:
        return found
    best, *others = sorted(means, key=lambda n: -means[n])
    gaps = [difference(methods[n], methods[best]) for n in others]
    found[best] = Standing.BEST
    for n, gap, p in zip(others, gaps, holm([gap.p for gap in gaps]), strict=True):
        if np.isclose(means[n], means[best], rtol=1e-9):
            found[n] = Standing.BEST
        elif p is None or gap.mean is None:
            found[n] = Standing.UNTESTED
        else:  # on the seeds that the two share, it may even lead
            is_behind = p < LEVEL and sign * gap.mean < 0
            found[n] = Standing.BEHIND if is_behind else Standing.NOT_SEPARATED
    return found


def lags(best: Scores, others: Sequence[Scores]) -> list[Lag]:
    """Estimates how far each of the others lies behind the best.

    The best of several close methods owes some of its lead to luck, so each interval's upper end
    is stretched by how much more luck that takes than to be the better of two.
    """
    gaps = [difference(scores, best) for scores in others]
    corrected = holm([gap.p for gap in gaps])
    close = 1 + sum(p is not None and p >= LEVEL for p in corrected)
    stretch = _lead_by_luck(max(2, close)) / _lead_by_luck(2)

    def interval(gap: Estimate) -> tuple[float, float] | tuple[None, None]:
        if gap.mean is None or gap.margin is None:
            return None, None
        return gap.mean - gap.margin, gap.mean + stretch * gap.margin

    return [Lag(gap, p, interval(gap)) for gap, p in zip(gaps, corrected, strict=True)]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrects p-values for the number of tests, of which None is not one."""
    order = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected, highest = [*p_values], 0.0
    for rank, (p, place) in enumerate(order):
        corrected[place] = highest = min(1.0, max(highest, (len(order) - rank) * p))
    return corrected


def _lead_by_luck(count: int) -> float:
    """How far the highest of so many standard normal values lies above the others' mean."""
    highest = ndtri((count - 0.375) / (count + 0.25))  # Blom's approximation
    return float(highest * count / (count - 1))
