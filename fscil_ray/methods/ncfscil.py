"""NC-FSCIL: each class has a corner of a fixed simplex, and a neck learns to send it there.

Yang et al., ICLR 2023: https://arxiv.org/abs/2302.03004
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, leaky_relu, linear, normalize

from fscil_ray.config.schema import Counts, Positive
from fscil_ray.methods.cosine import CroppingObjective, classification, cosines
from fscil_ray.methods.fixed_targets import FixedTargets, simplex
from fscil_ray.methods.heads.descent import descend
from fscil_ray.methods.heads.prototypes import PrototypeHead, State, class_means
from fscil_ray.methods.method import MATCHES_CODE
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.objective import Batch, Groups, Objective, Task, Terms
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.tensors import prefixed, under
from fscil_ray.training.views.colour import STRENGTH, adjust_colours
from fscil_ray.training.views.mixing import Mixing

WIDTH = 512  # of the neck's output
LOSS_WEIGHT = 5
WARM_UP_STEPS = 5
SESSION_SGD = {"momentum": 0.9, "weight_decay": 5e-4}


class Ncfscil(FixedTargets):
    name: ClassVar[str] = "ncfscil"
    citation: ClassVar[str] = "Yang et al., ICLR 2023"
    status: ClassVar[str] = MATCHES_CODE
    stores: ClassVar[str] = "a mean feature and a target a class, and a neck"
    departures: ClassVar[str] = (
        "plain cosine schedules; a session's step takes its whole memory; batches of 128 but for "
        "its official recipes; a pretrained transformer trains far more gently"
    )
    recipe: ClassVar[Recipe] = Recipe(80, 128, 0.025, warm_up=0.2)
    head_settings: ClassVar[set[str]] = {"neck_steps", "neck_lr", "balanced_memory"}

    mixing: bool = False
    neck_steps: Counts = tuple(range(105, 151, 5))  # in each session; the last holds from there on
    neck_lr: Positive = 0.05
    balanced_memory: bool = False

    def equip(self, backbone: Backbone, classes: int) -> None:
        width, neck = backbone.spec.width, nn.ModuleDict()
        for name, inputs in (("first", width), ("second", 2 * width)):
            neck[name], neck[f"{name}_norm"] = nn.Linear(inputs, 2 * width), nn.LayerNorm(2 * width)
        neck["last"] = nn.Linear(2 * width, WIDTH, bias=False)
        neck["shortcut"] = nn.Linear(width, WIDTH, bias=False)
        backbone.extra.neck = neck
        backbone.extra.register_buffer("targets", simplex(self.target_count or classes, WIDTH))

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        return NcfscilObjective(backbone, self, task.classes)

    def own_head(self) -> PrototypeHead:
        return NcfscilHead(steps=self.neck_steps, lr=self.neck_lr, balanced=self.balanced_memory)


def through_neck(weights: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """(images, width) -> (images, WIDTH), by two hidden layers and a shortcut past them."""
    hidden = features
    for name in ("first", "second"):
        hidden = linear(hidden, weights[f"{name}.weight"], weights[f"{name}.bias"])
        gain, shift = weights[f"{name}_norm.weight"], weights[f"{name}_norm.bias"]
        hidden = leaky_relu(layer_norm(hidden, gain.shape, gain, shift), 0.1)
    return linear(hidden, weights["last.weight"]) + linear(features, weights["shortcut.weight"])


def misses(nearness: Tensor, labels: Tensor) -> Tensor:
    """Returns each image's loss, from its cosines with the targets."""
    return LOSS_WEIGHT * (1 - nearness.gather(1, labels[:, None])[:, 0]).square()


