"""Looks inside a run's models, which come from the cache. Nothing is trained here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import isqrt

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import interpolate, normalize, relu

from fscil_ray.common.progress import ProgressBoard
from fscil_ray.errors import UserError
from fscil_ray.methods.heads.prototypes import class_means
from fscil_ray.pipeline.base_model import load_base_model, trained_extra, training_history
from fscil_ray.pipeline.embeddings import compute_embeddings, embed, load_embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.learning import recall, unlearned_draws
from fscil_ray.reporting.comparison import Entry
from fscil_ray.reporting.replanning import Replanner
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.attribution import contributions
from fscil_ray.training.backbones.backbone import Backbone, to_unit_range
from fscil_ray.training.hardware import CPU, find_cards, open_card
from fscil_ray.training.tensors import tensor_bytes

VERSION = 1  # part of the cache keys
PROTOTYPE_IMAGES, BATCH = 5, 8
PCA_WIDTH, PERPLEXITY = 50, 30


@dataclass(frozen=True)
class Probe:
    """Seed 0 and draw 0 of an entry, after the last session."""

    job: Job
    board: ProgressBoard
    reusing: bool  # an earlier report's maps and plots

    @property
    def device(self) -> torch.device:
        return open_card(number=find_cards().first) if self.job.on_gpu else CPU

    def activation_maps(self, paths: Sequence[str], size: int) -> np.ndarray:
        """Returns (images, size, size) from 0 to 1, each map for the test image's true class."""
        maps = self._cached(self._activation_maps, paths)
        enlarged = interpolate(maps[:, None], size, mode="bilinear")[:, 0]
        return (enlarged / enlarged.amax((1, 2), keepdim=True).clamp(min=1e-12)).numpy()

    def embedding_plot(self, paths: Sequence[str]) -> np.ndarray:
        """Returns (images, 2): t-SNE of test images, in the space where the head compares them."""
        return self._cached(self._embedding_plot, paths).numpy()

    def _cached(
        self, compute: Callable[[list[str], list[int]], Tensor], paths: Sequence[str]
    ) -> Tensor:
        job, tests = self.job, self.job.split.queries("test")
        place = {sample.path: n for n, sample in enumerate(tests.samples)}
        digests = [tests.samples[place[path]].digest for path in paths]
        labels = [tests.labels[place[path]] for path in paths]
        taught = [(images.digests, images.labels) for images in job.supports(0)]
        inputs = VERSION, compute.__name__, job.method.model_dump(), taught, digests, labels
        name = f"probes/{job.model_key}-{key_of(inputs, training_history(job))}.safetensors"
        if self.reusing and job.cache.has(name):
            self.board.say("Reusing maps and embedding plots from the cache.")
        else:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                job.cache.write(name, tensor_bytes({"values": compute(digests, labels)}))
        return load_file(job.cache.fetch(name))["values"]

    def _backbone(self) -> Backbone:
        backbone = load_base_model(self.job, self.device)
        if self.job.method.learns_in_sessions:
            backbone.load_weights(recall(self.job, "test", 0)[1])
        return backbone

    def _activation_maps(self, digests: list[str], labels: list[int]) -> Tensor:
        backbone, read = self._backbone(), self.job.pack.open(self.job.cache)

        def batches(wanted: list[str]) -> tuple[Tensor, ...]:
            return to_unit_range(torch.from_numpy(read(wanted)).to(self.device)).split(BATCH)

        classes, shots = sorted(set(labels)), list[tuple[str, int]]()
        for images in self.job.supports(0):
            for row, label in enumerate(classes):
                own = [d for d, n in zip(images.digests, images.labels, strict=True) if n == label]
                shots += [(digest, row) for digest in own[:PROTOTYPE_IMAGES]]
        pooled = torch.cat([backbone(batch) for batch in batches([digest for digest, _ in shots])])
        rows = torch.tensor([row for _, row in shots], device=self.device)
        prototypes = normalize(class_means(pooled, rows))
        # What all classes share, such as the background, is no evidence for any one of them.
        weights = (prototypes - prototypes.mean(0))[[classes.index(label) for label in labels]]
        pairs = zip(batches(digests), weights.split(BATCH), strict=True)
        maps = relu(torch.cat([contributions(backbone, *pair) for pair in pairs]))
        if (side := isqrt(maps.shape[1])) ** 2 != maps.shape[1] or side < 2:
            raise UserError(f"The last map of {self.job.backbone.name} is not a grid at this size.")
        return maps.unflatten(1, (side, side))

    def _embedding_plot(self, digests: list[str], labels: list[int]) -> Tensor:
        from sklearn.decomposition import PCA
        from sklearn.manifold import TSNE

        job, base = self.job, self.job.base_images
        if job.method.learns_in_sessions:
            head = replace(job.method.make_head({}), state=recall(job, "test", 0)[0].head)
            embeddings = compute_embeddings(job, self._backbone(), digests)
        else:
            embed(job, needed := sorted({*digests, *base.digests}), self.device, self.board)
            head, embeddings = (
                job.method.make_head(trained_extra(job)),
                load_embeddings(job, needed),
            )
            head.add_classes(embeddings.of(base.digests), torch.tensor(base.labels))
        vectors = normalize(head.project(embeddings.of(digests)), dim=-1).flatten(1).numpy()
        narrow = PCA(min(PCA_WIDTH, *vectors.shape), random_state=0).fit_transform(vectors)
        perplexity = min(PERPLEXITY, (len(narrow) - 1) / 3)
        return torch.tensor(TSNE(perplexity=perplexity, random_state=0).fit_transform(narrow))


@contextmanager
def probing(
    images: RunImages, board: ProgressBoard, reusing: bool
) -> Iterator[Callable[[Entry], Probe]]:
    """Yields a function that finds an entry's model in the cache, or raises UserError."""
    with Cache.open().tenancy() as cache:
        replanner = Replanner(images, cache, board)

        def probe(entry: Entry) -> Probe:
            job = replace(replanner.job(entry.run, entry.method, seed=0), draws=1)
            learns = job.method.learns_in_sessions
            if job.needs_training or (learns and unlearned_draws(job, "test")):
                raise UserError(
                    "Its trained model is not in this cache. Repeat its run into another --out "
                    "to train it."
                )
            return Probe(job, board, reusing)

        yield probe
