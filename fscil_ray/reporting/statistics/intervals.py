"""95% intervals for a method's mean and for the paired difference between two.

Three things could have fallen otherwise: the seeds, each seed's draws, and the test images, which
all seeds and draws share. docs/reports.md gives the method and its measured coverage.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from fscil_ray.reporting.statistics.metric_values import Scores

LEVEL = 0.05
# Added to the test images' sum of squares, as in Bonett and Price's interval for paired shares.
# Without them, a small test set on which two methods never disagree would prove them equal.
IMAGINED_DISAGREEMENTS = 2
MOST_STRETCH = 2  # of an error bar, as the log odds have no bound near 0 and 100
TINY = 1e-12


@dataclass(frozen=True)
class Variance:
    """Of a mean, and the degrees of freedom with which it is known."""

    value: float
    freedom: float

    def margin(self) -> float:
        return float(stdtrit(self.freedom, 1 - LEVEL / 2) * np.sqrt(self.value))

    def p(self, mean: float) -> float:
        return float(2 * stdtr(self.freedom, -abs(mean) / np.sqrt(max(self.value, TINY))))


@dataclass(frozen=True)
class Estimate:
    mean: float | None  # None if there is no seed to take it from
    seeds: int
    draws: int
    margin: float | None = None  # of the 95% interval
    p: float | None = None  # two-sided, against a mean of zero

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if self.mean is None or self.margin is None:
            return None, None
        return self.mean - self.margin, self.mean + self.margin


def accuracy_interval(scores: Scores) -> tuple[float, float] | tuple[None, None]:
    """Returns the 95% interval of a mean accuracy.

    Accuracies near 0 or 100 are skewed, so the side towards 50 is taken in log odds.
    """
    found = _estimate([(1, scores)])
    if found.mean is None or found.margin is None:
        return None, None
    share, margin = np.clip(found.mean / 100, TINY, 1 - TINY), found.margin / 100
    sides = np.array([-1, 1])
    in_log_odds = expit(logit(share) + sides * margin / (share * (1 - share)))
    reach = abs(in_log_odds - share).clip(margin, MOST_STRETCH * margin)
    low, high = (found.mean + 100 * sides * reach).clip(0, 100).tolist()
    return low, high


def difference(first: Scores, second: Scores) -> Estimate:
    """Estimates `first` minus `second`, on the seeds and draws that both have."""
    return _estimate([(1, first), (-1, second)])


def _estimate(signed: list[tuple[int, Scores]]) -> Estimate:
    methods = [scores for _, scores in signed]
    seeds, draws = np.min([scores.values.shape for scores in methods], axis=0).tolist()
    values = np.sum([sign * scores.values[:seeds, :draws] for sign, scores in signed], axis=0)
    complete = np.flatnonzero(~np.isnan(values).any(1))
    if not len(complete):
        return Estimate(None, 0, 0)
    values, centre = values[complete], float(values[complete].mean())
    # A seed's draws share one model, so they stand in for seeds only if no seed would change it.
    by_draw = len(complete) == 1
    if by_draw and (draws == 1 or any(scores.has_random_weights for scores in methods)):
        return Estimate(centre, 1, draws)

    def points(scores: Scores) -> np.ndarray:
        """(repeats, images): what each image adds to each seed, or to each draw."""
        correct = scores.correct[complete, :draws]
        weights = scores.weights if scores.weights.ndim == 1 else scores.weights[complete]
        return weights * (correct[0] if by_draw else correct.mean(1))

    repeats = _of_mean(values[0] if by_draw else values.mean(1))
    by_image = np.sum([sign * points(scores) for sign, scores in signed], axis=0)
    images, shared = _of_test_images(by_image, methods)
    # The repeats vary at least by what their draws and their own luck with the images bring.
    least = max(shared, _of_draws(values), key=lambda variance: variance.value)
    total = _summed(images, max(repeats, least, key=lambda variance: variance.value))
    # With few seeds, the sum's degrees of freedom flatter a spread that is small by chance.
    margin, p = max(total.margin(), repeats.margin()), max(total.p(centre), repeats.p(centre))
    return Estimate(centre, len(complete), draws, margin, p)


def _of_mean(values: np.ndarray) -> Variance:
    return Variance(values.var(ddof=1) / len(values), len(values) - 1)


def _of_draws(values: np.ndarray) -> Variance:
    """From the spread within each seed of (seeds, draws)."""
    seeds, draws = values.shape
    if draws == 1:
        return Variance(0, 1)
    return Variance(values.var(1, ddof=1).mean() / values.size, seeds * (draws - 1))


def _of_test_images(points: np.ndarray, methods: list[Scores]) -> tuple[Variance, Variance]:
    """The variance that no number of repeats removes, and that which they average away.

    Another test set would have as many images of each class, so only differences within a class
    count. A class with one image has none, and that image is set against all the others.
    """
    is_counted = np.vstack([scores.weights for scores in methods]).any(0)
    points, labels = points[:, is_counted], methods[0].labels[is_counted]
    sizes = np.bincount(labels)[labels]
    class_means = np.array([np.bincount(labels, row)[labels] for row in points]) / sizes
    within = (points - class_means) * np.sqrt(sizes / np.maximum(1, sizes - 1))
    overall = points - points.sum(1, keepdims=True) / max(1, len(labels))
    deviations = np.where(sizes > 1, within, overall)

    freedom = max(1, len(labels) - len(np.unique(labels[sizes > 1])))
    averaged = deviations.var(0, ddof=1).sum() / len(points)
    lasting = max(0, np.square(deviations.mean(0)).sum() - averaged)
    lasting += sum(scores.unrecorded for scores in methods)
    lasting += IMAGINED_DISAGREEMENTS * max(scores.step for scores in methods) ** 2
    return Variance(lasting, freedom), Variance(averaged, freedom * (len(points) - 1))


def _summed(*parts: Variance) -> Variance:
    """With Satterthwaite's degrees of freedom."""
    total = max(TINY, sum(part.value for part in parts))
    doubt = sum((part.value / total) ** 2 / part.freedom for part in parts)
    return Variance(total, 1 / max(TINY, doubt))
