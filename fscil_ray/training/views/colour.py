"""Colour jitter and greyscale, each view with its own draw."""

import math

import torch
from torch import Tensor

from fscil_ray.training.compiling import compilable
from fscil_ray.training.views.crops import Uniform

JITTER_CHANCE, GREY_CHANCE = 0.8, 0.2
STRENGTH, HUE_TURNS = 0.4, 0.1


def random_colours(views: Tensor, uniform: Uniform) -> Tensor:
    """Jitters the colours of (images, views, 3, H, W), and turns some views grey."""
    count = views.shape[1]
    offsets = (2 * uniform(count, 4) - 1) * (uniform(count, 1) < JITTER_CHANCE)
    brightness, contrast, saturation = (1 + STRENGTH * offsets[..., :3]).unbind(-1)
    saturation = saturation * (uniform(count) >= GREY_CHANCE)
    return adjust_colours(views, brightness, contrast, saturation, HUE_TURNS * offsets[..., 3])


@compilable
def adjust_colours(
    views: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor
) -> Tensor:
    """Takes one factor, or one share of a turn of hue, for each view."""

    def per_pixel(factor: Tensor) -> Tensor:
        return factor[..., None, None, None]

    views = (views * per_pixel(brightness)).clamp(0, 1)
    views = luma(views).mean((-2, -1), keepdim=True).lerp(views, per_pixel(contrast)).clamp(0, 1)
    views = _turn_hue(views, per_pixel(hue) * (2 * math.pi))
    return luma(views).lerp(views, per_pixel(saturation)).clamp(0, 1)


def luma(views: Tensor) -> Tensor:
    """Returns each pixel's grey level: (..., 3, H, W) -> (..., 1, H, W)."""
    red, green, blue = views.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _turn_hue(views: Tensor, angle: Tensor) -> Tensor:
    """A rotation about the grey axis of the RGB cube, which needs no round trip through HSV."""
    grey = views.mean(-3, keepdim=True)
    across = (views.roll(1, -3) - views.roll(-1, -3)) / math.sqrt(3)
    return torch.addcmul(grey + (views - grey) * angle.cos(), across, angle.sin())
