"""How a model does on labelled images: by class, by confused pair, and by suspect label."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, computed_field

from fscil_ray.classifier.prediction import Prediction

SUSPECT_ODDS = 50  # how much likelier than its label another class must be, to put that in doubt
BINS = 10


class Labelled(NamedTuple):
    """An image's label, with what the model makes of the image."""

    label: str
    prediction: Prediction
    own_score: float | None  # for the label's class, if the model has it

    def log_odds(self, scale: float) -> float:
        """Tells how much likelier the nearest class is than the label's, as a logarithm."""
        if self.own_score is None or self.prediction.label is None:
            return 0
        return scale * (self.prediction.nearest[0][1] - self.own_score)

    def is_suspect(self, scale: float | None) -> bool:
        return scale is not None and self.log_odds(scale) >= math.log(SUSPECT_ODDS)


class Suspect(BaseModel):
    """An image whose label is probably wrong."""

    path: str
    label: str
    nearest: str
    probability: float  # of the nearest class


class Confusion(NamedTuple):
    """Two classes, with how many images of each were taken for the other."""

    first: str
    second: str
    first_as_second: int
    second_as_first: int


class Evaluation(BaseModel):
    """Accuracies are in percent. An image is right if its nearest class is, at any score."""

    taken_for: dict[str, dict[str, int]]  # for each class, how many images had each nearest class
    refused: dict[str, int]  # for each class, how many images were "none of the known classes"
    unknown_classes: list[str]  # those that the model lacks, which count in no accuracy
    suspects: list[Suspect]  # the surest first
    calibration_error: float | None  # of the probabilities, in points

    def images_of(self, name: str) -> int:
        return sum(self.taken_for.get(name, {}).values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def class_accuracy(self) -> dict[str, float]:
        return {
            name: 100 * counts.get(name, 0) / self.images_of(name)
            for name, counts in self.taken_for.items()
            if name not in self.unknown_classes
        }

    @computed_field  # type: ignore[prop-decorator]
    @property
    def images(self) -> int:
        """How many images stand behind the accuracies."""
        return sum(map(self.images_of, self.class_accuracy))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy(self) -> float:
        weights = [self.images_of(name) for name in self.class_accuracy]
        return fmean(self.class_accuracy.values(), weights)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def class_mean_accuracy(self) -> float:
        return fmean(self.class_accuracy.values())

    @property
    def confusions(self) -> list[Confusion]:
        """Lists the pairs of known classes that were mixed up, the most often first."""

        def count(label: str, nearest: str) -> int:
            return self.taken_for.get(label, {}).get(nearest, 0)

        pairs = {
            tuple(sorted((label, nearest)))
            for label in self.class_accuracy
            for nearest in self.taken_for[label].keys() - {label}
        }
        found = []
        for one, other in sorted(pairs):
            if count(one, other) < count(other, one):
                one, other = other, one
            found.append(Confusion(one, other, count(one, other), count(other, one)))
        return sorted(found, key=lambda pair: -pair.first_as_second - pair.second_as_first)


def assess(images: Iterable[Labelled], scale: float | None) -> Evaluation:
    """Compares each image's label with its prediction. `scale` is that of the probabilities."""
    taken_for, refused = defaultdict[str, Counter[str]](Counter), Counter[str]()
    unknown, suspects, probabilities, are_right = set(), [], [], []
    for image in sorted(images, key=lambda image: -image.log_odds(1)):
        label, prediction = image.label, image.prediction
        nearest, probability = prediction.nearest[0][0], prediction.probability
        taken_for[label][nearest] += 1
        refused[label] += prediction.label is None
        if image.own_score is None:
            unknown.add(label)
        elif probability is not None:
            probabilities.append(probability)
            are_right.append(nearest == label)
            if image.is_suspect(scale):
                path = prediction.path
                suspects.append(
                    Suspect(path=path, label=label, nearest=nearest, probability=probability)
                )
    return Evaluation(
        taken_for={label: dict(taken_for[label].most_common()) for label in sorted(taken_for)},
        refused=dict(sorted(refused.items())),
        unknown_classes=sorted(unknown),
        suspects=suspects,
        calibration_error=calibration_error(probabilities, are_right) if probabilities else None,
    )


def calibration_error(probabilities: Sequence[float], are_right: Sequence[bool]) -> float:
    """The expected calibration error in points: the mean gap over ten bins of equal width."""
    given = np.asarray(probabilities)
    bins = np.minimum((BINS * given).astype(int), BINS - 1)
    gaps = np.bincount(bins, weights=given - np.asarray(are_right))
    return float(100 * np.abs(gaps).sum() / len(given))
