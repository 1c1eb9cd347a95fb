"""Cross-entropy with a cosine classifier, then prototypes. Most trained methods start here.

The baseline of Zhang et al., CVPR 2021: https://arxiv.org/abs/2104.03047
"""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.config.schema import Positive, Whole
from fscil_ray.methods.method import MATCHES_CODE_AND_FIGURE, Method
from fscil_ray.plugins.own_parts import AUGMENTATIONS, check_augmentations
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import FIXED_WHERE_TRIED, Recipe
from fscil_ray.training.views.autoaugment import AutoAugment
from fscil_ray.training.views.crops import padded_crop, random_crop
from fscil_ray.training.views.cutout import cutout

EXCLUDED = -1e4  # a logit that vanishes from a sum; minus infinity would give NaN gradients

Cropping = Literal["resized", "square", "padded", "padded_or_square", "none"]
PolicyOrNone = Literal["none", "cifar10", "imagenet"]


class Cosine(Method):
    name: ClassVar[str] = "cosine"
    citation: ClassVar[str] = "the baseline of Zhang et al., CVPR 2021"
    status: ClassVar[str] = MATCHES_CODE_AND_FIGURE
    departures: ClassVar[str] = "SAVC's rate and schedule but for its official recipes"
    recipe: ClassVar[Recipe] = Recipe(
        120, 128, 0.002, decay_at=(60 / 120, 80 / 120, 100 / 120), batch_norm=FIXED_WHERE_TRIED
    )
    starts_as_cosine: ClassVar[bool] = False  # whether its first stage is just `cosine`'s
    implies: ClassVar[dict[str, str]] = {"least_area": "cropping"}  # only a resized crop has one

    scale: Positive = 16.0
    # The classification view, in this order:
    cropping: Cropping = "resized"
    least_area: Annotated[Positive, Field(le=1)] = 0.08  # of a resized crop
    auto_augment: PolicyOrNone = "none"
    cutout: Annotated[Whole, Field(ge=0)] = 0  # the side of a black square
    augmentations: Annotated[list[str], AfterValidator(check_augmentations)] = []  # noqa: RUF012

    @property
    def own_parts(self) -> list[str]:
        return self.augmentations

    @property
    def first_stage(self) -> Method | None:
        if not vars(type(self)).get("starts_as_cosine"):  # a subclass may train in its own way
            return None
        return Cosine(**{key: getattr(self, key) for key in Cosine.model_fields})

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CosineObjective(backbone, self, task.classes)


class CroppingObjective(Objective):
    """Its one view is the classification view, as the method's settings describe it."""

    def __init__(self, backbone: Backbone, method: Cosine) -> None:
        super().__init__(backbone)
        self.method, policy = method, method.auto_augment
        self.auto_augment = None if policy == "none" else AutoAugment(policy)

    def views(self, batch: Batch) -> Terms:
        view = self._cropped(batch)
        if self.auto_augment:
            view = self.auto_augment(view, batch.uniform)
        if self.method.cutout:
            view = cutout(view, self.method.cutout, batch.uniform)
        for name in self.method.augmentations:
            view = AUGMENTATIONS[name].function(view, batch.uniform)
        return {"plain": view}

    def _cropped(self, batch: Batch) -> Tensor:
        cropping, least_area, uniform = self.method.cropping, self.method.least_area, batch.uniform
        if cropping == "none":
            return batch.images
        if cropping == "padded":
            return padded_crop(batch.images, uniform)
        if cropping == "resized":
            return random_crop(batch.pictures, least_area, uniform)
        square = random_crop(batch.pictures, least_area, uniform, widest=1)
        if cropping == "square":
            return square
        return torch.where(uniform(1, 1, 1) < 0.5, padded_crop(batch.images, uniform), square)


class CosineObjective(CroppingObjective):
    def __init__(self, backbone: Backbone, method: Cosine, rows: int | Tensor) -> None:
        """`rows` is the classifier's weights or their count, for which `extra.rows` may serve."""
        super().__init__(backbone, method)
        if isinstance(rows, Tensor):
            self.classifier = nn.Linear(rows.shape[1], len(rows), bias=False)
            self.classifier.weight = nn.Parameter(rows.clone())
        else:
            kept = getattr(backbone.extra, "rows", None)
            self.classifier = kept or nn.Linear(backbone.spec.width, rows, bias=False)

    def losses(self, views: Terms, batch: Batch) -> Terms:
        return self.classify(self.backbone(views["plain"]), batch.labels)

    def logits(self, features: Tensor) -> Tensor:
        return self.method.scale * cosines(features, self.classifier.weight)

    def classify(self, features: Tensor, labels: Tensor) -> Terms:
        return classification(self.logits(features), labels)


class LinearObjective(CosineObjective):
    def logits(self, features: Tensor) -> Tensor:
        return self.classifier(features)


class LearnedScaleObjective(CosineObjective):
    def logits(self, features: Tensor) -> Tensor:
        return self.backbone.extra.scale * cosines(features, self.classifier.weight)


class LearnedFactorObjective(CosineObjective):
    """Its logits' factor starts at `scale`, trains, and is not kept."""

    def __init__(self, backbone: Backbone, method: Cosine, rows: int | Tensor) -> None:
        super().__init__(backbone, method, rows)
        self.factor = nn.Parameter(torch.tensor(float(method.scale)))

    def logits(self, features: Tensor) -> Tensor:
        return self.factor * cosines(features, self.classifier.weight)


def cosines(vectors: Tensor, rows: Tensor) -> Tensor:
    """Returns each vector's cosine with each row."""
    return normalize(vectors, dim=-1) @ normalize(rows, dim=-1).T


def classification(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Terms:
    """Returns the cross-entropy as the loss, with the batch's accuracy."""
    loss = cross_entropy(logits, labels, label_smoothing=smoothing)
    accuracy = 100 * (logits.argmax(1) == labels).float().mean()
    return {"loss": loss, "classification": loss.detach(), "accuracy": accuracy}


def with_losses(terms: Terms, **weighted: tuple[float | Tensor, Tensor]) -> Terms:
    """Adds each (weight, loss) to the total, and records the loss under its name."""
    total = terms["loss"]
    for weight, loss in weighted.values():
        total = total + weight * loss
    return terms | {name: loss.detach() for name, (_, loss) in weighted.items()} | {"loss": total}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Zero where nothing is chosen. Indexing would make the host wait for the device."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
