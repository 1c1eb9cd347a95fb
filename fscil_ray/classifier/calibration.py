"""A model's accuracy and its thresholds, from training images that are held out in turn."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from fscil_ray.evaluation.metrics import session_metrics
from fscil_ray.heads.prototypes import PrototypeHead, best_classes

KEPT_SHARE = 0.95
ALIKE_SHARE = 0.75
LEAST_IMAGES = 20  # with fewer, no score has a twentieth of the others below it
SHOTS, DRAWS, MOST_OF_A_CLASS = (1, 2, 3, 5, 10, 20), 5, 60
FITTED = 0  # in place of a count of shots: the classes that the base session saw


class Calibration(BaseModel):
    images: int = 0  # behind the accuracies
    accuracy: float | None = None
    class_mean_accuracy: float | None = None
    thresholds: dict[int, float] = {}  # by the shots of a new class, or FITTED
    alike: float | None = None  # a score that a known class's images usually pass

    def threshold(self, shots: Iterable[int]) -> float | None:
        """The highest that keeps 95% of the images of each kind of class that the model has."""
        if not self.thresholds:
            return None

        def nearest(count: int) -> float:
            if count == FITTED and FITTED in self.thresholds:
                return self.thresholds[FITTED]
            fewer = [n for n in self.thresholds if count == FITTED or n <= count]
            return self.thresholds[max(fewer, default=min(self.thresholds))]

        return min(map(nearest, set(shots)))


@dataclass(frozen=True)
class Pool:
    """The images of one class."""

    embeddings: Tensor
    units: Tensor  # for each image, a number that its copies and its group share

    def part(self, rows: Tensor | slice) -> "Pool":
        return Pool(self.embeddings[rows], self.units[rows])

    def divided(self, shots: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Some images to learn from, and those that share no unit with them."""
        mixed = self.part(torch.randperm(len(self.units), generator=generator))
        return mixed.embeddings[:shots], mixed.embeddings[
            ~torch.isin(mixed.units, mixed.units[:shots])
        ]


@dataclass
class Evidence:
    """Held-out images' best scores, for each kind of class."""

    scores: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    distinct: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    labels: list[int] = field(default_factory=list)
    predicted: list[int] = field(default_factory=list)

    def test_fitted(
        self, head: PrototypeHead, order: Tensor, images: Tensor, labels: Tensor
    ) -> None:
        """`order` has the label of each of the head's classes."""
        if len(images):
            best, numbers = best_classes(head, images)
            self.scores[FITTED] += best.tolist()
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
            labels = head.classes + torch.arange(len(pools)).repeat_interleave(shots)
            for _ in range(DRAWS if pools else 0):
                learned, rest = zip(
                    *(pool.divided(shots, generator) for pool in pools), strict=True
                )
                taught = head.copy()
                taught.add_classes(torch.cat(learned), labels)
                self.scores[shots] += best_classes(taught, torch.cat(rest))[0].tolist()

    def calibration(self) -> Calibration:
        enough = {n: s for n, s in self.scores.items() if self.distinct[n] >= LEAST_IMAGES}
        found = Calibration(thresholds={n: _passed_by(KEPT_SHARE, s) for n, s in enough.items()})
        if enough:
            found.alike = max(_passed_by(ALIKE_SHARE, scores) for scores in enough.values())
        if FITTED in enough:
            metrics = session_metrics(np.array(self.labels), np.array(self.predicted), 0)
            found.images, found.accuracy = len(self.labels), metrics["accuracy"]
            found.class_mean_accuracy = metrics["class_mean_accuracy"]
        return found


def _passed_by(share: float, scores: list[float]) -> float:
    """The order statistic that a further score passes with at least this chance."""
    return sorted(scores)[max(0, int((1 - share) * (len(scores) + 1)) - 1)]
