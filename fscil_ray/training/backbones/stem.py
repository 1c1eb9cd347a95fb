"""The usual first convolution, 7x7 with stride 2, in a form that suits a GPU's tensor cores."""

from torch import Tensor, nn
from torch.nn import functional

RESNET_STEM = {
    "in_channels": 3,
    "kernel_size": (7, 7),
    "stride": (2, 2),
    "padding": (3, 3),
    "dilation": (1, 1),
    "groups": 1,
    "padding_mode": "zeros",
}


class BlockStem(nn.Conv2d):
    """The same weights and result, as a 4x4 convolution with stride 1 on 2x2 blocks of pixels.

    Tensor cores want channels in multiples of 8. With a fourth colour of zeros, a block has 16.
    """

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        # A leading row and column of zeros make the kernel 8x8, which is whole blocks.
        kernel = functional.pixel_unshuffle(functional.pad(self.weight, (1, 0, 1, 0, 0, 1)), 2)
        padded = functional.pad(images, (4, 2 + width % 2, 4, 2 + height % 2, 0, 1))
        blocks = functional.pixel_unshuffle(padded, 2).permute(0, 2, 3, 1).contiguous()
        return functional.conv2d(blocks.permute(0, 3, 1, 2), kernel, self.bias)


def use_block_stem(network: nn.Module) -> None:
    """Turns each 7x7 stem of the network into a `BlockStem`, in place."""
    for module in network.modules():
        if type(module) is nn.Conv2d and RESNET_STEM.items() <= vars(module).items():
            module.__class__ = BlockStem
