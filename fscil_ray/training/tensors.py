"""Named tensors, as they go into and come out of safetensors files."""

from collections.abc import Mapping

import torch
from safetensors.torch import save
from torch import Tensor


def tensor_bytes(tensors: Mapping[str, Tensor], **metadata: str) -> bytes:
    """Returns named tensors as the content of a safetensors file."""
    plain = torch.contiguous_format  # safetensors takes neither channels-last nor shared memory
    copies = {name: t.detach().cpu().clone(memory_format=plain) for name, t in tensors.items()}
    return save(copies, metadata or None)


def blank_weights(weights: Mapping[str, Tensor], initial: Mapping[str, Tensor]) -> list[str]:
    """The layers that a damaged file has left empty, though a new network's are not."""
    return [
        name
        for name, weight in weights.items()
        if weight.ndim > 1
        and initial[name].any()
        and not (weight.any() and weight.isfinite().all())
    ]


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Puts a prefix before each tensor's name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors whose names have this prefix, without it."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
