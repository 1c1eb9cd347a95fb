"""AutoAugment's operations, each image of a batch with its own operation and magnitude.

Sorting the images by operation would give shapes that depend on the draw. So every image goes
through the same few passes: a warp, two blends and a lookup table. At most one of them changes it.

`pixels` are floats (images, 3, H, W) that hold the whole numbers 0 to 255, as the operations are
defined on 8-bit images. The operations have torchvision's names.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from fscil_ray.training.compiling import compilable
from fscil_ray.training.views.colour import luma

Interpolation = Literal["nearest", "bilinear"]
Chosen = dict[str, Tensor]  # by operation, whether each image gets it: (images,)

WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
BLENDS = ("Color", "Sharpness")
LOOKUPS = ("Brightness", "Contrast", "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert")
WHITE = 255


@compilable
def apply_operations(
    pixels: Tensor, chosen: Chosen, magnitudes: Tensor, fill: int, interpolation: Interpolation
) -> Tensor:
    """Gives each image the operation chosen for it, if any. One not in `chosen` costs nothing.

    A magnitude is a slope for a shear, a share of the side for a translation, degrees
    anticlockwise for Rotate, the bits kept for Posterize and the first level that Solarize
    inverts. For Color, Sharpness, Brightness and Contrast it is the factor less 1.
    """
    if any(name in chosen for name in WARPS):
        pixels = _warp(pixels, chosen, magnitudes, fill, interpolation)
    if "Color" in chosen:
        pixels = _enhance(pixels, luma(pixels).round(), magnitudes * chosen["Color"])
    if "Sharpness" in chosen:
        pixels = _enhance(pixels, _blurred(pixels), magnitudes * chosen["Sharpness"])
    if any(name in chosen for name in LOOKUPS):
        pixels = _look_up(pixels, chosen, magnitudes)
    return pixels


def _warp(
    pixels: Tensor, chosen: Chosen, magnitudes: Tensor, fill: int, interpolation: Interpolation
) -> Tensor:
    """Shears, translates or rotates. What comes into view has the grey level `fill`."""

    def amount(name: str) -> Tensor:
        return (magnitudes * chosen.get(name, 0))[:, None, None]

    height, width = pixels.shape[-2:]
    # The centres of the result's pixels, measured from the centre of the image.
    x = torch.arange(width, device=pixels.device) - (width - 1) / 2
    y = torch.arange(height, device=pixels.device)[:, None] - (height - 1) / 2
    angle = amount("Rotate").deg2rad()
    # A shear holds the top or the left edge still, and a translation is by whole pixels.
    shift_x = amount("ShearX") * (y + height / 2) - (amount("TranslateX") * width).trunc()
    shift_y = amount("ShearY") * (x + width / 2) - (amount("TranslateY") * height).trunc()
    source_x = x * angle.cos() + (shift_x - y * angle.sin())  # (images, H, W)
    source_y = y * angle.cos() + (shift_y + x * angle.sin())
    grid = torch.stack([source_x / (width / 2), source_y / (height / 2)], 1).movedim(1, -1)
    # grid_sample can only pad with zeros, so the fill is taken off and put back.
    warped = functional.grid_sample(pixels - fill, grid, interpolation, align_corners=False)
    return warped.add_(fill).round_()


def _enhance(pixels: Tensor, plain: Tensor, magnitudes: Tensor) -> Tensor:
    """Moves each image away from a plain version of it, or towards it if the magnitude is < 0."""
    magnitudes = magnitudes.view(-1, *[1] * (pixels.ndim - 1))
    return ((pixels - plain) * magnitudes).add_(pixels).clamp_(0, WHITE).floor_()


def _blurred(pixels: Tensor) -> Tensor:
    """The 3 x 3 mean in which the middle pixel counts five times. The border stays as it is."""
    three_rows = pixels[..., :-2, :] + pixels[..., 1:-1, :] + pixels[..., 2:, :]
    nine_pixels = three_rows[..., :-2] + three_rows[..., 1:-1] + three_rows[..., 2:]
    blurred = pixels.clone()
    blurred[..., 1:-1, 1:-1] = nine_pixels.add_(pixels[..., 1:-1, 1:-1], alpha=4).div_(13).round_()
    return blurred


def _look_up(pixels: Tensor, chosen: Chosen, magnitudes: Tensor) -> Tensor:
    """Replaces each level by its entry in a table that is made for its image and channel."""
    indices = pixels.flatten(2).long()  # (images, 3, H * W)
    levels = torch.arange(WHITE + 1, dtype=pixels.dtype, device=pixels.device)
    tables = levels.expand(len(pixels), 3, -1)
    for name in LOOKUPS:
        if name in chosen:
            table = _table(name, levels, pixels, indices, magnitudes)
            tables = torch.where(chosen[name][:, None, None], table, tables)
    return tables.gather(2, indices).view_as(pixels)


def _table(
    name: str, levels: Tensor, pixels: Tensor, indices: Tensor, magnitudes: Tensor
) -> Tensor:
    """What one operation makes of each level, in a shape that expands to (images, 3, 256)."""
    match name:
        case "Brightness":
            return _enhance(levels[None, None], torch.zeros_like(levels), magnitudes)
        case "Contrast":
            mean_grey = luma(pixels.mean((2, 3), keepdim=True)).round()
            return _enhance(levels[None, None], mean_grey.flatten(2), magnitudes)
        case "Posterize":
            spacing = torch.exp2(8 - magnitudes).round()[:, None, None]
            return levels - levels % spacing
        case "Solarize":
            return torch.where(levels < magnitudes[:, None, None], levels, WHITE - levels)
        case "AutoContrast":
            darkest, brightest = pixels.amin((2, 3))[..., None], pixels.amax((2, 3))[..., None]
            stretched = (levels - darkest) * WHITE // (brightest - darkest)
            return torch.where(darkest < brightest, stretched, levels)
        case "Equalize":
            return _equalising_table(levels, indices)
        case _:  # Invert
            return WHITE - levels


def _equalising_table(levels: Tensor, indices: Tensor) -> Tensor:
    """Spreads each channel's levels so that about as many pixels fall on each."""
    counts = levels.new_zeros(*indices.shape[:2], WHITE + 1)
    counts.scatter_add_(2, indices, levels.new_ones(()).expand_as(indices))
    darker = counts.cumsum(2) - counts
    # As in Pillow, the pixels of the brightest level do not count.
    per_level = (darker * (counts > 0)).amax(2, keepdim=True) // WHITE
    spread = ((darker + per_level // 2) / per_level).floor().clamp(max=WHITE)
    return torch.where(per_level > 0, spread, levels)
