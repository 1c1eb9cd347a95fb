"""Random crops, each image with its own box.

A box is (left, top, width, height) as shares of the image's side, in the last dimension.
"""

from typing import Protocol

import torch
from torch import Tensor

from fscil_ray.compiling import compilable

LOCAL_SIDES = (0.22, 0.37)  # which is 5 to 14% of the area
LOCAL_OVERLAP = 0.1
LOCAL_TRIES = 10


class Uniform(Protocol):
    def __call__(self, *shape: int) -> Tensor:
        """Draws from [0, 1) for each image of the batch: (images, *shape)."""


def global_boxes(uniform: Uniform, least_area: float) -> Tensor:
    """(images, 1, 4): from `least_area` to all of the image, with an aspect of 3:4 to 4:3."""
    area = least_area + (1 - least_area) * uniform(1)
    aspect = (4 / 3) ** (2 * uniform(1) - 1)
    sides = torch.stack([area * aspect, area / aspect], -1).sqrt().clamp(max=1)
    return _placed(sides, uniform(1, 2))


def local_boxes(uniform: Uniform, count: int, anchors: Tensor) -> Tensor:
    """(images, count, 4): small boxes with a tenth of their area in the image's anchor box."""
    shortest, longest = LOCAL_SIDES
    sides = shortest + (longest - shortest) * uniform(count, LOCAL_TRIES + 1, 2)
    candidates = _placed(sides, uniform(count, LOCAL_TRIES + 1, 2))
    corners, (anchor_corners, anchor_sides) = candidates[..., :2], anchors[:, None].chunk(2, -1)
    shared = torch.minimum(corners + sides, anchor_corners + anchor_sides)
    shared = (shared - torch.maximum(corners, anchor_corners)).clamp(min=0)
    overlaps = shared.prod(-1) >= LOCAL_OVERLAP * sides.prod(-1)
    # The count of leading misses is the first hit, or else the last, unconstrained candidate.
    first_hit = (~overlaps[..., :LOCAL_TRIES]).long().cumprod(-1).sum(-1)
    return candidates.take_along_dim(first_hit[..., None, None], dim=2).squeeze(2)


def _placed(sides: Tensor, positions: Tensor) -> Tensor:
    return torch.cat([positions * (1 - sides), sides], -1)


def random_crop(images: Tensor, least_area: float, uniform: Uniform) -> Tensor:
    """The usual classification view, in the images' own shape."""
    return random_views(images, global_boxes(uniform, least_area), images.shape[-1], uniform)[:, 0]


def random_views(images: Tensor, boxes: Tensor, size: int, uniform: Uniform) -> Tensor:
    """The boxes resized to `size`, half of them mirrored: (images, boxes, 3, size, size)."""
    return resized_crops(images, boxes, size, mirrored=uniform(boxes.shape[1]) < 0.5)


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
