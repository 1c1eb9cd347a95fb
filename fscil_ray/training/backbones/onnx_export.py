"""PyTorch's ONNX exporter, without its chatter or this machine's paths."""

import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn


def as_onnx(module: nn.Module, images: Tensor, **options: Any) -> Any:
    """Returns the ONNX program of a module whose input is named `images`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(), (images,), input_names=["images"], dynamo=True, verbose=False, **options
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # their stack traces hold the user's paths
        node.metadata_props.clear()
    return program
