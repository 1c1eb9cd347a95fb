"""FACT: virtual prototypes reserve room in the feature space for the classes to come."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Count, Share, Weight
from fscil_ray.heads.prototypes import PrototypeHead, State
from fscil_ray.methods.cosine import (
    EXCLUDED,
    Cosine,
    classification,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.method import Circumstances
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.views.colour import random_colours
from fscil_ray.views.crops import random_crop

OWNERS, STRONGEST, MIXED_STAGE = 3, 40, 1


class Fact(Cosine):
    name: ClassVar[str] = "fact"
    citation: ClassVar[str] = "Zhou et al., CVPR 2022"
    stores: ClassVar[str] = "a prototype a class, and the virtual prototypes"
    departures: ClassVar[str] = "colour jitter for AutoAugment; true cosines at inference"
    recipe: ClassVar[Recipe] = Recipe(400, 256, 0.005, tuple(n / 8 for n in range(1, 7)), 0.25)
    head_settings: ClassVar[set[str]] = {"virtual_share"}

    virtual_classes: Count | None = None
    virtual_weight: Weight = 0.01
    virtual_share: Share = 0.1  # of a prediction

    def adapted(self, circumstances: Circumstances) -> Self:
        return self.filled(virtual_classes=max(1, circumstances.new_classes))

    def describe(self) -> str:
        return f"{self.virtual_classes} virtual classes"

    def equip(self, backbone: Backbone, classes: int) -> None:
        rows = torch.empty(classes + (self.virtual_classes or 0), backbone.spec.width)
        backbone.extra.reserved = nn.Parameter(nn.init.orthogonal_(rows))  # real, then virtual

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return Reserving(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return VirtualVote(scale=self.scale, share=self.virtual_share)


class Reserving(Objective):
    allowed: Tensor  # (real, virtual): the virtual classes that may be a real one's runner-up

    def __init__(self, backbone: Backbone, method: Fact, classes: int) -> None:
        super().__init__(backbone)
        self.method, self.real = method, classes
        lots = torch.rand(classes, len(backbone.extra.reserved) - classes)
        allotted = lots.argsort(0).argsort(0) < OWNERS
        self.register_buffer("allowed", allotted | ~allotted.any(1, keepdim=True))

    def views(self, batch: Batch) -> Terms:
        crops = random_crop(batch.pictures, self.method.least_area, batch.uniform)
        return {"plain": random_colours(crops[:, None], batch.uniform)[:, 0]}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        labels, real, weight = batch.labels, self.real, self.method.virtual_weight
        share = batch.shared(3).sort().values[1]  # the middle of three is Beta(2, 2)

        def with_mixtures(stage: int, maps: Tensor) -> Tensor:
            if stage != MIXED_STAGE:
                return maps
            return torch.cat([maps, maps.lerp(maps.roll(1, 0), share.to(maps.dtype))])

        features = self.backbone.edited(views["plain"], with_mixtures)
        both = self.method.scale * cosines(features, self.backbone.extra.reserved)
        logits, mixed = both.chunk(2)
        runner_up = real + logits[:, real:].masked_fill(~self.allowed[labels], EXCLUDED).argmax(1)
        virtual, nearest = real + mixed[:, real:].argmax(1), mixed[:, :real].argmax(1)
        of_virtual = cross_entropy(mixed, virtual, reduction="none")
        of_mixtures = of_virtual + _second(mixed, virtual, nearest)
        return with_losses(
            classification(logits[:, :real], labels),
            reserve=(weight, _second(logits, labels, runner_up).mean()),
            forecast=(weight, masked_mean(of_mixtures, labels != labels.roll(1))),
        )


def _second(logits: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The cross-entropy of `second` once `first` is out of the running."""
    return cross_entropy(logits.scatter(1, first[:, None], EXCLUDED), second, reduction="none")


@dataclass(kw_only=True)
class VirtualVote(PrototypeHead):
    inherits: ClassVar = ("reserved",)
    scores_stay: ClassVar = False

    scale: float
    share: float

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if self.classes:
            self.state["votes"] = torch.tensor(self.share)
        else:
            virtual = self.state.pop("reserved")[int(labels.max()) + 1 :]
            self.state |= {"virtual": normalize(virtual), "votes": torch.tensor(0.0)}
        return super().learn(embeddings, labels)

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        virtual, prototypes = self.state["virtual"], self.state["prototypes"][:, 0]
        nearness = prepared @ virtual.T
        weakest = nearness.topk(min(STRONGEST, len(virtual))).values[:, -1:]
        voted = (nearness * (nearness >= weakest)) @ virtual @ prototypes.T
        direct = (self.scale * super().scores(prepared)).softmax(1)
        return direct.lerp(voted.softmax(1), self.state["votes"])
