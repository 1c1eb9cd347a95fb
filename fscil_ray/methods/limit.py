"""LIMIT: CEC's attention layer, trained with some base rows replaced by single images.

Zhou et al., TPAMI 2023: https://arxiv.org/abs/2203.17030
"""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.config.schema import Count, Fraction, Positive
from fscil_ray.config.sources import Settings
from fscil_ray.methods.cosine import CosineObjective, classification
from fscil_ray.methods.heads.adapter import AdapterHead, adapt, new_adapter, products
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.methods.second_stage import TwoStages, network_and_rest
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Stage, Task, Terms
from fscil_ray.training.recipe import Episodes, Recipe

MOST_FAKE_CLASSES = 16


class Limit(TwoStages):
    name: ClassVar[str] = "limit"
    citation: ClassVar[str] = "Zhou et al., TPAMI 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a prototype a class, and an attention layer"
    departures: ClassVar[str] = (
        "`cosine` as its first stage; no future rows in the attention; cosine logits and one fake "
        "task by default"
    )
    version: ClassVar[int | str] = 2
    starts_as_cosine: ClassVar[bool] = True

    second_epochs: Count = 40
    second_decay_at: tuple[Fraction, ...] = (0.5,)
    adapter_lr: Positive = 2e-4
    fake_classes: Count | None = None
    fake_tasks: Count = 1  # its recipes have 32, which ruin a short training on a small set
    product_scale: Positive | None = None  # if given, logits keep the query's length

    def adapted(self, circumstances: Circumstances) -> Self:
        count = min(self.fake_classes or MOST_FAKE_CLASSES, circumstances.base_classes // 2)
        return self.model_copy(update={"fake_classes": count})

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.adapter = new_adapter(backbone.spec.width)

    def stages(self, recipe: Recipe) -> list[Stage]:
        shots = Episodes(self.fake_classes or 0, images=1)
        second = replace(self.second_recipe(recipe), companion=shots)
        objective = partial(LimitObjective, method=self.with_second_view())
        return [*super().stages(recipe), Stage(second, objective)]

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        if recipe.companion is None:
            return super().shrunk(recipe, share)
        fakes = {"method.fake_classes": max(1, int(share * recipe.companion.classes))}
        return super().shrunk(recipe, share) | fakes

    def own_head(self) -> PrototypeHead:
        return AdapterHead()


class LimitObjective(CosineObjective):
    method: Limit

    def __init__(self, backbone: Backbone, task: Task, method: Limit) -> None:
        super().__init__(backbone, method, task.prototypes())
        self.task = task

    def views(self, batch: Batch) -> Terms:
        assert batch.companion is not None
        return super().views(batch) | {"shots": super().views(batch.companion)["plain"]}

    def rows(self, shots: Tensor, episode: Batch) -> Tensor:
        """The base rows, with those of the episode's classes replaced by its shots."""
        return self.classifier.weight.index_copy(
            0, episode.gather(episode.labels), episode.gather(shots)
        )

    def losses(self, views: Terms, batch: Batch) -> Terms:
        assert batch.companion is not None
        features = self.backbone(torch.cat([views["plain"], views["shots"]]))
        queries, shots = features.tensor_split([len(batch.labels)])
        rows = self.rows(shots, batch.companion)
        logits = []
        # As in the official code, each task takes the queries as the one before has adapted them.
        for _ in range(self.method.fake_tasks):
            adapted_rows, queries = adapt(self.backbone.extra.adapter, rows, queries)
            if self.method.product_scale:
                logits.append(self.method.product_scale * products(adapted_rows, queries))
            else:
                logits.append(self.method.scale * products(adapted_rows, normalize(queries)))
        return classification(torch.cat(logits), batch.labels.repeat(len(logits)))

    def groups(self) -> Groups:
        return network_and_rest(self, self.method.adapter_lr / self.method.second_lr)

    def end_epoch(self) -> None:
        self.classifier.weight.copy_(self.task.prototypes())
