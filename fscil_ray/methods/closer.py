"""CLOSER: features spread within a class and the classes draw closer, to transfer better."""

from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Positive, Weight
from fscil_ray.methods.cosine import (
    EXCLUDED,
    Cosine,
    CosineObjective,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.method import Circumstances
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.views.crops import random_boxes, random_views

VIEWS, ROWS_LR = 3, 0.1


class Closer(Cosine):
    name: ClassVar[str] = "closer"
    citation: ClassVar[str] = "Oh et al., ECCV 2024"
    departures: ClassVar[str] = "crops of 3:4 to 4:3, not squares"
    recipe: ClassVar[Recipe] = Recipe(50, 256, 0.005, decay_at=(0.8, 0.9))

    scale: Positive = 32.0
    least_area: Annotated[Positive, Field(le=1)] = 0.25
    spread_weight: Weight | None = None
    closeness_weight: Weight | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        spread, closeness = (0.01, 1.5) if circumstances.pretrained else (0.1, 1.0)
        return self.filled(spread_weight=spread, closeness_weight=closeness)

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return Gathering(backbone, self, task)


class Gathering(CosineObjective):
    method: Closer

    def __init__(self, backbone: Backbone, method: Closer, task: Task) -> None:
        super().__init__(backbone, method, task.classes)
        self.rows_factor = max(1, ROWS_LR / task.recipe.lr)

    def groups(self) -> Groups:
        return [(1, [*self.backbone.parameters()]), (self.rows_factor, [self.classifier.weight])]

    def views(self, batch: Batch) -> Terms:
        pictures = batch.pictures
        boxes = random_boxes(pictures, VIEWS, (self.method.least_area, 1), batch.uniform)
        return {"crops": random_views(pictures, boxes, pictures.size, batch.uniform)}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features = batch.gather(self.backbone(views["crops"])).flatten(0, 1)
        labels = batch.gather(batch.labels)[:, None].expand(-1, VIEWS).flatten()
        nearness = cosines(features, features)
        index = torch.arange(len(labels), device=labels.device)
        itself, image = index[:, None] == index, index // VIEWS
        chances = (self.method.scale * nearness).masked_fill(itself, EXCLUDED).log_softmax(1)
        spread = -masked_mean(chances, (image[:, None] == image) & ~itself)
        return with_losses(
            self.classify(features, labels),
            spread=(self.method.spread_weight or 0, spread),
            distance=(
                self.method.closeness_weight or 0,
                1 - masked_mean(nearness, labels[:, None] != labels),
            ),
        )
