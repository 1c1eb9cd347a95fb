"""TOPIC: a neural gas records the feature space's layout, and sessions must keep to it.

Tao et al., CVPR 2020: https://arxiv.org/abs/2004.10956
"""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import one_hot, relu

from fscil_ray.config.schema import Count, Positive, Weight
from fscil_ray.methods.continual import Session
from fscil_ray.methods.cosine import CosineObjective, masked_mean, with_losses
from fscil_ray.methods.finetune import Finetune, with_random_rows
from fscil_ray.methods.heads.prototypes import State, class_means
from fscil_ray.methods.heads.rows import LinearRows
from fscil_ray.methods.method import OUR_READING
from fscil_ray.training.objective import Batch, Groups, Terms

PASSES = 5  # of the gas over the base images
GAS_RATE = 0.02
OLDEST_EDGE = 200
ANCHORS_A_STEP = 32


class Topic(Finetune):
    name: ClassVar[str] = "topic"
    citation: ClassVar[str] = "Tao et al., CVPR 2020"
    status: ClassVar[str] = OUR_READING
    stores: ClassVar[str] = "a linear classifier, and 400 nodes with edges, variances and an image"
    departures: ClassVar[str] = (
        "the gas is our reading, as its code is withheld; means, not sums; 32 anchors a step; "
        "features keep their length, so the session rate is 0.00003, not 0.01"
    )
    version: ClassVar[int | str] = 2
    replays: ClassVar[bool] = True
    head_settings: ClassVar[set[str]] = Finetune.head_settings | {
        "nodes",
        "anchor_weight",
        "min_max_weight",
    }

    session_lr: Positive = 3e-5
    nodes: Annotated[Count, Field(ge=2)] = 400
    anchor_weight: Weight = 3.0
    min_max_weight: Weight = 0.005

    def begin(self, session: Session) -> None:
        session.add_prototypes()
        features = session.embed(session.own)[:, 0]
        nodes = features[torch.randperm(len(features))[: self.nodes]]
        ages = torch.zeros(len(nodes), len(nodes))
        rates = GAS_RATE * torch.exp(-1 - torch.arange(len(nodes)))[:, None]
        for _ in range(PASSES):
            for feature in features[torch.randperm(len(features))]:
                ranked = link(ages, nodes, feature)
                nodes[ranked] += rates * (feature - nodes[ranked])
        session.head.state |= {"ages": ages} | _anchored(nodes, features, session.own)

    def learn(self, session: Session) -> None:
        state, labels = session.head.state, session.labels[session.own] - session.head.classes
        features = session.embed(session.own)[:, 0]
        nodes = torch.cat([state["nodes"], class_means(features, labels)])
        state["ages"] = nn.functional.pad(state["ages"], (0, len(nodes) - len(state["ages"])) * 2)
        for feature in features:
            link(state["ages"], nodes, feature)
        self.tune(session)
        features = session.embed(session.own)[:, 0]
        new = _anchored(class_means(features, labels), features, session.own)
        state |= {name: torch.cat([state[name], rows]) for name, rows in new.items()}

    def tune(self, session: Session) -> None:
        head = session.head
        assert isinstance(head, LinearRows)
        objective = TopicObjective(session, self, head.rows)
        session.train(objective, session.own, self.session_recipe())
        head.set_rows(objective.rows())


def link(ages: Tensor, nodes: Tensor, feature: Tensor) -> Tensor:
    """Ages the nearest node's edges, joins it to the runner-up, and returns the nodes' ranking."""
    ranked = (nodes - feature).square().sum(1).argsort()
    edges = ages[ranked[0]] + (ages[ranked[0]] > 0)
    edges[ranked[1]] = 1
    ages[ranked[0]] = ages[:, ranked[0]] = edges * (edges <= OLDEST_EDGE)
    return ranked


def _anchored(nodes: Tensor, features: Tensor, indices: Tensor) -> State:
    """Moves each node onto its nearest image, and notes how the features that it wins vary."""
    distances = torch.cdist(nodes, features)
    nearest, winners = distances.argmin(1), distances.argmin(0)
    squares = torch.zeros_like(nodes).index_add(0, winners, (features - nodes[winners]).square())
    variances = squares / winners.bincount(minlength=len(nodes)).clamp(min=1)[:, None]
    precisions = 1 / (variances + features.var(0, correction=0).mean() / 10 + 1e-12)
    precisions /= precisions.mean(1, keepdim=True)
    return {"nodes": features[nearest], "exemplars": indices[nearest], "precisions": precisions}


class TopicObjective(CosineObjective):
    """As in the authors' scripts, the old rows and the network's early stages stay as they are."""

    method: Topic

    def __init__(self, session: Session, method: Topic, old_rows: Tensor) -> None:
        new_rows = with_random_rows(old_rows, session.classes)[len(old_rows) :]
        super().__init__(session.backbone, method, new_rows)
        state, device = session.head.state, session.backbone.mean.device
        self.known, self.old_rows = len(old_rows), old_rows.to(device)
        self.anchors = session.pixels(state["exemplars"])
        self.nodes, self.precisions = state["nodes"].to(device), state["precisions"].to(device)
        self.neighbours = (state["ages"][len(self.nodes) :] > 0).to(device)
        self.reach = torch.cdist(self.nodes, self.nodes).max()

    def rows(self) -> Tensor:
        return torch.cat([self.old_rows, self.classifier.weight])

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.rows().T

    def groups(self) -> Groups:
        return [(1, [*self.backbone.last_stage_weights(), self.classifier.weight])]

    def losses(self, views: Terms, batch: Batch) -> Terms:
        features, labels = self.backbone(views["plain"]), batch.labels - self.known
        chosen = batch.shared(len(self.nodes)).argsort()[:ANCHORS_A_STEP]
        drift = self.backbone(self.anchors[chosen]) - self.nodes[chosen]
        members = one_hot(labels, len(self.neighbours)).T.float()
        centres = members @ features / members.sum(1, keepdim=True).clamp(min=1)
        gaps = torch.cdist(centres, torch.cat([self.nodes, centres]))
        min_max = (features - centres[labels]).norm(dim=1).mean()
        min_max = min_max + masked_mean(relu(self.reach - gaps), self.neighbours)
        return with_losses(
            self.classify(features, batch.labels),
            anchor=(self.method.anchor_weight, (self.precisions[chosen] * drift.square()).mean()),
            min_max=(self.method.min_max_weight, min_max),
        )
