"""Shows a method a sample of the base session's images, so that it can choose its input."""

import json
import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fscil_ray.common.files import read_json
from fscil_ray.common.progress import ProgressBoard
from fscil_ray.config.schema import Device
from fscil_ray.config.sources import Settings
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.holdout import shuffle_key
from fscil_ray.data.images.decoding import Decoded
from fscil_ray.data.images.squares import DEPTH_VERSION, READER_VERSION, square, without_margin
from fscil_ray.data.reading import decoded_chunks
from fscil_ray.data.split import LabelledImages, Split
from fscil_ray.errors import describe
from fscil_ray.methods.method import Chooser, Measure, Tryout
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.backbone import Backbone, BackboneSpec, to_unit_range
from fscil_ray.training.hardware import CPU, find_cards

CLASSES, IMAGES_A_CLASS, BATCH = 16, 6, 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choosing:
    """It computes in fp32 on any device, so that all hardware comes to the same choice."""

    catalog: Catalog
    spec: BackboneSpec
    split: Split
    cache: Cache
    board: ProgressBoard
    cores: int
    _backbones: dict[torch.device, Backbone] = field(default_factory=dict)

    def choice(self, chooser: Chooser, device: Device) -> Settings:
        """Returns the settings that are chosen, from the cache if it has them."""
        images = _sample_of(self.split.support(0))
        reading = READER_VERSION, DEPTH_VERSION, self.catalog.settings.reading.changes
        shown = images.digests, images.labels, self.split.protocol.resize, reading
        key = key_of(chooser.version, self.spec.identity, shown)
        self.cache.keep(key, [key])
        with self.cache.lock(key):
            if not self.cache.has(name := f"choices/{key}.json"):
                sides, squares = self._decoded(images)
                measure = partial(self._measure, squares, device)
                chosen = chooser.choose(Tryout(sides, torch.tensor(images.labels), measure))
                self.cache.write(name, json.dumps(chosen).encode())
            return read_json(self.cache.fetch(name))

    def _decoded(self, images: LabelledImages) -> tuple[list[int], Tensor]:
        """Returns each image's longer side as stored, and its (H, W, 3) square."""
        catalog, size = replace(self.catalog, samples=images.samples), self.spec.image_size

        def read(digest: str, decoded: Decoded) -> tuple[str, tuple[int, np.ndarray]]:
            inner = without_margin(decoded, catalog.settings)
            return digest, (max(decoded.size), square(inner, size, self.split.protocol.resize))

        chunks = decoded_chunks(catalog, read, size, len(images.labels), self.board, self.cores)
        by_digest = dict(row for rows in chunks for row in rows)
        sides, squares = zip(*map(by_digest.__getitem__, images.digests), strict=True)
        return list(sides), torch.from_numpy(np.stack(squares))

    def _measure(self, squares: Tensor, device: Device, measure: Measure) -> Tensor:
        if device != "cpu" and (cards := find_cards()).ids:
            try:
                return self._measure_on(torch.device("cuda", cards.first), squares, measure)
            except RuntimeError as error:  # such as a card that others have filled
                log.debug(f"The CPU chooses, as the GPU failed: {describe(error)}")
        return self._measure_on(CPU, squares, measure)

    @torch.no_grad()
    def _measure_on(self, device: torch.device, squares: Tensor, measure: Measure) -> Tensor:
        backbone, results = self._backbone_on(device), []
        with self.board.task("Trying sizes and views", len(squares)) as advance:
            for batch in squares.split(BATCH):
                results.append(measure(backbone, to_unit_range(batch.to(device))).cpu())
                advance(len(batch))
        return torch.cat(results)

    def _backbone_on(self, device: torch.device) -> Backbone:
        if device not in self._backbones:
            assert self.spec.weights
            with torch.random.fork_rng(devices=[]):
                weights = self.cache.fetch(self.spec.weights)
                self._backbones[device] = self.spec.build(weights, device).eval()
        return self._backbones[device]


def _sample_of(images: LabelledImages) -> LabelledImages:
    """A few images of a few classes, which no name or order of the classes changes."""
    by_class = defaultdict(list)
    for sample in sorted(images.samples, key=lambda sample: shuffle_key(sample.digest)):
        by_class[sample.label].append(sample)
    classes = [own[:IMAGES_A_CLASS] for own in by_class.values()]
    fullest = sorted(classes, key=len, reverse=True)[:CLASSES]
    labels = [number for number, own in enumerate(fullest) for _ in own]
    return LabelledImages([sample for own in fullest for sample in own], labels)
