"""FSLL: a session may move only each layer's smallest weights.

Mazumder et al., AAAI 2021: https://arxiv.org/abs/2103.00991
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import relu

from fscil_ray.config.schema import Count, Fraction, Positive
from fscil_ray.methods.continual import Session, Tuning
from fscil_ray.methods.cosine import (
    CosineObjective,
    LinearObjective,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import OUR_READING
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe

HOLD_WEIGHT = 5


class Fsll(Tuning):
    name: ClassVar[str] = "fsll"
    citation: ClassVar[str] = "Mazumder et al., AAAI 2021"
    status: ClassVar[str] = OUR_READING
    departures: ClassVar[str] = (
        "our reading, as it has no code; no rotation loss; a tenth of its rates"
    )
    recipe: ClassVar[Recipe] = Recipe(50, 128, 0.01, decay_at=(0.6, 0.8))
    head_settings: ClassVar[set[str]] = Tuning.head_settings | {"free_share"}

    session_epochs: Count = 30
    session_lr: Positive = 1e-5
    free_share: Fraction = 0.1

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return LinearObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return FsllHead()

    def learn(self, session: Session) -> None:
        objective = FsllObjective(session.backbone, self, session.head.state["prototypes"][:, 0])
        # Weight decay would move the weights whose gradient is masked.
        recipe = replace(self.session_recipe(), momentum=0, weight_decay=0)
        with ExitStack() as hooks:
            for weight in objective.free:
                size = weight.detach().abs()
                limit = size.flatten().kthvalue(math.ceil(self.free_share * size.numel())).values
                hooks.enter_context(weight.register_hook((size <= limit).mul))
            session.train(objective, session.own, recipe)
        session.add_prototypes()


@dataclass
class FsllHead(PrototypeHead):
    def prototypes_of(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums / counts[:, None, None]

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, 0]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        """Minus the squared distance."""
        means = self.state["prototypes"][first_class:, 0]
        return 2 * prepared @ means.T - means.square().sum(1) - prepared.square().sum(1, True)


class FsllObjective(CosineObjective):
    def __init__(self, backbone: Backbone, method: Fsll, old_prototypes: Tensor) -> None:
        super().__init__(backbone, method, old_prototypes)
        self.free = [w for w in backbone.parameters() if w.ndim > 1 and w.requires_grad]
        self.before = [weight.detach().clone() for weight in self.free]

    def groups(self) -> Groups:
        return [(1, [*self.free])]

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features, labels = self.backbone(views["plain"]), batch.labels
        distances, same = torch.cdist(features, features), labels[:, None] == labels
        others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        triplets = (same & others)[:, :, None] & ~same[:, None]  # anchor, positive, negative
        triplet = masked_mean(relu(distances[:, :, None] - distances[:, None]), triplets)
        # Each image stands for its share of its class, as listing the classes would need the host.
        likeness = cosines(same.float() @ features, self.classifier.weight).sum(1) / same.sum(1)
        pairs = zip(self.free, self.before, strict=True)
        moved = torch.stack([(now - then).abs().sum() for now, then in pairs])
        return with_losses(
            {"loss": triplet, "triplet": triplet.detach()},
            likeness=(1, likeness.sum()),
            moved=(HOLD_WEIGHT, moved.sum()),
        )
