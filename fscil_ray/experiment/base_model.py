"""A job's base model: trained once, then read from the cache."""

import json
from contextlib import nullcontext

import torch
from safetensors import safe_open

from fscil_ray.backbones.backbone import Backbone, save_weights
from fscil_ray.experiment.job import Job
from fscil_ray.files import atomic
from fscil_ray.progress import SILENT, ProgressBoard
from fscil_ray.training.checkpoints import Checkpoint, History
from fscil_ray.training.loop import TrainingSet, train
from fscil_ray.training.objective import Task
from fscil_ray.training.worker import Worker, derive_seed


def train_base_model(job: Job, worker: Worker, board: ProgressBoard = SILENT) -> None:
    """Called by every worker of a group. Does nothing if the model is in the cache."""
    with job.cache.lock(job.model_key) if worker.leads else nullcontext():
        if not worker.follow_leader(job.needs_training) or job.recipe is None:
            return
        torch.backends.cudnn.benchmark = True
        recipe, base = job.recipe, job.base_images
        images = TrainingSet(
            torch.from_numpy(job.pack.read(base.digests)).to(worker.device),
            torch.tensor(base.labels, device=worker.device),
        )
        steps = recipe.epochs * recipe.steps_per_epoch(len(base.labels))
        task = Task(job.split.protocol.base_classes, len(base.labels), recipe.batch_size, steps)
        backbone = _initial_backbone(job, worker.device)
        objective = job.method.objective(backbone, task).to(worker.device)
        checkpoint = Checkpoint(job.cache.folder("checkpoints") / f"{job.model_key}.pt")

        label = f"Training {job.label}"
        history = train(objective, images, recipe, job.seed, worker, checkpoint, board, label)
        if worker.leads:
            with atomic(job.model_path) as draft:
                save_weights(backbone.network, draft, history=json.dumps(history))
            checkpoint.path.unlink(missing_ok=True)


def load_base_model(job: Job, device: torch.device) -> Backbone:
    if job.recipe is None:
        return _initial_backbone(job, device).eval()
    return job.backbone.build(device, job.precision, trained=job.model_path).eval()


def training_history(job: Job) -> History:
    if job.recipe is None:
        return []
    with safe_open(job.model_path, "pt") as model:
        return json.loads(model.metadata()["history"])


def _initial_backbone(job: Job, device: torch.device) -> Backbone:
    """Also seeds the layers that the objective adds next."""
    torch.manual_seed(derive_seed("initialisation", job.seed))
    return job.backbone.build(device, job.precision)
