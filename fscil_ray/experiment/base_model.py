"""A job's base model: trained once, then read from the cache."""

import json
from collections.abc import Callable
from functools import partial

import torch

from fscil_ray.backbones.backbone import Backbone, weights_as_bytes
from fscil_ray.experiment.acceleration import accelerated, graphs_pay
from fscil_ray.experiment.job import Job
from fscil_ray.progress import SILENT, ProgressBoard
from fscil_ray.training.checkpoints import Checkpoint, History
from fscil_ray.training.images import training_set
from fscil_ray.training.loop import train
from fscil_ray.training.objective import Task
from fscil_ray.training.worker import Worker, derive_seed

Review = Callable[[Job, Backbone, History], None]  # between epochs; raises Pruned to stop


def train_base_model(
    job: Job,
    worker: Worker,
    board: ProgressBoard = SILENT,
    review: Review | None = None,
    models: int = 1,
) -> None:
    """Called by every worker of a group. Does nothing if the model is in the cache.

    `models` is how many like it the group can expect to train.
    """
    if not worker.follow_leader(job.needs_training) or job.recipe is None:
        return
    torch.backends.cudnn.benchmark = True
    recipe, base = job.recipe, job.base_images
    labels = torch.tensor(base.labels, device=worker.device)
    images = training_set(job.pack.open(job.cache), base.digests, labels)
    task = Task(job.split.protocol.base_classes, len(labels), recipe.batch_size, job.steps)
    backbone = _initial_backbone(job, worker.device)
    objective = job.method.objective(backbone, task).to(worker.device)
    checkpoint = Checkpoint(job.cache, f"checkpoints/{job.model_key}.pt")

    with accelerated(job, worker, board, models):
        history = train(
            objective,
            images,
            recipe,
            job.seed,
            worker,
            checkpoint,
            board,
            label=f"Training {job.label}",
            review=review and partial(review, job, backbone),
            graphed=graphs_pay(job, worker),
        )
    if worker.leads:
        weights = weights_as_bytes(backbone.network, history=json.dumps(history))
        job.cache.write(job.model_name, weights)
        job.cache.remove(checkpoint.name)


def load_base_model(job: Job, device: torch.device) -> Backbone:
    if job.recipe is None:
        return _initial_backbone(job, device).eval()
    return job.backbone.build(job.cache.fetch(job.model_name), device, job.precision).eval()


def training_history(job: Job) -> History:
    return [] if job.recipe is None else json.loads(job.cache.facts(job.model_name)["history"])


def _initial_backbone(job: Job, device: torch.device) -> Backbone:
    """Also seeds the layers that the objective adds next."""
    weights = job.cache.fetch(job.backbone.weights) if job.backbone.weights else None
    torch.manual_seed(derive_seed("initialisation", job.seed))
    return job.backbone.build(weights, device, job.precision)
