"""The few-shot ResNet-12 of widths 64, 160, 320 and 640, without DropBlock."""

from itertools import pairwise
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, max_pool2d

WIDTHS, SLOPE = (64, 160, 320, 640), 0.1

default_cfgs = generate_default_cfgs({"resnet12.untrained": {"input_size": (3, 84, 84)}})


def _convolution(inputs: int, outputs: int, size: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, SLOPE, mode="fan_out")
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.shortcut = _convolution(inputs, width, 1)
        self.path = nn.Sequential(
            _convolution(inputs, width, 3),
            nn.LeakyReLU(SLOPE, inplace=True),
            _convolution(width, width, 3),
            nn.LeakyReLU(SLOPE, inplace=True),
            _convolution(width, width, 3),
        )

    def forward(self, maps: Tensor) -> Tensor:
        return max_pool2d(leaky_relu(self.path(maps) + self.shortcut(maps), SLOPE), 2)


class ResNet12(nn.Module):
    def __init__(self, **_timm_defaults: Any) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(*pair) for pair in pairwise((3, *WIDTHS))))
        self.feature_info = [{"module": f"blocks.{n}", "num_chs": w} for n, w in enumerate(WIDTHS)]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.blocks(images)

    def forward_head(self, maps: Tensor, pre_logits: bool = True) -> Tensor:
        return maps.mean((2, 3))


@register_model
def resnet12(pretrained: bool = False, **options: Any) -> nn.Module:
    """Builds the network when timm is asked for this name."""
    return build_model_with_cfg(ResNet12, "resnet12", pretrained, **options)
