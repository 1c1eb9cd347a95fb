"""A report on runs and sweeps. Opening one reads their tables, and draws and writes nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.common.messages import did_you_mean, first_few
from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.errors import UserError
from fscil_ray.reporting.comparison import Comparison, Spread, comparisons
from fscil_ray.reporting.comparison_tables import costs
from fscil_ray.reporting.contents import Chart, ComparisonContents, Topic, sweep_topics
from fscil_ray.reporting.figures.style import ReportFigure, drawn
from fscil_ray.reporting.overview import data_names, overview
from fscil_ray.reporting.tables.display_names import read_names
from fscil_ray.reporting.tables.notebook import as_html
from fscil_ray.reporting.tables.table import Table
from fscil_ray.storage.manifests import RunManifest, SweepManifest, read_manifest
from fscil_ray.storage.run_folder import Run, open_run
from fscil_ray.storage.sweep_folder import Sweep, open_sweep

HEADLINES = {"overview", "summary", "trials"}

Part = TypeVar("Part")


@dataclass(frozen=True)
class Section:
    title: str
    prefix: str  # of its parts' names, where a report has several sections
    topics: list[Topic]


class Report:
    """Gives the figures and tables of runs and sweeps by name.

    `methods` are shown in detail, `data` is where the images have moved, and without `models`
    there are no activation maps or embedding plots. Without `cache`, they are drawn anew.
    `names` is a names file or its content. With `spread="seeds"`, ± is over the seeds' means.
    """

    def __init__(
        self,
        *folders: AnyPath | Location,
        methods: str | Sequence[str] = (),
        data: AnyPath | None = None,
        models: bool = True,
        cache: bool = True,
        names: AnyPath | Mapping[str, Any] | None = None,
        spread: Spread = "draws",
    ) -> None:
        self.folders = list({str(place): place for place in map(locate, folders)}.values())
        if not self.folders:
            raise UserError("Give the folder of at least one run or sweep.")
        moved = Path(data).expanduser().resolve() if data else None
        if moved and not moved.exists():
            raise UserError(f"--data {moved} does not exist.")
        if spread not in get_args(Spread):
            raise UserError(f"--spread {spread}: choose {' or '.join(get_args(Spread))}.")
        shown_as = read_names(names)
        self.board = ProgressBoard(RunningTasks())
        self._missing: dict[str, dict[str, None]] = {}
        runs, sweeps = self._opened()
        data_sets = data_names(comparisons(runs, shown_as, spread), shown_as)
        compared = list(data_sets)
        methods = [methods] if isinstance(methods, str) else methods
        _check_methods(methods, compared)

        several = len(compared) + len(sweeps) > 1
        several_data_sets = len({comparison.fingerprint for comparison in compared}) > 1
        self.sections = []
        if several_data_sets:
            opening = Topic("", {"overview": overview(data_sets)})
            self.sections.append(Section("Methods by data sets", "", [opening]))
        for number, (comparison, name) in enumerate(data_sets.items(), 1):
            topics = ComparisonContents(
                comparison, name, methods, moved, self.board, self.miss, cache
            ).topics(models)
            if several_data_sets:
                topics = (topic.about(name) for topic in topics)
            title, prefix = _title(comparison), ""
            if several:
                title, prefix = f"Split {number}: {title}", f"split-{number}-"
            self.sections.append(Section(title, prefix, list(topics)))
        if compared:
            self.sections.append(
                Section("Running time", "", [Topic("", {"costs": costs(compared)})])
            )
        for number, sweep in enumerate(sweeps, 1):
            title, prefix = f"Sweep: {sweep.folder.name}", f"sweep-{number}-" if several else ""
            self.sections.append(Section(title, prefix, list(sweep_topics(sweep, shown_as))))

    @property
    def figures(self) -> list[str]:
        return list(self.parts(Chart))

    @property
    def tables(self) -> list[str]:
        return list(self.parts(Table))

    @property
    def missing(self) -> list[str]:
        """Lists what has had to be left out so far, and why."""
        return [f"{', '.join(things)}: {why}" for why, things in self._missing.items()]

    def figure(self, name: str) -> ReportFigure:
        """Draws a matplotlib figure. Raises UserError if its images or models are gone."""
        figure = drawn(_named(self.parts(Chart), name, "figure").drawing)
        if figure.undrawable:
            self.miss(
                f"some signs in {name}",
                "No installed font has them. Install one for their script, such as Noto Sans CJK.",
            )
        return figure

    def table(self, name: str) -> Table:
        return _named(self.parts(Table), name, "table")

    def headlines(self) -> Iterator[str | Table]:
        """Yields the overview, if there is one, and the leading table of each split and sweep."""
        for section in self.sections:
            for topic in section.topics:
                for name in topic.parts.keys() & HEADLINES:
                    yield from (section.title, self.table(section.prefix + name))

    def _repr_html_(self) -> str:
        """Lets a notebook show the leading tables."""
        return as_html([*self.headlines(), *(f"Missing: {line}" for line in self.missing)])

    def parts(self, kind: type[Part]) -> dict[str, Part]:
        return {name: part for name, part in self._parts() if isinstance(part, kind)}

    def miss(self, what: str, why: str) -> None:
        self._missing.setdefault(why, {})[what] = None

    def _parts(self) -> Iterator[tuple[str, object]]:
        for section in self.sections:
            for topic in section.topics:
                for name, part in {**topic.parts, **topic.folded}.items():
                    yield section.prefix + name, part

    def _opened(self) -> tuple[list[Run], list[Sweep]]:
        runs, sweeps = [], []
        for folder in self.folders:
            manifest = read_manifest(folder, RunManifest, SweepManifest)
            if isinstance(manifest, SweepManifest):
                sweeps.append(open_sweep(folder))
                if not manifest.finished:
                    self.miss(f"test scores of {folder.name}", "The sweep has not ended.")
            elif not (run := open_run(folder)).has_results:
                self.miss(folder.name, "The run has no results yet. The same command resumes it.")
            else:
                runs.append(run)
                if lacking := _models_lacking(run):
                    self.miss(f"{first_few(lacking)} in {folder.name}", "Failed or not yet run.")
        if not runs and not sweeps:
            raise UserError(f"There is nothing to report. {' '.join(self.missing)}")
        return runs, sweeps


def _title(comparison: Comparison) -> str:
    title, first = ", ".join(run.folder.name for run in comparison.runs), comparison.entries[0]
    has_seen = first.run.has_seen_the_classes(first.method)
    return f"{title}, with pretrained weights" if has_seen else title


def _models_lacking(run: Run) -> list[str]:
    """Names the models that have no results, or fewer draws than another seed of their method."""
    draws = Counter((row["method"], row["seed"]) for row in run.summary.to_pylist())
    seeds = range(run.manifest.identity["seeds"])
    return [
        f"{method} seed {seed}"
        for method in run.manifest.methods
        for seed in seeds
        if draws[method, seed] < max(1, *(draws[method, other] for other in seeds))
    ]


def _check_methods(methods: Sequence[str], compared: list[Comparison]) -> None:
    known = sorted({entry.method for comparison in compared for entry in comparison.entries})
    for name in methods:
        if name not in known:
            hint = did_you_mean(name, known) or f" They have: {', '.join(known) or 'none'}."
            raise UserError(f"None of these runs has the method '{name}'.{hint}")


def _named(parts: Mapping[str, Part], name: str, kind: str) -> Part:
    if name not in parts:
        raise UserError(f"There is no {kind} '{name}'. The {kind}s are: {', '.join(parts)}.")
    return parts[name]
