"""A richer description of an image than the pooled features, from the same single pass."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, pad

from fscil_ray.training.backbones.backbone import Backbone

DEPTH = 0.75  # a ResNet's third stage, or the ninth of a ViT's twelve blocks
PARTS = 3


def descriptors(backbone: Backbone, images: Tensor) -> Tensor:
    """(images, 3, H, W) -> (images, 1, width), of unit length.

    The last layer says what kind of thing it sees, and an earlier one keeps the textures and parts
    that tell species apart. Of that layer come its mean over the object and its deviation.
    """
    pooled, maps = backbone.pooled_and_maps(images, DEPTH)
    if maps.ndim != 4:  # tokens, from a network that does not say where they lie
        return normalize(pooled)[:, None]
    return joined_descriptor(pooled, maps, images)


def joined_descriptor(pooled: Tensor, maps: Tensor, images: Tensor) -> Tensor:
    """Joins pooled features with the mean and deviation of (images, channels, H, W) maps."""
    weights = object_weights(images, maps.shape[-2:])
    parts = [pooled, (maps * weights).sum((-2, -1)), maps.std((-2, -1), correction=0)]
    return normalize(torch.cat([normalize(part) for part in parts], 1))[:, None]


def parted_descriptors(networks: list[Backbone], images: Tensor) -> Tensor:
    """As `descriptors`, for a head that weighs the parts, which are padded to one width."""
    parts = [part for network in networks for part in _parts(network, images)]
    width = max(part.shape[1] for part in parts)
    padded = [pad(normalize(part), (0, width - part.shape[1])) for part in parts]
    return normalize(torch.cat(padded, 1))[:, None]


def _parts(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """The head can drop the map where it misleads, so its parts may keep closer to the object."""
    pooled, maps = backbone.pooled_and_maps(images, DEPTH)
    if maps.ndim != 4:
        return [pooled] * PARTS
    weights = object_weights(images, maps.shape[-2:]).square()
    weights = weights / weights.sum((-2, -1), keepdim=True)
    mean = (maps * weights).sum((-2, -1))
    variance = ((maps - mean[..., None, None]).square() * weights).sum((-2, -1))
    return [pooled, mean, variance.sqrt()]


def object_weights(images: Tensor, grid: torch.Size) -> Tensor:
    """(images, 1, *grid): how far each cell is from the border's colour.

    On a busy background all cells are, and this comes close to a plain mean.
    """
    edges = [images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]]
    background = torch.cat(edges, -1).mean(-1)[..., None, None]
    contrast = (images - background).abs().mean(1, keepdim=True)
    return adaptive_avg_pool2d(contrast, (grid[0], grid[1])).sqrt() + 1e-4
