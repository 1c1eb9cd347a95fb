"""A saved model's network, on the quickest device that this machine has."""

import logging
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fscil_ray.classifier.model_facts import GRAPH, Facts, naming_damage, read_packed_files
from fscil_ray.classifier.model_folder import read_backbone, read_first_look
from fscil_ray.config.schema import Device
from fscil_ray.errors import Failure, JobError, UserError, describe
from fscil_ray.methods.method import Method
from fscil_ray.pipeline.batching import Network, batch_size, embed_pictures
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.int8 import Int8Graph
from fscil_ray.training.hardware import find_cards, open_card
from fscil_ray.training.views.symmetries import ALL_VIEWS, halves

LEAST_LIKENESS = 0.999  # of one picture's embeddings on two devices

Judge = Callable[[Tensor], Tensor]  # from (images, N, width) embeddings to a bool for each
Value = TypeVar("Value")

log = logging.getLogger(__name__)


class Embedder:
    """Embeds pictures. It takes a GPU only once there are some, and with `auto` may fall back."""

    def __init__(self, folder: Path, facts: Facts, method: Method, device: Device) -> None:
        self.folder, self.facts, self.method, self.device = folder, facts, method, device
        self.on_cpu: Network = self._graph() if facts.has_graph else self.backbone
        self.first_look = read_first_look(folder) if facts.spares_views else None
        self._in_use: Network | None = None

    @cached_property
    def backbone(self) -> Backbone:
        """The network in PyTorch, which takes seconds to build."""
        return read_backbone(self.folder, self.facts, self.method)

    @cached_property
    def batch_size(self) -> int:
        return self._run(lambda network: batch_size(self.method, network))

    def __call__(self, pictures: np.ndarray, is_clear: Judge | None = None) -> Tensor:
        """(images, H, W, 3) uint8 -> (images, N, width) on the CPU.

        An image gets only half of its views if `is_clear` accepts the estimate from those.
        """
        if is_clear is None or self.first_look is None:
            return self._embed(pictures, ALL_VIEWS)
        first, second = halves(self.method.view_set)
        first_looks = self._embed(pictures, first)
        embeddings = self.first_look.corrected(first_looks)
        if (in_doubt := ~is_clear(embeddings)).any():
            further = self._embed(pictures[in_doubt.numpy()], second)
            embeddings[in_doubt] = (first_looks[in_doubt] + further) / 2
        return embeddings

    def _embed(self, pictures: np.ndarray, views: slice) -> Tensor:
        parts = []
        while len(pictures):
            batch, pictures = np.split(pictures, [self.batch_size])
            work = partial(embed_pictures, self.method, pictures=batch, views=views)
            parts.append(self._run(work))
        return torch.cat(parts)

    def _run(self, work: Callable[[Network], Value]) -> Value:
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

    def _placed(self) -> Network:
        if self.device == "cpu":
            return self.on_cpu
        if (cards := find_cards()).ids:
            return deepcopy(self.backbone).to(open_card(number=cards.first))
        if self.device == "cuda":
            raise UserError(f"There is no GPU to use. {cards.problem} Try --device cpu")
        if self.facts.has_graph:
            return self.on_cpu
        return on_apple_gpu(self.method, self.backbone) or self.on_cpu

    def _graph(self) -> Int8Graph:
        with naming_damage(self.folder / GRAPH):
            return Int8Graph(read_packed_files(self.folder / GRAPH)["onnx"])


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