class NcfscilObjective(CroppingObjective):
    method: Ncfscil

    def __init__(self, backbone: Backbone, method: Ncfscil, classes: int) -> None:
        super().__init__(backbone, method)
        self.classes, self.mixing = classes, Mixing() if method.mixing else None

    def groups(self) -> Groups:
        return self.method.groups(self.backbone)

    def views(self, batch: Batch) -> Terms:
        brightness, contrast, saturation = (1 + STRENGTH * (2 * batch.uniform(3) - 1)).unbind(1)
        plain, no_turn = super().views(batch)["plain"], torch.zeros_like(contrast)
        plain = adjust_colours(plain, brightness, contrast, saturation, no_turn)
        if not self.mixing:
            return {"plain": plain}
        return dict(zip(("plain", "partners", "share"), self.mixing(plain, batch), strict=True))

    def losses(self, views: Terms, batch: Batch) -> Terms:
        extra = self.backbone.extra
        outputs = through_neck(dict(extra.neck.named_parameters()), self.backbone(views["plain"]))
        nearness = cosines(outputs, extra.targets[: self.classes])
        loss = misses(nearness, batch.labels).mean()
        if self.mixing:  # the official code adds the mixed loss to the plain one
            loss = loss + loss.lerp(misses(nearness, views["partners"]).mean(), views["share"])
        return {"loss": loss, "accuracy": classification(nearness, batch.labels)["accuracy"]}


@dataclass(kw_only=True)
class NcfscilHead(PrototypeHead):
    """A class's prototype is its target. `targets` keeps those that no class has taken."""

    per_class: ClassVar = ("prototypes", "means", "is_base")
    inherits: ClassVar = ("neck.", "targets")
    scores_stay: ClassVar = False
    averages: ClassVar = False
    heavy: ClassVar = True

    steps: tuple[int, ...]
    lr: float
    balanced: bool

    def learn(self, embeddings: Tensor, labels: Tensor) -> State:
        state, means = self.state, class_means(embeddings[:, 0], labels)
        session = int(state["session"]) + 1 if self.classes else 0
        # Past the simplex's corners, a random direction is nearly at right angles to them all.
        more = torch.randn(len(means), WIDTH, generator=torch.Generator().manual_seed(session))
        spare = torch.cat([state["targets"], normalize(more).to(means.device)])
        targets, state["targets"] = spare[: len(means)], state["targets"][len(means) :]
        state["session"] = torch.tensor(session)
        if session:
            self._refit(embeddings[:, 0], labels, targets, session)
        is_base = torch.full((len(means),), not session, device=means.device)
        return {"prototypes": targets[:, None], "means": means, "is_base": is_base}

    def _refit(self, shots: Tensor, labels: Tensor, new_targets: Tensor, session: int) -> None:
        """Tunes the neck on the shots and the old classes' means."""
        state, neck = self.state, under("neck.", self.state)
        features = torch.cat([state["means"], shots])
        targets = torch.cat([state["prototypes"][:, 0], new_targets])
        labels = torch.cat([torch.arange(self.classes, device=shots.device), self.classes + labels])
        # The mean of a class from an earlier session counts more with each session.
        copies = torch.cat([torch.where(state["is_base"], 1, session), shots.new_ones(len(shots))])
        shares = 1 / labels.bincount()[labels] if self.balanced else copies

        def loss(*weights: Tensor) -> Tensor:
            outputs = through_neck(dict(zip(neck, weights, strict=True)), features)
            return misses(cosines(outputs, targets), labels) @ shares / shares.sum()

        steps = self.steps[:session][-1]
        rate = Recipe(steps, len(labels), self.lr, warm_up=min(1, WARM_UP_STEPS / steps)).lr_at
        tuned = descend(list(neck.values()), loss, steps, rate, SESSION_SGD)
        state |= prefixed("neck.", dict(zip(neck, tuned, strict=True)))

    def prepare(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, 0]

    def scores(self, prepared: Tensor, first_class: int = 0) -> Tensor:
        outputs = through_neck(under("neck.", self.state), prepared)
        return cosines(outputs, self.state["prototypes"][first_class:, 0])
