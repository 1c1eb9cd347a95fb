"""Each searched setting's effect on the objective and its importance, allowing for the others."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fscil_ray.reporting.statistics.additive import TOO_FEW, Part, additive_parts
from fscil_ray.reporting.statistics.importance import importances
from fscil_ray.reporting.tables.table import setting
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import Trial

MOST_LEVELS = 8  # a number with more values than this is fitted as a curve, and shown in bins
MOST_BINS, LEAST_IN_A_BIN = 4, 3


@dataclass(frozen=True)
class Level:
    """One value of a setting, or one bin of its values."""

    value: str
    trials: int
    mean: float  # of its trials' scores, whatever their other settings
    effect: float | None  # what it adds to a score, against the average of the setting's values


@dataclass(frozen=True)
class Effect:
    setting: str
    importance: float | None  # the share of the objective's variance that it explains, in percent
    levels: list[Level]
    reason: str | None  # why there is no importance


@dataclass(frozen=True)
class _Varied:
    """How one setting varied over the trials."""

    levels: dict[str, np.ndarray]  # by label: whether each trial has it
    terms: np.ndarray  # (trials, columns), and zero where the setting does not apply
    places: np.ndarray  # (trials,): the rank of each one's value


def effects(sweep: Sweep) -> list[Effect]:
    """Estimates each setting's effect on the finished trials' scores, most important first."""
    finished = sorted(sweep.ranked, key=lambda trial: trial.number)
    scores = np.array([trial.objective for trial in finished])
    varied, found = {}, []
    for name in sweep.searched:
        entry, count = sweep.manifest.identity.get(name), _count_values(name, finished)
        if count > 1:
            varied[name] = _varied(name, finished, entry)
        elif count == 1 and _count_values(name, sweep.trials) > 1:  # the others never finished
            own = [trial for trial in finished if name in trial.values]
            mean = float(np.mean([trial.objective or 0 for trial in own]))
            level = Level(setting(own[0].values[name]), len(own), mean, None)
            found.append(Effect(name, None, [level], TOO_FEW))
    if varied:
        parts = additive_parts(scores, {name: each.terms for name, each in varied.items()})
        is_grid = _has_every_combination(list(varied.values()))
        shares = {}
        if any(not part.doubt for part in parts.values()):
            shares = importances(scores, {name: each.places for name, each in varied.items()})
        for name, part in parts.items():
            levels = _levels(varied[name], part, scores, is_grid)
            found.append(Effect(name, None if part.doubt else shares[name], levels, part.doubt))
    return sorted(found, key=lambda effect: (effect.importance is None, -(effect.importance or 0)))


def _count_values(name: str, trials: list[Trial]) -> int:
    return len({str(trial.values[name]) for trial in trials if name in trial.values})


def _levels(varied: _Varied, part: Part, scores: np.ndarray, is_grid: bool) -> list[Level]:
    """A full grid's effects are plain differences of means, which need no spare trials."""
    is_known = not part.doubt or is_grid
    return [
        Level(
            label,
            int(has_it.sum()),
            float(scores[has_it].mean()),
            float(part.points[has_it].mean()) if is_known else None,
        )
        for label, has_it in varied.levels.items()
    ]


def _has_every_combination(settings: list[_Varied]) -> bool:
    """Judged by the terms, as a curve tells apart the values within a bin."""
    rows = [np.unique(varied.terms, axis=0, return_inverse=True)[1].ravel() for varied in settings]
    return len(set(zip(*rows, strict=True))) == math.prod(int(row.max()) + 1 for row in rows)


def _varied(name: str, trials: list[Trial], entry: Any) -> _Varied:
    """`entry` is the setting's list, range or tied options, as the manifest has it."""
    applies = np.array([name in trial.values for trial in trials])
    given = [trial.values[name] for trial in trials if name in trial.values]
    values = list(dict.fromkeys(given))
    labels = {value: setting(value) for value in values}
    if len(set(labels.values())) < len(values):
        labels = {value: str(value) for value in values}
    curve = None
    if all(type(value) in (int, float) for value in values):
        values.sort()
        is_range, rarely_repeats = isinstance(entry, dict), 2 * len(values) > len(given)
        if len(values) > MOST_LEVELS or (is_range and rarely_repeats):
            bins = min(MOST_BINS, max(2, len(given) // LEAST_IN_A_BIN), len(values))
            labels = _binned(values, labels, bins)
            curve = _curve(given, entry, degree=min(bins, len(values) - 1))

    of_trials = np.array([labels.get(trial.values.get(name), "") for trial in trials])
    levels = {label: applies & (of_trials == label) for label in map(labels.__getitem__, values)}
    columns = np.column_stack(list(levels.values()))[applies] if curve is None else curve
    terms = np.zeros((len(trials), columns.shape[1]))
    terms[applies] = columns - columns.mean(0)
    ranks = {value: rank for rank, value in enumerate(values)}
    # Where it does not apply it gets ranks at random, or it would take its condition's credit.
    places = np.random.default_rng(0).integers(len(values), size=len(trials))
    places[applies] = [ranks[value] for value in given]
    return _Varied(levels, terms, places)


def _binned(values: list[float], labels: dict[Any, str], bins: int) -> dict[Any, str]:
    """Labels each of the ascending values by the ends of its bin."""
    binned: dict[Any, str] = {}
    for n in range(bins):
        part = values[n * len(values) // bins : (n + 1) * len(values) // bins]
        ends = dict.fromkeys((labels[part[0]], labels[part[-1]]))
        binned |= dict.fromkeys(part, " to ".join(ends))
    return binned


def _curve(given: list[float], entry: Any, degree: int) -> np.ndarray:
    """A polynomial's terms, (values, degree): on a range's own scale, or in a list's order."""
    if isinstance(entry, dict):
        places = np.log(given) if entry.get("log") else np.array(given)
    else:
        places = np.unique(given, return_inverse=True)[1]
    scaled = np.interp(places, (places.min(), places.max()), (-1, 1))
    return np.polynomial.legendre.legvander(scaled, degree)[:, 1:]
