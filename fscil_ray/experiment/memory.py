"""How much memory a job's training needs, found on tensors that have a shape but no content."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fscil_ray.cache.keys import key_of
from fscil_ray.experiment.job import Job
from fscil_ray.training.objective import Batch, Stage, Task


@dataclass(frozen=True)
class Footprint:
    """In bytes, and in float32."""

    weights: int = 0
    per_image: int = 0  # what the forward pass keeps for the backward pass: most of a large step


_known: dict[str, Footprint] = {}


def shapes_key(job: Job) -> str:
    """Equal for jobs whose steps pass tensors of the same shapes."""
    # Numbers that are not whole, such as a loss's weight, change no shape unless they are zero.
    settings = job.method.model_settings
    shaping = {k: bool(v) if isinstance(v, float) else v for k, v in settings.items()}
    batches = [stage.recipe.batch_size for stage in job.stages]
    return key_of(job.method.name, shaping, job.backbone.name, job.pack.size, batches)


def footprint(job: Job) -> Footprint:
    """Of the largest stage, for each image of the first stage's batch."""
    if job.recipe is None:
        return Footprint()
    if (key := shapes_key(job)) not in _known:
        with torch.random.fork_rng(devices=[]):
            weights, kept = zip(*(_probe(job, stage) for stage in job.stages), strict=True)
        _known[key] = Footprint(max(weights), max(kept) // job.recipe.batch_size)
    return _known[key]


def _probe(job: Job, stage: Stage) -> tuple[int, int]:
    classes, recipe = job.split.protocol.base_classes, stage.recipe
    backbone = job.backbone.build(None, torch.device("cpu"))
    job.method.equip(backbone, classes)
    task = Task(classes, recipe.batch_size, recipe, lambda: torch.ones(classes, job.backbone.width))
    objective = stage.objective(backbone, task).to("meta")
    weights = {parameter.shape for parameter in objective.parameters()}
    kept = {}  # by storage, so that a tensor saved twice counts once

    def keep(tensor: Tensor) -> Tensor:
        if tensor.shape not in weights and tensor.shape[::-1] not in weights:
            kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor.detach()

    def batch(size: int, companion: Batch | None = None) -> Batch:
        images = torch.zeros(size, 3, job.pack.size, job.pack.size, device="meta")
        labels = torch.arange(size, device="meta")
        return Batch(images, labels, slice(None), size, torch.Generator(), companion)

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        companion = batch(recipe.companion.size) if recipe.companion else None
        objective(batch(recipe.batch_size, companion))
    return (
        sum(parameter.nbytes for parameter in objective.parameters()),
        sum(storage.nbytes() for storage in kept.values()),
    )
