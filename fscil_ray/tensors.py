"""Named tensors, as they go into and come out of safetensors files."""

from collections.abc import Mapping

import torch
from safetensors.torch import save
from torch import Tensor


def tensor_bytes(tensors: Mapping[str, Tensor], **metadata: str) -> bytes:
    plain = torch.contiguous_format  # safetensors takes neither channels-last nor shared memory
    copies = {name: t.detach().cpu().clone(memory_format=plain) for name, t in tensors.items()}
    return save(copies, metadata or None)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
