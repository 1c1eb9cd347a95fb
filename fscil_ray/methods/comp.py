"""Comp: a class is a set of primitives, compared with an image's set of local features by CKA.

Zou et al., ICML 2024: https://github.com/Zoilsen/Comp-FSCIL
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fscil_ray.config.schema import Positive, Weight
from fscil_ray.methods.cosine import Cosine, CosineObjective, classification, cosines, with_losses
from fscil_ray.methods.heads.descent import DAMPED, descend
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means, in_chunks
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe

ROWS_LR = 0.1  # the least rate of the rows and primitives, however gently the network is tuned
SESSION_STEPS, SESSION_LR = 100, 0.1


class Comp(Cosine):
    name: ClassVar[str] = "comp"
    citation: ClassVar[str] = "Zou et al., ICML 2024"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a row and a feature map a class"
    departures: ClassVar[str] = (
        "powers keep the sign; class means replace learned base rows that would lose to them"
    )
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(80, 128, 0.01, decay_at=(15 / 80, 0.5, 0.75))

    row_logits: Literal["cosine", "distance"] = "cosine"  # in training; scores are always cosines
    feature_power: Positive = 1.2
    map_power: Positive = 0.5
    primitives_scale: Positive = 16.0  # where the learned factor on the CKA starts
    primitives_weight: Weight = 0.01
    reuse_weight: Weight = 0.001
    reuse_sharpness: Positive = 4096.0

    def equip(self, backbone: Backbone, classes: int) -> None:
        size = backbone.spec.image_size
        with torch.no_grad(), backbone.evaluating():
            maps = self.features(backbone, backbone.mean.new_zeros(1, 3, size, size))
        _, positions, width = maps.shape
        backbone.extra.rows = nn.Linear(width, classes, bias=False)
        # The CKA ignores their length, so long primitives would hardly turn.
        bound = (positions * width) ** -0.5
        primitives = torch.empty(classes, positions, width).uniform_(-bound, bound)
        backbone.extra.primitives = nn.Parameter(primitives)
        backbone.extra.kappa = nn.Parameter(torch.tensor(self.primitives_scale))

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CompObjective(backbone, self, task)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return backbone.positions(backbone.feature_maps(backbone.normalise(images)))

    def own_head(self) -> PrototypeHead:
        return CompHead(method=self)

    def training_logits(self, features: Tensor, rows: Tensor) -> Tensor:
        """(images, classes), from the pooled features."""
        features, rows = _centred(features), _centred(rows)
        if self.row_logits == "cosine":
            return self.scale * cosines(features, rows)
        return -self.scale * (features[:, None] - rows).square().sum(-1)


def cka(maps: Tensor, primitives: Tensor) -> Tensor:
    """(images, positions, width) x (classes, positions, width) -> (images, classes)."""

    def scaled(sets: Tensor) -> Tensor:
        sets = _centred(sets)
        return sets / ((sets @ sets.mT).square().sum((1, 2), keepdim=True) + 1e-12) ** 0.25

    return torch.einsum("ipw,cqw->icpq", scaled(maps), scaled(primitives)).square().sum((2, 3))


def _centred(vectors: Tensor) -> Tensor:
    return vectors - vectors.mean(-1, keepdim=True)


def _power(values: Tensor, exponent: float) -> Tensor:
    return values.sign() * (values.abs() + 1e-6) ** exponent


def from_other_classes(primitives: Tensor, sharpness: float) -> Tensor:
    """Rebuilds each primitive from the nearest ones of the other classes."""
    flat = _centred(primitives).flatten(0, 1)
    owner = torch.arange(len(flat), device=flat.device) // primitives.shape[1]
    distances = torch.cdist(flat.detach(), flat.detach()).square()
    weights = (-sharpness * distances).masked_fill(owner[:, None] == owner, -torch.inf)
    return (weights.softmax(1) @ flat).view_as(primitives)


class CompObjective(CosineObjective):
    method: Comp

    def __init__(self, backbone: Backbone, method: Comp, task: Task) -> None:
        super().__init__(backbone, method, task.classes)
        self.rows_factor = max(1, ROWS_LR / task.recipe.lr)

    def groups(self) -> Groups:
        network, extra = self.backbone.network, self.backbone.extra
        return [(1, [*network.parameters()]), (self.rows_factor, [*extra.parameters()])]

    def losses(self, views: Terms, batch: Batch) -> Terms:
        method, extra, labels = self.method, self.backbone.extra, batch.labels
        maps = method.features(self.backbone, views["plain"])
        pooled = _power(maps.mean(1), method.feature_power)
        own = cka(_power(maps, method.map_power), extra.primitives)
        reused = cka(maps, from_other_classes(extra.primitives, method.reuse_sharpness))
        return with_losses(
            classification(method.training_logits(pooled, extra.rows.weight), labels),
            primitives=(method.primitives_weight, cross_entropy(extra.kappa * own, labels)),
            reuse=(method.reuse_weight, cross_entropy(extra.kappa * reused, labels)),
        )


@dataclass(kw_only=True)
class CompHead(PrototypeHead):
    """Its embeddings are (images, positions, width)."""

    per_class: ClassVar = ("prototypes", "primitives")
    inherits: ClassVar = ("rows.", "primitives", "kappa")
    averages: ClassVar = False
    heavy: ClassVar = True

    method: Comp

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 4 * 4 * images * classes  # the base session's check of its rows

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        if not self.classes:
            return self._base(embeddings, labels)
        method, state = self.method, self.state
        # The official code fits the new rows to the features without their power.
        pooled, maps = embeddings.mean(1), _power(embeddings, method.map_power)
        old_logits = method.training_logits(pooled, state["prototypes"][:, 0])
        old_ckas = cka(maps, state["primitives"])

        def loss(rows: Tensor, primitives: Tensor) -> Tensor:
            logits = torch.cat([method.training_logits(pooled, rows), old_logits], 1)
            ckas = torch.cat([cka(maps, primitives), old_ckas], 1)
            of_primitives = cross_entropy(state["kappa"] * ckas, labels)
            return cross_entropy(logits, labels) + method.primitives_weight * of_primitives

        means = class_means(embeddings, labels)
        rows, primitives = descend([means.mean(1), means], loss, SESSION_STEPS, SESSION_LR, DAMPED)
        return {"prototypes": rows[:, None], "primitives": primitives}

    def _base(self, embeddings: Tensor, labels: Tensor) -> State:
        """The learned rows and primitives, or the class means if those would lose to means.

        A short training leaves its rows so far from any image that each new class, which starts at
        its mean, would take all the base images. The other classes' means show whether it has.
        """
        means, rows = class_means(embeddings, labels), self.state.pop("rows.weight")
        learned = {"prototypes": rows[:, None], "primitives": self.state["primitives"]}
        averaged = {"prototypes": means.mean(1, keepdim=True), "primitives": means}
        by_learned = replace(self, state=self.state | learned)(embeddings)
        by_means = replace(self, state=self.state | averaged)(embeddings)
        own = by_learned.gather(1, labels[:, None])
        rival = by_means.scatter(1, labels[:, None], -torch.inf).amax(1, keepdim=True)
        return learned if (own > rival).float().mean() > 0.5 else averaged

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        method = self.method
        rows, primitives = (self.state[name][first_class:] for name in self.per_class)

        def scores_of(maps: Tensor) -> Tensor:
            pooled = _power(maps.mean(1), method.feature_power)
            of_rows = cosines(_centred(pooled), _centred(rows[:, 0]))
            of_primitives = cka(_power(maps, method.map_power), primitives)
            return of_rows + self.state["kappa"] / method.scale * of_primitives

        return in_chunks(scores_of, prepared)
