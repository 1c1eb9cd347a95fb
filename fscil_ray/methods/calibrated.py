"""Ours: rich descriptors averaged over an image's symmetries, under the calibrated head.

Both work on any method's base model, so `Method` holds them. This file adds the short fine-tune.
"""

from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from fscil_ray.config.schema import Count
from fscil_ray.methods.cheapest import CHEAPEST
from fscil_ray.methods.cosine import Cosine, CosineObjective
from fscil_ray.methods.heads.weighed import WeighedHead
from fscil_ray.methods.heads.whitened import CalibratedHead
from fscil_ray.methods.method import Chooser, Circumstances, Method
from fscil_ray.training.backbones.backbone import Backbone, BackboneSpec
from fscil_ray.training.backbones.descriptors import descriptors, parted_descriptors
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
    unnamed_add_ons: ClassVar[set[str]] = {"depth", "part_weights", "partner"}

    head: Literal["own", "calibrated"] = "calibrated"
    finetune: bool = False
    depth: Count | None = None
    part_weights: bool | None = None
    partner: str | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        # A user's subclass may have other parts, and adapters leave no network untrained.
        weighs = type(self) is Calibrated and not (self.adapter or circumstances.earlier_defaults)
        method = self.filled(part_weights=weighs or None)
        return method.model_copy(update={"head": "calibrated"})  # which is its own

    @property
    def second_backbone(self) -> str | None:
        return self.partner

    def takes_shortcuts(self, backbone: str | None) -> bool:
        return self._is_as_measured(backbone) and not (self.finetune or self.partner)

    def open_choice(self, backbone: str | None) -> Chooser | None:
        may_choose = self._is_as_measured(backbone) and (self.partner or not self.finetune)
        return CHEAPEST if may_choose and not (self.views or self.depth) else None

    def _is_as_measured(self, backbone: str | None) -> bool:
        is_plain = type(self) is Calibrated and not self.adapter
        return is_plain and backbone in (None, self.default_backbone)

    def check_backbone(self, spec: BackboneSpec) -> None:
        if self.depth:
            with torch.random.fork_rng(devices=[]):
                spec.build(None, torch.device("cpu")).stop_after(self.depth)

    def describe(self) -> str:
        blocks = f"the first {self.depth} blocks" if self.depth else ""
        joined = f"joined with {self.partner}" if self.partner else ""
        return "; ".join(filter(None, [blocks, joined]))

    def base_recipe(self) -> Recipe | None:
        return FINE_TUNE if self.finetune else None

    @property
    def model_settings(self) -> dict[str, object]:
        return super().model_settings | {"rotates": self.finetune and self.view_set in TURNS}

    def equip(self, backbone: Backbone, classes: int) -> None:
        if self.depth:
            backbone.stop_after(self.depth)
        if self.finetune and not self.partner:
            backbone.extra.untuned = backbone.frozen_copy()

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CalibratedObjective(backbone, task, rotates=self.view_set in TURNS)

    def descriptors(self, backbone: Backbone, images: Tensor) -> Tensor:
        """Tuning loses some of what new classes need, which an untuned network still has."""
        networks = [backbone]
        if self.partner or self.finetune:
            networks.append(backbone.extra.second if self.partner else backbone.extra.untuned)
        if self.part_weights:
            return parted_descriptors(networks, images)
        return torch.cat([descriptors(network, images) for network in networks], -1)

    def calibrated_head(self) -> CalibratedHead:
        if not self.part_weights:
            return super().calibrated_head()
        return WeighedHead(networks=2 if self.partner or self.finetune else 1)


class CalibratedObjective(CosineObjective):
    def __init__(self, backbone: Backbone, task: Task, rotates: bool) -> None:
        # Random rows would spend a short training's first epochs pulling the features apart.
        super().__init__(backbone, Cosine(least_area=0.7), task.prototypes())
        self.rotates = rotates

    def views(self, batch: Batch) -> Terms:
        plain = super().views(batch)["plain"]
        return {"plain": freely_rotated(plain, batch.uniform) if self.rotates else plain}
