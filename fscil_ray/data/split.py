"""The split: the images that each seed and draw learns from, and those it is scored on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from fscil_ray.data.catalog import Sample
from fscil_ray.data.division import Division, lot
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
    division: Division
    seed: int
    _supports: dict[tuple[int, int], LabelledImages] = field(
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
        chosen = {
            number: _choose(self.division.train[self.protocol.classes[number]], count, purpose)
            for number in self.protocol.sessions[session]
        }
        return _labelled(chosen)

    def queries(self, role: Role) -> LabelledImages:
        held_out = self.division.test if role == "test" else self.division.validation
        return _labelled({n: held_out.get(c, []) for n, c in enumerate(self.protocol.classes)})

    def rows(self, draws: int) -> Iterator[dict[str, Any]]:
        """The rows of split.parquet."""
        sessions = self.protocol.sessions
        session_of = {number: s for s, numbers in enumerate(sessions) for number in numbers}
        shared = [("train", self.support(0))]
        shared += [("validation", self.queries("validation")), ("test", self.queries("test"))]
        for draw in range(draws):
            shots = [("train", self.support(session, draw)) for session in range(1, len(sessions))]
            for role, images in shared + shots:
                for sample, number in zip(images.samples, images.labels, strict=True):
                    yield {
                        "seed": self.seed,
                        "draw": draw,
                        "path": sample.path,
                        "label": sample.label,
                        "session": session_of[number],
                        "role": role,
                    }


def _choose(candidates: list[Sample], count: int, purpose: str) -> list[Sample]:
    """A seeded choice that takes a second copy of an image only when nothing else is left."""
    copies: Counter[str] = Counter()
    ranked = []
    for sample in candidates:
        copies[sample.digest] += 1
        ranked.append((copies[sample.digest], lot(purpose, sample.digest), sample))
    return [sample for *_, sample in sorted(ranked)[:count]]


def _labelled(by_number: dict[int, list[Sample]]) -> LabelledImages:
    return LabelledImages(
        [sample for samples in by_number.values() for sample in samples],
        [number for number, samples in by_number.items() for _ in samples],
    )
