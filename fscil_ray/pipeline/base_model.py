"""A job's base model: trained once, then read from the cache."""

import json
from collections.abc import Callable
from functools import partial

import torch
from safetensors.torch import load_file
from torch import Tensor

from fscil_ray.common.progress import HELD_OUT, SILENT, ProgressBoard
from fscil_ray.config.sources import as_flags
from fscil_ray.errors import Diverged, is_out_of_memory
from fscil_ray.methods.first_session import equip
from fscil_ray.methods.heads.prototypes import class_means
from fscil_ray.methods.registry import BUILT_IN
from fscil_ray.pipeline.acceleration import accelerated, graphs_pay
from fscil_ray.pipeline.held_out import held_out_accuracy
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.training_images import training_images
from fscil_ray.training.backbones.backbone import EXTRA, Backbone, to_unit_range
from fscil_ray.training.checkpoints import Checkpoint, History
from fscil_ray.training.compiling import not_compiling
from fscil_ray.training.hardware import CPU
from fscil_ray.training.loop import train
from fscil_ray.training.objective import Task
from fscil_ray.training.tensors import tensor_bytes, under
from fscil_ray.training.training_set import TrainingSet
from fscil_ray.training.worker import Worker, derive_seed

PROTOTYPE_PIXELS = 32 * 224**2  # in one pass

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
    if not worker.follow_leader(job.needs_training):
        return
    labels = torch.tensor(job.base_images.labels, device=worker.device)
    images = training_images(job, job.base_images.digests, labels)
    backbone, history = initial_backbone(job, worker.device), History()
    over_images = partial(_over_images, backbone, images)
    prototypes, pixels = partial(_prototypes, backbone, images), partial(_pixels, images)
    stages = job.stages
    checkpoints = [
        Checkpoint(job.cache, f"checkpoints/{job.model_key}-{n}.pt", at_end=n + 1 < len(stages))
        for n in range(len(stages))
    ]
    posted = 0

    def after_epoch(of_stage: History) -> None:
        nonlocal posted
        if job.validates_epochs:
            of_stage[-1][HELD_OUT] = held_out_accuracy(job, backbone)
        board.record(posted, (so_far := history + of_stage)[posted:])
        posted = len(so_far)

    with accelerated(job, worker, board, models):
        for number, (stage, checkpoint) in enumerate(zip(stages, checkpoints, strict=True)):
            if not number and (inherited := _inherit_first_stage(job, backbone, worker, board)):
                history += inherited
                continue
            torch.manual_seed(seed := derive_seed("stage", job.seed, number))
            if number:
                worker.adopt_leaders(backbone.buffers())
            classes = job.split.protocol.base_classes
            task = Task(classes, len(labels), stage.recipe, prototypes, over_images, pixels)
            of_stage = f", stage {number + 1}" if len(stages) > 1 else ""
            try:
                history += train(
                    stage.objective(backbone, task).to(worker.device),
                    images,
                    stage.recipe,
                    seed,
                    worker,
                    checkpoint,
                    board,
                    label=f"Training {job.label}{of_stage}",
                    review=partial(review, job, backbone) if review and not number else None,
                    graphed=graphs_pay(job, stage.recipe, len(labels), worker),
                    after_epoch=after_epoch,
                )
            except Diverged as error:
                lower = min(stages[0].recipe.lr / 10, 0.01)
                advice = f"of the base session; try --set train.lr={lower:g}"
                raise Diverged(f"{error} {advice}") from error
            except RuntimeError as error:
                if is_out_of_memory(error):
                    error.add_note(f"try {as_flags(job.method.shrunk(stage.recipe, 0.5))}")
                raise
    if worker.leads:
        weights = tensor_bytes(backbone.weights(), history=json.dumps(history))
        job.cache.write(job.model_name, weights)
        for checkpoint in checkpoints:
            job.cache.remove(checkpoint.name)


def _inherit_first_stage(
    job: Job, backbone: Backbone, worker: Worker, board: ProgressBoard
) -> History:
    """Loads the first stage's result if another method has left it in the cache."""
    other = job.first_stage
    if other is None or worker.follow_leader(other.needs_training):
        return []
    board.say(f"{job.label} starts from the base model of {other.method.name} in the cache.")
    backbone.network.load_state_dict(load_file(job.cache.fetch(other.model_name)))
    return training_history(other)


def load_base_model(job: Job, device: torch.device) -> Backbone:
    """Builds a job's backbone with its trained weights, ready to embed."""
    backbone = initial_backbone(job, device)
    if job.recipe:
        backbone.load_weights(load_file(job.cache.fetch(job.model_name)))
    return backbone.eval()


def base_weights(job: Job) -> dict[str, Tensor]:
    """The weights of a job's base model. Where a file has them all, no network is built."""
    if job.recipe:
        return load_file(job.cache.fetch(job.model_name))
    may_add_layers = job.backbone.second or job.method.name not in BUILT_IN
    if job.backbone.weights and not may_add_layers:
        return load_file(job.cache.fetch(job.backbone.weights))
    with torch.random.fork_rng(devices=[]):
        return load_base_model(job, CPU).weights()


def trained_extra(job: Job) -> dict[str, Tensor]:
    """What a head may inherit, without building the network."""
    if not (job.recipe and job.method.make_head({}).inherits):
        return {}
    return under(EXTRA, load_file(job.cache.fetch(job.model_name)))


def training_history(job: Job) -> History:
    """Returns the terms of each epoch of a job's base training, from the cache."""
    return [] if job.recipe is None else json.loads(job.cache.facts(job.model_name)["history"])


def initial_backbone(job: Job, device: torch.device) -> Backbone:
    """Builds a job's backbone as it is before training, with the method's own layers."""
    weights = job.cache.fetch(job.backbone.weights) if job.backbone.weights else None
    torch.manual_seed(derive_seed("initialisation", job.seed))
    backbone = job.backbone.build(weights, device, job.number_format)
    if (second := job.backbone.second) and second.weights:
        backbone.extra.second.network.load_state_dict(load_file(job.cache.fetch(second.weights)))
    equip(job.method, backbone, job.split.protocol.base_classes)
    return backbone.to(device)


@torch.no_grad()
@not_compiling()
def _over_images(
    backbone: Backbone, images: TrainingSet, compute: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    count = len(images.labels)
    batch = min(count, max(1, PROTOTYPE_PIXELS // backbone.spec.image_size**2))
    padded = torch.arange(count + -count % batch, device=images.labels.device) % count
    with backbone.evaluating():
        batches = images.pixels(padded.view(-1, batch))
        results = torch.cat([compute(to_unit_range(pixels)) for pixels in batches])
    return results[:count], images.labels


def _prototypes(backbone: Backbone, images: TrainingSet) -> Tensor:
    return class_means(*_over_images(backbone, images, backbone))


def _pixels(images: TrainingSet, indices: Tensor) -> Tensor:
    [pixels] = images.pixels(indices[None])
    return to_unit_range(pixels)
