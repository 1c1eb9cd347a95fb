"""A network as an ONNX graph with 8-bit matrix products, which a CPU runs without timm."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.onnx_export import as_onnx

# Seven bits. With eight, AVX2 would clip sums that other processors keep, and so answer otherwise.
LARGEST_WEIGHT = 63


class Int8Graph:
    """Runs what `int8_graph` has written."""

    def __init__(self, content: bytes) -> None:
        # It would report to its makers over the network. Only this stops its first report too.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> Tensor:
        """(images, 3, H, W) in [0, 1] -> (images, N, width).

        Activations are scaled to 8 bits by their range in the pass. So each image has a pass of
        its own, or its answer would depend on the others.
        """

        def run(image: np.ndarray) -> np.ndarray:
            return self.session.run(None, {"images": image[None]})[0]

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            results = list(threads.map(run, images.contiguous().numpy()))
        return torch.from_numpy(np.concatenate(results))


def int8_graph(backbone: Backbone, compute: Callable[[Backbone, Tensor], Tensor]) -> bytes:
    """Exports `compute(backbone, one image)`, with every linear layer in 8 bits."""
    backbone, size = deepcopy(backbone), backbone.spec.image_size
    for name, layer in list(backbone.named_modules()):
        if isinstance(layer, nn.Linear):
            backbone.set_submodule(name, _Int8Linear(layer))
    image = torch.zeros(1, 3, size, size)
    # The runtime simplifies a graph as it loads it, far sooner than the exporter would.
    program = as_onnx(_Computing(backbone, compute), image, optimize=False)
    return program.model_proto.SerializeToString()


class _Computing(nn.Module):
    def __init__(self, backbone: Backbone, compute: Callable[[Backbone, Tensor], Tensor]) -> None:
        super().__init__()
        self.backbone, self.compute = backbone, compute

    def forward(self, images: Tensor) -> Tensor:
        return self.compute(self.backbone, images)


class _Int8Linear(nn.Module):
    """Stands for ONNX Runtime's operator in an export. Each output has its own weight scale."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight, self.width = layer.weight.detach(), layer.out_features
        scales = weight.abs().amax(1).clamp(min=1e-12) / LARGEST_WEIGHT
        self.weight = nn.Buffer((weight.T / scales).round().to(torch.int8).contiguous())
        self.scales, self.bias = nn.Buffer(scales), layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "com.microsoft::DynamicQuantizeMatMul",
            [inputs, self.weight, self.scales, None, self.bias],
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], self.width),
            version=1,
        )
