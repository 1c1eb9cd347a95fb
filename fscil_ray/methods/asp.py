"""ASP: a frozen ViT reads learned prompts, half of them fixed and half made from the image.

Liu et al., ECCV 2024: https://arxiv.org/abs/2403.09857
"""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, softplus

from fscil_ray.config.schema import Count, Positive, Share, Weight
from fscil_ray.config.sources import Settings
from fscil_ray.methods.continual import Continual, Session
from fscil_ray.methods.cosine import LearnedFactorObjective, cosines, with_losses
from fscil_ray.methods.heads.prototypes import class_means
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.vit_blocks import VIT_B16, prompted, vit_blocks
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe

HIDDEN = 256
USUAL_SHARE = 0.8  # of the mean prompt in an image's own
DEVIATION_SHIFT = 5  # makes the noise small at first


class Asp(Continual):
    name: ClassVar[str] = "asp"
    citation: ClassVar[str] = "Liu et al., ECCV 2024"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a prototype a class, prompts, and their encoder"
    departures: ClassVar[str] = (
        "an image meets one noisy pass of its anchor; anchors are chosen under the newest mean "
        "prompt"
    )
    recipe: ClassVar[Recipe] = Recipe(20, 24, 0.01, warm_up=0, weight_decay=0.005)
    default_backbone: ClassVar[str] = VIT_B16
    needs_vit: ClassVar[bool] = True
    head_settings: ClassVar[set[str]] = {"prompt_momentum"}

    scale: Positive = 1.0
    least_area: Annotated[Positive, Field(le=1)] = 0.05
    prompt_length: Count = 3  # of each half
    prompt_momentum: Share = 0.99
    anchor_weight: Weight = 0.1
    divergence_weight: Weight = 0.001

    @property
    def learns_in_sessions(self) -> bool:
        return super().learns_in_sessions and self.prompt_momentum < 1

    def defaults_on(self, backbone: str) -> Settings:
        """Prompts sway DINOv2 so much that the anchor loss would make all its features alike."""
        return {"method.scale": 16, "train.lr": 0.001} if "dinov2" in backbone else {}

    def equip(self, backbone: Backbone, classes: int) -> None:
        depth = len(vit_blocks(backbone, self.name))
        backbone.extra.prompts = Prompts(depth, self.prompt_length, backbone.spec.width)
        if not self.adapter:
            backbone.network.requires_grad_(False)

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return AspObjective(backbone, self, task)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        with prompted(backbone, backbone.extra.prompts(backbone(images))):
            return super().features(backbone, images)

    def descriptors(self, backbone: Backbone, images: Tensor) -> Tensor:
        with prompted(backbone, backbone.extra.prompts(backbone(images))):
            return super().descriptors(backbone, images)

    @torch.no_grad()
    def learn(self, session: Session) -> None:
        plain = [session.backbone(session.pixels(part)) for part in session.own.split(16)]
        session.backbone.extra.prompts.move_usual(torch.cat(plain), 1 - self.prompt_momentum)
        session.add_prototypes()


class Prompts(nn.Module):
    """Makes each block's tokens from an image's `plain` features, those without any prompt."""

    usual: Tensor

    def __init__(self, depth: int, length: int, width: int) -> None:
        super().__init__()
        self.fixed = nn.Parameter(torch.zeros(depth, length, width))
        self.mean, self.deviation = (
            nn.Sequential(nn.Linear(2 * width, HIDDEN), nn.Linear(HIDDEN, length * width))
            for _ in range(2)
        )
        self.register_buffer("usual", torch.zeros(depth, length * width))

    def forward(self, plain: Tensor) -> Tensor:
        return self.tokens(self.mean(self.inputs(plain)))

    def inputs(self, plain: Tensor) -> Tensor:
        """(images, width) -> (images, blocks, 2 * width)."""
        return torch.cat(torch.broadcast_tensors(self.fixed[:, 0].detach(), plain[:, None]), -1)

    def tokens(self, own: Tensor) -> Tensor:
        """(images, blocks, length * width) -> (images, blocks, 2 * length, width)."""
        blended = own.lerp(self.usual, USUAL_SHARE).unflatten(-1, self.fixed.shape[1:])
        return torch.cat([self.fixed.expand_as(blended), blended], -2)

    def move_usual(self, plain: Tensor, share: float) -> None:
        """The encoder is linear, so the mean of the prompts is the prompt of the mean."""
        self.usual.lerp_(self.mean(self.inputs(plain.mean(0, keepdim=True)))[0], share)


class AspObjective(LearnedFactorObjective):
    method: Asp
    anchors: Tensor  # each class's most typical image

    def __init__(self, backbone: Backbone, method: Asp, task: Task) -> None:
        super().__init__(backbone, method, task.classes)
        size, self.task = backbone.spec.image_size, task
        self.register_buffer("anchors", torch.zeros(task.classes, 3, size, size), persistent=False)

    def begin_epoch(self) -> None:
        def plain_and_prompted(images: Tensor) -> Tensor:
            plain = self.backbone(images)
            return torch.stack([plain, self.read(images, self.backbone.extra.prompts(plain))], 1)

        assert self.task.over_images and self.task.pixels
        both, labels = self.task.over_images(plain_and_prompted)
        self.plain, features = both.unbind(1)
        is_own = labels[:, None] == torch.arange(len(self.anchors), device=labels.device)
        nearness = cosines(features, class_means(features, labels)).masked_fill(~is_own, -2)
        self.anchors.copy_(self.task.pixels(nearness.argmax(0)))
        self.end_epoch()

    def end_epoch(self) -> None:
        self.backbone.extra.prompts.move_usual(self.plain, 1)

    def read(self, images: Tensor, tokens: Tensor) -> Tensor:
        with prompted(self.backbone, tokens):
            return self.backbone(images)

    def views(self, batch: Batch) -> Terms:
        draws = batch.uniform(2, *self.backbone.extra.prompts.usual.shape)
        noise = 2**0.5 * (2 * draws - 1).clamp(min=-1 + 1e-7).erfinv()
        return super().views(batch) | {"anchors": self.anchors[batch.labels], "noise": noise}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        prompts, pairs = self.backbone.extra.prompts, [views["plain"], views["anchors"]]
        with torch.no_grad():
            plain = self.backbone(torch.stack(pairs, 1).flatten(0, 1))
        mean = prompts.mean(inputs := prompts.inputs(plain))
        deviation = softplus(prompts.deviation(inputs) - DEVIATION_SHIFT)
        divergence = (mean.square() + deviation.square() - 2 * deviation.log() - 1).sum(-1) / 2
        tokens = prompts.tokens(mean + deviation * views["noise"].flatten(0, 1))
        features = self.read(views["plain"], tokens[::2])
        with torch.no_grad():
            anchors = self.read(views["anchors"], tokens[1::2])
        return with_losses(
            self.classify(features, batch.labels),
            anchor=(self.method.anchor_weight, 1 - cosine_similarity(features, anchors).mean()),
            divergence=(self.method.divergence_weight, divergence.mean()),
        )
