"""PFR: high frequencies learn to tell classes apart, and low ones pretended sessions.

Pan et al., 2024: https://www.sciencedirect.com/science/article/pii/S0031320324004370
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fscil_ray.config.schema import Count, Share
from fscil_ray.config.sources import Settings
from fscil_ray.methods.cosine import Cosine, CosineObjective, with_losses
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Stage, Task, Terms
from fscil_ray.training.recipe import FIXED_WHERE_TRIED, Episodes, Recipe
from fscil_ray.training.views.bands import dct_matrix

MOST_SETS = 4
IMAGES = 5  # of each class in an episode


class Pfr(Cosine):
    name: ClassVar[str] = "pfr"
    citation: ClassVar[str] = "Pan et al., Pattern Recognition 155, 2024"
    status: ClassVar[str] = MATCHES_CODE
    departures: ClassVar[str] = "each pseudo-set's mean comes from its own classes"
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(
        120, 128, 0.002, (70 / 120, 90 / 120, 110 / 120), 0.25, batch_norm=FIXED_WHERE_TRIED
    )

    frequencies: Count = 6  # in the low band
    band_share: Share | None = None  # of the loss
    record_bands: bool = False  # in batch norm's running statistics, as the official code does
    sets: Count | None = None
    set_classes: Count | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        classes = circumstances.base_classes
        sets = min(self.sets or MOST_SETS, classes)
        set_classes = min(self.set_classes or circumstances.ways, classes // sets)
        method = self.filled(band_share=0.03 if circumstances.pretrained else 0.3)
        return method.model_copy(update={"sets": sets, "set_classes": set_classes})

    def stages(self, recipe: Recipe) -> list[Stage]:
        assert self.sets and self.set_classes
        episode = Episodes(self.sets * self.set_classes, IMAGES, block=self.set_classes)
        return [Stage(replace(recipe, companion=episode), self.objective)]

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return PfrObjective(backbone, self, task.classes)

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        classes = share * (self.sets or 0) * (self.set_classes or 0)
        sets = max(1, min(self.sets or 0, int(classes)))
        episode = {"method.sets": sets, "method.set_classes": max(1, int(classes / sets))}
        return super().shrunk(recipe, share) | episode


class PfrObjective(CosineObjective):
    method: Pfr
    low_pass: Tensor

    def __init__(self, backbone: Backbone, method: Pfr, classes: int) -> None:
        super().__init__(backbone, method, classes)
        basis = dct_matrix(backbone.spec.image_size)[: method.frequencies]
        self.register_buffer("low_pass", basis.T @ basis, persistent=False)  # along the width

    def views(self, batch: Batch) -> Terms:
        assert batch.companion is not None
        whole = self.backbone.normalise(super().views(batch.companion)["plain"])
        low = whole @ self.low_pass
        return super().views(batch) | {"whole": whole, "low": low, "high": whole - low}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        backbone, episode, share = self.backbone, batch.companion, self.method.band_share or 0
        assert episode is not None

        def positions(name: str) -> Tensor:
            return backbone.positions(backbone.feature_maps(views[name]))

        def refined(band: str) -> Tensor:
            return episode.gather((whole + whole * positions(band)).softmax(-1).mean(1))

        whole = positions("whole")
        terms = super().losses(views, batch)
        with nullcontext() if self.method.record_bands else backbone.unrecorded():
            low, high = refined("low"), refined("high")
        return with_losses(
            terms | {"loss": (1 - share) * terms["loss"]},
            high=(share, gathering(high, len(high) // IMAGES)),
            low=(share, gathering(low, self.method.sets or 0)),
        )


def gathering(features: Tensor, groups: int) -> Tensor:
    """The cross-entropy of finding each feature's own group, a run of rows, by its mean."""
    means = features.unflatten(0, (groups, -1)).mean(1)
    labels = torch.arange(len(features), device=features.device) // (len(features) // groups)
    return cross_entropy(-(features[:, None] - means).square().mean(-1), labels)
