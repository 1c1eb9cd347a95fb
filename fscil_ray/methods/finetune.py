"""The lower bound: the whole network goes on training on each session's shots alone.

Ft-CNN in Tao et al., CVPR 2020: https://arxiv.org/abs/2004.10956
"""

from dataclasses import replace
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from fscil_ray.config.schema import Count, Positive
from fscil_ray.methods.continual import Session, Tuning
from fscil_ray.methods.cosine import LinearObjective
from fscil_ray.methods.exemplars import herded
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.heads.rows import LinearRows
from fscil_ray.methods.method import OUR_READING, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Objective, Task
from fscil_ray.training.recipe import Recipe

MOST_EXEMPLARS = 20  # of a class, as in the papers, whose classes have 500 images or more


class Finetune(Tuning):
    name: ClassVar[str] = "finetune"
    citation: ClassVar[str] = "Ft-CNN in Tao et al., CVPR 2020"
    status: ClassVar[str] = OUR_READING
    stores: ClassVar[str] = "a linear classifier"
    departures: ClassVar[str] = "session rate 0.001, not 0.1"
    recipe: ClassVar[Recipe] = Recipe(100, 128, 0.01, decay_at=(0.6, 0.8))

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.rows = nn.Linear(backbone.spec.width, classes, bias=False)

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return LinearObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return LinearRows()

    def learn(self, session: Session) -> None:
        head = session.head
        assert isinstance(head, LinearRows)
        rows = with_random_rows(head.rows, session.classes)
        objective = LinearObjective(session.backbone, self, rows)
        session.train(objective, session.own, self.session_recipe())
        head.set_rows(objective.classifier.weight)


class Rehearsing(Finetune):
    """Its sessions also see exemplars of every old class, which suit batch norm's statistics."""

    replays: ClassVar[bool] = True
    head_settings: ClassVar[set[str]] = Finetune.head_settings | {"exemplars"}

    session_lr: Positive = 0.01
    exemplars: Count | None = None  # of a class

    def adapted(self, circumstances: Circumstances) -> Self:
        """Keeps a fifth of a small base class. With most of it, this would be joint training."""
        count = max(circumstances.shots, circumstances.base_samples // 5)
        return self.filled(exemplars=min(count, MOST_EXEMPLARS))

    def describe(self) -> str:
        return f"{self.exemplars} exemplars a class"

    def keep_exemplars(self, session: Session) -> None:
        """Adds those of this session's classes to the head's."""
        session.head.state["exemplars"] = herded(session, self.exemplars or MOST_EXEMPLARS)

    def session_recipe(self) -> Recipe:
        return replace(super().session_recipe(), batch_norm="batch")


def with_random_rows(old: Tensor, classes: int) -> Tensor:
    """Extends a classifier's rows to `classes` with freshly initialised ones."""
    new = nn.Linear(old.shape[1], classes - len(old), bias=False)
    return torch.cat([old, new.weight.detach()])
