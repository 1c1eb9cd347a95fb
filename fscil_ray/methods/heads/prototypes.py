"""One prototype for each class and transform, scored by cosine. Every other head builds on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

State = dict[str, Tensor]

CHUNK = 64
SCORES_AT_ONCE = 2**24  # images x classes


@dataclass
class PrototypeHead:
    """Embeddings are (images, N, width), with N transforms of each image.

    All that a head has learned is in `state`, whose tensors are replaced and never altered, so a
    shallow copy of it is a snapshot.
    """

    per_class: ClassVar[tuple[str, ...]] = ("prototypes", "sums", "counts")  # a row for each class
    inherits: ClassVar[tuple[str, ...]] = ()  # prefixes of the trained weights that it starts with
    scores_stay: ClassVar[bool] = True  # whether a class's scores outlast the coming of others
    averages: ClassVar[bool] = True  # whether a class can take in further images
    heavy: ClassVar[bool] = False  # whether its sessions are worth a GPU, and can run on one

    state: State = field(default_factory=dict)

    @property
    def classes(self) -> int:
        return len(self.state.get("prototypes", ()))

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        """The memory of whatever in it grows faster than its prototypes do."""
        return 0

    def starting_from(self, trained: Mapping[str, Tensor]) -> Self:
        kept = {
            k: v.detach().cpu().clone() for k, v in trained.items() if k.startswith(self.inherits)
        }
        return replace(self, state=kept)

    def copy(self) -> Self:
        return replace(self, state=dict(self.state))

    def to(self, device: torch.device | str) -> Self:
        return replace(self, state={name: value.to(device) for name, value in self.state.items()})

    def add_classes(self, embeddings: Tensor, labels: Tensor) -> None:
        """Learns further classes from their embeddings.

        `labels` must continue the numbering of the known classes, without a gap.
        """
        numbers = labels.unique()
        if numbers.tolist() != list(range(self.classes, self.classes + len(numbers))):
            raise ValueError(f"The next class is {self.classes}, but got {numbers.tolist()}.")
        known = self.classes
        for name, rows in self.learn(embeddings, labels - known).items():
            self.state[name] = torch.cat([self.state[name], rows]) if known else rows

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        """The new classes' rows of each `per_class` tensor. Here `labels` count from 0."""
        sums, counts = class_sums(self.project(embeddings), labels), labels.bincount()
        return {"sums": sums, "counts": counts, "prototypes": self.prototypes_of(sums, counts)}

    def extend_class(self, number: int, embeddings: Tensor) -> None:
        """Further images of a known class."""
        sums = self.state["sums"][[number]] + self.project(embeddings).sum(0)
        counts = self.state["counts"][[number]] + len(embeddings)
        rows = {"sums": sums, "counts": counts, "prototypes": self.prototypes_of(sums, counts)}
        for name, row in rows.items():
            self.state[name] = self.state[name].index_copy(0, torch.tensor([number]), row)

    def keep_classes(self, numbers: Sequence[int]) -> None:
        self.state |= {name: self.state[name][list(numbers)] for name in self.per_class}

    def project(self, embeddings: Tensor) -> Tensor:
        """Into the space in which images are averaged and compared."""
        return embeddings

    def prototypes_of(self, sums: Tensor, counts: Tensor) -> Tensor:
        return normalize(sums, dim=-1)

    def prepare(self, embeddings: Tensor) -> Tensor:
        """The part of scoring that no session after the base session changes."""
        return normalize(self.project(embeddings), dim=-1).flatten(1) / embeddings.shape[1]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """(images, classes): the cosine to each class, averaged over the transforms."""
        return (self.state["prototypes"][first_class:].flatten(1) @ prepared.T).T

    def __call__(self, embeddings: Tensor) -> Tensor:
        return self.scores(self.prepare(embeddings))


def class_sums(values: Tensor, labels: Tensor) -> Tensor:
    """Adds up the values of each class: (images, ...) -> (classes, ...)."""
    sums = values.new_zeros(int(labels.max()) + 1, *values.shape[1:])
    return sums.index_add(0, labels, values)


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    """Averages the values of each class: (images, ...) -> (classes, ...)."""
    return (class_sums(values, labels).movedim(0, -1) / labels.bincount()).movedim(-1, 0)


def score_chunks(head: PrototypeHead, prepared: Tensor, first_class: int = 0) -> Iterator[Tensor]:
    """The head's scores for a few images at a time, as those of all could outgrow the memory."""
    images = max(1, SCORES_AT_ONCE // (head.classes - first_class))
    return (head.scores(chunk, first_class) for chunk in prepared.split(images))


def best_classes(head: PrototypeHead, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each image's best score, and the number of the class that has it."""
    chunks = (scores.max(1) for scores in score_chunks(head, head.prepare(embeddings)))
    best, numbers = zip(*chunks, strict=True)
    return torch.cat(best), torch.cat(numbers)


def in_chunks(score: Callable[[Tensor], Tensor], queries: Tensor) -> Tensor:
    """Scores the queries a few at a time.

    For scores that need much memory for each query. An exported graph takes what it is given.
    """
    if torch.compiler.is_exporting():
        return score(queries)
    return torch.cat([score(chunk) for chunk in queries.split(CHUNK)])
