"""CLOSER: features spread within a class and the classes draw closer, to transfer better.

Oh et al., ECCV 2024: https://arxiv.org/abs/2410.05627
"""

from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field

from fscil_ray.config.schema import Positive, Share, Weight
from fscil_ray.methods.cosine import (
    EXCLUDED,
    Cosine,
    CosineObjective,
    Cropping,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.views.autoaugment import AutoAugment

VIEWS = 3  # of each image
ROWS_LR = 0.1  # the least rate of the classifier, however gently the network is tuned


class Closer(Cosine):
    name: ClassVar[str] = "closer"
    citation: ClassVar[str] = "Oh et al., ECCV 2024"
    status: ClassVar[str] = MATCHES_CODE
    departures: ClassVar[str] = ""
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(50, 256, 0.005, decay_at=(0.8, 0.9))

    scale: Positive = 32.0
    cropping: Cropping = "square"
    least_area: Annotated[Positive, Field(le=1)] = 0.25
    auto_augment_chance: Share = 0.5
    spread_weight: Weight | None = None
    closeness_weight: Weight | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        spread, closeness = (0.01, 1.5) if circumstances.pretrained else (0.1, 1.0)
        return self.filled(spread_weight=spread, closeness_weight=closeness)

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CloserObjective(backbone, self, task)


class CloserObjective(CosineObjective):
    method: Closer

    def __init__(self, backbone: Backbone, method: Closer, task: Task) -> None:
        super().__init__(backbone, method, task.classes)
        self.rows_factor = max(1, ROWS_LR / task.recipe.lr)
        if method.auto_augment != "none":  # its code takes torchvision's, which fills with black
            self.auto_augment = AutoAugment(
                method.auto_augment, method.auto_augment_chance, fill=0, interpolation="bilinear"
            )

    def groups(self) -> Groups:
        return [(1, [*self.backbone.parameters()]), (self.rows_factor, [self.classifier.weight])]

    def views(self, batch: Batch) -> Terms:
        one_view = super().views
        return {"crops": torch.stack([one_view(batch)["plain"] for _ in range(VIEWS)], 1)}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features = batch.gather(self.backbone(views["crops"])).flatten(0, 1)
        labels = batch.gather(batch.labels)[:, None].expand(-1, VIEWS).flatten()
        nearness = cosines(features, features)
        index = torch.arange(len(labels), device=labels.device)
        itself, image = index[:, None] == index, index // VIEWS
        chances = (self.method.scale * nearness).masked_fill(itself, EXCLUDED).log_softmax(1)
        spread = -masked_mean(chances, (image[:, None] == image) & ~itself)
        distance = 1 - masked_mean(nearness, labels[:, None] != labels)
        return with_losses(
            self.classify(features, labels),
            spread=(self.method.spread_weight or 0, spread),
            distance=(self.method.closeness_weight or 0, distance),
        )
