"""Cross-entropy with a cosine classifier, then prototypes.

The decoupled baseline of Zhang et al., "Few-Shot Incremental Learning with Continually Evolved
Classifiers", CVPR 2021.
"""

from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Positive
from fscil_ray.methods.method import Method
from fscil_ray.training.objective import Batch, Objective, Recipe, Task
from fscil_ray.views.crops import global_boxes, random_views


class Cosine(Method):
    name: ClassVar[str] = "cosine"
    recipe: ClassVar[Recipe] = Recipe(120, 128, 0.002, decay_at=(60 / 120, 80 / 120, 100 / 120))

    scale: Positive = 16.0
    least_area: Annotated[Positive, Field(le=1)] = 0.08  # of the classification view

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return CosineObjective(backbone, self, task.classes)


class CosineObjective(Objective):
    def __init__(self, backbone: Backbone, method: Cosine, classes: int) -> None:
        super().__init__(backbone)
        self.scale, self.least_area = method.scale, method.least_area
        self.classifier = nn.Linear(backbone.spec.width, classes, bias=False)

    def views(self, batch: Batch) -> dict[str, Tensor]:
        boxes, size = global_boxes(batch.uniform, self.least_area), batch.images.shape[-1]
        return {"plain": random_views(batch.images, boxes, size, batch.uniform)[:, 0]}

    def losses(self, views: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        return self.classify(self.backbone(views["plain"]), batch.labels)

    def classify(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.scale * normalize(features) @ normalize(self.classifier.weight).T
        loss = cross_entropy(logits, labels)
        accuracy = 100 * (logits.argmax(1) == labels).float().mean()
        return {"loss": loss, "classification": loss.detach(), "accuracy": accuracy}
