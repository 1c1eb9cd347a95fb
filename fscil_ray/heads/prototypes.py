"""One prototype for each class and transform, scored by cosine."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass
class PrototypeHead:
    """Embeddings are (images, N, width), with N transforms of each image.

    All that a head has learned is in `state`, whose tensors are replaced and never altered, so a
    shallow copy of it is a snapshot.
    """

    state: dict[str, Tensor] = field(default_factory=dict)

    @property
    def classes(self) -> int:
        return len(self.state.get("prototypes", ()))

    def add_classes(self, embeddings: Tensor, labels: Tensor) -> None:
        """`labels` must continue the numbering of the known classes, without a gap."""
        numbers = labels.unique()
        if numbers.tolist() != list(range(self.classes, self.classes + len(numbers))):
            raise ValueError(f"The next class is {self.classes}, but got {numbers.tolist()}.")
        sums = embeddings.new_zeros(len(numbers), *embeddings.shape[1:])
        new = normalize(sums.index_add_(0, labels - self.classes, embeddings), dim=-1)
        if self.classes:
            new = torch.cat([self.state["prototypes"], self.refine(new, embeddings, labels)])
        self.state["prototypes"] = new

    def refine(self, new: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
        """A subclass may adjust a later session's unit prototypes before they are stored."""
        return new

    def prepare(self, embeddings: Tensor) -> Tensor:
        """The part of scoring that depends on no class."""
        return normalize(embeddings, dim=-1).flatten(1) / embeddings.shape[1]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """(images, classes): the cosine to each class, averaged over the transforms."""
        return (self.state["prototypes"][first_class:].flatten(1) @ prepared.T).T
