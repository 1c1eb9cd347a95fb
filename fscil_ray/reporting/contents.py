"""What a report holds, in its order. Figures are drawn only when they are asked for."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fscil_ray.common.progress import ProgressBoard
from fscil_ray.errors import UserError
from fscil_ray.reporting import comparison_tables as tables
from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.figures import class_figures, method_figures, pictures, sweep_figures
from fscil_ray.reporting.figures.style import Drawing, ReportFigure
from fscil_ray.reporting.paragraphs import run_paragraph, sweep_paragraph
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.reporting.statistics.effects import effects
from fscil_ray.reporting.tables.display_names import NO_NAMES, DisplayNames
from fscil_ray.reporting.tables.sweep_tables import remarks, result_tables
from fscil_ray.reporting.tables.table import Table
from fscil_ray.storage.sweep_folder import Sweep

if TYPE_CHECKING:
    from fscil_ray.reporting.model_probes import Probe

IN_DETAIL, MAPPED_IMAGES, PLOTTED_IMAGES, LEAST_PLOTTED = 4, 12, 800, 4


@dataclass(frozen=True)
class Chart:
    drawing: Drawing
    caption: str


@dataclass(frozen=True)
class Topic:
    title: str
    parts: dict[str, Table | Chart | str] = field(default_factory=dict)  # by their files' names
    folded: dict[str, Table] = field(default_factory=dict)  # too long to show at once

    def about(self, data: str) -> "Topic":
        """Returns the topic with the data set's name in each table's title and each caption."""

        def named(part: Table | Chart | str) -> Table | Chart | str:
            if isinstance(part, Chart):
                return replace(part, caption=f"{data}: {part.caption}")
            return titled(part) if isinstance(part, Table) else part

        def titled(table: Table) -> Table:
            return replace(table, title=f"{data}: {table.title}")

        parts = {name: named(part) for name, part in self.parts.items()}
        return Topic(self.title, parts, {name: titled(each) for name, each in self.folded.items()})


def sweep_topics(sweep: Sweep, names: DisplayNames) -> Iterator[Topic]:
    """Yields what a report holds of a sweep."""
    state = "\n".join(remarks(sweep))
    yield Topic("Set-up", {"set-up": sweep_paragraph(sweep, names), "state": state})
    if not sweep.ranked:
        return
    parts: dict[str, Table | Chart | str] = {**result_tables(sweep, names=names)}
    parts["history"] = Chart(
        partial(sweep_figures.history, sweep), "Each trial's score, and as a line the best so far."
    )
    if effects(sweep):
        parts["effect-plot"] = Chart(
            partial(sweep_figures.setting_effects, sweep, names),
            "Each setting's effect, allowing for the others. In brackets, the number of trials.",
        )
        parts["importance"] = Chart(
            partial(sweep_figures.importance, sweep, names),
            "How much each setting explains, allowing for the others and for noise.",
        )
    parts["pareto-plot"] = Chart(
        partial(sweep_figures.pareto, sweep), "The Pareto front, with its trials' numbers."
    )
    yield Topic("Search", parts)


@dataclass
class ComparisonContents:
    comparison: Comparison
    data_name: str
    methods: Sequence[str]  # to show in detail; if none, the best few
    data: Path | None  # where the images have moved
    board: ProgressBoard
    miss: Callable[[str, str], None]  # takes what is left out, and why
    reusing: bool  # an earlier report's maps and plots

    def __post_init__(self) -> None:
        manifests = [run.manifest for run in self.comparison.runs]
        places = [Path(manifest.data) for manifest in manifests]
        place = self.data or next((path for path in places if path.exists()), places[0])
        self.images = RunImages(place, self.comparison.identity)
        entries = self.comparison.entries
        chosen = [e for e in entries if e.method in self.methods] or entries[:IN_DETAIL]
        self.detailed = sorted(chosen, key=lambda entry: entry.position)
        self.slugs = _slugs(entries)

    def topics(self, with_models: bool) -> Iterator[Topic]:
        comparison = self.comparison
        yield self._accuracy()
        if published := tables.published(comparison):
            yield Topic("Published figures", {"published": published})
        if len(comparison.entries) > 1:
            yield self._differences()
        yield self._classes()
        if trained := [entry for entry in comparison.listed if entry.curves]:
            yield self._training(trained)
        yield self._images(with_models)
        paragraphs = (run_paragraph(comparison, run, self.data_name) for run in comparison.runs)
        yield Topic("Set-up", {"set-up": "\n\n".join(paragraphs)})

    def _accuracy(self) -> Topic:
        comparison, bars = self.comparison, f"Bars are intervals of the mean. {tables.INTERVALS}"
        curves, kinds = method_figures.accuracy_curves, method_figures.base_against_new
        return Topic(
            "Accuracy",
            {
                "summary": tables.summary(comparison),
                "sessions": tables.sessions(comparison),
                "accuracy": Chart(partial(curves, comparison), f"After each session. {bars}"),
                "base-new": Chart(partial(kinds, comparison), f"Base and new classes. {bars}"),
            },
        )

    def _differences(self) -> Topic:
        comparison = self.comparison
        caption = "Paired differences from the best method, with their 95% intervals."
        return Topic(
            "Differences",
            {
                "differences": tables.against_best(comparison),
                "difference-plot": Chart(partial(method_figures.differences, comparison), caption),
            },
            {"all-pairs": tables.all_pairs(comparison)} if len(comparison.entries) > 2 else {},
        )

    def _classes(self) -> Topic:
        comparison = self.comparison
        scope = "Last session, over all seeds and draws."
        if not comparison.is_shuffled:
            scope += " Dashes part base classes from new ones."
        charts = {
            f"confusion-{self.slugs[entry]}": Chart(
                partial(class_figures.confusion, comparison, entry),
                f"Confusion matrix of {entry.label}. {scope}",
            )
            for entry in self.detailed
        }
        if len(comparison.entries) > 1:
            charts["confusion"] = Chart(
                partial(class_figures.confusion_grid, comparison),
                f"All confusion matrices. {scope}",
            )
        charts["true-predicted"] = Chart(
            partial(class_figures.true_against_predicted, comparison),
            f"A dot's area is its share of the true class, from {class_figures.LEAST_SHARE}%. "
            f"{scope}",
        )
        scores = {f"classes-{s}": tables.per_class(comparison, e) for e, s in self.slugs.items()}
        return Topic("Classes", {**charts}, scores)

    def _training(self, trained: list[Entry]) -> Topic:
        scope = "Means over seeds. A method's later stages follow its first."
        parts: dict[str, Table | Chart | str] = {
            "losses": Chart(
                partial(method_figures.training_losses, trained),
                f"The base training's loss, and each of its terms before weighting. {scope}",
            )
        }
        if scored := [entry for entry in trained if "accuracy" in entry.curves]:
            parts["training-accuracy"] = Chart(
                partial(method_figures.training_accuracy, scored),
                f"On each method's own augmented views and labels, so no ranking. {scope}",
            )
        if validated := [entry for entry in trained if method_figures.HELD_OUT in entry.curves]:
            parts["validation-accuracy"] = Chart(
                partial(method_figures.validation_accuracy, validated),
                f"After each epoch, on validation images that no training has seen. {scope}",
            )
        return Topic("Training", parts)

    def _images(self, with_models: bool) -> Topic:
        comparison, leader = self.comparison, self.detailed[0]
        parts: dict[str, Table | Chart | str] = {}
        if pictures.confused_pairs(leader):
            parts["confused-pairs"] = Chart(
                partial(pictures.gallery, comparison, leader, self.images),
                f"The pairs that {leader.label} confuses most: on the left the images most often "
                "mistaken, and on the right those of the other class most often recognised.",
            )
        parts["bands"] = Chart(
            partial(pictures.frequency_bands, comparison, self.images),
            "A training image, and its DCT bands at several cutoffs.",
        )
        if with_models:
            parts["activation-maps"] = Chart(
                self._activation_maps,
                "Bright where the backbone finds the true class, on classes' first test images, "
                "with seed 0 and draw 0. A map has the backbone's last grid, which is coarse on "
                "small images. Methods that share a backbone's weights share their maps.",
            )
            caption = "t-SNE of test images, with seed 0 and draw 0."
            if len(comparison.classes) <= class_figures.MOST_NAMED:
                caption += " Numbers mark the classes' medoids."
            parts["embedding"] = Chart(self._embedding, caption)
        return Topic("Images", parts)

    def _activation_maps(self) -> ReportFigure:
        examples = _examples(self.comparison)
        paths = [path for _, path in examples]
        maps = self._probed(
            "activation maps", lambda probe: probe.activation_maps(paths, pictures.TILE_PIXELS)
        )
        return pictures.activation_maps(self.comparison, examples, maps, self.images)

    def _embedding(self) -> ReportFigure:
        names, paths = self.comparison.classes, self.comparison.paths
        each = max(LEAST_PLOTTED, PLOTTED_IMAGES // len(names))
        chosen = {path: n for n, name in enumerate(names) for path in paths["test", name][:each]}
        if len(chosen) < LEAST_PLOTTED:
            raise UserError("There are too few test images.")
        points = self._probed("embedding", lambda probe: probe.embedding_plot(list(chosen)))
        return class_figures.embedding(self.comparison, points, np.array([*chosen.values()]))

    def _probed(self, what: str, look: Callable[["Probe"], np.ndarray]) -> dict[Entry, np.ndarray]:
        from fscil_ray.reporting.model_probes import probing  # torch takes seconds to import

        found, reasons = {}, {}
        with probing(self.images, self.board, self.reusing) as probe:
            for entry in self.detailed:
                try:
                    found[entry] = look(probe(entry))
                except UserError as error:
                    reasons[entry.label] = str(error)
        if not found:
            raise UserError(" ".join(dict.fromkeys(reasons.values())))
        for label, reason in reasons.items():
            self.miss(f"{label} in the {what}", reason)
        return found


def _examples(comparison: Comparison) -> list[tuple[int, str]]:
    """Test images of evenly spaced classes, half base and half new, chosen without any result."""
    examples = []
    tests = [comparison.paths["test", name] for name in comparison.classes]
    for numbers in np.split(np.arange(len(tests)), [comparison.base_classes]):
        spaced = numbers[:: max(1, len(numbers) // (MAPPED_IMAGES // 2))].tolist()
        ranked = [(rank, n, path) for n in spaced for rank, path in enumerate(tests[n])]
        examples += sorted((n, path) for _, n, path in sorted(ranked)[: MAPPED_IMAGES // 2])
    return examples


def _slugs(entries: Sequence[Entry]) -> dict[Entry, str]:
    slugs, taken = {}, Counter[str]()
    for entry in entries:
        label = replace(entry, names=NO_NAMES).label  # a new display name renames no file
        slug = "-".join(re.findall(r"[a-z0-9]+", label.lower()))[:80] or "method"
        taken[slug] += 1
        slugs[entry] = slug if taken[slug] == 1 else f"{slug}--{taken[slug]}"
    return slugs
