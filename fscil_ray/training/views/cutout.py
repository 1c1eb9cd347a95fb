"""Cutout (DeVries and Taylor, 2017), each image with its own square."""

import torch
from torch import Tensor

from fscil_ray.training.views.crops import Uniform


def cutout(images: Tensor, side: int, uniform: Uniform, fill: float = 0) -> Tensor:
    """Covers a square of `side` pixels. Its centre is any pixel, so the border may cut it short.

    The official codes cover it before they normalise, so their square is black.
    """

    def covered(length: int) -> Tensor:
        start = (uniform(1) * length).long() - side // 2
        positions = torch.arange(length, device=images.device)
        return (start <= positions) & (positions < start + side)  # (images, length)

    rows, columns = covered(images.shape[-2]), covered(images.shape[-1])
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], fill)
