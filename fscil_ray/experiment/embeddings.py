"""A base model's embeddings, cached image by image in shards."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from fscil_ray.backbones.backbone import to_unit_range
from fscil_ray.cache import key_of
from fscil_ray.data.split import Role
from fscil_ray.errors import JobError
from fscil_ray.experiment.base_model import load_base_model, training_history
from fscil_ray.experiment.job import Job
from fscil_ray.files import atomic
from fscil_ray.progress import SILENT, ProgressBoard

SHARD_IMAGES = 4096
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass(frozen=True)
class Embeddings:
    values: Tensor  # (images, transforms, width)
    rows: dict[str, int]
    seconds: float  # what these images took to embed, whenever that was

    def of(self, digests: list[str]) -> Tensor:
        return self.values[[self.rows[digest] for digest in digests]]


def unembedded(job: Job, role: Role) -> list[str]:
    known = {digest for _, digests, _ in _shards(job) for digest in digests}
    return [digest for digest in job.digests(role) if digest not in known]


@torch.no_grad()
def embed(job: Job, role: Role, device: torch.device, board: ProgressBoard = SILENT) -> None:
    """Embeds the images that the job needs and the cache lacks."""
    with job.cache.lock(f"embeddings-{job.model_key}"):
        if not (missing := unembedded(job, role)):
            return
        backbone = load_base_model(job, device)
        batch_size = max(4, BATCH_PIXELS[device.type] // job.pack.size**2)
        with board.task(f"Embedding for {job.label}", len(missing)) as advance:
            for digests in _chunks(missing, SHARD_IMAGES):
                started, batches = time.perf_counter(), []
                for batch in _chunks(digests, batch_size):
                    pixels = torch.from_numpy(job.pack.read(batch)).to(device)
                    batches.append(job.method.embed(backbone, to_unit_range(pixels)))
                    advance(len(batch))
                values = torch.cat(batches).cpu()
                if not values.norm(dim=-1).isfinite().all():
                    raise JobError("the model's features are not finite; try a lower train.lr")
                facts = {
                    "digests": " ".join(digests),
                    "seconds": f"{time.perf_counter() - started}",
                }
                with atomic(_folder(job) / f"{key_of(digests)}.safetensors") as draft:
                    save_file({"embeddings": values}, draft, facts)


def load_embeddings(job: Job, role: Role) -> Embeddings:
    needed = set(job.digests(role))
    parts, found, seconds = [], [], 0.0
    for path, digests, shard_seconds in _shards(job):
        if rows := [row for row, digest in enumerate(digests) if digest in needed]:
            parts.append(load_file(path)["embeddings"][rows])
            found += [digests[row] for row in rows]
            seconds += shard_seconds * len(rows) / len(digests)
    return Embeddings(torch.cat(parts), {digest: row for row, digest in enumerate(found)}, seconds)


def _folder(job: Job) -> Path:
    # The weights' own identity: a model that was deleted and trained again may differ slightly.
    return job.cache.root / "embeddings" / key_of(job.model_key, training_history(job))


def _shards(job: Job) -> Iterator[tuple[Path, list[str], float]]:
    for path in sorted(_folder(job).glob("*.safetensors")):
        with safe_open(path, "pt") as shard:
            facts = shard.metadata()
        yield path, facts["digests"].split(), float(facts["seconds"])


def _chunks(digests: list[str], size: int) -> Iterator[list[str]]:
    return (digests[start : start + size] for start in range(0, len(digests), size))
