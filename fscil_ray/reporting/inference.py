"""Paired differences between methods, and which methods cannot be told from the best.

A seed's draws share one trained model and one set of base images, so they are not independent:
the unit is a seed's mean. With one seed the draws are the unit, but only if no backbone depends
on the seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from fscil_ray.reporting.comparison import Entry

LEVEL = 0.05

Metric = Callable[[Entry], np.ndarray]  # (seeds, draws)


@dataclass(frozen=True)
class Difference:
    mean: float | None  # None if the two have no seed in common
    seeds: int
    draws: int
    margin: float | None = None  # of the 95% interval
    p: float | None = None  # two-sided

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.mean is None or self.margin is None:
            return None, None
        return self.mean - self.margin, self.mean + self.margin


def difference(first: Entry, second: Entry, metric: Metric) -> Difference:
    """`first` minus `second`, on the seeds and draws that both have."""
    a, b = metric(first), metric(second)
    seeds, draws = np.minimum(a.shape, b.shape).tolist()
    paired = a[:seeds, :draws] - b[:seeds, :draws]
    paired = paired[~np.isnan(paired).any(1)]
    if not len(paired):
        return Difference(None, 0, 0)
    by_draw = len(paired) == 1 and not (first.has_random_weights or second.has_random_weights)
    units, mean = paired[0] if by_draw else paired.mean(1), float(paired.mean())
    if not (freedom := len(units) - 1):
        return Difference(mean, len(paired), draws)
    error = max(units.std(ddof=1) / np.sqrt(len(units)), 1e-12)
    margin, p = stdtrit(freedom, 1 - LEVEL / 2) * error, 2 * stdtr(freedom, -abs(mean) / error)
    return Difference(mean, len(paired), draws, float(margin), float(p))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Corrected for the number of tests, of which None is not one."""
    order = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected, highest = [*p_values], 0.0
    for rank, (p, place) in enumerate(order):
        corrected[place] = highest = min(1.0, max(highest, (len(order) - rank) * p))
    return corrected


def leaders(entries: Sequence[Entry], metric: Metric) -> list[Entry]:
    """The best, and those not separable from it. Empty if any of them cannot be tested."""
    scored = [entry for entry in entries if not np.isnan(metric(entry)).all()]
    if len(scored) < 2:
        return []
    best = max(scored, key=lambda entry: np.nanmean(metric(entry)))
    others = [entry for entry in scored if entry is not best]
    gaps = [difference(entry, best, metric) for entry in others]
    if any(gap.p is None for gap in gaps):
        return []
    tested = zip(others, gaps, holm([gap.p for gap in gaps]), strict=True)
    return [best, *(entry for entry, gap, p in tested if (p or 0) >= LEVEL or (gap.mean or 0) >= 0)]
