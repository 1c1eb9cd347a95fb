"""A job's images as its trainings read them."""

from dataclasses import replace

import torch
from torch import Tensor

from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.memory import greatest_need
from fscil_ray.training.training_set import Resident, TrainingSet, Uncropped, training_set


def training_images(job: Job, digests: list[str], labels: Tensor) -> TrainingSet:
    """Puts images on the device of `labels` if they fit beside a step, or streams them."""
    taken = greatest_need(job).on_a_card if labels.is_cuda else 0
    squares = training_set(job.pack.open(job.cache), digests, labels, taken)
    if job.whole_pack is None:
        return squares
    taken += squares.images.nbytes if isinstance(squares, Resident) else 0
    whole = training_set(job.whole_pack.open(job.cache), digests, labels, taken)
    aspects = torch.tensor(job.whole_pack.aspects(job.cache, digests), device=labels.device)
    return replace(squares, uncropped=Uncropped(whole, aspects))
