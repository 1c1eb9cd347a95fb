"""A saved model's judgement of its own answers, and what reviewing them gains.

The data's true labels stand in for the person who reviews.
"""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from typer import Option

from benchmarks.baseline import plan
from benchmarks.measure import DEVICE
from fscil_ray.classifier.answering import DOUBTFUL_BELOW
from fscil_ray.classifier.assessment import calibration_error
from fscil_ray.classifier.building import cross_validated, held_out_images
from fscil_ray.classifier.calibration import FITTED
from fscil_ray.classifier.evidence import Evidence
from fscil_ray.classifier.folds import folds_for_a_head
from fscil_ray.classifier.probability import nearest_probability
from fscil_ray.classifier.review_order import most_instructive, strange_groups, strangeness
from fscil_ray.classifier.review_page import FIRST_PHOTOS
from fscil_ray.config.sources import parse_assignments
from fscil_ray.data.split import LabelledImages
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.pipeline.embeddings import embed, load_embeddings
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import spread, table

Assignments = Annotated[list[str] | None, Option("--set")]
Figures = dict[str, list[float]]  # by name, one for each draw

WRONG_SHARE, RANDOM_ORDERS, SEEN_GROUPS = 0.05, 20, 3


class Trial:
    """A model that is fitted on a protocol's base images, with its test images."""

    def __init__(self, data: Path, assignments: list[str] | None) -> None:
        [self.job] = plan(data, parse_assignments(assignments or []))
        self.title = f"{data.name} on {self.job.backbone.name}, in percent"
        self.protocol = self.job.split.protocol
        self.tests, self.truth = self.embedded(self.job.split.queries("test"))
        self.fitted, labels = self.embedded(self.job.base_images)
        self.calibration = cross_validated(self.job, self.fitted).calibration()
        self.base = self.job.method.make_head({})
        self.base.add_classes(self.fitted, labels)
        self.is_base = self.truth < self.protocol.base_classes

    def embedded(self, images: LabelledImages) -> tuple[Tensor, Tensor]:
        embed(self.job, sorted(set(images.digests)), DEVICE)
        embeddings = load_embeddings(self.job, images.digests).of(images.digests)
        return embeddings, torch.tensor(images.labels)

    def with_classes(self, draw: int, classes: list[int]) -> PrototypeHead:
        """Adds these new classes, in this order, from the draw's shots."""
        sessions = [self.embedded(images) for images in self.job.supports(draw)[1:]]
        shots, labels = map(torch.cat, zip(*sessions, strict=True))
        head = self.base.copy()
        for label in classes:
            own = shots[labels == label]
            head.add_classes(own, torch.full((len(own),), head.classes))
        return head

    @property
    def new_classes(self) -> list[int]:
        return list(range(self.protocol.base_classes, len(self.protocol.classes)))

    def half_of_the_new_classes(self, draw: int) -> list[int]:
        new = np.random.default_rng(draw).permutation(self.new_classes).tolist()
        return new[: len(new) // 2]

    def show(self, figures: Figures) -> None:
        rows = ([name, spread(values)] for name, values in figures.items())
        show([table(self.title, ["figure", "mean ± deviation over the draws"], rows)])


def unknown(data: Path, assignments: Assignments = None) -> None:
    """Fits the base classes, adds half of the others, and never sees the rest."""
    trial, figures = Trial(data, assignments), defaultdict(list)
    threshold = trial.calibration.threshold([FITTED, trial.protocol.shots])
    assert threshold is not None
    for draw in range(trial.job.draws):
        head = trial.with_classes(draw, added := trial.half_of_the_new_classes(draw))
        is_added = torch.isin(trial.truth, torch.tensor(added))
        is_unseen = ~(trial.is_base | is_added)
        scores, vectors = head(trial.tests).amax(1), head.project(trial.tests).flatten(1)
        groups = strange_groups(vectors, scores, scores < threshold)
        seen = [photo for group in groups[:SEEN_GROUPS] for photo in group]
        found = {
            "fitted, kept": _share(scores[trial.is_base] >= threshold),
            "added, kept": _share(scores[is_added] >= threshold),
            "unseen, refused": _share(scores[is_unseen] < threshold),
            "AUROC of the score": 100 * roc_auc_score(is_unseen, -scores),
            "AUROC within the batch": 100 * roc_auc_score(is_unseen, strangeness(vectors, scores)),
            "unseen, of all": _share(is_unseen),
            f"unseen, of the first {SEEN_GROUPS} groups": _share(is_unseen[seen]),
        }
        for name, value in found.items():
            figures[name].append(value)
    trial.show(figures)


def probability(
    data: Path,
    assignments: Assignments = None,
    splits: Annotated[int, Option(help="Pool the test images of this many protocol seeds.")] = 1,
) -> None:
    """Measures the calibration error after the fit, and with all the other classes added."""
    seeds = [[f"protocol.seed={seed}"] for seed in range(splits)] if splits > 1 else [[]]
    trials = [Trial(data, [*(assignments or []), *seed]) for seed in seeds]
    figures = defaultdict(list)
    figures["fit's estimate"] = [trial.calibration.class_mean_accuracy or 0 for trial in trials]
    for draw in (None, *range(trials[0].job.draws)):
        answers = [_answers(trial, draw) for trial in trials]
        given, is_right = map(torch.cat, zip(*answers, strict=True))
        chance, is_sure = torch.Generator().manual_seed(0), given >= DOUBTFUL_BELOW
        drawn = (torch.rand(len(given), generator=chance) < given for _ in range(100))
        found = {
            "accuracy": _share(is_right),
            "mean probability": _share(given),
            "calibration error": calibration_error(given.tolist(), is_right.tolist()),
            "that of perfect probabilities": float(
                np.mean([calibration_error(given.tolist(), each.tolist()) for each in drawn])
            ),
            "not doubtful": _share(is_sure),
            "right, of those": _share(is_right[is_sure]),
        }
        for name, value in found.items():
            figures[f"{'fitted' if draw is None else 'added'}: {name}"].append(value)
    trials[0].show(figures)


def _answers(trial: Trial, draw: int | None) -> tuple[Tensor, Tensor]:
    """Gives the test images' probabilities, and which are right. With no draw, it adds nothing."""
    head, shots = trial.base, [FITTED] * trial.protocol.base_classes
    if draw is not None:
        head = trial.with_classes(draw, trial.new_classes)
        shots += [trial.protocol.shots] * len(trial.new_classes)
    is_known = trial.truth < head.classes
    scores = head(trial.tests[is_known])
    given = nearest_probability(scores, trial.calibration.scale(shots) or 0)
    return given, scores.argmax(1) == trial.truth[is_known]


def mislabelled(data: Path, assignments: Assignments = None) -> None:
    """Gives a twentieth of the base images another class at random, and counts those found."""
    trial, figures = Trial(data, assignments), defaultdict(list)
    images, names = trial.job.base_images, trial.protocol.classes[: trial.protocol.base_classes]
    for draw in range(trial.job.draws):
        chance, labels = np.random.default_rng(draw), np.array(images.labels)
        wrong = chance.choice(len(labels), round(WRONG_SHARE * len(labels)), replace=False)
        labels[wrong] = (labels[wrong] + chance.integers(1, len(names), len(wrong))) % len(names)
        pairs = zip(images.samples, labels, strict=True)
        noisy = LabelledImages([s._replace(label=names[n]) for s, n in pairs], labels.tolist())
        evidence = Evidence()
        for fold in folds_for_a_head(noisy):
            fold.gather_evidence(trial.job.method.make_head({}), trial.fitted, evidence)
        calibration = evidence.calibration()
        held = held_out_images(noisy, names, evidence, calibration)
        named = {one.prediction.path for one in held if one.is_suspect(calibration.scales[FITTED])}
        found = len(named & {images.samples[row].path for row in wrong})
        figures["named, of the mislabelled"].append(100 * found / len(wrong))
        figures["mislabelled, of the named"].append(100 * found / max(1, len(named)))
    trial.show(figures)


def review(
    data: Path,
    assignments: Assignments = None,
    new_share: Annotated[
        float | None, Option(help="Thin the pool until new classes are this share of it.")
    ] = None,
) -> None:
    """Adds the new classes from their shots, then learns 200 photos of the unused training side."""
    trial, figures = Trial(data, assignments), defaultdict(list)
    for draw in range(trial.job.draws):
        head, chance = trial.with_classes(draw, trial.new_classes), np.random.default_rng(draw)
        pool, truth = trial.embedded(_pool(trial, draw, new_share, chance))
        scores, vectors = head(pool), head.project(pool).flatten(1)
        sums = head.state["sums"].flatten(1), head.state["counts"]
        doubt = nearest_probability(scores, trial.calibration.scales[FITTED])
        orders = {
            "our order": [most_instructive(vectors, scores.argmax(1), *sums, FIRST_PHOTOS)],
            "random order": [
                chance.permutation(len(pool))[:FIRST_PHOTOS].tolist() for _ in range(RANDOM_ORDERS)
            ],
            "the most doubtful": [doubt.argsort()[:FIRST_PHOTOS].tolist()],
            "the whole pool": [list(range(len(pool)))],
        }
        figures["photos in the pool (a count)"].append(float(len(pool)))
        figures["new classes, of the pool"].append(_share(truth >= trial.protocol.base_classes))
        figures["accuracy before"].append(before := _accuracy(trial, head))
        for name, choices in orders.items():
            after = [_accuracy(trial, _taught(head, pool[some], truth[some])) for some in choices]
            figures[f"gain: {name}"].append(float(np.mean(after)) - before)
    trial.show(figures)


def _pool(
    trial: Trial, draw: int, new_share: float | None, chance: np.random.Generator
) -> LabelledImages:
    used = {sample.picture for images in trial.job.supports(draw) for sample in images.samples}
    train, names = trial.job.split.holdout.train, trial.protocol.classes
    old, new = (
        [sample for name in part for sample in train[name] if sample.picture not in used]
        for part in (names[: trial.protocol.base_classes], names[trial.protocol.base_classes :])
    )
    if new_share is not None:
        wanted = round(len(old) * new_share / (1 - new_share))
        new = [new[place] for place in chance.permutation(len(new))[:wanted]]
    return LabelledImages(old + new, [names.index(sample.label) for sample in old + new])


def _taught(head: PrototypeHead, embeddings: Tensor, labels: Tensor) -> PrototypeHead:
    taught = head.copy()
    for label in labels.unique().tolist():
        taught.extend_class(label, embeddings[labels == label])
    return taught


def _accuracy(trial: Trial, head: PrototypeHead) -> float:
    return _share(head(trial.tests).argmax(1) == trial.truth)


def _share(values: Tensor) -> float:
    return 100 * values.float().mean().item()
