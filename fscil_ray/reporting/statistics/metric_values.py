"""A metric's values, and how much each test image adds to them.

Every metric is a weighted sum of right answers, or close to one: a harmonic mean is taken by its
slopes. That lets one interval serve them all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fscil_ray.pipeline.metrics import gacc_shares
from fscil_ray.reporting.comparison import BASE_AND_NEW, Entry

Metric = str | int  # a column of the summary, or a session's number for the accuracy after it
OVER_SESSIONS = ("average_accuracy", "performance_drop", "hm_sessions")
TINY = 1e-9


@dataclass(frozen=True)
class Scores:
    values: np.ndarray  # (seeds, draws), and NaN for a seed that failed
    correct: np.ndarray  # (seeds, draws, images), at the last session
    labels: np.ndarray  # (images,)
    # The points that go with a right answer at the last session: (images,), or (seeds, images)
    # where each seed has its own class order.
    weights: np.ndarray
    step: float  # the most points that one image is worth
    has_random_weights: bool
    unrecorded: float = 0.0  # the variance from earlier sessions' answers, which no run keeps


class _Term(NamedTuple):
    """An accuracy after some session, as a part of a metric."""

    slope: float
    accuracy: float
    points: np.ndarray  # each image's share of its 100


def scores(entry: Entry, metric: Metric) -> Scores:
    """Returns an entry's values of a metric, with what each test image adds to them."""
    if isinstance(metric, int):
        slopes = np.eye(len(entry.classes_seen))[metric]
        return _over_sessions(entry, entry.accuracies[:, :, metric], _of_accuracies(entry, slopes))
    if metric in OVER_SESSIONS:
        terms = _of_accuracies(entry, _session_slopes(entry, metric))
        return _over_sessions(entry, entry.overall[metric], terms)
    if metric in ("average_hm", "average_gacc"):
        return _over_sessions(entry, entry.overall[metric], _of_base_and_new(entry, metric))
    return _scores(entry, entry.overall[metric], _image_weights(entry, metric))


def _scores(entry: Entry, values: np.ndarray, weights: np.ndarray) -> Scores:
    correct, labels = entry.answers.correct[: len(values), : values.shape[1]], entry.answers.labels
    return Scores(values, correct, labels, weights, weights.max(), entry.has_random_weights)


def _image_weights(entry: Entry, metric: str) -> np.ndarray:
    labels = entry.answers.labels
    is_base = entry.image_sessions == 0
    if metric == "class_mean_accuracy":
        sizes = np.bincount(labels)
        return 100 / (np.count_nonzero(sizes) * sizes[labels])
    if metric == "hm_base_novel" and not is_base.all():
        slopes = _harmonic_slopes(np.array([np.nanmean(entry.overall[k]) for k in BASE_AND_NEW]))
        return slopes[0] * _evenly(is_base) + slopes[1] * _evenly(~is_base)
    counted = {"base_accuracy": is_base, "novel_accuracy": ~is_base}
    return _evenly(counted.get(metric, np.ones(len(labels))))


def _session_slopes(entry: Entry, metric: str) -> np.ndarray:
    accuracies = np.nanmean(entry.accuracies, (0, 1))
    each = np.eye(len(accuracies))
    if metric == "performance_drop":
        return each[0] - each[-1]
    return each.mean(0) if metric == "average_accuracy" else _harmonic_slopes(accuracies)


def _of_accuracies(entry: Entry, slopes: np.ndarray) -> Iterator[_Term]:
    for session in np.flatnonzero(slopes):
        accuracy = np.nanmean(entry.accuracies[..., session])
        yield _Term(slopes[session], accuracy, _evenly(entry.image_sessions <= session))


def _of_base_and_new(entry: Entry, metric: str) -> Iterator[_Term]:
    arrivals, seen = entry.image_sessions, entry.classes_seen
    for session in range(len(seen)):
        kinds = BASE_AND_NEW[: 2 if session else 1]
        accuracies = np.array([np.nanmean(entry.by_session[k][..., session]) for k in kinds])
        later = range(1, session + 1)
        if metric == "average_gacc":
            base, each = gacc_shares(session, seen[0] // (seen[1] - seen[0] if seen[1:] else 1))
            slopes = np.array([base, each * session]) / len(seen)
            new = sum((_evenly(arrivals == n) / session for n in later), np.zeros(()))
        elif session:
            slopes = _harmonic_slopes(accuracies) / (len(seen) - 1)
            new = _evenly(np.isin(arrivals, later))
        else:
            continue
        yield from map(_Term, slopes, accuracies, [_evenly(arrivals == 0), new])


def _over_sessions(entry: Entry, values: np.ndarray, terms: Iterable[_Term]) -> Scores:
    """For a sum of accuracies after several sessions.

    Only the last session's answers are stored. An earlier session's are taken to be the same,
    except that a share of them, chosen at random, make up the difference in accuracy.
    """
    seed_ran = ~np.isnan(entry.accuracies[:, 0, 0])
    seeds, draws, _ = entry.accuracies.shape
    right_at_last = entry.answers.correct[:seeds, :draws].mean(1)  # (seeds, images)
    weights, step, deviation = np.zeros(entry.image_sessions.shape), 0.0, 0.0
    for slope, accuracy, points in terms:
        images = (100**2 / np.square(points).sum(-1)).mean()  # as many of equal worth
        then, now = accuracy / 100, right_at_last[seed_ran[:, None] & (points > 0)].mean()
        could_differ = 1 - now if then > now else now  # those wrong at last, or else those right
        differ = min(1, abs(then - now) / max(could_differ, TINY))
        weights += slope * (1 - differ) * points
        step += max(0, slope) * 100 / images
        # An image that differs in one session tends to in the next, so the deviations add up.
        deviation += abs(slope) * 100 * np.sqrt(could_differ * differ * (1 - differ) / images)
    return replace(_scores(entry, values, weights), step=step, unrecorded=deviation**2)


def _evenly(counted: np.ndarray) -> np.ndarray:
    """100 points, shared by the images that count."""
    return 100 * counted / np.maximum(1, counted.sum(-1, keepdims=True))


def _harmonic_slopes(accuracies: np.ndarray) -> np.ndarray:
    """How far their harmonic mean moves with each."""
    inverses = 1 / np.maximum(accuracies, TINY)
    return len(inverses) * (inverses / inverses.sum()) ** 2
