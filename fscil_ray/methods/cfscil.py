"""C-FSCIL: classes become near-orthogonal vectors, and one linear layer is refitted to them.

Hersche et al., CVPR 2022: https://arxiv.org/abs/2203.16588
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from fscil_ray.config.schema import Count, Fraction, Positive
from fscil_ray.methods.cosine import CosineObjective, CroppingObjective, cosines, masked_mean
from fscil_ray.methods.episodic import Episodic
from fscil_ray.methods.heads.descent import NESTEROV, descend
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Stage, Task, Terms
from fscil_ray.training.recipe import Recipe

WIDTH = 512  # of the projection
STEEPNESS = 10
MOST_SHOTS = 5  # in an episode; a class's other images are queries
REFIT_STEPS = {2: 10, 3: 50}  # by the mode
REFIT_LR, REFIT_DECAY = 0.01, 5e-4
SPREAD_STEPS, SPREAD_LR = 100, 0.1


class Cfscil(Episodic):
    name: ClassVar[str] = "cfscil"
    citation: ClassVar[str] = "Hersche et al., CVPR 2022"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a mean feature a class, and a linear layer"
    departures: ClassVar[str] = (
        "at most 2,000 episodes at rate 0.001 but for its official recipes; no future classes in "
        "an episode; each session's momentum starts at rest; lower rates for short vectors"
    )
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(120, 128, 0.01, decay_at=(0.25, 0.5, 0.75))
    head_settings: ClassVar[set[str]] = {"mode"}
    second_batch_norm: ClassVar[str] = "batch"
    most_classes: ClassVar[int] = 60
    most_images: ClassVar[int] = 10
    most_episodes: ClassVar[int] = 20

    second_lr: Positive = 0.001
    second_decay_at: tuple[Fraction, ...] = ()
    mode: Annotated[Count, Field(le=3)] = 3

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.projection = nn.Linear(backbone.spec.width, WIDTH)
        nn.init.xavier_uniform_(backbone.extra.projection.weight)
        nn.init.zeros_(backbone.extra.projection.bias)

    def stages(self, recipe: Recipe) -> list[Stage]:
        episodes = Stage(
            self.second_recipe(recipe),
            lambda backbone, _: CfscilObjective(backbone, self.with_second_view()),
            divided=False,
        )
        return [*super().stages(recipe), episodes]

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CfscilPretrainingObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return CfscilHead(mode=self.mode)


def similarities(vectors: Tensor, others: Tensor) -> Tensor:
    """Returns the cosines between two sets of vectors, each squashed by tanh."""
    return cosines(vectors.tanh(), others.tanh())


class CfscilPretrainingObjective(CosineObjective):
    def __init__(self, backbone: Backbone, method: Cfscil, classes: int) -> None:
        super().__init__(backbone, method, nn.Linear(WIDTH, classes).weight.detach())

    def logits(self, features: Tensor) -> Tensor:
        return self.classifier(self.backbone.extra.projection(features))


class CfscilObjective(CroppingObjective):
    """A step is an episode. Every worker computes the whole of it."""

    def __init__(self, backbone: Backbone, method: Cfscil) -> None:
        super().__init__(backbone, method)
        assert method.episode_classes and method.episode_images
        self.classes = method.episode_classes
        self.shots = min(MOST_SHOTS, method.episode_images // 2)

    def losses(self, views: Terms, batch: Batch) -> Terms:
        backbone, projection = self.backbone, self.backbone.extra.projection
        by_class = batch.gather(views["plain"]).unflatten(0, (self.classes, -1))
        with torch.no_grad(), backbone.evaluating():
            keys = projection(backbone(by_class[:, : self.shots])).sum(1)
        queries = projection(backbone(by_class[:, self.shots :]))
        nearness = similarities(queries, keys)  # (classes, queries, classes)
        # Opposite counts as alike, so that the least loss lies at right angles.
        sharp = (STEEPNESS * (nearness - 0.5)).sigmoid() + (STEEPNESS * (-nearness - 0.5)).sigmoid()
        chances = sharp / sharp.sum(-1, keepdim=True)
        truth = torch.eye(self.classes, dtype=torch.bool, device=keys.device)[:, None]
        # Binary cross-entropy. On a card, torch's own answers a diverged loss with a CUDA error.
        return {"loss": -torch.where(truth, chances, 1 - chances).clamp(min=1e-12).log().mean()}


@dataclass(kw_only=True)
class CfscilHead(PrototypeHead):
    inherits: ClassVar = ("projection.",)
    scores_stay: ClassVar = False
    averages: ClassVar = False

    mode: int

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 4 * 8 * classes**2 if self.mode == 3 else 0  # every pair, and its gradients

    def add_classes(self, embeddings: Tensor, labels: Tensor) -> None:
        super().add_classes(embeddings, labels)
        if self.mode == 1:
            return
        means, start = self._means(), self._projected(self._means())
        targets = start.sign() if self.mode == 2 else spread_apart(start)

        def misfit(weight: Tensor, bias: Tensor) -> Tensor:
            return -cosine_similarity((means @ weight.T + bias).tanh(), targets.tanh()).mean()

        names = ("projection.weight", "projection.bias")
        layer, options = [self.state[name] for name in names], {"weight_decay": REFIT_DECAY}
        lr = _steady(REFIT_LR, start)
        fitted = descend(layer, misfit, REFIT_STEPS[self.mode], lr, NESTEROV | options)
        self.state.update(zip(names, fitted, strict=True))

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, 0]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        return similarities(self._projected(prepared), self._projected(self._means())).abs()

    def _means(self) -> Tensor:
        return self.state["sums"][:, 0] / self.state["counts"][:, None]

    def _projected(self, features: Tensor) -> Tensor:
        return features @ self.state["projection.weight"].T + self.state["projection.bias"]


def spread_apart(start: Tensor) -> Tensor:
    """Nudges the classes' vectors towards right angles, while each stays near its start."""
    pairs = torch.ones(len(start), len(start), dtype=torch.bool).triu(1)

    def loss(vectors: Tensor) -> Tensor:
        crowding = masked_mean(2 * (4 * similarities(vectors, vectors)).cosh() - 2, pairs)
        return crowding + 1 - cosine_similarity(vectors.tanh(), start.tanh()).mean()

    return descend([start], loss, SPREAD_STEPS, _steady(SPREAD_LR, start), NESTEROV)[0]


def _steady(lr: float, vectors: Tensor) -> float:
    """The rate, lowered for vectors shorter than 1, which a step would turn wildly."""
    return lr * min(1, float(vectors.square().sum(1).min()))
