"""Wang 2024: bounded features and heavy label smoothing, then a long fit of the new rows.

Wang et al., ECCV 2024: https://github.com/xwangrs/Approximation_FSCIL-ECCV2024
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from fscil_ray.config.schema import Share, Whole
from fscil_ray.methods.cosine import Cosine, CosineObjective, PolicyOrNone, classification
from fscil_ray.methods.heads.descent import DAMPED, descend, new_rows_loss
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Task, Terms
from fscil_ray.training.recipe import FIXED_WHERE_TRIED, Recipe

ROW_LR = 0.1


class Wang2024(Cosine):
    name: ClassVar[str] = "wang2024"
    citation: ClassVar[str] = "Wang et al., ECCV 2024"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a row a class, and a layer norm"
    departures: ClassVar[str] = (
        "our guess at the paper that FGDE cites; pooled features at rate 0.0001, not a ViT-B's "
        "logits; crops are mirrored"
    )
    version: ClassVar[int | str] = 2
    recipe: ClassVar[Recipe] = Recipe(
        51, 128, 1e-4, warm_up=0.4, optimiser="adamw", batch_norm=FIXED_WHERE_TRIED
    )
    head_settings: ClassVar[set[str]] = {"row_steps"}

    auto_augment: PolicyOrNone = "imagenet"
    smoothing: Share = 0.5
    row_steps: Annotated[Whole, Field(ge=0)] = 1000

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.norm = nn.LayerNorm(backbone.spec.width)

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return Wang2024Objective(backbone, self, task.classes)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return backbone.extra.norm(backbone(images[:, None])).tanh()

    def own_head(self) -> PrototypeHead:
        return Wang2024Head(scale=self.scale, steps=self.row_steps)


class Wang2024Objective(CosineObjective):
    method: Wang2024

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features = self.method.features(self.backbone, views["plain"])[:, 0]
        return classification(self.logits(features), batch.labels, self.method.smoothing)


@dataclass(kw_only=True)
class Wang2024Head(PrototypeHead):
    averages: ClassVar = False

    scale: float
    steps: int

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        new = super().learn(embeddings, labels)
        if self.classes:
            loss = new_rows_loss(
                self.state["prototypes"][:, 0], embeddings[:, 0], labels, self.scale
            )
            [rows] = descend(
                [class_means(embeddings[:, 0], labels)], loss, self.steps, ROW_LR, DAMPED
            )
            new["prototypes"] = normalize(rows)[:, None]
        return new
