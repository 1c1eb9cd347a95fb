"""The rotations and mirrorings of an image that leave its class as it is."""

from typing import Literal

import torch
from torch import Tensor

from fscil_ray.training.views.crops import Uniform

Views = Literal["all", "rotations", "upright", "single"]

TURNS: dict[Views, range] = {"all": range(4), "rotations": range(4)}
ALL_VIEWS = slice(None)
MIRRORED = ("all", "upright")


def symmetric_views(images: Tensor, views: Views) -> Tensor:
    """(images, 3, H, W) -> (images, views, 3, H, W)."""
    sides = [images, images.flip(-1)] if views in MIRRORED else [images]
    return torch.stack(
        [side.rot90(n, (-2, -1)) for side in sides for n in TURNS.get(views, [0])], 1
    )


def view_count(views: Views) -> int:
    """Returns how many views of an image this setting gives."""
    turns = len(TURNS.get(views, [0]))
    return 2 * turns if views in MIRRORED else turns


def halves(views: Views) -> tuple[slice, slice]:
    """Divides an image's views in two. Of four rotations, the first half is at right angles."""
    middle = view_count(views) // 2
    return slice(middle), slice(middle, None)


def freely_rotated(images: Tensor, uniform: Uniform) -> Tensor:
    """Turns each image by its own random angle. The corners continue the border."""
    angle = 2 * torch.pi * uniform()
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = torch.nn.functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return torch.nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
