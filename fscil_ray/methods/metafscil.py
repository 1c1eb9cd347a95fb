"""MetaFSCIL: the backbone meta-learns to take a few steps in each session without forgetting.

Chi et al., CVPR 2022:
https://openaccess.thecvf.com/content/CVPR2022/papers/Chi_MetaFSCIL_A_Meta-Learning_Approach_for_Few-Shot_Class_Incremental_Learning_CVPR_2022_paper.pdf
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from fscil_ray.config.schema import Count
from fscil_ray.config.sources import Settings
from fscil_ray.errors import UserError
from fscil_ray.methods.continual import Continual, Session
from fscil_ray.methods.cosine import (
    Cosine,
    CosineObjective,
    CroppingObjective,
    classification,
    cosines,
)
from fscil_ray.methods.heads.descent import descend, new_rows_loss
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means
from fscil_ray.methods.heads.rows import CosineRows
from fscil_ray.methods.method import OUR_READING, Circumstances
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Stage, Terms
from fscil_ray.training.recipe import Episodes, Recipe

MOST_PRETENDED_BASE = 20  # classes in the first task of a sequence
MOST_TASKS = 8  # after that one
QUERIES = 5  # of each class
WARM_UP_STEPS, WARM_UP_LR = 20, 0.1  # of the new rows alone
STEPS, LR = 5, 0.0001  # of the network and all rows
SEQUENCES = Recipe(100, 0, 0.001, batch_norm="fixed")


class Metafscil(Continual):
    name: ClassVar[str] = "metafscil"
    citation: ClassVar[str] = "Chi et al., CVPR 2022"
    status: ClassVar[str] = OUR_READING
    stores: ClassVar[str] = "a cosine classifier, and a gating network"
    departures: ClassVar[str] = (
        "our reading, as it has no code; first-order gradients; one update a sequence; "
        "a tenth of its session rate"
    )
    recipe: ClassVar[Recipe] = Cosine.recipe
    starts_as_cosine: ClassVar[bool] = True

    episodes: Count | None = None  # sequences an epoch
    task_classes: list[Count] | None = None  # of a sequence: a pretended base, then each task's
    task_shots: Count | None = None

    def adapted(self, circumstances: Circumstances) -> Self:
        classes = circumstances.base_classes
        base = max(1, min(MOST_PRETENDED_BASE, classes // 3))
        ways = min(circumstances.ways, classes - base)
        tasks = [base, *[ways] * min(MOST_TASKS, (classes - base) // ways)]
        method = self.filled(episodes=2, task_classes=tasks, task_shots=circumstances.shots)
        if len(given := method.task_classes or []) < 2 or sum(given) > classes:
            raise UserError(
                f"method.task_classes needs two counts or more, with a sum up to {classes}."
            )
        return method

    def equip(self, backbone: Backbone, classes: int) -> None:
        backbone.extra.gates = nn.ModuleList(Gate(channels) for _, channels in backbone.stages())

    def stages(self, recipe: Recipe) -> list[Stage]:
        assert self.episodes and self.task_classes and self.task_shots
        sequence = Episodes(sum(self.task_classes), self.task_shots + QUERIES)
        second = self.scaled(SEQUENCES, recipe).in_episodes(sequence, self.episodes)
        meta = Stage(second, lambda backbone, _: MetafscilObjective(backbone, self), divided=False)
        return [*super().stages(recipe), meta]

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        """Drops a sequence's last tasks, and then some classes of the two that are left."""
        if not isinstance(recipe.order, Episodes):
            return super().shrunk(recipe, share)

        def load(sizes: list[int]) -> int:  # each task asks about all the classes so far
            return sum(accumulate(sizes)) - sizes[0] + sizes[-1]

        sizes = list(self.task_classes or [])
        room = share * load(sizes)
        while load(sizes) > room and len(sizes) > 2:
            sizes.pop()
        cut = min(1, room / load(sizes))
        return {"method.task_classes": [max(1, int(cut * size)) for size in sizes]}

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        return Gated(backbone)(images)[:, None]

    def own_head(self) -> PrototypeHead:
        return MetafscilHead()

    def learn(self, session: Session) -> None:
        head = session.head
        assert isinstance(head, MetafscilHead)
        labels = session.labels[session.own] - head.classes
        features = session.embed(session.own)[:, 0]
        rows = with_warm_rows(
            head.rows, class_means(features, labels), features, labels, self.scale
        )
        objective = MetafscilSessionObjective(session.backbone, self, rows)
        recipe = Recipe(STEPS, len(labels), LR, momentum=0, weight_decay=0, batch_norm="fixed")
        session.train(objective, session.own, recipe)
        head.set_rows(objective.classifier.weight)


