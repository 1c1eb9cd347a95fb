"""Whether compiling and CUDA graphs would pay for a training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fscil_ray.cache.keys import key_of
from fscil_ray.compiling import compiling, missing_compiler
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.memory import footprint, shapes_key
from fscil_ray.progress import ProgressBoard
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.worker import Worker

# Compiling fuses the passes over a step's activations, so it saves in proportion to their size.
# A prototype of SAVC's step on an H100 saved 0.2 ms for each image's 121 MB, and compiled in 80 s.
GPU_SECONDS_SAVED_PER_BYTE = 0.2e-3 / 121e6
COLD_SECONDS = 80
FROM_DISK_SECONDS = 20  # an estimate: tracing is repeated, but no code is generated
LEAST_GRAPH_STEPS = 100  # each learning rate's recording costs about three steps

COMPILED_KEY = key_of("compiled", torch.__version__)

_in_this_process: set[str] = set()


@contextmanager
def accelerated(job: Job, worker: Worker, board: ProgressBoard, models: int) -> Iterator[None]:
    """`models` is how many like this one the worker can expect to train."""
    folder = job.cache.root / "compiled" / COMPILED_KEY
    shapes = key_of(shapes_key(job), _batch_size(job), job.precision, worker.device.type)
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
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()  # its last use, for eviction
    with compiling(folder, board.say):
        yield
    _in_this_process.add(shapes)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def compiling_pays(job: Job, device: torch.device, models: int, cost_seconds: float) -> bool:
    """Never by itself on a CPU, where a run must repeat exactly whatever the cache holds."""
    if job.compile is not None or device.type != "cuda":
        return bool(job.compile)
    activations = job.steps * _batch_size(job) * footprint(job).per_image
    return models * activations * GPU_SECONDS_SAVED_PER_BYTE > cost_seconds


def graphs_pay(job: Job, recipe: Recipe, worker: Worker) -> bool:
    """DDP's hooks and AdamW do host work in each step, which a graph cannot hold."""
    alone = worker.device.type == "cuda" and worker.count == 1
    plain = recipe.optimiser == "sgd" and recipe.warm_up is None and recipe.companion is None
    steps = recipe.epochs * recipe.steps_per_epoch(len(job.base_images.labels))
    return alone and plain and job.cuda_graphs is not False and steps >= LEAST_GRAPH_STEPS


def _batch_size(job: Job) -> int:
    assert job.recipe is not None
    return job.recipe.batch_size // job.workers
