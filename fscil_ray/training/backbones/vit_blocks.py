"""Reaching into the blocks of a plain vision transformer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from fscil_ray.errors import UserError
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.compiling import not_compiling

# The weights that the papers' releases of timm gave for the bare name.
VIT_B16 = "vit_base_patch16_224.augreg_in21k_ft_in1k"
ADAPTER_SCALE = 0.1
ADAPTER_DROPOUT = 0.1


def vit_blocks(backbone: Backbone, needed_by: str) -> Any:
    """Returns the network's blocks. Refuses any network but a plain ViT."""
    from timm.models.vision_transformer import Block, VisionTransformer

    network = backbone.network
    if not isinstance(network, VisionTransformer) or any(
        type(block) not in (Block, AdaptedBlock) for block in network.blocks
    ):
        raise UserError(
            f"{needed_by} needs a plain vision transformer, which {backbone.spec.name} is not. "
            "This fits: --backbone vit_small_patch14_dinov2.lvd142m"
        )
    return network.blocks


@contextmanager
def prompted(backbone: Backbone, tokens: Tensor) -> Iterator[None]:
    """Meanwhile each block also attends to its own of `tokens`: (images, blocks, count, width)."""

    def append(number: int, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return torch.cat([inputs[0], tokens[:, number].to(inputs[0].dtype)], 1)

    def remove(_: nn.Module, __: tuple[Tensor], output: Tensor) -> Tensor:
        return output[:, : -tokens.shape[2]]

    with ExitStack() as hooks, not_compiling():  # compiled code would not notice a hook
        for number, block in enumerate(backbone.network.blocks):
            hooks.enter_context(block.register_forward_pre_hook(partial(append, number)))
            hooks.enter_context(block.register_forward_hook(remove))
        yield


def add_adapters(backbone: Backbone, width: int, needed_by: str) -> None:
    """Freezes a ViT, and gives each block an adapter that trains in its place."""
    blocks = vit_blocks(backbone, needed_by)
    backbone.network.requires_grad_(False)
    for number, block in enumerate(blocks):
        blocks[number] = AdaptedBlock(block, width)


class AdaptedBlock(nn.Module):
    """AdaptFormer: a block with a narrow branch beside its MLP, which at first adds nothing.

    Chen et al., NeurIPS 2022: https://arxiv.org/abs/2205.13535
    """

    def __init__(self, block: Any, width: int) -> None:
        super().__init__()
        # Under the block's own names, which its weights have in every file.
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2
        channels = len(block.norm2.weight)
        self.down, self.up = nn.Linear(channels, width), nn.Linear(width, channels)
        self.dropout = nn.Dropout(ADAPTER_DROPOUT)
        for weight in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(weight)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens)))
        branch = self.up(self.dropout(relu(self.down(tokens))))
        return tokens + self.ls2(self.mlp(self.norm2(tokens))) + ADAPTER_SCALE * branch
