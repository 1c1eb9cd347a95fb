"""The CIFAR ResNet-20 (He et al., CVPR 2016) with projection shortcuts, registered with timm."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.resnet import BasicBlock, downsample_conv
from torch import Tensor, nn

WIDTHS, BLOCKS_PER_STAGE = (16, 32, 64), 3

default_cfgs = generate_default_cfgs({"resnet20.untrained": {"input_size": (3, 32, 32)}})


class ResNet20(nn.Module):
    def __init__(self, **_timm_defaults: Any) -> None:
        super().__init__()
        width = WIDTHS[0]
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)
        )
        self.blocks = nn.Sequential()
        for next_width in (stage for stage in WIDTHS for _ in range(BLOCKS_PER_STAGE)):
            stride = next_width // width
            shortcut = downsample_conv(width, next_width, 1, stride) if stride > 1 else None
            self.blocks.append(BasicBlock(width, next_width, stride, shortcut))
            width = next_width
        self.feature_info = [
            {"module": f"blocks.{stage * BLOCKS_PER_STAGE - 1}", "num_chs": channels}
            for stage, channels in enumerate(WIDTHS, 1)
        ]
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward_features(self, images: Tensor) -> Tensor:
        return self.blocks(self.stem(images))

    def forward_head(self, maps: Tensor, pre_logits: bool = True) -> Tensor:
        return maps.mean((2, 3))


@register_model
def resnet20(pretrained: bool = False, **options: Any) -> nn.Module:
    """Builds the network when timm is asked for this name."""
    return build_model_with_cfg(ResNet20, "resnet20", pretrained, **options)
