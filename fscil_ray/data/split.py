"""The split: the images that each seed and draw learns from, and those it is scored on."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

from fscil_ray.data.catalog import Sample
from fscil_ray.data.holdout import Holdout, shuffle_keys
from fscil_ray.data.protocol import Protocol

Role = Literal["validation", "test"]


@dataclass(frozen=True)
class LabelledImages:
    samples: list[Sample]
    labels: list[int]  # class numbers, ascending

    @property
    def digests(self) -> list[str]:
        return [sample.digest for sample in self.samples]


@dataclass(frozen=True)
class Split:
    """One seed's split. Its draws share the base images, and so the trained model."""

    protocol: Protocol
    holdout: Holdout
    seed: int
    _supports: dict[tuple[int, int], LabelledImages] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
    _layers: dict[int, list[list[Sample]]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def support(self, session: int, draw: int = 0) -> LabelledImages:
        """The training images of a session."""
        key = session, draw if session else 0
        if key not in self._supports:
            self._supports[key] = self._drawn(*key)
        return self._supports[key]

    def _drawn(self, session: int, draw: int) -> LabelledImages:
        count = self.protocol.shots if session else self.protocol.base_samples
        purpose = f"shots {self.seed} {draw}" if session else f"base {self.seed}"
        chosen = {}
        for number in self.protocol.sessions[session]:
            listed = self._listed(number) if session and not draw else []
            chosen[number] = listed or self._choose(number, count, purpose)
        return _labelled(chosen)

    def _listed(self, number: int) -> list[Sample]:
        listed = self.holdout.listed
        own = self.holdout.train[self.protocol.classes[number]] if listed else []
        return [sample for sample in own if sample in listed]

    def all_images(self, session: int) -> LabelledImages:
        """Every training image of a session's classes, in an order that no file name changes."""
        classes, numbers = self.protocol.classes, self.protocol.sessions[session]
        counts = {number: len(self.holdout.train[classes[number]]) for number in numbers}
        return _labelled({n: self._choose(n, count, "all") for n, count in counts.items()})

    def queries(self, role: Role) -> LabelledImages:
        held_out = self.holdout.test if role == "test" else self.holdout.validation
        return _labelled({n: held_out.get(c, []) for n, c in enumerate(self.protocol.classes)})

    def usable(self, draws: int) -> set[str]:
        """The digests of all images that this many draws learn from or are scored on."""
        later = product(range(1, len(self.protocol.sessions)), range(draws))
        parts = [self.support(0), self.queries("validation"), self.queries("test")]
        parts += [self.support(session, draw) for session, draw in later]
        return {digest for images in parts for digest in images.digests}

    def _choose(self, number: int, count: int, purpose: str) -> list[Sample]:
        """A seeded choice that takes a second copy of an image only when nothing else is left."""
        if number not in self._layers:
            self._layers[number] = _by_copy(self.holdout.train[self.protocol.classes[number]])
        chosen: list[Sample] = []
        for layer in self._layers[number]:
            keys = shuffle_keys(purpose, [sample.digest for sample in layer])
            order = sorted(range(len(layer)), key=keys.__getitem__)
            chosen += [layer[index] for index in order[: count - len(chosen)]]
        return chosen


def _by_copy(candidates: list[Sample]) -> list[list[Sample]]:
    """Each image's first copy, then the second copies, and so on."""
    copies: Counter[str] = Counter()
    layers = defaultdict(list)
    for sample in sorted(candidates, key=lambda each: (bool(each.original), each.digest)):
        copies[sample.picture] += 1
        layers[copies[sample.picture]].append(sample)
    return list(layers.values())


def _labelled(by_number: dict[int, list[Sample]]) -> LabelledImages:
    return LabelledImages(
        [sample for samples in by_number.values() for sample in samples],
        [number for number, samples in by_number.items() for _ in samples],
    )
