"""Ours: rich descriptors averaged over an image's symmetries, under the calibrated head.

Both work on any method's base model, so `Method` holds them. This file adds the short fine-tune.
"""

from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from fscil_ray.config.schema import Count
from fscil_ray.methods.cheapest import CHEAPEST
from fscil_ray.methods.cosine import Cosine, CosineObjective
from fscil_ray.methods.method import Chooser, Circumstances, Method
from fscil_ray.training.backbones.backbone import Backbone, BackboneSpec
from fscil_ray.training.backbones.descriptors import descriptors
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.views.symmetries import TURNS, freely_rotated

FINE_TUNE = Recipe(10, 32, 2e-5, warm_up=0.1, optimiser="adamw", batch_norm="fixed")


class Calibrated(Method):
    name: ClassVar[str] = "calibrated"
    citation: ClassVar[str] = "ours"
    status: ClassVar[str] = "ours"
    stores: ClassVar[str] = "a whitening, and a prototype a class"
    default_backbone: ClassVar[str] = "vit_small_patch14_dinov2.lvd142m"
    unnamed_add_ons: ClassVar[set[str]] = {"depth"}

    head: Literal["own", "calibrated"] = "calibrated"
    finetune: bool = False
    depth: Count | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        return self.model_copy(update={"head": "calibrated"})  # which is its own

    def takes_shortcuts(self, backbone: str | None) -> bool:
        is_as_measured = type(self) is Calibrated and not (self.finetune or self.adapter)
        return is_as_measured and backbone in (None, self.default_backbone)

    @property
    def open_choice(self) -> Chooser | None:
        return None if self.views or self.depth else CHEAPEST

    def check_backbone(self, spec: BackboneSpec) -> None:
        if self.depth:
            with torch.random.fork_rng(devices=[]):
                spec.build(None, torch.device("cpu")).stop_after(self.depth)

    def describe(self) -> str:
        return f"the first {self.depth} blocks" if self.depth else ""

    def base_recipe(self) -> Recipe | None:
        return FINE_TUNE if self.finetune else None

    @property
    def model_settings(self) -> dict[str, object]:
        return super().model_settings | {"rotates": self.finetune and self.view_set in TURNS}

    def equip(self, backbone: Backbone, classes: int) -> None:
        if self.depth:
            backbone.stop_after(self.depth)
        if self.finetune:
            backbone.extra.untuned = backbone.frozen_copy()

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CalibratedObjective(backbone, task, rotates=self.view_set in TURNS)

    def descriptors(self, backbone: Backbone, images: Tensor) -> Tensor:
        """Tuning loses some of what new classes need, which the untuned network still has."""
        networks = [backbone, backbone.extra.untuned] if self.finetune else [backbone]
        return torch.cat([descriptors(network, images) for network in networks], -1)


class CalibratedObjective(CosineObjective):
    def __init__(self, backbone: Backbone, task: Task, rotates: bool) -> None:
        # Random rows would spend a short training's first epochs pulling the features apart.
        super().__init__(backbone, Cosine(least_area=0.7), task.prototypes())
        self.rotates = rotates

    def views(self, batch: Batch) -> Terms:
        plain = super().views(batch)["plain"]
        return {"plain": freely_rotated(plain, batch.uniform) if self.rotates else plain}
