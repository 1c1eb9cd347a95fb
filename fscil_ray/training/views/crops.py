"""Random crops, each image with its own box.

A box is (left, top, width, height) as shares of the picture's sides, in the last dimension.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from fscil_ray.training.compiling import compilable

WIDEST = 4 / 3  # of a box's aspects; the tallest is its inverse
LOCAL_OVERLAP = 0.1
TRIES = 10

Areas = tuple[float, float]  # the least and the greatest share of the picture


class Uniform(Protocol):
    def __call__(self, *shape: int) -> Tensor:
        """Draws from [0, 1) for each image of the batch: (images, *shape)."""


@dataclass(frozen=True)
class Pictures:
    """What crops are cut from: whole pictures, each stretched to a square."""

    pixels: Tensor  # (images, 3, side, side)
    size: int  # the side of the network's input, which may be less
    aspects: Tensor | None = None  # each one's true width over its height; None for squares


def random_boxes(
    pictures: Pictures, count: int, areas: Areas, uniform: Uniform, widest: float = WIDEST
) -> Tensor:
    """(images, count, 4), distributed as those of torchvision's RandomResizedCrop."""
    aspects = 1 if pictures.aspects is None else pictures.aspects[:, None, None]
    area = areas[0] + (areas[1] - areas[0]) * uniform(count, TRIES)
    shape = widest ** (2 * uniform(count, TRIES) - 1) / aspects
    tried = torch.stack([area * shape, area / shape], -1).sqrt()
    # If none fits in the picture, the largest box of an allowed aspect takes its place.
    nearest = (torch.ones_like(area[..., :1]) * aspects).clamp(1 / widest, widest) / aspects
    largest = torch.stack([nearest, 1 / nearest], -1).clamp(max=1)
    sides = _first_hit(torch.cat([tried, largest], 2), (tried <= 1).all(-1))
    return torch.cat([uniform(count, 2) * (1 - sides), sides], -1)


def local_boxes(
    pictures: Pictures, count: int, areas: Areas, anchors: Tensor, uniform: Uniform
) -> Tensor:
    """(images, count, 4): boxes with a tenth of their area in the image's one anchor box."""
    candidates = random_boxes(pictures, count * (TRIES + 1), areas, uniform)
    candidates = candidates.unflatten(1, (count, TRIES + 1))
    corners, sides = candidates[:, :, :TRIES].chunk(2, -1)
    anchor_corners, anchor_sides = anchors[:, None].chunk(2, -1)
    shared = torch.minimum(corners + sides, anchor_corners + anchor_sides)
    shared = (shared - torch.maximum(corners, anchor_corners)).clamp(min=0)
    return _first_hit(candidates, shared.prod(-1) >= LOCAL_OVERLAP * sides.prod(-1))


def _first_hit(candidates: Tensor, hits: Tensor) -> Tensor:
    """Of (images, count, tries + 1, n), the first that is a hit, or else the last."""
    leading_misses = (~hits).long().cumprod(-1).sum(-1)
    return candidates.take_along_dim(leading_misses[..., None, None], dim=2).squeeze(2)


def random_crop(
    pictures: Pictures, least_area: float, uniform: Uniform, widest: float = WIDEST
) -> Tensor:
    """The usual classification view: (images, 3, size, size)."""
    boxes = random_boxes(pictures, 1, (least_area, 1), uniform, widest)
    return random_views(pictures, boxes, pictures.size, uniform)[:, 0]


def random_views(pictures: Pictures, boxes: Tensor, size: int, uniform: Uniform) -> Tensor:
    """The boxes resized to `size`, half of them mirrored: (images, boxes, 3, size, size)."""
    return resized_crops(pictures.pixels, boxes, size, mirrored=uniform(boxes.shape[1]) < 0.5)


def padded_crop(images: Tensor, uniform: Uniform) -> Tensor:
    """CIFAR's view: shifted over black by up to an eighth of the side; half are mirrored."""
    side = images.shape[-1]
    margin, positions = side // 8, torch.arange(side, device=images.device)
    rows, columns = ((uniform(1) * (2 * margin + 1)).long() + positions for _ in range(2))
    columns = torch.where(uniform(1) < 0.5, columns.flip(1), columns)
    which = torch.arange(len(images), device=images.device)[:, None, None]
    padded = pad(images.permute(0, 2, 3, 1), (0, 0, margin, margin, margin, margin))
    return padded[which, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


@compilable
def resized_crops(images: Tensor, boxes: Tensor, size: int, mirrored: Tensor) -> Tensor:
    """Antialiased bilinear resizing as two matrix products, so each box may have its own scale."""
    left, top, width, height = boxes.unbind(-1)
    rows = _resampling(top, height, images.shape[-2], size)
    columns = _resampling(left, width, images.shape[-1], size)
    columns = torch.where(mirrored[..., None, None], columns.flip(-2), columns)
    strips = torch.einsum("bkih,bchw->bkciw", rows, images)
    return torch.einsum("bkciw,bkjw->bkcij", strips, columns)


def _resampling(start: Tensor, extent: Tensor, source: int, target: int) -> Tensor:
    """(..., target, source): the triangle filter's weight on each source pixel."""
    step = (extent * (source / target))[..., None, None]
    source_centres = torch.arange(source, device=start.device) + 0.5
    target_centres = torch.arange(target, device=start.device)[:, None] + 0.5
    distance = (source_centres - start[..., None, None] * source - target_centres * step).abs()
    weights = (1 - distance / step.clamp(min=1)).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)
