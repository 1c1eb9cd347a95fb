"""Figures that set a comparison's methods side by side."""

import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from fscil_ray.common.progress import HELD_OUT
from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.comparison_tables import behind_best
from fscil_ray.reporting.figures import style
from fscil_ray.reporting.figures.style import COLOURS, DASHES, MARKERS, ReportFigure
from fscil_ray.reporting.statistics.intervals import accuracy_interval
from fscil_ray.reporting.statistics.metric_values import Scores, scores

ROW_INCHES = 0.22
NOT_LOSS_TERMS = ("loss", "accuracy", HELD_OUT, "seconds")

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, the mean, and its bar's two lengths


def accuracy_curves(comparison: Comparison) -> ReportFigure:
    """Draws each method's test accuracy against the session."""

    def curve(entry: Entry) -> Curve:
        numbers = range(comparison.session_count)
        means, bars = _means_and_bars(scores(entry, number) for number in numbers)
        return np.array(numbers), means, bars

    return _curves(comparison.listed, curve, "Session", "Test accuracy (%)")


def training_accuracy(entries: Sequence[Entry]) -> ReportFigure:
    """Draws the accuracy on training views against the epoch."""
    return _by_epochs(entries, "accuracy", "Accuracy on training views (%)")


def validation_accuracy(entries: Sequence[Entry]) -> ReportFigure:
    """Draws the accuracy on the base classes' validation images against the epoch."""
    return _by_epochs(entries, HELD_OUT, "Held-out accuracy on base classes (%)")


def training_losses(entries: Sequence[Entry]) -> ReportFigure:
    """Draws a panel of losses for each method. A term has the same colour and dashes in all."""
    figure, panels = style.panels(len(entries), 2.8, 2.3, columns=4)
    every_term = list(dict.fromkeys(term for entry in entries for term in _loss_terms(entry)))
    for axes, entry in zip(panels, entries, strict=True):
        terms = _loss_terms(entry)
        marker = "." if entry.curves["loss"].shape[1] < 3 else ""
        lines = axes.plot(*_by_epoch(entry.curves["loss"]), color="black", lw=2, marker=marker)
        for term in terms:
            colour, dashes = _loss_style(every_term.index(term))
            lines += axes.plot(*_by_epoch(entry.curves[term]), c=colour, ls=dashes, marker=marker)
        low, high = min(0, axes.dataLim.y0), axes.dataLim.y1
        legend_share = 0.1 + 0.12 * math.ceil(len(lines) / 2)
        axes.set_ylim(1.05 * low, high + legend_share * (high - low or 1))
        labels = ["total", *map(entry.names.loss, terms)]
        axes.legend(lines, labels, loc="upper right", ncols=2, fontsize=6.5)
        axes.set_title(textwrap.fill(entry.label, 44))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    style.label_axes(figure, "Epoch", "Loss")
    return figure


def base_against_new(comparison: Comparison) -> ReportFigure:
    """Draws each method's last-session accuracy on base and on new classes."""
    entries = comparison.listed
    figure, [axes] = style.panels(1, 7, 0.6 + ROW_INCHES * len(entries))
    rows, marks = np.arange(len(entries)), list[Any]()
    for n, metric in enumerate(("base_accuracy", "novel_accuracy")):
        means, bars = _means_and_bars(scores(entry, metric) for entry in entries)
        heights = rows + (-0.12, 0.12)[n]  # so that one bar does not hide the other
        marks.append(axes.errorbar(means, heights, xerr=bars, fmt=MARKERS[n], color=COLOURS[n]))
    style.name_rows(axes, [entry.label for entry in entries])
    axes.set(xlim=(-1, 101), xlabel="Test accuracy after the last session (%)")
    axes.grid(color="#e8e8e8")
    figure.legend(marks, ["base classes", "new classes"], loc="outside upper right", ncols=2)
    return figure


def differences(comparison: Comparison) -> ReportFigure:
    """Draws each method's paired difference from the best."""
    best, others = comparison.entries[0], comparison.others
    lags = behind_best(comparison)
    means, lows, highs = np.array([(lag.gap.mean, *lag.interval) for lag in lags], float).T
    figure, [axes] = style.panels(1, 7, 0.4 + ROW_INCHES * len(others))
    axes.axvline(0, color="black", linewidth=0.8)
    bars = means - lows, highs - means
    axes.errorbar(means, range(len(others)), xerr=bars, fmt="o", color=COLOURS[0], capsize=2)
    style.name_rows(axes, [entry.label for entry in others])
    axes.set_xlabel(textwrap.fill(f"Last-session accuracy minus that of {best.label} (points)", 70))
    axes.grid(color="#e8e8e8")
    return figure


def _loss_terms(entry: Entry) -> list[str]:
    return [term for term in entry.curves if term not in NOT_LOSS_TERMS]


def _loss_style(number: int) -> tuple[str, str]:
    """Gives 24 different pairs of colour and dashes. Black is the total's."""
    colours = COLOURS[:-1]
    lap, place = divmod(number, len(colours))
    return colours[place], DASHES[(place + lap + 1) % len(DASHES)]


def _by_epochs(entries: Sequence[Entry], term: str, up: str) -> ReportFigure:
    def curve(entry: Entry) -> Curve:
        epochs, means = _by_epoch(entry.curves[term])
        return epochs, means, np.full((2, len(means)), np.nan)

    return _curves(entries, curve, "Epoch", up)


def _curves(
    entries: Sequence[Entry], curve_of: Callable[[Entry], Curve], across: str, up: str
) -> ReportFigure:
    """With more methods than colours, each panel picks out a few against all the others."""
    curves, count = list(map(curve_of, entries)), math.ceil(len(entries) / len(COLOURS))
    shares = np.array_split(np.arange(len(entries)), count)
    are_long = max(len(entry.label) for entry in entries) > 24
    height = 3.2 + 0.16 * len(shares[0]) * (1 if are_long else 0.34)
    figure, panels = style.panels(count, 5, height, columns=2)
    for axes, share in zip(panels, shares, strict=True):
        backdrop = [np.transpose(curve[:2]) for curve in curves]
        axes.add_collection(LineCollection(backdrop, colors=style.FAINT, linewidths=0.6))
        lines = []
        for colour, marker, place in zip(COLOURS, MARKERS, share, strict=False):
            x, means, bars = curves[place]
            every = math.ceil(len(x) / 12)
            lines.append(
                axes.errorbar(
                    x, means, bars, color=colour, marker=marker, markevery=every, capsize=2
                )
            )
        labels = [textwrap.fill(entries[place].label, 70) for place in share]
        columns = 1 if are_long else 3
        axes.legend(lines, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.label_axes(figure, across, up)
    return figure


def _means_and_bars(accuracies: Iterable[Scores]) -> tuple[np.ndarray, np.ndarray]:
    """A bar is its 95% interval's reach down and up. What is missing is NaN, and not drawn."""
    rows = [(_mean(each.values), *accuracy_interval(each)) for each in accuracies]
    means, lows, highs = np.array(rows, float).T
    return means, abs(np.array([lows, highs]) - means)


def _mean(values: np.ndarray) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


def _by_epoch(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over seeds. A term of another stage leaves a gap."""
    return np.arange(1, values.shape[1] + 1), np.ma.masked_invalid(values).mean(0).filled(np.nan)
