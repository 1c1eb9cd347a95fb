"""LUCIR (NCM in TOPIC's tables): a cosine classifier, features held in place, and a margin.

Hou et al., CVPR 2019: https://hshustc.github.io/CVPR19_Incremental_Learning/
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, relu

from fscil_ray.methods.continual import Session
from fscil_ray.methods.cosine import (
    CosineObjective,
    LearnedScaleObjective,
    classification,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.finetune import Rehearsing
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.heads.rows import CosineRows
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Objective, Task, Terms

HOLD_WEIGHT = 5  # of the loss that holds the features in place
MARGIN = 0.5
RIVALS = 2  # the new classes that an old image is ranked against


class Lucir(Rehearsing):
    name: ClassVar[str] = "lucir"
    citation: ClassVar[str] = "Hou et al., CVPR 2019"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a cosine classifier, and up to 20 images a class"
    departures: ClassVar[str] = "the last ReLU stays; the scale starts at 16, not 1"

    def equip(self, backbone: Backbone, classes: int) -> None:
        super().equip(backbone, classes)
        backbone.extra.scale = nn.Parameter(torch.tensor(self.scale))

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return LearnedScaleObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return CosineRows()

    def begin(self, session: Session) -> None:
        session.add_prototypes()
        self.keep_exemplars(session)

    def learn(self, session: Session) -> None:
        head = session.head
        assert isinstance(head, CosineRows)
        old = head.rows
        session.add_prototypes()
        objective = LucirObjective(session.backbone, self, old, head.rows[len(old) :])
        session.train(objective, session.with_exemplars(), self.session_recipe())
        head.set_rows(objective.rows())
        self.keep_exemplars(session)


class LucirObjective(CosineObjective):
    old: Tensor

    def __init__(self, backbone: Backbone, method: Lucir, old: Tensor, new: Tensor) -> None:
        super().__init__(backbone, method, new)
        self.previous = backbone.frozen_copy()
        self.register_buffer("old", old)
        self.hold_weight = HOLD_WEIGHT * math.sqrt(len(old) / len(new))

    def rows(self) -> Tensor:
        return torch.cat([self.old, self.classifier.weight])

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features = self.backbone(views["plain"])
        similarities = cosines(features, self.rows())
        drift = 1 - cosine_similarity(features, self.previous(views["plain"])).mean()
        return with_losses(
            classification(self.backbone.extra.scale * similarities, batch.labels),
            drift=(self.hold_weight, drift),
            margin=(1, margin_ranking(similarities, batch.labels, len(self.old))),
        )


def margin_ranking(similarities: Tensor, labels: Tensor, old_classes: int) -> Tensor:
    """An old class's image must be nearer to its own row than to the nearest new ones."""
    new = similarities[:, old_classes:]
    rivals = new.topk(min(RIVALS, new.shape[1])).values
    shortfalls = relu(MARGIN - similarities.gather(1, labels[:, None]) + rivals)
    return masked_mean(shortfalls.mean(1), labels < old_classes)
