"""Comp: a class is a set of primitives, compared with an image's set of local features by CKA."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.heads.descent import DAMPED, descend
from fscil_ray.heads.prototypes import PrototypeHead, State, class_means, in_chunks
from fscil_ray.methods.cosine import Cosine, CosineObjective, classification, cosines, with_losses
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe

PRIMITIVES_WEIGHT, REUSE_WEIGHT, REUSE_SHARPNESS, ROWS_LR = 0.01, 0.001, 4096, 0.1


class Comp(Cosine):
    name: ClassVar[str] = "comp"
    citation: ClassVar[str] = "Zou et al., ICML 2024"
    stores: ClassVar[str] = "a row and a feature map a class"
    departures: ClassVar[str] = (
        "powers keep the sign; class means replace learned base rows that would lose to them"
    )
    recipe: ClassVar[Recipe] = Recipe(80, 128, 0.01, decay_at=(15 / 80, 0.5, 0.75))

    def equip(self, backbone: Backbone, classes: int) -> None:
        size = backbone.spec.image_size
        with torch.no_grad(), backbone.evaluating():
            _, positions, width = self.features(
                backbone, backbone.mean.new_zeros(1, 3, size, size)
            ).shape
        backbone.extra.rows = nn.Linear(width, classes, bias=False)
        backbone.extra.primitives = nn.Parameter(
            torch.randn(classes, positions, width) / width**0.5
        )
        backbone.extra.kappa = nn.Parameter(torch.tensor(self.scale))

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return Composing(backbone, self, task)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return backbone.positions(backbone.feature_maps(backbone.normalise(images)))

    def own_head(self) -> PrototypeHead:
        return Primitives(scale=self.scale)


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


def both_scores(maps: Tensor, rows: Tensor, primitives: Tensor) -> tuple[Tensor, Tensor]:
    whole = cosines(_centred(_power(maps.mean(1), 1.2)), _centred(rows))
    return whole, cka(_power(maps, 0.5), primitives)


def from_other_classes(primitives: Tensor) -> Tensor:
    """Each primitive, rebuilt from the nearest ones of the other classes."""
    flat = primitives.flatten(0, 1)
    owner = torch.arange(len(flat), device=flat.device) // primitives.shape[1]
    distances = 2 - 2 * cosines(flat, flat).detach()
    weights = (-REUSE_SHARPNESS * distances).masked_fill(owner[:, None] == owner, -torch.inf)
    return (weights.softmax(1) @ flat).view_as(primitives)


class Composing(CosineObjective):
    def __init__(self, backbone: Backbone, method: Comp, task: Task) -> None:
        super().__init__(backbone, method, task.classes)
        self.rows_factor = max(1, ROWS_LR / task.recipe.lr)

    def groups(self) -> Groups:
        network, extra = self.backbone.network, self.backbone.extra
        return [(1, [*network.parameters()]), (self.rows_factor, [*extra.parameters()])]

    def losses(self, views: Terms, batch: Batch) -> Terms:
        maps, extra = self.method.features(self.backbone, views["plain"]), self.backbone.extra
        whole, parts = both_scores(maps, extra.rows.weight, extra.primitives)
        reused = cka(maps, from_other_classes(extra.primitives))
        return with_losses(
            classification(self.method.scale * whole, batch.labels),
            primitives=(PRIMITIVES_WEIGHT, cross_entropy(extra.kappa * parts, batch.labels)),
            reuse=(REUSE_WEIGHT, cross_entropy(extra.kappa * reused, batch.labels)),
        )


@dataclass(kw_only=True)
class Primitives(PrototypeHead):
    """Its embeddings are (images, positions, width)."""

    per_class: ClassVar = ("prototypes", "primitives")
    inherits: ClassVar = ("rows.", "primitives", "kappa")
    averages: ClassVar = False
    heavy: ClassVar = True

    scale: float

    def peak_bytes(self, classes: int, images: int, width: int) -> float:
        return 4 * 4 * images * classes  # the base session's check of its rows

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        state = self.state
        if not self.classes:
            return self._base(embeddings, labels)
        old_whole, old_parts = both_scores(
            embeddings, state["prototypes"][:, 0], state["primitives"]
        )

        def loss(rows: Tensor, primitives: Tensor) -> Tensor:
            whole, parts = both_scores(embeddings, rows, primitives)
            of_whole = cross_entropy(self.scale * torch.cat([whole, old_whole], 1), labels)
            of_parts = cross_entropy(state["kappa"] * torch.cat([parts, old_parts], 1), labels)
            return of_whole + PRIMITIVES_WEIGHT * of_parts

        means = class_means(embeddings, labels)
        rows, primitives = descend([means.mean(1), means], loss, 100, 0.1, DAMPED)
        return {"prototypes": rows[:, None], "primitives": primitives}

    def _base(self, embeddings: Tensor, labels: Tensor) -> State:
        """A short training leaves its rows so far from any image that each new class, which starts
        at its mean, would take all the base images. The other classes' means show whether it has.
        """
        means, rows = class_means(embeddings, labels), self.state.pop("rows.weight")
        learned = {"prototypes": rows[:, None], "primitives": self.state["primitives"]}
        averaged = {"prototypes": means.mean(1, keepdim=True), "primitives": means}
        own, rivals = (replace(self, state=self.state | s)(embeddings) for s in (learned, averaged))
        rival = rivals.scatter(1, labels[:, None], -torch.inf).amax(1, keepdim=True)
        return (
            learned if (own.gather(1, labels[:, None]) > rival).float().mean() > 0.5 else averaged
        )

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        rows, primitives = (self.state[name][first_class:] for name in self.per_class)

        def of(maps: Tensor) -> Tensor:
            whole, parts = both_scores(maps, rows[:, 0], primitives)
            return whole + self.state["kappa"] / self.scale * parts

        return in_chunks(of, prepared)
