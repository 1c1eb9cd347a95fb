"""Figures of a search. All scores are on validation images."""

import textwrap

import numpy as np
from matplotlib.ticker import MaxNLocator

from fscil_ray.reporting.figures import style
from fscil_ray.reporting.figures.style import COLOURS, MARKERS, ReportFigure
from fscil_ray.reporting.tables.display_names import DisplayNames, in_words
from fscil_ray.reporting.tables.sweep_tables import named_effects
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import BASE_COUNT, COSTS, Trial, pareto_front

MOST_LABELLED = 15


def history(sweep: Sweep) -> ReportFigure:
    """Draws each trial's score, and the best so far."""
    figure, [axes] = style.panels(1, 6.5, 3)
    marks = {}
    for n, (kind, trials) in enumerate(_by_task(sweep).items()):
        trials.sort(key=lambda trial: trial.number)
        numbers, scores = np.array([(trial.number, trial.objective) for trial in trials]).T
        colour, marker = COLOURS[n % len(COLOURS)], MARKERS[n % len(MARKERS)]
        [marks[kind]] = axes.plot(numbers, scores, marker, color=colour, alpha=0.8)
        best, end = np.maximum.accumulate(scores), sweep.trials[-1].number
        axes.step([*numbers, end], [*best, best[-1]], where="post", color=colour)
    for status, marker in (("pruned", "|"), ("failed", "x")):
        if numbers_of := [trial.number for trial in sweep.trials if trial.status == status]:
            floor = axes.get_xaxis_transform()
            [marks[status]] = axes.plot(
                numbers_of, [0.02] * len(numbers_of), "k" + marker, transform=floor
            )
    axes.set(xlabel="Trial", ylabel=_title(sweep.objectives[0]))
    axes.set_ymargin(0.1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(marks.values(), marks.keys(), loc="outside upper right", ncols=4)
    return figure


def setting_effects(sweep: Sweep, names: DisplayNames) -> ReportFigure:
    """Draws the effect of each setting's values."""
    found = named_effects(sweep, names)
    height = 0.8 + 0.22 * max(len(effect.levels) for effect in found)
    figure, panels = style.panels(len(found), 4.6, height, columns=2)
    reach = 1.1 * max(abs(level.effect or 0) for effect in found for level in effect.levels) or 1
    for axes, effect in zip(panels, found, strict=True):
        levels = effect.levels
        if points := [level.effect for level in levels if level.effect is not None]:
            axes.barh(range(len(levels)), points, 0.6, color=COLOURS[0])
            axes.axvline(0, color="black", linewidth=0.8)
        else:
            reason = textwrap.fill(effect.reason or "", 48)
            axes.text(0.5, 0.5, reason, ha="center", va="center", transform=axes.transAxes)
            axes.set_xticks([])
        style.name_rows(axes, [f"{style.shortened(v.value, 32)} ({v.trials})" for v in levels])
        axes.set(title=effect.setting, xlim=(-reach, reach))
    figure.supxlabel("Effect on the validation score (points)")
    return figure


def importance(sweep: Sweep, names: DisplayNames) -> ReportFigure:
    """Draws each setting's importance."""
    found = named_effects(sweep, names)
    figure, [axes] = style.panels(1, 5.5, 0.4 + 0.26 * len(found))
    bars = axes.barh(range(len(found)), [e.importance or 0 for e in found], 0.6, color=COLOURS[0])
    labels = [textwrap.fill(e.reason or f"{e.importance:.0f}", 64) for e in found]
    axes.bar_label(bars, labels, padding=2)
    style.name_rows(axes, [effect.setting for effect in found])
    axes.set(xlim=(0, 108), xlabel="Share of the validation score's variance (%)")
    return figure


def pareto(sweep: Sweep) -> ReportFigure:
    """Draws the first objective against each of the others, or else against seconds."""
    first, others = sweep.objectives[0], sweep.objectives[1:] or ["seconds"]
    figure, panels = style.panels(len(others), 5, 3.4, columns=2)
    for axes, other in zip(panels, others, strict=True):
        sign = -1 if other in COSTS else 1

        def places(trials: list[Trial], other: str = other, sign: int = sign) -> np.ndarray:
            return np.array([trial.merits([first, other])[::-1] for trial in trials]) * [sign, 1]

        marks = {}
        for n, (kind, trials) in enumerate(_by_task(sweep).items()):
            colour, marker = COLOURS[n % len(COLOURS)], MARKERS[n % len(MARKERS)]
            front = pareto_front(trials, [first, other])
            axes.plot(*places(trials).T, marker, color=colour, markerfacecolor="none", alpha=0.6)
            [marks[kind]] = axes.plot(*places(front).T, marker + "-", color=colour)
            for trial, (x, y) in zip(front[:MOST_LABELLED], places(front), strict=False):
                axes.annotate(str(trial.number), (x, y), (-7, 4), textcoords="offset points")
        axes.set(xlabel=_title(other), ylabel=_title(first))
        axes.margins(0.08)
    if len(marks) > 1:
        figure.legend(marks.values(), marks.keys(), loc="outside upper right", ncols=4)
    return figure


def _by_task(sweep: Sweep) -> dict[str, list[Trial]]:
    """The finished trials, best first. Another count of base classes is another task."""
    groups: dict[int, list[Trial]] = {}
    for trial in sweep.ranked:
        groups.setdefault(int(trial.point.get(BASE_COUNT, 0)), []).append(trial)
    return {f"{n} base classes" if n else "finished": groups[n] for n in sorted(groups)}


def _title(objective: str) -> str:
    words = in_words(objective)
    return words.capitalize() if objective in COSTS else f"Validation {words} (%)"
