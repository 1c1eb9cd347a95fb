"""Whether compiling and CUDA graphs would pay for a training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fscil_ray.common.progress import ProgressBoard
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.memory import shapes_key, stage_needs
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.training.compiling import compiling, missing_compiler
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.worker import Worker

# Compiling fuses the passes over a step's activations, so it saves in proportion to their size:
# on an H100, 0.2 ms for the 71 MB of an image in SAVC's step.
GPU_SECONDS_SAVED_PER_BYTE = 0.2e-3 / 71e6
COLD_SECONDS = 80
FROM_DISK_SECONDS = 20  # an estimate: tracing is repeated, but no code is generated
LEAST_GRAPH_STEPS = 100  # a recording costs about ten plain steps

COMPILED_KEY = key_of("compiled", torch.__version__)

_in_this_process: set[str] = set()


@contextmanager
def accelerated(job: Job, worker: Worker, board: ProgressBoard, models: int) -> Iterator[None]:
    """Compiles where that pays. `models` is how many like this one the worker can expect."""
    folder = job.cache.root / (name := f"compiled/{COMPILED_KEY}")
    shapes = key_of(shapes_key(job), worker.device.type)
    marker = folder / f"{shapes}.done"
    cost = (
        0 if shapes in _in_this_process else FROM_DISK_SECONDS if marker.exists() else COLD_SECONDS
    )
    # All must wait for one that compiles, so they may as well all gain.
    wanted = worker.follow_leader(compiling_pays(job, worker.device, models, cost))
    if wanted and (missing := missing_compiler(worker.device)):
        board.say(f"{missing} is not installed, so training runs without compiling.")
        wanted = False
    if not wanted:
        yield
        return
    if cost and worker.leads:
        board.say(f"Compiling {job.label}: the first step takes a minute or more.")
    job.cache.receipt(name).folder.mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()  # its last use, for eviction
    with compiling(folder, board.say):
        yield
    _in_this_process.add(shapes)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def compiling_pays(job: Job, device: torch.device, models: int, cost_seconds: float) -> bool:
    """Says whether compiling would save more time than it costs.

    Never by itself on a CPU, where a run must repeat exactly whatever the cache holds.
    """
    if job.cautious or job.compile is not None or device.type != "cuda":
        return bool(job.compile) and not job.cautious
    activations = job.steps * stage_needs(job)[0].activations
    return models * activations * GPU_SECONDS_SAVED_PER_BYTE > cost_seconds


def graphs_pay(job: Job, recipe: Recipe, images: int, worker: Worker) -> bool:
    """DDP's hooks do host work in each step, which a graph cannot hold."""
    alone = worker.device.type == "cuda" and worker.count == 1
    allowed = job.cuda_graphs is not False and not job.cautious
    return alone and allowed and recipe.epochs * recipe.steps_per_epoch(images) >= LEAST_GRAPH_STEPS
