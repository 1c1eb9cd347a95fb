"""How a stage trains: its optimiser, its schedule, and which images make each step."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

# As a method's `batch_norm`: planning makes it "fixed" where that has helped, or else "batch".
FIXED_WHERE_TRIED = "fixed where tried"


@dataclass(frozen=True)
class Episodes:
    """Batches of a few classes with equally many images, which come class by class."""

    classes: int
    images: int  # of each class; a smaller class repeats some
    block: int = 1  # classes are drawn in fixed runs of this many

    @property
    def size(self) -> int:
        return self.classes * self.images

    def draw(self, labels: Tensor, steps: int, generator: torch.Generator) -> Tensor:
        """(steps, size) indices into the ascending `labels`."""

        def uniform(*shape: int) -> Tensor:
            return torch.rand(steps, *shape, generator=generator, device=labels.device)

        def up_to(count: int) -> Tensor:
            return torch.arange(count, device=labels.device)

        counts = labels.bincount()
        blocks = uniform(len(counts) // self.block).argsort()[:, : self.classes // self.block]
        classes = (blocks[..., None] * self.block + up_to(self.block)).flatten(1)[..., None]
        most = int(counts.max())
        shuffled = (uniform(self.classes, most) + (up_to(most) >= counts[classes])).argsort()
        chosen = shuffled.gather(-1, up_to(self.images) % counts[classes])
        return ((counts.cumsum(0) - counts)[classes] + chosen).flatten(1)


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int  # over all workers
    lr: float
    decay_at: tuple[float, ...] = ()  # shares of the epochs after which the rate drops
    decay: float = 0.1
    warm_up: float | None = None  # a share of the epochs; a cosine takes the place of the drops
    optimiser: Literal["sgd", "adamw"] = "sgd"
    momentum: float = 0.9
    weight_decay: float = 5e-4  # of SGD
    batch_norm: str = "batch"  # "fixed" keeps the statistics that the backbone came with
    order: Literal["shuffled", "balanced"] | Episodes = "shuffled"
    steps: int | None = None  # an epoch; by default, enough to see each image about once
    companion: Episodes | None = None  # drawn beside each batch
    length: float = 1  # its epochs as a share of the usual, by which later stages are scaled

    def in_episodes(self, episodes: Episodes, steps: int) -> Self:
        return replace(self, batch_size=episodes.size, order=episodes, steps=steps)

    def as_facts(self) -> dict[str, Any]:
        """Returns its settings, for a manifest. `length` follows from them."""
        return {key: value for key, value in asdict(self).items() if key != "length"}

    def lr_at(self, epoch: int) -> float:
        if self.warm_up is None:
            drops = sum(epoch >= share * self.epochs - 1e-9 for share in self.decay_at)
            return self.lr * self.decay**drops
        rising = round(self.warm_up * self.epochs)
        if epoch < rising:
            return self.lr * (epoch + 1) / rising
        return self.lr * (1 + math.cos(math.pi * (epoch - rising) / (self.epochs - rising))) / 2

    def steps_per_epoch(self, images: int) -> int:
        return self.steps or max(1, round(images / self.batch_size))

    def draw(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        """An epoch's (steps, batch) indices. A shuffled order is cut short or wraps around."""
        steps = self.steps_per_epoch(len(labels))
        if isinstance(self.order, Episodes):
            return self.order.draw(labels, steps, generator)
        if self.order == "balanced":
            chances = 1 / labels.bincount()[labels]
            order = chances.multinomial(steps * self.batch_size, True, generator=generator)
        else:
            order = torch.randperm(len(labels), generator=generator, device=labels.device).repeat(2)
        return order[: steps * self.batch_size].view(steps, -1)

    def build_optimiser(self, groups: list[tuple[float, list[Tensor]]]) -> torch.optim.Optimizer:
        """Builds the optimiser. Each group of weights comes with a factor on the rate."""
        listed = [{"params": weights, "factor": factor} for factor, weights in groups]
        if self.optimiser == "adamw":
            return torch.optim.AdamW(listed, self.lr, (0.9, 0.95), weight_decay=0.05, fused=True)
        nesterov = self.momentum > 0
        return torch.optim.SGD(
            listed, self.lr, self.momentum, 0, self.weight_decay, nesterov, fused=True
        )
