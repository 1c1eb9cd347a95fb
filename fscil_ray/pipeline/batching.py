"""Passes pictures through a method's embedding, in batches that fit the device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from fscil_ray.common.temporary import attributes
from fscil_ray.errors import is_out_of_memory
from fscil_ray.methods.method import Method
from fscil_ray.training.backbones.backbone import Backbone, to_unit_range
from fscil_ray.training.backbones.int8 import Int8Graph
from fscil_ray.training.compiling import not_compiling
from fscil_ray.training.hardware import card_bytes
from fscil_ray.training.views.symmetries import ALL_VIEWS, view_count

CPU_PIXELS = 2**18  # of a batch's views: more would outgrow the processor's caches
CARD_BYTES = 2e9  # of a batch's activations: enough to keep any card busy
MOST_ON_A_CARD = 4096
PICTURES_A_THREAD = 4  # of an 8-bit graph, so that no thread waits long for the last pass


Network = Backbone | Int8Graph


def batch_size(method: Method, network: Network) -> int:
    """How many pictures to embed at once. On a card, a small batch shows what each one takes."""
    if isinstance(network, Int8Graph):
        return PICTURES_A_THREAD * torch.get_num_threads()
    device, size = network.mean.device, network.spec.image_size
    few = max(1, max(4, CPU_PIXELS // size**2) // view_count(method.view_set))
    if device.type != "cuda":
        return few
    few = min(few, 8)
    torch.cuda.reset_peak_memory_stats(device)
    held = torch.cuda.memory_allocated(device)
    embed_pictures(method, network, np.zeros((few, size, size, 3), np.uint8))
    each = (torch.cuda.max_memory_allocated(device) - held) / few
    room = min(CARD_BYTES, (card_bytes(device) - held) / 2)
    return max(1, min(MOST_ON_A_CARD, int(room / each)))


@torch.no_grad()
@not_compiling()
def embed_pictures(
    method: Method, network: Network, pictures: np.ndarray, views: slice = ALL_VIEWS
) -> Tensor:
    """(images, H, W, 3) uint8 -> (images, N, width) on the CPU. Halves a batch that is too big."""
    if isinstance(network, Int8Graph):
        return method.over_views(network, to_unit_range(torch.from_numpy(pictures)), views)
    try:
        # Searching for the quickest kernels takes far longer than a few batches do.
        with attributes(torch.backends.cudnn, benchmark=False):
            images = to_unit_range(torch.from_numpy(pictures).to(network.mean.device))
            return method.over_views(partial(method.of_view, network), images, views).cpu()
    except RuntimeError as error:
        if len(pictures) == 1 or not is_out_of_memory(error):
            raise
    # Only here has the error let go of the failed pass's tensors.
    halves = np.array_split(pictures, 2)
    return torch.cat([embed_pictures(method, network, half, views) for half in halves])
