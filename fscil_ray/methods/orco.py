"""OrCo: classes are drawn to near-orthogonal targets, and contrasted with those still free.

Ahmed et al., CVPR 2024: https://arxiv.org/abs/2403.18550
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.config.schema import Count, Positive, Weight
from fscil_ray.methods.continual import Session, Tuning
from fscil_ray.methods.cosine import (
    EXCLUDED,
    CroppingObjective,
    classification,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.fixed_targets import FixedTargets, simplex
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means
from fscil_ray.methods.heads.rows import CosineRows
from fscil_ray.methods.method import MATCHES_CODE, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Stage, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.tensors import prefixed, under
from fscil_ray.training.views.colour import random_colours

HIDDEN = 2048
TEMPERATURE, PRETRAINING_TEMPERATURE = 0.07, 0.2
OWN_VIEW_SHARE = 0.1  # of the pretraining's loss
NEW_WEIGHT = 0.5
ALIGNMENT = Recipe(10, 128, 0.01, batch_norm="fixed")  # after a pretraining


class Orco(Tuning, FixedTargets):
    name: ClassVar[str] = "orco"
    citation: ClassVar[str] = "Ahmed et al., CVPR 2024"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "targets, two projectors, and as many images a class as the shots"
    departures: ClassVar[str] = (
        "targets are an exact simplex; undamped momentum at a tenth of the rates; pretraining by "
        "SGD, not LARS; a pretrained transformer trains far more gently"
    )
    recipe: ClassVar[Recipe] = Recipe(100, 128, 0.0025, warm_up=0.03, batch_norm="fixed")
    gentle_rate: ClassVar[float] = 1e-3
    replays: ClassVar[bool] = True
    head_settings: ClassVar[set[str]] = Tuning.head_settings | {
        *("exemplars", "base_weight", "session_weight_decay")
    }

    least_area: Annotated[Positive, Field(le=1)] = 0.2
    target_count: Count | None = 256
    projection_width: Count = 256
    pretraining: bool | None = None
    alignment_lr: Positive = ALIGNMENT.lr
    perturbation: Weight = 0.01
    exemplars: Count | None = None
    base_weight: Weight = 0.6
    session_lr: Positive = 0.005
    session_batch_size: Count = 32
    session_weight_decay: Weight = 1e-5

    def adapted(self, circumstances: Circumstances) -> Self:
        method = super().adapted(circumstances).filled(exemplars=circumstances.shots)
        return method.filled(pretraining=not circumstances.pretrained)

    def base_recipe(self) -> Recipe:
        return replace(self.recipe, batch_norm="batch") if self.pretraining else self.recipe

    def equip(self, backbone: Backbone, classes: int) -> None:
        width, extra = self.projection_width, backbone.extra
        layers = nn.Linear(backbone.spec.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, width)
        extra.projector = nn.Sequential(*layers)
        # Row n is the target of class n, and the free ones come after the classes'.
        extra.register_buffer("targets", simplex(self.target_count or classes, width))

    def stages(self, recipe: Recipe) -> list[Stage]:
        if not self.pretraining:
            return super().stages(recipe)
        size = min(ALIGNMENT.batch_size, recipe.batch_size)
        second = self.scaled(replace(ALIGNMENT, lr=self.alignment_lr, batch_size=size), recipe)
        return [
            Stage(recipe, lambda backbone, _: OrcoPretrainingObjective(backbone, self)),
            Stage(second, self.objective),
        ]

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        if task.over_images:
            means = class_means(*task.over_images(partial(self.features, backbone)))
            assign(backbone.extra.targets, means[:, 0])
        return OrcoObjective(backbone, self, task.classes, task.classes)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return backbone.extra.projector(backbone(images[:, None]))

    def own_head(self) -> PrototypeHead:
        return OrcoHead()

    def begin(self, session: Session) -> None:
        weights = session.backbone.extra.projector.state_dict()
        kept = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        session.head.state |= prefixed("projector.", kept) | {"base": torch.tensor(session.classes)}
        session.add_prototypes()

    def learn(self, session: Session) -> None:
        """Each session starts again from the projector of the base session."""
        head, extra, labels = session.head, session.backbone.extra, session.labels
        assert isinstance(head, OrcoHead)
        extra.projector.load_state_dict(under("projector.", head.state))
        means = class_means(session.embed(session.own)[:, 0], labels[session.own] - head.classes)
        assign(extra.targets[head.classes :], means)
        place_in_class = torch.arange(len(labels)) - torch.searchsorted(labels, labels)
        chosen = (place_in_class < (self.exemplars or 0)) | (labels >= head.classes)
        objective = OrcoObjective(session.backbone, self, int(head.state["base"]), session.classes)
        recipe = replace(self.session_recipe(), warm_up=0.1, weight_decay=self.session_weight_decay)
        session.train(objective, chosen.nonzero()[:, 0], recipe)
        head.set_rows(extra.targets[: session.classes])


def assign(free: Tensor, means: Tensor) -> None:
    """Reorders the free targets in place, so that the first ones best match these classes."""
    from scipy.optimize import linear_sum_assignment  # a second of imports

    nearness = normalize(means).cpu() @ free.cpu().T
    taken = linear_sum_assignment(nearness.nan_to_num().numpy(), maximize=True)[1].tolist()
    free.copy_(free[[*taken, *(row for row in range(len(free)) if row not in taken)]])


def contrasted(pairs: Tensor, labels: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Each view's log chance of picking each other view, and whether the two share a label."""
    vectors, labels = pairs.flatten(0, 1), _twice(labels)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    chances = (vectors @ vectors.T / temperature).masked_fill(itself, EXCLUDED).log_softmax(1)
    return chances, (labels[:, None] == labels) & ~itself


