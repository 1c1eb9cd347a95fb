"""How much each position of an image adds to its score for a class."""

from contextlib import ExitStack

import torch
from torch import Tensor

from fscil_ray.training.backbones.backbone import Backbone


@torch.enable_grad()
def contributions(backbone: Backbone, images: Tensor, rows: Tensor) -> Tensor:
    """(images, positions): gradient times activation, for each feature's product with its row.

    Under average pooling this is the class activation map. A class token takes nothing from the
    last layer's patches, so it is traced to those that its last attention reads.
    """
    network, traced = backbone.network, list[Tensor]()

    def trace(activations: Tensor) -> Tensor:
        traced.append(activations.detach().requires_grad_())
        return traced[0]

    with ExitStack() as hooks:
        if getattr(network, "global_pool", None) == "token" and hasattr(network, "blocks"):
            attended = getattr(network.blocks[-1], "norm1", network.blocks[-1])
            hooks.enter_context(attended.register_forward_hook(lambda *call: trace(call[2])))
        maps = backbone.requires_grad_(False).feature_maps(backbone.normalise(images))
    features = backbone.pool(maps if traced else trace(maps))
    [gradient] = torch.autograd.grad((features * rows).sum(), traced)
    return backbone.positions(gradient * traced[0]).sum(-1).detach()
