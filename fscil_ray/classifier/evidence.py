"""Gathers how held-out training images score, from which a model is calibrated."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fscil_ray.classifier.calibration import FITTED, KEEPS, LEAST_IMAGES, USUAL_KEEP, Calibration
from fscil_ray.classifier.probability import Trials
from fscil_ray.methods.heads.prototypes import PrototypeHead, score_chunks
from fscil_ray.pipeline.metrics import session_metrics

ALIKE_KEEP = 75
SHOTS, DRAWS, MOST_OF_A_CLASS = (1, 2, 3, 5, 10, 20), 5, 60
MOST_TRIALS = 1000  # of one draw: ample for a scale


@dataclass(frozen=True)
class Pool:
    """The images of one class."""

    embeddings: Tensor
    units: Tensor  # for each image, a number that its copies and its group share

    def part(self, rows: Tensor | slice) -> "Pool":
        return Pool(self.embeddings[rows], self.units[rows])

    def divided(self, shots: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draws some images to learn from, and returns them with those that share no unit."""
        mixed = self.part(torch.randperm(len(self.units), generator=generator))
        is_apart = ~torch.isin(mixed.units, mixed.units[:shots])
        return mixed.embeddings[:shots], mixed.embeddings[is_apart]


@dataclass
class Evidence:
    """How held-out images scored, for each kind of class."""

    scores: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))  # the best
    trials: dict[int, Trials] = field(default_factory=lambda: defaultdict(Trials))
    distinct: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # images
    # For each held-out image of a fitted class:
    rows: list[int] = field(default_factory=list)  # its place among the training images
    labels: list[int] = field(default_factory=list)
    predicted: list[int] = field(default_factory=list)

    def test_fitted(
        self, head: PrototypeHead, order: Tensor, images: Tensor, labels: Tensor
    ) -> None:
        """Scores images of the head's own classes. `order` has the label of each of those."""
        if len(images):
            numbers = self._test(FITTED, head, images, order.argsort()[labels], len(images))
            self.distinct[FITTED] += len(images)
            self.labels += labels.tolist()
            self.predicted += order[numbers].tolist()

    def test_new(self, head: PrototypeHead, strangers: list[Pool]) -> None:
        """Adds classes that the head has never seen from a few images, and scores their others."""
        generator = torch.Generator().manual_seed(0)
        strangers = [pool.part(slice(MOST_OF_A_CLASS)) for pool in strangers]
        for shots in SHOTS:
            pools = [pool for pool in strangers if len(pool.units.unique()) > shots]
            self.distinct[shots] += sum(len(pool.units) for pool in pools)
            numbers = head.classes + torch.arange(len(pools))
            for _ in range(DRAWS if pools else 0):
                divided = [pool.divided(shots, generator) for pool in pools]
                learned, rest = zip(*divided, strict=True)
                taught = head.copy()
                taught.add_classes(torch.cat(learned), numbers.repeat_interleave(shots))
                own = numbers.repeat_interleave(torch.tensor([len(images) for images in rest]))
                self._test(shots, taught, torch.cat(rest), own, MOST_TRIALS)

    def calibration(self) -> Calibration:
        found = Calibration()
        for kind in sorted(kind for kind in self.scores if self.distinct[kind] >= LEAST_IMAGES):
            ranked = sorted(self.scores[kind])
            found.thresholds[kind] = _passed_by(USUAL_KEEP, ranked)
            found.thresholds_by_keep[kind] = [_passed_by(keep, ranked) for keep in KEEPS]
            found.scales[kind] = self.trials[kind].fitted_scale()
        usual = (own[KEEPS.index(ALIKE_KEEP)] for own in found.thresholds_by_keep.values())
        found.alike = max(usual, default=None)
        if FITTED in found.thresholds:
            metrics = session_metrics(np.array(self.labels), np.array(self.predicted), 0)
            found.images, found.accuracy = len(self.labels), metrics["accuracy"]
            found.class_mean_accuracy = metrics["class_mean_accuracy"]
        return found

    def _test(
        self, kind: int, head: PrototypeHead, images: Tensor, numbers: Tensor, most_trials: int
    ) -> Tensor:
        """Notes the images' scores, and returns the number of each one's nearest class."""
        nearest, start, stride = [], 0, math.ceil(len(images) / most_trials)
        for scores in score_chunks(head, head.prepare(images)):
            own, start = numbers[start : start + len(scores)], start + len(scores)
            self.scores[kind] += scores.amax(1).tolist()
            self.trials[kind].record(scores[::stride], own[::stride])
            nearest.append(scores.argmax(1))
        return torch.cat(nearest)


def _passed_by(percent: int, ranked: list[float]) -> float:
    """Picks the order statistic that a further score passes with at least this chance."""
    return ranked[max(0, (100 - percent) * (len(ranked) + 1) // 100 - 1)]
