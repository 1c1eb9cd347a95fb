"""Runs' tables as arrays, sorted into comparisons whose methods all had the same split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute

from fscil_ray.config.sources import flatten
from fscil_ray.reporting.answers import Answers, read_answers
from fscil_ray.reporting.tables.display_names import NO_NAMES, DisplayNames, position
from fscil_ray.reporting.tables.legends import seeds_by_draws
from fscil_ray.reporting.tables.table import Cited, Measure, setting, spread
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.storage.manifests import MethodFacts
from fscil_ray.storage.run_folder import OVERALL_METRICS, SESSION_METRICS, Run

ALWAYS_TOLD_APART = ("image_size", "protocol.resize", "data.margin", "data.range", "data.channels")
BASE_AND_NEW = ("base_accuracy", "novel_accuracy")

Spread = Literal["draws", "seeds"]  # what ± is taken over: every seed's draws, or the seeds' means


@dataclass(frozen=True, eq=False)
class Entry:
    """One method of one run. A seed that failed is NaN in every array."""

    run: Run
    method: str
    backbone: str
    accuracies: np.ndarray  # (seeds, draws, sessions)
    overall: dict[str, np.ndarray]  # by metric, and `seconds`: (seeds, draws)
    curves: dict[str, np.ndarray]  # by training term: (seeds, epochs)
    answers: Answers
    classes_seen: list[int]  # after each session
    arrivals: np.ndarray | None = None  # (seeds, classes): sessions, if each seed has its own order
    by_session: dict[str, np.ndarray] = field(default_factory=dict)  # base and new accuracies
    details: tuple[str, ...] = ()  # what tells it from the other entries
    shows_backbone: bool = False  # in figures; tables have a column for it
    names: DisplayNames = NO_NAMES
    spread: Spread = "draws"

    @property
    def facts(self) -> MethodFacts:
        return self.run.manifest.methods[self.method]

    @property
    def confusion(self) -> np.ndarray:
        return self.answers.confusion

    @property
    def name(self) -> Cited:
        """Returns its name in tables."""
        shown = self.names.method(self.method)
        title = self.run.title(self.method, shown)
        return Cited(f"{title} ({', '.join(self.details)})" if self.details else title, shown.key)

    @property
    def backbone_name(self) -> Cited:
        return self.names.backbone(self.backbone)

    @property
    def label(self) -> str:
        """Returns its name in figures."""
        return f"{self.name} on {self.backbone_name}" if self.shows_backbone else str(self.name)

    @property
    def position(self) -> int:
        """Returns its method's place in the names file."""
        return position(self.names.methods, self.method)

    @property
    def repeats(self) -> str:
        """Says how many seeds and draws it has."""
        accuracy = self.overall["accuracy"]
        seeds = int(np.isfinite(accuracy[:, 0]).sum())
        return seeds_by_draws(seeds, accuracy.shape[1], self.run.shuffles_classes)

    @property
    def image_sessions(self) -> np.ndarray:
        """Returns the session that brings each test image's class: (images,) or (seeds, images)."""
        if self.arrivals is None:
            return np.searchsorted(self.classes_seen, self.answers.labels, side="right")
        return self.arrivals[: len(self.accuracies), self.answers.labels]

    @property
    def has_random_weights(self) -> bool:
        """Tells whether another seed would give it another backbone."""
        return bool(self.facts.train) or not self.run.is_pretrained(self.method)

    @property
    def settings(self) -> dict[str, Any]:
        identity = self.run.manifest.identity
        shared = (*ALWAYS_TOLD_APART, "weights", "workers", "precision")
        own = {"method": self.facts.settings, "train": self.facts.train}
        size = {"image_size": identity.get("image_size") or self.facts.image_size}
        return {key: identity.get(key) for key in shared} | size | flatten(own)

    def after_session(self, number: int) -> np.ndarray:
        """Returns (seeds, draws) accuracies. A seed's draws share session 0, which counts once."""
        return self.accuracies[:, : None if number else 1, number]

    def measure(self, values: np.ndarray) -> Measure:
        """Returns the mean and deviation of (seeds, draws)."""
        if self.spread == "seeds":
            values = values.mean(1)
        return spread(values[~np.isnan(values)].tolist())


@dataclass(frozen=True, eq=False)
class Comparison:
    entries: list[Entry]  # by last-session accuracy, best first
    images: pa.Table  # the split of the first seed and draw

    @property
    def identity(self) -> dict[str, Any]:
        return self.entries[0].run.manifest.identity

    @property
    def listed(self) -> list[Entry]:
        """Returns the entries in the order of the names file, and after those the best first."""
        return sorted(self.entries, key=lambda entry: entry.position)

    @property
    def others(self) -> list[Entry]:
        """Returns the listed entries without the best."""
        return [entry for entry in self.listed if entry is not self.entries[0]]

    @property
    def data(self) -> str:
        """Returns the name of the data's folder or table."""
        return PurePath(self.entries[0].run.manifest.data).name

    @property
    def fingerprint(self) -> str:
        return self.identity["data_fingerprint"]

    @property
    def runs(self) -> list[Run]:
        return list({str(entry.run.folder): entry.run for entry in self.entries}.values())

    @property
    def classes(self) -> list[str]:
        return self.identity["protocol.classes"]

    @property
    def base_classes(self) -> int:
        return self.identity["protocol.base_classes"]

    @property
    def is_shuffled(self) -> bool:
        """Tells whether each seed has its own class order. `classes` is then that of seed 0."""
        return self.entries[0].run.shuffles_classes

    def kind_of(self, number: int) -> str:
        """Says whether a class is a base class or a new one, or each in some seeds."""
        sessions = [e.arrivals[:, number] for e in self.entries if e.arrivals is not None]
        are_base = np.concatenate(sessions) == 0 if sessions else [number < self.base_classes]
        if all(are_base):
            return "base"
        return "base or new" if any(are_base) else "new"

    @property
    def session_count(self) -> int:
        return self.entries[0].accuracies.shape[2]

    @cached_property
    def paths(self) -> dict[tuple[str, str], list[str]]:
        """Returns the images' paths, by role and class."""
        found = defaultdict(list)
        for row in self.images.to_pylist():
            found[row["role"], row["label"]].append(row["path"])
        return found


