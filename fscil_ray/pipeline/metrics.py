"""Accuracies in percent, counted per image. docs/results.md defines them."""

import statistics
from collections.abc import Sequence

import numpy as np

Metrics = dict[str, float | None]


def session_metrics(labels: np.ndarray, predicted: np.ndarray, base_classes: int) -> Metrics:
    """Returns one session's accuracies. None stands for an accuracy over no images."""
    correct = labels == predicted
    base, novel = (
        accuracy(correct[labels < base_classes]),
        accuracy(correct[labels >= base_classes]),
    )
    counts = np.bincount(labels)
    recalls = np.bincount(labels, weights=correct)[counts > 0] / counts[counts > 0]
    return {
        "accuracy": accuracy(correct),
        "class_mean_accuracy": accuracy(recalls),
        "base_accuracy": base,
        "novel_accuracy": novel,
        "hm_base_novel": harmonic_mean([base, novel]),
    }


def draw_metrics(
    labels: np.ndarray, predicted: Sequence[np.ndarray], base_classes: int, ways: int
) -> list[Metrics]:
    """Returns each session's metrics. Its predictions are for the first so many `labels`."""
    arrivals, found = np.maximum(0, (labels - base_classes) // ways + 1), []
    for answers in predicted:
        seen = slice(len(answers))
        gacc = _generalised(labels[seen] == answers, arrivals[seen], base_classes // ways)
        found.append(session_metrics(labels[seen], answers, base_classes) | {"gacc": gacc})
    return found


def gacc_shares(later_sessions: int, ratio: int) -> tuple[float, float]:
    """The shares in a session's gAcc of the base accuracy, and of each later session's.

    The base classes count as 0, 1, ... `ratio` sessions, and the trapezoid rule averages over that.
    """
    counts = np.arange(max(1, ratio) + 1)
    shares = np.stack([counts, np.ones_like(counts)]) / np.maximum(1, counts + later_sessions)
    base, later = (shares[:, 1:] + shares[:, :-1]).mean(1) / 2
    return float(base), float(later)


def _generalised(correct: np.ndarray, arrivals: np.ndarray, ratio: int) -> float | None:
    if (base := accuracy(correct[arrivals == 0])) is None:
        return None
    later = [correct[arrivals == session].mean() for session in np.unique(arrivals)[1:]]
    of_base, of_later = gacc_shares(len(later), ratio)
    return of_base * base + of_later * 100 * float(sum(later))


def overall_metrics(sessions: Sequence[Metrics]) -> Metrics:
    """The last session's metrics, and those over all sessions."""
    accuracies = [s["accuracy"] for s in sessions if s["accuracy"] is not None]
    return sessions[-1] | {
        "average_accuracy": statistics.fmean(accuracies),
        "performance_drop": accuracies[0] - accuracies[-1],
        "hm_sessions": harmonic_mean(accuracies),
        "average_hm": _mean_of(sessions, "hm_base_novel"),
        "average_gacc": _mean_of(sessions, "gacc"),
    }


def _mean_of(sessions: Sequence[Metrics], name: str) -> float | None:
    known = [value for session in sessions if (value := session.get(name)) is not None]
    return statistics.fmean(known) if known else None


def accuracy(correct: np.ndarray) -> float | None:
    """Returns the percentage of right answers, or None if there are no answers."""
    return 100 * float(correct.mean()) if len(correct) else None


def harmonic_mean(values: Sequence[float | None]) -> float | None:
    """Returns the harmonic mean, or None if any value is missing."""
    known = [value for value in values if value is not None]
    return float(statistics.harmonic_mean(known)) if len(known) == len(values) else None
