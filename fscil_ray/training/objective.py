"""What a method gives the loop, and what the loop gives it at each step."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.distributed.nn.functional import all_reduce

from fscil_ray.common.temporary import attributes
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.views.crops import Pictures

Terms = dict[str, Tensor]
Groups = list[tuple[float, list[Tensor]]]  # weights, with a factor on their learning rate
# Applies a function to all images, without gradient. Returns its results and their labels.
OverImages = Callable[[Callable[[Tensor], Tensor]], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Task:
    """A base stage's size, for objectives that adapt to it."""

    classes: int
    images: int
    recipe: Recipe
    prototypes: Callable[[], Tensor]  # (classes, width), from the backbone as it then is
    # These read the base images, unaugmented. They are None where only a step's size is sought.
    over_images: OverImages | None = None
    pixels: Callable[[Tensor], Tensor] | None = None  # of the images with these indices

    @property
    def steps(self) -> int:
        return self.recipe.epochs * self.recipe.steps_per_epoch(self.images)


@dataclass(frozen=True)
class Batch:
    """This worker's rows of a global batch."""

    images: Tensor  # (images, 3, H, W) in [0, 1]
    labels: Tensor
    rows: slice
    global_size: int
    generator: torch.Generator
    companion: "Batch | None" = None  # the episode that a recipe draws beside each batch
    uncropped: Pictures | None = None  # where `images` show only the middle of each picture

    @property
    def pictures(self) -> Pictures:
        """What random crops are cut from."""
        return self.uncropped or Pictures(self.images, self.images.shape[-1])

    def tensors(self) -> list[Tensor]:
        """Returns all that changes from one step to the next."""
        found = [self.images, self.labels]
        if self.uncropped and self.uncropped.aspects is not None:
            found += [self.uncropped.pixels, self.uncropped.aspects]
        return found + (self.companion.tensors() if self.companion else [])

    def uniform(self, *shape: int) -> Tensor:
        """Drawn for the global batch, so an image's draw is the same on any number of workers."""
        return self.shared(self.global_size, *shape)[self.rows]

    def shared(self, *shape: int) -> Tensor:
        """A uniform draw that all workers have in common."""
        return torch.rand(shape, generator=self.generator, device=self.images.device)

    def gather(self, own: Tensor) -> Tensor:
        """Returns all workers' rows in batch order, with gradient. Shares may be unequal."""
        if len(own) == self.global_size:
            return own
        everyone = own.new_zeros(self.global_size, *own.shape[1:])
        everyone[self.rows] = own
        if own.requires_grad:
            return all_reduce(everyone)
        distributed.all_reduce(everyone)
        return everyone


class Objective(nn.Module):
    """A backbone with its training losses.

    A base step may be recorded once and replayed. So it must not read a tensor's value on the
    host, and whatever it carries over to the next step must be a buffer that it changes in place.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, batch: Batch) -> Terms:
        # Crops are matrix products. TF32 rounds them by less than half a grey level.
        on_card = batch.images.is_cuda
        with attributes(torch.backends.cuda.matmul, allow_tf32=True) if on_card else nullcontext():
            views = self.views(batch)
        return self.losses(views, batch)

    def views(self, batch: Batch) -> Terms:
        """The random augmentations of the batch's images, by name."""
        raise NotImplementedError

    def losses(self, views: Terms, batch: Batch) -> Terms:
        """Means over the batch. `loss` is minimised; every entry is recorded for each epoch."""
        raise NotImplementedError

    def groups(self) -> Groups:
        """The weights to train. The others stay bit for bit as they are."""
        return [(1, [weight for weight in self.parameters() if weight.requires_grad])]

    def begin_epoch(self) -> None:
        """Runs without gradient on every worker."""

    def end_epoch(self) -> None:
        """Runs without gradient on every worker."""


@dataclass(frozen=True)
class Stage:
    recipe: Recipe
    objective: Callable[[Backbone, Task], Objective]
    divided: bool = True  # whether each worker computes only its own rows of a step
