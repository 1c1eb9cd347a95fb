"""How much memory a job's training step needs on a CPU, measured on a batch of two images."""

from dataclasses import replace

import torch
from torch import Tensor

from fscil_ray.experiment.job import Job
from fscil_ray.training.objective import Batch, Task

PROBE_IMAGES = 2


def step_bytes_per_image(job: Job) -> int:
    """What the forward pass keeps for the backward pass, which is most of a large step's memory."""
    with torch.random.fork_rng(devices=[]):
        backbone = replace(job.backbone, weights=None).build(torch.device("cpu"), job.precision)
        objective = job.method.objective(backbone, Task(2, PROBE_IMAGES, PROBE_IMAGES, 1))
        weights = {parameter.shape for parameter in objective.parameters()}
        kept = {}  # by address, so that a tensor saved twice counts once

        def keep(tensor: Tensor) -> Tensor:
            if tensor.shape not in weights and tensor.shape[::-1] not in weights:
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor.detach()

        images = torch.zeros(PROBE_IMAGES, 3, job.pack.size, job.pack.size)
        labels = torch.arange(PROBE_IMAGES)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            objective(Batch(images, labels, slice(None), PROBE_IMAGES, torch.Generator()))
    return sum(storage.nbytes() for storage in kept.values()) // PROBE_IMAGES
