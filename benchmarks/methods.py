"""Every method's training step, against the backbone passes that it makes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baseline import plan
from benchmarks.measure import DEVICE, FULL_SIZE, hardware, scratch
from benchmarks.photos import photos
from fscil_ray.methods.continual import Continual
from fscil_ray.methods.registry import METHODS
from fscil_ray.pipeline.base_model import initial_backbone
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.learning import open_session
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.training.loop import batches, in_training
from fscil_ray.training.objective import Objective, Task
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.step import Step
from fscil_ray.training.training_set import Resident
from fscil_ray.training.worker import Worker

STEPS = 10 if FULL_SIZE else 2
SETTINGS = {
    "backbone": "resnet18",
    "pretrained": False,
    "image_size": 224 if FULL_SIZE else 64,
    "train": {"batch_size": 32, "lr": 1e-4},
    "protocol": {"base_classes": 12, "base_samples": 6, "ways": 3, "shots": 3},
    "method.exemplars": 2,
}

Training = tuple[str, Objective, Tensor, Recipe]  # with the indices of its images


def steps(method: list[str] | None = None) -> None:
    """Each stage's step, with its convolutions' arithmetic counted in plain training passes."""
    rows, pace = [], None
    with scratch() as folder:
        names = ["cosine", *(method or (name for name, m in METHODS.items() if not m.needs_vit))]
        for job in plan(photos(folder, 15, 12, (64, 64)), SETTINGS | {"method.name": names}):
            for stage, objective, indices, recipe in _trainings(job):
                seconds, flops = _timed(job, objective, indices, recipe)
                pace = pace or (seconds / recipe.batch_size, flops / recipe.batch_size)
                passes = flops / pace[1]
                ratio = seconds / (passes * pace[0])
                rows.append(
                    [job.method.name, stage, f"{passes:.0f}", f"{seconds:.2f}", f"{ratio:.2f}"]
                )
    headers = ["method", "stage", "passes", "seconds", "time a pass, against cosine"]
    show(
        [
            table(
                f"A step of ResNet-18 at {SETTINGS['image_size']} pixels: {hardware()}",
                headers,
                rows,
            )
        ]
    )


def _trainings(job: Job) -> Iterator[Training]:
    backbone, count = initial_backbone(job, DEVICE), len(job.base_images.labels)
    classes, method = job.split.protocol.base_classes, job.method
    head = method.make_head(backbone.extra.state_dict())
    for number, stage in enumerate(job.stages, 1):
        prototypes = partial(torch.rand, classes, job.backbone.width)
        objective = stage.objective(backbone, Task(classes, count, stage.recipe, prototypes))
        yield f"base {number}", objective, torch.arange(count), stage.recipe
    if isinstance(method, Continual):
        handed: list = []
        method.begin(open_session(job, 0, 0, backbone, head))
        session = open_session(job, 0, 1, backbone, head)
        method.learn(replace(session, train=lambda *arguments: handed.append(arguments)))
        objective, indices, recipe = handed[0]
        yield (
            "session",
            objective,
            indices,
            replace(recipe, batch_size=min(recipe.batch_size, len(indices))),
        )


def _timed(job: Job, objective: Objective, indices: Tensor, recipe: Recipe) -> tuple[float, int]:
    supports, worker = job.supports(0), Worker(DEVICE)
    pixels = torch.from_numpy(job.pack.open(job.cache)([d for s in supports for d in s.digests]))
    labels = torch.tensor([label for support in supports for label in support.labels])
    images = Resident(pixels[indices].to(DEVICE), labels[indices].to(DEVICE))
    batch = next(batches(images, recipe, torch.Generator(DEVICE), worker))
    optimiser = recipe.build_optimiser(groups := objective.to(DEVICE).groups())
    step = Step(objective, optimiser, worker, scaled=job.number_format == "fp16")
    with in_training(objective, groups, recipe, worker):
        with FlopCounterMode(display=False) as counter:
            step(batch)
        seconds = []
        for _ in range(STEPS):
            started = time.perf_counter()
            step(batch)["loss"].item()
            seconds.append(time.perf_counter() - started)
    counts = counter.get_flop_counts()["Global"]
    return min(seconds), sum(n for operation, n in counts.items() if "conv" in str(operation))
