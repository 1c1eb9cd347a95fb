"""LIMIT: CEC's attention layer, trained with some base rows replaced by single images."""

from dataclasses import replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Count
from fscil_ray.config.sources import Settings
from fscil_ray.heads.adapter import AdapterHead, adapted_products, new_adapter
from fscil_ray.heads.prototypes import PrototypeHead
from fscil_ray.methods.cosine import Cosine, CosineObjective, classification
from fscil_ray.methods.method import Circumstances
from fscil_ray.training.objective import Batch, Stage, Task, Terms
from fscil_ray.training.recipe import Episodes, Recipe

MOST_FAKE_CLASSES = 16
SECOND = Recipe(40, 0, 2e-4, decay_at=(0.5,), decay=0.5, batch_norm="fixed")


class Limit(Cosine):
    name: ClassVar[str] = "limit"
    citation: ClassVar[str] = "Zhou et al., TPAMI 2023"
    stores: ClassVar[str] = "a prototype a class, and an attention layer"
    departures: ClassVar[str] = "one fake task a step; no future rows in the attention"
    starts_as_cosine: ClassVar[bool] = True

    fake_classes: Count | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        count = min(self.fake_classes or MOST_FAKE_CLASSES, circumstances.base_classes // 2)
        return self.model_copy(update={"fake_classes": count})

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.adapter = new_adapter(backbone.spec.width)

    def stages(self, recipe: Recipe) -> list[Stage]:
        shots = Episodes(self.fake_classes or 0, images=1)
        second = replace(self.scaled(SECOND, recipe), batch_size=recipe.batch_size, companion=shots)
        return [*super().stages(recipe), Stage(second, lambda b, task: Faking(b, self, task))]

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        if recipe.companion is None:
            return super().shrunk(recipe, share)
        fakes = {"method.fake_classes": max(1, int(share * recipe.companion.classes))}
        return super().shrunk(recipe, share) | fakes

    def own_head(self) -> PrototypeHead:
        return AdapterHead()


class Faking(CosineObjective):
    def __init__(self, backbone: Backbone, method: Limit, task: Task) -> None:
        super().__init__(backbone, method, task.prototypes())
        self.task = task

    def views(self, batch: Batch) -> Terms:
        assert batch.companion is not None
        return super().views(batch) | {"shots": super().views(batch.companion)["plain"]}

    def rows(self, shots: Tensor, episode: Batch) -> Tensor:
        return self.classifier.weight.index_copy(
            0, episode.gather(episode.labels), episode.gather(shots)
        )

    def losses(self, views: Terms, batch: Batch) -> Terms:
        assert batch.companion is not None
        features = self.backbone(torch.cat([views["plain"], views["shots"]]))
        queries, shots = features.tensor_split([len(batch.labels)])
        rows = self.rows(shots, batch.companion)
        products = adapted_products(self.backbone.extra.adapter, rows, queries, unit_queries=False)
        return classification(products / self.method.scale, batch.labels)

    def end_epoch(self) -> None:
        self.classifier.weight.copy_(self.task.prototypes())
