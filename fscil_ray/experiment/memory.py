"""How much memory a job's training needs, found on tensors that have a shape but no content."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fscil_ray.cache.keys import key_of
from fscil_ray.experiment.job import Job
from fscil_ray.training.objective import Batch, Task

PROBE_IMAGES = 2


@dataclass(frozen=True)
class Footprint:
    """In bytes, and in float32."""

    weights: int = 0
    per_image: int = 0  # what the forward pass keeps for the backward pass: most of a large step


_known: dict[str, Footprint] = {}


def shapes_key(job: Job) -> str:
    """Equal for jobs whose steps pass tensors of the same shapes, but for the batch's size."""
    # Numbers that are not whole, such as a loss's weight, change no shape unless they are zero.
    settings = job.method.model_dump(exclude=job.method.head_settings)
    shaping = {k: bool(v) if isinstance(v, float) else v for k, v in settings.items()}
    return key_of(job.method.name, shaping, job.backbone.name, job.pack.size)


def footprint(job: Job) -> Footprint:
    if job.recipe is None:
        return Footprint()
    if (key := shapes_key(job)) not in _known:
        _known[key] = _probe(job)
    return _known[key]


def _probe(job: Job) -> Footprint:
    with torch.random.fork_rng(devices=[]):
        backbone = job.backbone.build(None, torch.device("cpu"))
        task = Task(2, PROBE_IMAGES, PROBE_IMAGES, 1)
        objective = job.method.objective(backbone, task).to("meta")
    weights = {parameter.shape for parameter in objective.parameters()}
    kept = {}  # by storage, so that a tensor saved twice counts once

    def keep(tensor: Tensor) -> Tensor:
        if tensor.shape not in weights and tensor.shape[::-1] not in weights:
            kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor.detach()

    images = torch.zeros(PROBE_IMAGES, 3, job.pack.size, job.pack.size, device="meta")
    labels = torch.arange(PROBE_IMAGES, device="meta")
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        objective(Batch(images, labels, slice(None), PROBE_IMAGES, torch.Generator()))
    return Footprint(
        sum(parameter.nbytes for parameter in objective.parameters()),
        sum(storage.nbytes() for storage in kept.values()) // PROBE_IMAGES,
    )
