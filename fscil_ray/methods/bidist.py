"""BiDist: a session's network is distilled from both the base network and the previous one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div, normalize, relu

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.config.schema import Positive
from fscil_ray.heads.prototypes import PrototypeHead, State
from fscil_ray.methods.continual import Session, Tuning
from fscil_ray.methods.cosine import (
    CosineObjective,
    LearnedScale,
    classification,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.exemplars import herded
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.views.crops import Pictures, random_crop

HIDDEN, REPLAYED, DISTILLED_NEW, TEMPERATURE, SMALL_NETWORKS_FACTOR = 64, 25, 5, 16, 10


class Bidist(Tuning):
    name: ClassVar[str] = "bidist"
    citation: ClassVar[str] = "Zhao et al., CVPR 2023"
    stores: ClassVar[str] = "a second network, two rows and one image a class, and a gate"
    departures: ClassVar[str] = "its miniImageNet settings on all data; an exemplar by herding"
    replays: ClassVar[bool] = True

    scale: Positive = 10.0
    session_lr: Positive = 0.001

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.scale = nn.Parameter(torch.tensor(self.scale))
        backbone.extra.base = backbone.frozen_copy()

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return Twinned(backbone, self, task.classes)

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return torch.stack([backbone.extra.base(images), backbone(images)], 1)

    def own_head(self) -> PrototypeHead:
        return TwoBranches()

    def begin(self, session: Session) -> None:
        session.add_prototypes()
        session.head.state |= {
            "exemplars": herded(session, 1),
            "base": torch.tensor(session.classes),
        }

    def learn(self, session: Session) -> None:
        state = session.head.state
        session.add_prototypes()
        objective = Bilateral(session, self)
        session.train(objective, session.own, self.session_recipe())
        tuned = normalize(objective.classifier.weight.detach().cpu())
        state |= {name: weight.detach().cpu() for name, weight in objective.gate.items()}
        state["prototypes"] = torch.stack([state["prototypes"][:, 0], tuned], 1)
        state["exemplars"] = herded(session, 1)


class Twinned(LearnedScale):
    def end_epoch(self) -> None:
        self.backbone.extra.base.network.load_state_dict(self.backbone.network.state_dict())


def gate_logits(gate: Mapping[str, Tensor], logits: Tensor) -> Tensor:
    """(images, 2 branches, classes) -> (images, 2): which branch to trust."""
    hidden = torch.einsum("ibc,cbh->ih", logits.softmax(-1), gate["gate_in"]) + gate["gate_bias"]
    return relu(hidden) @ gate["gate_out"]


@dataclass
class TwoBranches(PrototypeHead):
    per_class: ClassVar = (*PrototypeHead.per_class, "gate_in")
    inherits: ClassVar = ("scale",)
    scores_stay: ClassVar = False
    averages: ClassVar = False

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        new = super().learn(embeddings, labels)
        return new | {"gate_in": torch.zeros(len(new["counts"]), 2, HIDDEN)}

    def prepare(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=-1)

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        both = torch.einsum("ibw,cbw->ibc", prepared, self.state["prototypes"])
        if "gate_out" not in self.state:
            return both[:, 0]
        return (
            gate_logits(self.state, self.state["scale"] * both).softmax(1)[..., None] * both
        ).sum(1)


class Bilateral(CosineObjective):
    def __init__(self, session: Session, method: Bidist) -> None:
        backbone, state = session.backbone, session.head.state
        super().__init__(backbone, method, state["prototypes"][:, 1])
        device, self.base = backbone.mean.device, int(state["base"])
        self.previous, self.is_first = backbone.frozen_copy(), session.number == 1
        self.base_rows, self.previous_rows = state["prototypes"].to(device).unbind(1)
        self.exemplars = session.pixels(state["exemplars"])  # one a class, in their order
        self.trust = nn.Sequential(nn.Linear(self.base, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        shapes = {
            "gate_in": (session.classes, 2, HIDDEN),
            "gate_bias": (HIDDEN,),
            "gate_out": (HIDDEN, 2),
        }
        self.gate: Any = nn.ParameterDict(
            {n: torch.randn(s) / HIDDEN**0.5 for n, s in shapes.items()}
        )

    def groups(self) -> Groups:
        last_stage, _ = self.backbone.stages()[-1]
        small = [*self.trust.parameters(), *self.gate.values()]
        return [
            (1, [*last_stage.parameters(), self.classifier.weight]),
            (SMALL_NETWORKS_FACTOR, small),
        ]

    def views(self, batch: Batch) -> Terms:
        lots = batch.shared(len(self.exemplars))
        of_base, of_new = lots[: self.base].argsort(), self.base + lots[self.base :].argsort()
        labels = torch.cat([of_base[:REPLAYED], of_new[:REPLAYED]])
        images = torch.cat([self.exemplars[labels], batch.images])
        pictures = Pictures(images, images.shape[-1])
        crops = random_crop(pictures, self.method.least_area, partial(batch.shared, len(images)))
        return {"plain": crops, "labels": torch.cat([labels, batch.labels])}

    def losses(self, views: Terms, batch: Batch) -> Terms:
        images, labels, scale = views["plain"], views["labels"], self.backbone.extra.scale
        own = scale * cosines(self.backbone(images), self.classifier.weight)
        base = scale * cosines(self.backbone.extra.base(images), self.base_rows)
        replayed, is_new = len(labels) - len(batch.labels), labels >= self.base

        taught = slice(replayed + DISTILLED_NEW)
        teacher, doubt = base[taught], own.new_zeros(())
        if not self.is_first:
            previous = scale * cosines(self.previous(images[taught]), self.previous_rows)
            kinship = cosines(self.base_rows[labels[taught]], self.base_rows[: self.base])
            distrust = (1 - self.trust(kinship).sigmoid()) * is_new[taught, None]
            teacher = teacher.lerp(previous, distrust)
            doubt = masked_mean(distrust[:, 0], is_new[taught])
        student, teacher = (
            (logits / TEMPERATURE).log_softmax(1) for logits in (own[taught], teacher)
        )

        both = torch.stack([base, own], 1).detach()
        choice = gate_logits(self.gate, both)
        return with_losses(
            classification(own[replayed:], batch.labels),
            replay=(5, cross_entropy(own[:replayed], labels[:replayed])),
            distillation=(
                100 * TEMPERATURE**2,
                kl_div(student, teacher, reduction="batchmean", log_target=True),
            ),
            doubt=(1, doubt),
            mixture=(5, cross_entropy((choice.softmax(1)[..., None] * both).sum(1), labels)),
            gate=(50, cross_entropy(choice, is_new.long())),
        )
