"""What a method gives the loop, and what the loop gives it at each step."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from fscil_ray.backbones.backbone import Backbone


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int  # over all workers
    lr: float
    decay_at: tuple[float, ...]  # shares of the epochs after which the rate drops to a tenth
    momentum: float = 0.9
    weight_decay: float = 5e-4
    batch_norm: str = "batch"  # "fixed" keeps the statistics that the backbone came with

    def lr_at(self, epoch: int) -> float:
        drops = sum(epoch >= share * self.epochs - 1e-9 for share in self.decay_at)
        return self.lr * 0.1**drops

    def steps_per_epoch(self, images: int) -> int:
        return max(1, round(images / self.batch_size))


@dataclass(frozen=True)
class Task:
    """The size of a training, for objectives that adapt to it."""

    classes: int
    images: int
    batch_size: int
    steps: int


@dataclass(frozen=True)
class Batch:
    """This worker's rows of a global batch."""

    images: Tensor  # (images, 3, H, W) in [0, 1]
    labels: Tensor
    rows: slice
    global_size: int
    generator: torch.Generator

    def uniform(self, *shape: int) -> Tensor:
        """Drawn for the global batch, so an image's draw is the same on any number of workers."""
        size = (self.global_size, *shape)
        return torch.rand(size, generator=self.generator, device=self.images.device)[self.rows]

    def gather(self, own: Tensor) -> Tensor:
        """All workers' rows in batch order, without gradient. The shares may be unequal."""
        if len(own) == self.global_size:
            return own.detach()
        everyone = own.new_zeros(self.global_size, *own.shape[1:])
        everyone[self.rows] = own.detach()
        distributed.all_reduce(everyone)
        return everyone


class Objective(nn.Module):
    """A backbone with its training losses.

    A step may be recorded once and replayed. So it must not read a tensor's value on the host, and
    whatever it carries over to the next step must be a buffer that it changes in place.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.losses(self.views(batch), batch)

    def views(self, batch: Batch) -> dict[str, Tensor]:
        """The random augmentations of the batch's images, by name."""
        raise NotImplementedError

    def losses(self, views: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        """Means over the batch. `loss` is minimised; every entry is recorded for each epoch."""
        raise NotImplementedError
