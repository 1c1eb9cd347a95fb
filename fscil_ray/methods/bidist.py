"""BiDist: a session's network is distilled from both the base network and the previous one.

Zhao et al., CVPR 2023: https://github.com/LinglanZhao/BiDistFSCIL
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, kl_div, normalize, relu

from fscil_ray.config.schema import Positive
from fscil_ray.methods.continual import Session, Tuning
from fscil_ray.methods.cosine import (
    CosineObjective,
    LearnedScaleObjective,
    classification,
    cosines,
    masked_mean,
    with_losses,
)
from fscil_ray.methods.heads.prototypes import PrototypeHead, State
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms

HIDDEN = 64  # the width of the gate, and of the network that weighs the two teachers
SMALL_NETWORKS_FACTOR = 10  # on the rate of those two
REPLAYED = 50  # exemplars in a step, half of them of new classes once there are any
DISTILLED_NEW = 5  # of the session's own images in a step
TEMPERATURE = 16
REPLAY_WEIGHT, DISTILLATION_WEIGHT, MIXTURE_WEIGHT, GATE_WEIGHT = 5, 100, 5, 50


class Bidist(Tuning):
    name: ClassVar[str] = "bidist"
    citation: ClassVar[str] = "Zhao et al., CVPR 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a second network, two rows and one image a class, and a gate"
    departures: ClassVar[str] = (
        "its miniImageNet session settings on all data; a session's rows start at length 1"
    )
    version: ClassVar[int | str] = 2
    replays: ClassVar[bool] = True

    scale: Positive = 10.0
    session_lr: Positive = 0.001

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.scale = nn.Parameter(torch.tensor(self.scale))
        backbone.extra.base = backbone.frozen_copy()

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        width = backbone.spec.width
        return BidistObjective(
            backbone, self, torch.randn(task.classes, width) * (2 / width) ** 0.5
        )

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return torch.stack([backbone.extra.base(images), backbone(images)], 1)

    def own_head(self) -> PrototypeHead:
        return BidistHead()

    def begin(self, session: Session) -> None:
        session.add_prototypes()
        session.head.state["base"] = torch.tensor(session.classes)
        session.head.state["exemplars"] = most_typical(session)

    def learn(self, session: Session) -> None:
        state = session.head.state
        session.add_prototypes()
        objective = BidistSessionObjective(session, self)
        session.train(objective, session.own, self.session_recipe())
        tuned = normalize(objective.classifier.weight.detach().cpu())
        state |= {name: weight.detach().cpu() for name, weight in objective.gate.items()}
        state["prototypes"] = torch.stack([state["prototypes"][:, 0], tuned], 1)
        state["exemplars"] = torch.cat([state["exemplars"], most_typical(session)])


def most_typical(session: Session) -> Tensor:
    """Returns, for each class of this session, the index of the image nearest to its row."""
    features, labels = session.embed(session.own)[:, 1], session.labels[session.own]
    rows = session.head.state["prototypes"][labels, 1]
    nearness = cosine_similarity(features, rows)
    best = [nearness.masked_fill(labels != label, -torch.inf).argmax() for label in labels.unique()]
    return session.own[torch.stack(best)]


class BidistObjective(LearnedScaleObjective):
    """The base training, whose network the frozen branch follows."""

    def end_epoch(self) -> None:
        self.backbone.extra.base.network.load_state_dict(self.backbone.network.state_dict())


def gate_logits(gate: Mapping[str, Tensor], logits: Tensor) -> Tensor:
    """(images, 2 branches, classes) -> (images, 2): which branch to trust."""
    hidden = torch.einsum("ibc,cbh->ih", logits.softmax(-1), gate["gate_in"]) + gate["gate_bias"]
    return relu(hidden) @ gate["gate_out"] + gate.get("gate_out_bias", 0)  # older models have none


@dataclass
class BidistHead(PrototypeHead):
    """Its embeddings are (images, 2, width): the frozen branch's, then the tuned one's."""

    per_class: ClassVar = (*PrototypeHead.per_class, "gate_in")
    inherits: ClassVar = ("scale",)
    scores_stay: ClassVar = False
    averages: ClassVar = False

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        new = super().learn(embeddings, labels)
        return new | {"gate_in": torch.zeros(len(new["counts"]), 2, HIDDEN)}

    def project(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=-1)

    def prepare(self, embeddings: Tensor) -> Tensor:
        return normalize(embeddings, dim=-1)

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        both = torch.einsum("ibw,cbw->ibc", prepared, self.state["prototypes"])
        if "gate_out" not in self.state:
            return both[:, 0]
        trust = gate_logits(self.state, self.state["scale"] * both).softmax(1)
        return (trust[..., None] * both).sum(1)


class BidistSessionObjective(CosineObjective):
    def __init__(self, session: Session, method: Bidist) -> None:
        backbone, state = session.backbone, session.head.state
        super().__init__(backbone, method, state["prototypes"][:, 1])
        device, self.base = backbone.mean.device, int(state["base"])
        self.previous, self.is_first = backbone.frozen_copy(), session.number == 1
        self.base_rows, self.previous_rows = state["prototypes"].to(device).unbind(1)
        self.exemplars = session.pixels(state["exemplars"])  # one a class, in their order
        self.trust = nn.Sequential(nn.Linear(self.base, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        first, second = nn.Linear(2 * session.classes, HIDDEN), nn.Linear(HIDDEN, 2)
        gate = {
            "gate_in": first.weight.T.reshape(session.classes, 2, HIDDEN),
            "gate_bias": first.bias,
            "gate_out": second.weight.T,
            "gate_out_bias": second.bias,
        }
        self.gate: Any = nn.ParameterDict({n: w.detach().contiguous() for n, w in gate.items()})

    def groups(self) -> Groups:
        tuned = [*self.backbone.last_stage_weights(), self.classifier.weight]
        small = [*self.trust.parameters(), *self.gate.values()]
        return [(1, tuned), (SMALL_NETWORKS_FACTOR, small)]

    def views(self, batch: Batch) -> Terms:
        """The replayed exemplars, and then the session's own images."""
        chances = batch.shared(REPLAYED)
        labels = (self.base * chances).long()
        if new_classes := len(self.exemplars) - self.base:
            half = REPLAYED // 2
            labels[half:] = self.base + (new_classes * chances[half:]).long()
        replayed = Batch(self.exemplars[labels], labels, slice(REPLAYED), REPLAYED, batch.generator)
        images = torch.cat([super().views(replayed)["plain"], super().views(batch)["plain"]])
        return {"plain": images, "labels": torch.cat([labels, batch.labels])}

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
        divergence = kl_div(
            (own[taught] / TEMPERATURE).log_softmax(1),
            (teacher / TEMPERATURE).log_softmax(1),
            reduction="batchmean",
            log_target=True,
        )

        both = torch.stack([base, own], 1).detach()
        choice = gate_logits(self.gate, both)
        mixture = (choice.softmax(1)[..., None] * both).sum(1)
        return with_losses(
            classification(own[replayed:], batch.labels),
            replay=(REPLAY_WEIGHT, cross_entropy(own[:replayed], labels[:replayed])),
            distillation=(DISTILLATION_WEIGHT * TEMPERATURE**2, divergence),
            doubt=(1, doubt),
            mixture=(MIXTURE_WEIGHT, cross_entropy(mixture, labels)),
            gate=(GATE_WEIGHT, cross_entropy(choice, is_new.long())),
        )