@dataclass
class MetafscilHead(CosineRows):
    inherits: ClassVar = ()

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        return {"prototypes": class_means(embeddings, labels)}


def with_warm_rows(
    old: Tensor, means: Tensor, features: Tensor, labels: Tensor, scale: float
) -> Tensor:
    """Extends a classifier's rows with class means, after a few steps on those alone."""
    [new] = descend([means], new_rows_loss(old, features, labels, scale), WARM_UP_STEPS, WARM_UP_LR)
    return torch.cat([old, new])


class Gate(nn.Sequential):
    """Scales a stage's channels, by what they hold and by the stage's weights. It starts open."""

    def __init__(self, channels: int) -> None:
        last = nn.Linear(hidden := max(8, channels // 4), channels)
        for weight in last.parameters():
            nn.init.zeros_(weight)
        super().__init__(nn.Linear(2 * channels, hidden), nn.ReLU(), last)
        self.channels = channels

    def gated(self, maps: Tensor, stage: nn.Module) -> Tensor:
        axis = 1 if maps.ndim == 4 and maps.shape[1] == self.channels else -1
        held = maps.movedim(axis, -1).flatten(1, -2).mean(1)
        layers = [w for w in stage.parameters() if w.ndim > 1 and len(w) == self.channels]
        strengths = layers[-1].flatten(1).abs().mean(1) if layers else held.new_zeros(self.channels)
        gates = 2 * self(torch.cat([held, strengths.expand_as(held)], 1)).sigmoid()
        return maps * gates.view(-1, *[1] * (maps.ndim - 2), self.channels).movedim(-1, axis)


class Gated(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> Tensor:
        gates, stages = self.backbone.extra.gates, self.backbone.stages()
        return self.backbone.edited(images, lambda n, maps: gates[n].gated(maps, stages[n][0]))


class MetafscilSessionObjective(CosineObjective):
    def groups(self) -> Groups:
        return [(1, [*self.backbone.network.parameters(), self.classifier.weight])]

    def losses(self, views: Terms, batch: Batch) -> Terms:
        return self.classify(Gated(self.backbone)(views["plain"]), batch.labels)


class MetafscilObjective(CroppingObjective):
    """A step is a sequence of pretended sessions. Every worker computes the whole of it."""

    method: Metafscil

    def losses(self, views: Terms, batch: Batch) -> Terms:
        sizes, shots = self.method.task_classes or [], self.method.task_shots or 0
        by_class = batch.gather(views["plain"]).unflatten(0, (sum(sizes), -1))
        base, *tasks = by_class[:, :shots].split(sizes)
        network, logits, labels = Gated(self.backbone), [], []
        with torch.no_grad():
            rows = network(base.flatten(0, 1)).unflatten(0, (-1, shots)).mean(1)
        for support in tasks:
            weights, rows = self.adapted(network, rows, support)
            queries = by_class[: len(rows), shots:]  # of all classes so far, or it is plain MAML
            features = functional_call(network, weights, queries.flatten(0, 1))
            logits.append(self.method.scale * cosines(features, rows))
            labels.append(_labels_of(queries))
        losses = torch.stack([cross_entropy(*pair) for pair in zip(logits, labels, strict=True)])
        return classification(logits[-1], labels[-1]) | {"loss": losses.mean()}

    def adapted(self, network: Gated, old: Tensor, support: Tensor) -> tuple[State, Tensor]:
        """What a session would make of the weights. Their gradient passes straight through it."""
        images, labels, scale = support.flatten(0, 1), _labels_of(support), self.method.scale
        named = self.backbone.network.named_parameters("backbone.network")
        start = {name: weight for name, weight in named if weight.requires_grad}
        with torch.no_grad():
            features = network(images)
        means = features.unflatten(0, support.shape[:2]).mean(1)
        rows = with_warm_rows(old, means, features, labels, scale)

        def loss(rows: Tensor, *weights: Tensor) -> Tensor:
            features = functional_call(network, dict(zip(start, weights, strict=True)), images)
            return cross_entropy(scale * cosines(features, rows), len(old) + labels)

        rows, *moved = descend([rows, *start.values()], loss, STEPS, LR)
        pairs = zip(start.items(), moved, strict=True)
        return {name: weight + (end - weight.detach()) for (name, weight), end in pairs}, rows


def _labels_of(by_class: Tensor) -> Tensor:
    classes, images = by_class.shape[:2]
    return torch.arange(classes * images, device=by_class.device) // images
