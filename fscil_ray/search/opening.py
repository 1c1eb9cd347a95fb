"""The first trials of a search, laid out so that each setting's effect can be told from the rest.

It is a greedy D-optimal design: of some random candidates, the next trial is the one whose score
a sum of the settings' effects could least predict from the trials so far.
"""

import math
from collections.abc import Sequence

import numpy as np

from fscil_ray.search.dimensions import Dimension, Dimensions, Range, Values

LEAST_TRIALS, MOST_TRIALS = 6, 16
RANGE_TERMS = 2  # a slope and a bend
SPARE_TRIALS = 2  # beyond one for each term, to tell effects from noise
NOISE = 0.1  # a score's variance, where that of one setting's effect is 1


def opening_length(dimensions: Dimensions) -> int:
    """How many trials it takes to estimate the mean and every setting's effect."""
    terms = sum(
        RANGE_TERMS if isinstance(d.domain, Range) else len(d.domain) - 1 for d in dimensions
    )
    return min(MOST_TRIALS, max(LEAST_TRIALS, 1 + terms + SPARE_TRIALS))


def most_informative(
    candidates: Sequence[Values], tried: Sequence[Values], dimensions: Dimensions
) -> Values:
    """Returns the candidate whose score the tried points would predict worst."""
    points, count = [*tried, *candidates], len(tried)
    covariance = sum((_likeness(dimension, points) for dimension in dimensions), np.zeros(1))
    among_tried = covariance[:count, :count] + NOISE * np.eye(count)
    across = covariance[:count, count:]  # (tried, candidates)
    predictable = (across * np.linalg.solve(among_tried, across)).sum(0)
    unpredictable = covariance.diagonal()[count:] - predictable
    return candidates[unpredictable.round(6).argmax()]  # rounded, so that ties fall alike anywhere


def _likeness(dimension: Dimension, points: Sequence[Values]) -> np.ndarray:
    """(points, points): 1 for the same value, and 0 for another choice or the range's far end."""
    applies = np.array([dimension.name in point for point in points])
    values = [point.get(dimension.name, dimension.extremes[0]) for point in points]
    if isinstance(domain := dimension.domain, Range):
        scale = math.log if domain.log else float
        places = np.array([scale(value) for value in values])
        alike = 1 - abs(places[:, None] - places) / (scale(domain.high) - scale(domain.low))
    else:
        places = np.array([domain.index(value) for value in values])
        alike = places[:, None] == places
    return alike * np.outer(applies, applies)
