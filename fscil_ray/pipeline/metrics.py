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


def overall_metrics(sessions: Sequence[Metrics]) -> Metrics:
    """The last session's metrics, and those over all sessions."""
    accuracies = [s["accuracy"] for s in sessions if s["accuracy"] is not None]
    return sessions[-1] | {
        "average_accuracy": statistics.fmean(accuracies),
        "performance_drop": accuracies[0] - accuracies[-1],
        "hm_sessions": harmonic_mean(accuracies),
    }


def accuracy(correct: np.ndarray) -> float | None:
    """Returns the percentage of right answers, or None if there are no answers."""
    return 100 * float(correct.mean()) if len(correct) else None


def harmonic_mean(values: Sequence[float | None]) -> float | None:
    """Returns the harmonic mean, or None if any value is missing."""
    known = [value for value in values if value is not None]
    return float(statistics.harmonic_mean(known)) if len(known) == len(values) else None
