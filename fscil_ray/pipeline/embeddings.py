"""A base model's embeddings, cached image by image in shards."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from fscil_ray.common.progress import SILENT, Advance, ProgressBoard
from fscil_ray.errors import Diverged
from fscil_ray.pipeline.base_model import load_base_model, training_history
from fscil_ray.pipeline.batching import Network, batch_size, embed_pictures
from fscil_ray.pipeline.job import Job
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.backbones.int8 import Int8Graph, int8_graph
from fscil_ray.training.hardware import CPU
from fscil_ray.training.views.symmetries import ALL_VIEWS, halves

SHARD_IMAGES, SHARD_BATCHES = 4096, 256  # what a crash can cost
TIMED_IMAGES = 8


@dataclass(frozen=True)
class Embeddings:
    values: Tensor  # (images, transforms, width)
    rows: dict[str, int]
    seconds: float  # what these images took to embed, whenever that was, without warm-up

    def of(self, digests: list[str]) -> Tensor:
        return self.values[[self.rows[digest] for digest in digests]]


def unembedded(job: Job, digests: list[str]) -> list[str]:
    """Returns those of the images whose embeddings the cache lacks."""
    known = {digest for _, embedded, _ in _shards(job) for digest in embedded}
    return [digest for digest in digests if digest not in known]


def embed(
    job: Job, digests: list[str], device: torch.device, board: ProgressBoard = SILENT
) -> None:
    """Embeds those of the images that the cache lacks."""
    if not (missing := unembedded(job, digests)):
        return
    network, folder = _network(job, device), _folder(job)
    with board.task(f"Embedding for {job.label}", len(missing)) as advance:
        for chunk in _chunks(
            missing, min(SHARD_IMAGES, SHARD_BATCHES * batch_size(job.method, network))
        ):
            shard = compute_embeddings(job, network, chunk, advance)
            facts = {"digests": " ".join(chunk), "seconds": str(shard.seconds)}
            content = save({"embeddings": shard.values}, facts)
            job.cache.write(f"{folder}/{key_of(chunk)}.safetensors", content)


def seconds_to_embed(job: Job, digests: list[str]) -> float:
    """An estimate for an untrained model on this process's CPU threads, from a few images."""
    with torch.random.fork_rng(devices=[]):
        network = _network(job, CPU)
    sample = digests[: min(2 * batch_size(job.method, network), TIMED_IMAGES)]
    return compute_embeddings(job, network, sample).seconds / len(sample) * len(digests)


def graph_of(job: Job) -> bytes:
    """Returns the job's base model as an 8-bit graph, which is exported only once."""
    if not job.cache.has(name := f"graphs/{job.model_key}-{job.method.head}.onnx"):
        with torch.random.fork_rng(devices=[]):
            job.cache.write(name, int8_graph(load_base_model(job, CPU), job.method.of_view))
    return job.cache.fetch(name).read_bytes()


def _network(job: Job, device: torch.device) -> Network:
    return Int8Graph(graph_of(job)) if job.number_format == "int8" else load_base_model(job, device)


def compute_embeddings(
    job: Job, network: Network, digests: list[str], advance: Advance = lambda steps=1: None
) -> Embeddings:
    """Embeds the images with this network and times that, without using the cache."""
    read, size = job.pack.open(job.cache), batch_size(job.method, network)
    # A card's first pass in a new shape mostly loads kernels.
    if isinstance(network, Backbone) and network.mean.is_cuda:
        embed_pictures(job.method, network, read(digests[:size]))
    views = halves(job.method.view_set)[0] if job.halves_views else ALL_VIEWS
    batches, paces = [], list[float]()
    for batch in _chunks(digests, size):
        started = time.perf_counter()
        batches.append(embed_pictures(job.method, network, read(batch), views))
        if len(batch) == size or not paces:  # a short last batch has a shape and pace of its own
            paces.append((time.perf_counter() - started) / len(batch))
        advance(len(batch))
    values = torch.cat(batches)
    if not values.norm(dim=-1).isfinite().all():
        raise Diverged("the model's features are not finite; try a lower train.lr")
    rows = {digest: row for row, digest in enumerate(digests)}
    return Embeddings(values, rows, statistics.median_low(paces) * len(digests))


def load_embeddings(job: Job, wanted: list[str]) -> Embeddings:
    """Reads embeddings from the cache, each from the newest shard that has it."""
    needed = set(wanted)
    parts, found, seconds = [], [], 0.0
    for name, digests, shard_seconds in reversed(list(_shards(job))):
        if rows := [row for row, digest in enumerate(digests) if digest in needed]:
            parts.append(load_file(job.cache.fetch(name))["embeddings"][rows])
            found += [digests[row] for row in rows]
            needed.difference_update(digests)
            seconds += shard_seconds * len(rows) / len(digests)
    return Embeddings(torch.cat(parts), {digest: row for row, digest in enumerate(found)}, seconds)


def _folder(job: Job) -> str:
    # The weights' own identity: a model that was deleted and trained again may differ slightly.
    return f"embeddings/{job.model_key}-{key_of(job.embedding_key, training_history(job))[:12]}"


def _shards(job: Job) -> Iterator[tuple[str, list[str], float]]:
    for name in job.cache.names(_folder(job)):
        facts = job.cache.facts(name)
        yield name, facts["digests"].split(), float(facts["seconds"])


def _chunks(digests: list[str], size: int) -> Iterator[list[str]]:
    return (digests[start : start + size] for start in range(0, len(digests), size))
