"""Methods whose sessions train the backbone, and what a session offers them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from fscil_ray.config.schema import Count, Positive
from fscil_ray.config.sources import Settings
from fscil_ray.methods.cosine import Cosine
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Objective
from fscil_ray.training.recipe import Recipe


@dataclass(frozen=True)
class Session:
    """Images are named by their index among all training images so far, in order of arrival.

    Those of later sessions and of the test set have no index. Those of earlier sessions are
    refused unless the method says that it replays.
    """

    number: int
    backbone: Backbone
    head: PrototypeHead  # its state is all that the method may carry over besides the backbone
    labels: Tensor  # of each index
    own: Tensor  # the indices of this session's images
    base_recipe: Recipe
    pixels: Callable[[Tensor], Tensor]  # (images, 3, H, W), on the backbone's device
    embed: Callable[[Tensor], Tensor]  # (images, N, width), on the CPU
    train: Callable[[Objective, Tensor, Recipe], None]
    restart: Callable[[], None]  # puts the backbone back to before the base session

    @property
    def classes(self) -> int:
        """How many there are, with this session's."""
        return int(self.labels.max()) + 1

    def add_prototypes(self) -> None:
        self.head.add_classes(self.embed(self.own), self.labels[self.own])

    def renew_prototypes(self, indices: Tensor) -> None:
        """Computes the prototypes of all classes again, with the backbone as it is now."""
        if self.head.classes:
            self.head.keep_classes([])
        self.head.add_classes(self.embed(indices), self.labels[indices])

    def with_exemplars(self) -> Tensor:
        return torch.cat([self.head.state["exemplars"], self.own])


class Continual(Cosine):
    recipe: ClassVar[Recipe] = replace(Cosine.recipe, batch_norm="batch")
    has_session_training: ClassVar[bool] = True
    session_rate: ClassVar[str] = "method.session_lr"  # the setting to lower if a session diverges

    @property
    def learns_in_sessions(self) -> bool:
        return self.head == "own"

    def begin(self, session: Session) -> None:
        """Session 0, with the trained base model."""
        session.add_prototypes()

    def learn(self, session: Session) -> None:
        """A later session. Afterwards the head must know its classes."""
        raise NotImplementedError


class Tuning(Continual):
    """Its sessions are a short training with settings of their own."""

    head_settings: ClassVar[set[str]] = {"session_epochs", "session_lr", "session_batch_size"}

    session_epochs: Count = 100
    session_lr: Positive = 0.001
    session_batch_size: Count = 128

    def session_step_images(self, images: int) -> int:
        return min(images, self.session_batch_size) if self.learns_in_sessions else 0

    def shrunk_sessions(self, images: int) -> Settings:
        return {"method.session_batch_size": max(2, images)}

    def session_recipe(self) -> Recipe:
        """A few images would wreck batch norm's statistics, so they stay fixed. A step then moves
        the features far more, and the papers' rates diverge: ours are a tenth of them or less.
        """
        epochs, batch_size = self.session_epochs, self.session_batch_size
        return Recipe(epochs, batch_size, self.session_lr, batch_norm="fixed")
