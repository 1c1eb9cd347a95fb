"""FACT: virtual prototypes reserve room in the feature space for the classes to come.

Zhou et al., CVPR 2022: https://arxiv.org/abs/2203.06953
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.config.schema import Count, Positive, Share, Weight
from fscil_ray.methods.cosine import (
    EXCLUDED,
    Cosine,
    CroppingObjective,
    PolicyOrNone,
    classification,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.heads.prototypes import PrototypeHead, State
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe

OWNERS = 3  # the real classes to which each virtual one is allotted
STRONGEST = 40  # the virtual classes that vote on an image
MIXED_STAGE = 1  # counting from 0
BETA_DRAWS = 4096


class Fact(Cosine):
    name: ClassVar[str] = "fact"
    citation: ClassVar[str] = "Zhou et al., CVPR 2022"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a prototype a class, and the virtual prototypes"
    departures: ClassVar[str] = (
        "a runner-up is always an allotted class; mixtures stay out of the running statistics; "
        "true cosines at inference"
    )
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(400, 256, 0.005, tuple(n / 8 for n in range(1, 7)), 0.25)
    head_settings: ClassVar[set[str]] = {"virtual_share"}

    auto_augment: PolicyOrNone = "imagenet"
    virtual_classes: Count | None = None
    virtual_weight: Weight = 0.01
    virtual_from: Share = 0.0  # the share of the epochs before the virtual losses set in
    virtual_share: Share = 0.1  # of a prediction
    mixing_beta: Positive = 2.0  # both parameters of the distribution of a mixture's share

    def adapted(self, circumstances: Circumstances) -> Self:
        return self.filled(virtual_classes=max(1, circumstances.new_classes))

    def describe(self) -> str:
        return f"{self.virtual_classes} virtual classes"

    def equip(self, backbone: Backbone, classes: int) -> None:
        rows = torch.empty(classes + (self.virtual_classes or 0), backbone.spec.width)
        backbone.extra.reserved = nn.Parameter(nn.init.orthogonal_(rows))  # real, then virtual

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return FactObjective(backbone, self, task)

    def own_head(self) -> PrototypeHead:
        return FactHead(scale=self.scale, share=self.virtual_share)


class FactObjective(CroppingObjective):
    method: Fact
    allowed: Tensor  # (real, virtual): the virtual classes that may be a real one's runner-up
    first_virtual: Tensor  # the virtual rows as they began
    shares: Tensor  # drawn beforehand, as a recorded step can draw only uniform numbers
    epochs_to_wait: Tensor

    def __init__(self, backbone: Backbone, method: Fact, task: Task) -> None:
        super().__init__(backbone, method)
        self.real = task.classes
        virtual = backbone.extra.reserved[self.real :].detach().clone()
        allotted = torch.rand(self.real, len(virtual)).argsort(0).argsort(0) < OWNERS
        beta = torch.distributions.Beta(method.mixing_beta, method.mixing_beta)
        waiting = round(method.virtual_from * task.recipe.epochs)
        self.register_buffer("allowed", allotted | ~allotted.any(1, keepdim=True))
        self.register_buffer("first_virtual", virtual)
        self.register_buffer("shares", beta.sample((BETA_DRAWS,)))
        self.register_buffer("epochs_to_wait", torch.tensor(waiting))

    def losses(self, views: Terms, batch: Batch) -> Terms:
        labels, real, method = batch.labels, self.real, self.method
        share = self.shares[(BETA_DRAWS * batch.shared(1)).long()]
        features, mixtures = self.features_and_mixtures(views["plain"], share)
        # As in the official code, only the mixtures move the virtual rows.
        rows = self.backbone.extra.reserved
        logits = method.scale * cosines(features, torch.cat([rows[:real], self.first_virtual]))
        mixed = method.scale * cosines(mixtures, rows)

        runner_up = real + logits[:, real:].masked_fill(~self.allowed[labels], EXCLUDED).argmax(1)
        reserve = _second(logits, labels, runner_up).mean()
        virtual, nearest = real + mixed[:, real:].argmax(1), mixed[:, :real].argmax(1)
        of_virtual = cross_entropy(mixed, virtual, reduction="none")
        of_mixtures = of_virtual + _second(mixed, virtual, nearest)
        forecast = masked_mean(of_mixtures, labels != labels.roll(1))

        weight = torch.where(self.epochs_to_wait > 0, 0, method.virtual_weight)
        terms = classification(logits[:, :real], labels)
        return with_losses(terms, reserve=(weight, reserve), forecast=(weight, forecast))

    def features_and_mixtures(self, images: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the images, and of each one's maps mixed with its neighbour's."""
        stage_maps: dict[int, Tensor] = {}
        features = self.backbone.edited(images, stage_maps.setdefault)
        clean = stage_maps[MIXED_STAGE]
        mixed = clean.lerp(clean.roll(1, 0), share.to(clean.dtype))
        # The mixtures pass batch norm apart from the images. Their pass has no use for the early
        # stages' result, so it gives them two images, the fewest that batch norm takes.
        with self.backbone.unrecorded():
            mixtures = self.backbone.edited(
                images[:2], lambda stage, maps: mixed if stage == MIXED_STAGE else maps
            )
        return features, mixtures

    def end_epoch(self) -> None:
        self.epochs_to_wait.sub_(1)


def _second(logits: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The cross-entropy of `second` once `first` is out of the running."""
    return cross_entropy(logits.scatter(1, first[:, None], EXCLUDED), second, reduction="none")


@dataclass(kw_only=True)
class FactHead(PrototypeHead):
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
