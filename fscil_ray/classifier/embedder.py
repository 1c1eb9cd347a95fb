"""A saved model's network, on the quickest device that this machine has."""

import logging
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fscil_ray.config.schema import Device
from fscil_ray.errors import Failure, JobError, UserError, describe
from fscil_ray.methods.method import Method
from fscil_ray.pipeline.batching import batch_size, embed_pictures
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.hardware import find_cards, open_card

LEAST_LIKENESS = 0.999  # of one picture's embeddings on two devices

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class Embedder:
    """Embeds pictures. It takes a GPU only once there are some, and with `auto` may fall back."""

    def __init__(self, method: Method, backbone: Backbone, device: Device) -> None:
        self.method, self.on_cpu, self.device = method, backbone, device
        self._in_use: Backbone | None = None

    @cached_property
    def batch_size(self) -> int:
        return self._run(lambda backbone: batch_size(self.method, backbone))

    def __call__(self, pictures: np.ndarray) -> Tensor:
        """(images, H, W, 3) uint8 -> (images, N, width) on the CPU."""
        parts = []
        while len(pictures):
            batch, pictures = np.split(pictures, [self.batch_size])
            parts.append(self._run(partial(embed_pictures, self.method, pictures=batch)))
        return torch.cat(parts)

    def _run(self, work: Callable[[Backbone], Value]) -> Value:
        try:
            self._in_use = self._in_use or self._placed()
            return work(self._in_use)
        except RuntimeError as error:
            if self._in_use is self.on_cpu:
                raise
            if self.device != "auto":
                raise JobError(f"The GPU failed: {Failure.of(error).reason}") from error
            log.warning(f"The GPU failed ({describe(error)}), so the CPU takes over.")
        self._in_use = self.on_cpu
        self.batch_size = batch_size(self.method, self.on_cpu)
        return work(self.on_cpu)

    def _placed(self) -> Backbone:
        if self.device == "cpu":
            return self.on_cpu
        if (cards := find_cards()).ids:
            return deepcopy(self.on_cpu).to(open_card(number=cards.first))
        if self.device == "cuda":
            raise UserError(f"There is no GPU to use. {cards.problem} Try --device cpu")
        return on_apple_gpu(self.method, self.on_cpu) or self.on_cpu


def on_apple_gpu(method: Method, backbone: Backbone) -> Backbone | None:
    """Copies a network to a Mac's GPU, if that can run it and gives the CPU's answer."""
    if not torch.backends.mps.is_available():
        return None
    size = backbone.spec.image_size
    picture = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    try:
        moved = deepcopy(backbone).to("mps")
        theirs, ours = (embed_pictures(method, b, picture).flatten() for b in (moved, backbone))
    except (RuntimeError, TypeError):
        return None
    return moved if cosine_similarity(theirs, ours, 0) > LEAST_LIKENESS else None
