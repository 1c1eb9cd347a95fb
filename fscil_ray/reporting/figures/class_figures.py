"""Figures of what each class is taken for, and of where its images lie."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patheffects import withStroke

from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.figures import style
from fscil_ray.reporting.figures.style import BASE, COLOURS, NEW, ReportFigure

MOST_NAMED, MOST_ANNOTATED = 60, 16
MOST_VECTOR_CLASSES = 250  # over all panels; more dots make a PDF large and slow
LEAST_SHARE = 1  # percent; a smaller dot could not be seen


def row_shares(entry: Entry) -> np.ndarray:
    """Returns the confusion matrix in percent of each true class."""
    return 100 * entry.confusion / entry.confusion.sum(1, keepdims=True).clip(1)


def confusion_grid(comparison: Comparison) -> ReportFigure:
    """Draws every method's confusion matrix, small."""
    figure, panels = _square_panels(comparison)
    _show_matrices(figure, panels, comparison.listed)
    style.label_axes(figure, "Predicted class", "True class")
    return figure


def confusion(comparison: Comparison, entry: Entry) -> ReportFigure:
    """Draws one method's confusion matrix, with the classes' names."""
    count = len(comparison.classes)
    names = [f"{style.shortened(name)}  {n}" for n, name in enumerate(comparison.classes)]
    is_named, side = count <= MOST_NAMED, float(np.clip(0.14 * count, 3.6, 8.4))
    margin = 0.055 * max(map(len, names)) if is_named else 0
    figure, [axes] = style.panels(1, side + margin + 1.3, side + 0.3)
    _show_matrices(figure, [axes], [entry])
    _frame(axes, comparison, entry.label)
    if is_named:
        style.name_rows(axes, names)
        axes.set_xticks(range(count))
        axes.tick_params(labelsize=7 if count <= 24 else 6, length=2)
    for (true, predicted), share in np.ndenumerate(row_shares(entry)):
        if count <= MOST_ANNOTATED and share >= 0.5:
            colour = "white" if share > 40 else "black"
            axes.text(predicted, true, f"{share:.0f}", ha="center", va="center", c=colour, size=6.5)
    axes.set(xlabel="Predicted class", ylabel="True class")
    return figure


def true_against_predicted(comparison: Comparison) -> ReportFigure:
    """Draws each method's answers as dots, with the true class across."""
    figure, panels = _square_panels(comparison)
    inches = figure.get_figwidth() / panels[0].get_gridspec().ncols  # type: ignore[union-attr]
    full_area = min(max(60 * inches / len(comparison.classes), 3.5), 12) ** 2
    are_many = len(comparison.classes) * len(panels) > MOST_VECTOR_CLASSES
    for axes, entry in zip(panels, comparison.listed, strict=True):
        true, predicted = np.nonzero((shares := row_shares(entry)) >= LEAST_SHARE)
        for chosen, colour in ((true == predicted, COLOURS[0]), (true != predicted, COLOURS[1])):
            x, y = true[chosen], predicted[chosen]
            axes.scatter(x, y, full_area * shares[x, y] / 100, colour, lw=0, rasterized=are_many)
        limits = (-1, len(comparison.classes))
        axes.set(xlim=limits, ylim=limits)
    style.label_axes(figure, "True class", "Predicted class")
    return figure


def embedding(
    comparison: Comparison, points: Mapping[Entry, np.ndarray], labels: np.ndarray
) -> ReportFigure:
    """Draws embedding plots. Numbers mark the medoids, as colours cannot tell dozens apart."""
    side = 6.5 if len(points) == 1 else 4.4
    figure, panels = style.panels(len(points), side, side, columns=2)
    is_base, halo = labels < comparison.base_classes, [withStroke(linewidth=2, foreground="white")]
    for axes, (entry, places) in zip(panels, points.items(), strict=True):
        marks = [
            axes.scatter(
                places[chosen, 0], places[chosen, 1], 10, colour, marker=marker, alpha=0.6, lw=0
            )
            for chosen, colour, marker in ((is_base, BASE, "o"), (~is_base, NEW, "^"))
        ]
        for label in np.unique(labels) if len(comparison.classes) <= MOST_NAMED else ():
            own = places[labels == label]
            x, y = own[np.linalg.norm(own[:, None] - own, axis=-1).sum(1).argmin()]
            axes.text(x, y, str(label), ha="center", va="center", size=6.5, path_effects=halo)
        axes.set(title=entry.label, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=style.FAINT)
    figure.legend(marks, ["base classes", "new classes"], loc="outside upper center", ncols=2)
    return figure


def _square_panels(comparison: Comparison) -> tuple[ReportFigure, list[Axes]]:
    entries = comparison.listed
    columns = min(5, max(3, math.ceil(math.sqrt(len(entries)))))
    side = min(4.5, max(2.2, 9 / min(columns, len(entries))))
    figure, panels = style.panels(len(entries), side, side, columns)
    ticks = sorted({0, len(comparison.classes) - 1, comparison.base_classes})
    for axes, entry in zip(panels, entries, strict=True):
        _frame(axes, comparison, textwrap.fill(entry.label, round(14 * side)))
        axes.set(xticks=ticks, yticks=ticks)
    return figure, panels


def _frame(axes: Axes, comparison: Comparison, title: str) -> None:
    """With the boundary between base and new classes, if all seeds share it."""
    if not comparison.is_shuffled:
        for line in (axes.axhline, axes.axvline):
            line(comparison.base_classes - 0.5, color="black", linewidth=0.7, linestyle="--")
    axes.spines[:].set_visible(True)
    axes.set_title(title)


def _show_matrices(figure: ReportFigure, panels: list[Axes], entries: Sequence[Entry]) -> None:
    scale = PowerNorm(0.5, 0, 100)  # on a linear scale, the errors would be too pale to see
    for axes, entry in zip(panels, entries, strict=True):
        image = axes.imshow(row_shares(entry), "Blues", scale, aspect="auto", interpolation="none")
    figure.colorbar(
        image, ax=panels, use_gridspec=False, aspect=40, shrink=0.7, label="% of the true class"
    ).set_ticks([0, 5, 10, 25, 50, 100])
