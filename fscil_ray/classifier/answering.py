"""Turns photos' embeddings into predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from fscil_ray.classifier.assessment import Labelled
from fscil_ray.classifier.calibration import Calibration
from fscil_ray.classifier.known_classes import KnownClasses
from fscil_ray.classifier.photo_reader import Photo, Unreadable, embeddings_of
from fscil_ray.classifier.prediction import Prediction
from fscil_ray.classifier.probability import nearest_probability
from fscil_ray.methods.heads.prototypes import PrototypeHead

DOUBTFUL_BELOW = 0.7
CLEAR_LEAD = 0.03  # over the second class; further views hardly ever overturn a larger one


@dataclass(frozen=True)
class Sight:
    """What a model has seen in a photo, beyond its prediction."""

    thumbnail: bytes
    scores: Tensor  # (classes,)
    vector: Tensor  # (width,), in the space where the head averages and compares images


@dataclass(frozen=True)
class Answer:
    prediction: Prediction
    sight: Sight | None = None  # an unreadable file has none


@dataclass(frozen=True)
class Answerer:
    """A snapshot of a model, so that a change to it does not reach the answers under way."""

    head: PrototypeHead
    names: list[str]
    learned_as: dict[str, str]
    threshold: float | None
    scale: float | None  # which turns scores into probabilities
    top: int
    doubt: float

    @classmethod
    def of(
        cls,
        known: KnownClasses,
        calibration: Calibration,
        threshold: float | None,
        top: int,
        doubt: float,
    ) -> Self:
        scale, top = calibration.scale(known.shots), min(top, len(known.classes))
        return cls(known.head, known.names, known.learned_as(), threshold, scale, top, doubt)

    def answer(self, batch: Sequence[Photo | Unreadable]) -> Iterator[Answer]:
        """Answers for each file of a batch, in order."""
        sights = self._sights([photo for photo in batch if isinstance(photo, Photo)])
        for photo in batch:
            if isinstance(photo, Unreadable):
                yield Answer(Prediction(str(photo.file), None, None, [], photo.reason))
            else:
                sight = next(sights)
                yield Answer(self._prediction(photo, sight.scores), sight)

    def is_clear(self, embeddings: Tensor) -> Tensor:
        """Tells for each image whether its nearest class passes the threshold, and leads well."""
        best, second = pad(self.head(embeddings), (0, 1), value=-torch.inf).topk(2).values.T
        return (best - second >= CLEAR_LEAD) & (best >= (self.threshold or -torch.inf))

    def labelled(self, label: str, answer: Answer) -> Labelled:
        """Sets the answer for a readable image beside the label that a person gave it."""
        assert answer.sight
        number = self.names.index(label) if label in self.names else None
        own_score = None if number is None else answer.sight.scores[number].item()
        return Labelled(label, answer.prediction, own_score)

    def _sights(self, photos: list[Photo]) -> Iterator[Sight]:
        embeddings = embeddings_of(photos)
        vectors = self.head.project(embeddings).flatten(1)
        for photo, scores, vector in zip(photos, self.head(embeddings), vectors, strict=True):
            yield Sight(photo.thumbnail, scores, vector)

    def _prediction(self, photo: Photo, scores: Tensor) -> Prediction:
        best, numbers = (part.tolist() for part in scores.topk(self.top))
        nearest = [(self.names[number], score) for number, score in zip(numbers, best, strict=True)]
        is_known = self.threshold is None or best[0] >= self.threshold
        learned_as, probability, doubtful = self.learned_as.get(photo.digest), None, False
        if self.scale is not None:
            probability = nearest_probability(scores[None], self.scale).item()
            doubtful = is_known and learned_as is None and probability < self.doubt
        return Prediction(
            path=str(photo.file),
            label=nearest[0][0] if is_known else None,
            score=best[0],
            nearest=nearest,
            probability=probability,
            doubtful=doubtful,
            learned_as=learned_as,
            digest=photo.digest,
        )
