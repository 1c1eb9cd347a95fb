"""Cross-entropy with a cosine classifier, then prototypes. Most trained methods start here."""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Positive
from fscil_ray.methods.method import Method
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.views.crops import random_crop


class Cosine(Method):
    name: ClassVar[str] = "cosine"
    citation: ClassVar[str] = "the baseline of Zhang et al., CVPR 2021"
    departures: ClassVar[str] = "SAVC's rate and schedule"
    recipe: ClassVar[Recipe] = Recipe(120, 128, 0.002, decay_at=(60 / 120, 80 / 120, 100 / 120))

    scale: Positive = 16.0
    least_area: Annotated[Positive, Field(le=1)] = 0.08  # of the classification view

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CosineObjective(backbone, self, task.classes)


class CosineObjective(Objective):
    def __init__(self, backbone: Backbone, method: Cosine, rows: int | Tensor) -> None:
        """`rows` is a count, or the classifier's weights. `extra.rows` serves if there is one."""
        super().__init__(backbone)
        self.scale, self.least_area = method.scale, method.least_area
        if isinstance(rows, Tensor):
            self.classifier = linear_from(rows)
        else:
            kept = getattr(backbone.extra, "rows", None)
            self.classifier = kept or nn.Linear(backbone.spec.width, rows, bias=False)

    def views(self, batch: Batch) -> Terms:
        return {"plain": random_crop(batch.images, self.least_area, batch.uniform)}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        return self.classify(self.backbone(views["plain"]), batch.labels)

    def logits(self, features: Tensor) -> Tensor:
        return self.scale * cosines(features, self.classifier.weight)

    def classify(self, features: Tensor, labels: Tensor) -> Terms:
        return classification(self.logits(features), labels)


def cosines(vectors: Tensor, rows: Tensor) -> Tensor:
    return normalize(vectors, dim=-1) @ normalize(rows, dim=-1).T


def classification(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Terms:
    loss = cross_entropy(logits, labels, label_smoothing=smoothing)
    accuracy = 100 * (logits.argmax(1) == labels).float().mean()
    return {"loss": loss, "classification": loss.detach(), "accuracy": accuracy}


def with_losses(terms: Terms, **weighted: tuple[float, Tensor]) -> Terms:
    """Adds each (weight, loss) to the total, and records the loss under its name."""
    total = terms["loss"]
    for weight, loss in weighted.values():
        total = total + weight * loss
    return terms | {name: loss.detach() for name, (_, loss) in weighted.items()} | {"loss": total}


def linear_from(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False)
    layer.weight = nn.Parameter(weight.clone())
    return layer
