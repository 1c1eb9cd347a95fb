"""ADBS: each class has a learned factor on its cosine, which moves its decision boundary.

Li et al., AAAI 2025: https://arxiv.org/abs/2504.10976
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from fscil_ray.config.schema import Count, Positive, Weight
from fscil_ray.methods.cosine import Cosine, CosineObjective, classification, cosines, with_losses
from fscil_ray.methods.heads.descent import DAMPED, descend
from fscil_ray.methods.heads.prototypes import PrototypeHead, State
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Objective, Task, Terms
from fscil_ray.training.recipe import Recipe


class Adbs(Cosine):
    name: ClassVar[str] = "adbs"
    citation: ClassVar[str] = "Li et al., AAAI 2025"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a prototype and a factor a class"
    departures: ClassVar[str] = (
        "alone, not added to SAVC; new factors are fitted to unaugmented shots"
    )
    recipe: ClassVar[Recipe] = replace(Cosine.recipe, batch_size=64)
    head_settings: ClassVar[set[str]] = {"factor_steps", "factor_lr"}

    boundary_weight: Weight = 0.01
    factor_steps: Count = 1  # on the new classes' factors in a session
    factor_lr: Positive = 0.01

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.factors = nn.Parameter(torch.ones(classes))

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return AdbsObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return AdbsHead(method=self)

    def terms(self, features: Tensor, labels: Tensor, rows: Tensor, factors: Tensor) -> Terms:
        logits = self.scale * factors.abs() * cosines(features, rows)
        overlap = relu(1 - factors + (factors[:, None] - 1) * cosines(rows, rows)).mean()
        return with_losses(classification(logits, labels), overlap=(self.boundary_weight, overlap))


class AdbsObjective(CosineObjective):
    method: Adbs

    def classify(self, features: Tensor, labels: Tensor) -> Terms:
        return self.method.terms(
            features, labels, self.classifier.weight, self.backbone.extra.factors
        )


@dataclass(kw_only=True)
class AdbsHead(PrototypeHead):
    per_class: ClassVar = (*PrototypeHead.per_class, "factors")
    inherits: ClassVar = ("factors",)

    method: Adbs

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 4 * 6 * classes**2  # every pair, and its gradients

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        new, old = super().learn(embeddings, labels), self.state["factors"]
        if not self.classes:
            return new | {"factors": old}
        rows = torch.cat([self.state["prototypes"], new["prototypes"]])[:, 0]

        def loss(factors: Tensor) -> Tensor:
            both = torch.cat([old, factors])
            return self.method.terms(embeddings[:, 0], len(old) + labels, rows, both)["loss"]

        start = old.mean().expand(len(rows) - len(old))
        [factors] = descend([start], loss, self.method.factor_steps, self.method.factor_lr, DAMPED)
        return new | {"factors": factors}

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        return super().scores(prepared, first_class) * self.state["factors"][first_class:].abs()