def _twice(labels: Tensor) -> Tensor:
    return labels[:, None].expand(-1, 2).flatten()


class TwoViewsObjective(CroppingObjective):
    method: Orco

    def views(self, batch: Batch) -> Terms:
        one_view = super().views
        pairs = torch.stack([one_view(batch)["plain"] for _ in range(2)], 1)
        return {"pairs": pairs if self.auto_augment else random_colours(pairs, batch.uniform)}

    def projected(self, views: Terms, batch: Batch) -> tuple[Tensor, Tensor]:
        """The whole batch's unit vectors (images, 2, width), and its labels."""
        vectors = self.backbone.extra.projector(self.backbone(views["pairs"]))
        return batch.gather(normalize(vectors, dim=-1)), batch.gather(batch.labels)


class OrcoPretrainingObjective(TwoViewsObjective):
    def losses(self, views: Terms, batch: Batch) -> Terms:
        pairs, labels = self.projected(views, batch)

        def loss(groups: Tensor) -> Tensor:
            chances, alike = contrasted(pairs, groups, PRETRAINING_TEMPERATURE)
            return -chances.masked_fill(~alike, EXCLUDED).logsumexp(1).mean()

        images = torch.arange(len(labels), device=labels.device)
        return {"loss": loss(labels).lerp(loss(images), OWN_VIEW_SHARE)}


class OrcoObjective(TwoViewsObjective):
    def __init__(self, backbone: Backbone, method: Orco, base: int, classes: int) -> None:
        super().__init__(backbone, method)
        self.base, self.classes, self.is_later = base, classes, classes > base

    def groups(self) -> Groups:
        groups = self.method.groups(self.backbone)
        return groups[:1] if self.is_later or self.method.pretraining else groups

    def views(self, batch: Batch) -> Terms:
        """With as many pairs of perturbed targets as images. None is a base class's."""
        targets, count = self.backbone.extra.targets, batch.global_size
        order = batch.shared(len(targets) - self.base).argsort()
        chosen = self.base + order.repeat(count // len(order) + 1)[:count]
        shifts = self.method.perturbation * (batch.shared(count, 2, targets.shape[1]) - 0.5)
        perturbed = normalize(targets[chosen, None] + shifts, dim=-1)
        return super().views(batch) | {"perturbed": perturbed, "chosen": chosen}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        (pairs, labels), targets = self.projected(views, batch), self.backbone.extra.targets
        everything = torch.cat([pairs, views["perturbed"]]), torch.cat([labels, views["chosen"]])
        chances, alike = contrasted(*everything, TEMPERATURE)
        contrast = -((chances * alike).sum(1) / alike.sum(1)).mean()

        # A class of the batch stands in for its target, but in a later session no base class does.
        members = torch.arange(len(targets), device=labels.device)[:, None] == labels
        members = members & (labels >= self.base * self.is_later)
        means = normalize(members.float() @ pairs[:, 0])
        points = torch.where(members.any(1, keepdim=True), means, targets)
        crowding = (points @ points.T).logsumexp(1).mean()

        logits, labels = pairs.flatten(0, 1) @ targets[: self.classes].T, _twice(labels)
        terms = classification(logits, labels)
        if self.is_later:
            each, is_new = cross_entropy(logits, labels, reduction="none"), labels >= self.base
            of_base = self.method.base_weight * masked_mean(each, ~is_new)
            terms["loss"] = of_base + NEW_WEIGHT * masked_mean(each, is_new)
        return with_losses(terms, contrast=(1, contrast), crowding=(1, crowding))


@dataclass
class OrcoHead(CosineRows):
    """A class that is added without a session's training gets its mean direction as its row."""

    inherits: ClassVar = ("targets",)

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if self.classes:
            return super().learn(embeddings, labels)
        return {"prototypes": self.state.pop("targets")[: int(labels.max()) + 1, None]}
