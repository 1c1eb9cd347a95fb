"""iCaRL: replay of herded exemplars, distillation, and the nearest mean of the exemplars.

Rebuffi et al., CVPR 2017: https://arxiv.org/abs/1611.07725
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fscil_ray.methods.continual import Session
from fscil_ray.methods.cosine import LinearObjective, classification, with_losses
from fscil_ray.methods.finetune import Rehearsing, with_random_rows
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Terms

TEMPERATURE = 2


class Icarl(Rehearsing):
    name: ClassVar[str] = "icarl"
    citation: ClassVar[str] = "Rebuffi et al., CVPR 2017"
    status: ClassVar[str] = "matched to PyCIL's code"
    stores: ClassVar[str] = "a linear classifier, and up to 20 images a class"
    departures: ClassVar[str] = "softmax distillation, not a sigmoid a class"

    def own_head(self) -> PrototypeHead:
        return IcarlHead()

    def begin(self, session: Session) -> None:
        self.keep_exemplars(session)
        session.renew_prototypes(session.head.state["exemplars"])

    def learn(self, session: Session) -> None:
        state = session.head.state
        objective = IcarlObjective(session.backbone, self, state["rows.weight"], session.classes)
        session.train(objective, session.with_exemplars(), self.session_recipe())
        state["rows.weight"] = objective.classifier.weight.detach().cpu()
        self.begin(session)


@dataclass
class IcarlHead(PrototypeHead):
    inherits: ClassVar = ("rows.",)  # for training only

    def project(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=-1)


class IcarlObjective(LinearObjective):
    old_rows: Tensor

    def __init__(self, backbone: Backbone, method: Icarl, old_rows: Tensor, classes: int) -> None:
        super().__init__(backbone, method, with_random_rows(old_rows, classes))
        self.previous = backbone.frozen_copy()
        self.register_buffer("old_rows", old_rows)

    def losses(self, views: Terms, batch: Batch) -> Terms:
        logits = self.logits(self.backbone(views["plain"]))
        taught = (self.previous(views["plain"]) @ self.old_rows.T / TEMPERATURE).softmax(1)
        distillation = cross_entropy(logits[:, : len(self.old_rows)] / TEMPERATURE, taught)
        return with_losses(classification(logits, batch.labels), distillation=(1, distillation))
