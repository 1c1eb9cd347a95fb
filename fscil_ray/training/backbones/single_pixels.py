"""Works around a fault in PyTorch's bf16 convolutions on a CPU (seen in 2.11 and 2.14).

A strided convolution of a map of one pixel gets uninitialised memory as its weights' gradient. A
ResNet's last stage meets such maps in crops of 16 pixels or fewer.
"""

from torch import Tensor, nn
from torch.nn.functional import pad


def guard_single_pixels(network: nn.Module) -> None:
    """Hooks the strided convolutions that the fault could affect."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1:
            padding = layer.padding[0]
            if isinstance(padding, int) and padding and layer.kernel_size[0] == 2 * padding + 1:
                layer.register_forward_pre_hook(_widened)


def _widened(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
    """The added zeros lie where the convolution's own padding would, so the result is the same."""
    return pad(inputs[0], (0, 1, 0, 1)) if inputs[0].shape[-1] == 1 else None