def comparisons(
    runs: Iterable[Run], names: DisplayNames = NO_NAMES, spread: Spread = "draws"
) -> list[Comparison]:
    """Sorts the runs' methods by split, and apart if their weights may have seen its classes."""
    entries, splits = defaultdict[tuple[str, bool], list[Entry]](list), {}
    for run in runs:
        identity, split = run.manifest.identity, run.table("split")
        first = split.filter(compute.field("seed") == compute.min(split["seed"]))
        first = first.filter((compute.field("draw") == 0) & (compute.field("role") != "all"))
        # The same first draw from the same images implies the same further seeds and draws.
        classes = identity["protocol.classes"], run.shuffles_classes
        key = key_of(identity["data_fingerprint"], classes, first.to_pydict())
        for entry in _entries(run, tests=first.filter(compute.field("role") == "test")):
            entries[key, run.has_seen_the_classes(entry.method)].append(
                replace(entry, names=names, spread=spread)
            )
        splits[key] = first
    return [
        Comparison(_ranked(_told_apart(entries[key, has_seen])), split)
        for key, split in splits.items()
        for has_seen in (False, True)
        if entries[key, has_seen]
    ]


def _entries(run: Run, tests: pa.Table) -> Iterator[Entry]:
    results, summary, training = run.results, run.summary, run.table("training")
    answers, classes_seen = read_answers(run, tests), np.unique(results["classes"]).tolist()
    arrivals = _arrivals(run) if run.shuffles_classes else None
    for method in compute.unique(summary["method"]).to_pylist():
        own = compute.field("method") == method
        sessions, draws, epochs = results.filter(own), summary.filter(own), training.filter(own)
        terms = compute.unique(epochs["term"]).to_pylist()
        by_term = ((term, epochs.filter(compute.field("term") == term)) for term in terms)
        overall = (*SESSION_METRICS, *OVERALL_METRICS, "seconds")
        yield Entry(
            run,
            method,
            draws["backbone"][0].as_py(),
            _array(sessions, "accuracy", "seed", "draw", "session"),
            {name: _array(draws, name, "seed", "draw") for name in overall},
            {term: _array(rows, "value", "seed", "epoch") for term, rows in by_term},
            answers[method],
            classes_seen,
            arrivals,
            {name: _array(sessions, name, "seed", "draw", "session") for name in BASE_AND_NEW},
        )


def _arrivals(run: Run) -> np.ndarray:
    """Returns each class's session in each seed. A seed that failed repeats another's."""
    classes, columns = run.manifest.identity["protocol.classes"], ["seed", "label", "session"]
    rows = run.table("split").group_by(columns).aggregate([])
    rows = rows.append_column("class", compute.index_in(rows["label"], pa.array(classes)))
    sessions = _array(rows, "session", "seed", "class")
    return np.where(np.isnan(sessions), sessions[-1], sessions).astype(int)


def _array(rows: pa.Table, column: str, *axes: str) -> np.ndarray:
    places = tuple(rows[axis].to_numpy() for axis in axes)
    array = np.full([place.max() + 1 for place in places], np.nan)
    array[places] = rows[column].to_numpy()
    return array


def _told_apart(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Namesakes get the settings in which they differ, or failing that their folders."""
    general = [key for key in _differing(entries) if key in ALWAYS_TOLD_APART]
    several_backbones = len({entry.backbone for entry in entries}) > 1
    for entry in entries:
        namesakes = [e for e in entries if (e.name, e.backbone) == (entry.name, entry.backbone)]
        keys = dict.fromkeys([*general, *_differing(namesakes)])
        details = [f"{entry.names.setting(key)}={setting(entry.settings.get(key))}" for key in keys]
        twins = [e.run.folder for e in namesakes if e.settings == entry.settings]
        if len(twins) > 1:
            is_unique = [folder.name for folder in twins].count(entry.run.folder.name) == 1
            details.append(entry.run.folder.name if is_unique else str(entry.run.folder))
        yield replace(entry, details=tuple(details), shows_backbone=several_backbones)


def _differing(entries: Sequence[Entry]) -> list[str]:
    settings = [entry.settings for entry in entries]
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(s.get(key) != settings[0].get(key) for s in settings)]


def _ranked(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -np.nanmean(entry.overall["accuracy"]))
