"""Records the learning curve and the costs of every point of a grid, once."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from benchmarks.baseline import LOADER_WORKERS, PlainTraining
from benchmarks.measure import DEVICE, FULL_SIZE, HAS_GPU, hardware
from fscil_ray.data.catalog import read_catalog
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.pipeline.base_model import load_base_model, train_base_model
from fscil_ray.pipeline.embeddings import compute_embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.planner import Planner
from fscil_ray.pipeline.sessions import score
from fscil_ray.search.space import read_space
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.worker import Worker

METRIC = "class_mean_accuracy"
SHRUNK = {
    "config": {
        "method": {"name": "fgde", "transforms": "rotate2", "local_crops": 1, "least_area": 0.5},
        "backbone": "test_resnet",
        "pretrained": False,
        "image_size": 32,
        "draws": 3,
        "protocol": {"classes": 16, "base_classes": 10, "base_samples": 25, "ways": 3, "shots": 5},
        "protocol.validation_fraction": 0.15,
        "train": {"epochs": 16, "batch_size": 32},
    },
    "search": {
        "train.lr": [0.01, 0.05, 0.25],
        "method.tau": [0.125, 0.25, 0.5],
        "method.crop_size": [8, 16],
        "method.update_lr": [0.003, 0.01, 0.03],
    },
}
FOR_A_GPU = {
    "config": {
        "method": "fgde",
        "backbone": "resnet18",
        "image_size": 64,
        "draws": 3,
        "protocol": "emds7",
        "train": {"epochs": 16, "batch_size": 64},
    },
    "search": {
        "train.lr": [0.002, 0.01, 0.05],
        "method.tau": [0.125, 0.25, 0.5],
        "method.crop_size": [24, 40],
        "method.update_lr": [0.003, 0.01, 0.03],
    },
}
SPACE: dict[str, Any] = FOR_A_GPU if FULL_SIZE else SHRUNK

# On a CPU, all runs in one thread and its own seconds count, so other programs change little.
clock: Callable[[], float] = time.perf_counter if HAS_GPU else time.process_time
PLAIN_LOADER_WORKERS = LOADER_WORKERS if HAS_GPU else 0


class Costs(BaseModel):
    """Seconds for each part of a trial."""

    start: float  # to build the network and the loader
    epoch: float
    validation: float  # to embed the images and run the sessions
    sessions: float  # the latter alone


class Point(BaseModel):
    values: dict[str, Any]
    model: str  # equal for the points that share a base model
    curve: list[float]  # the validation score after each epoch
    ours: Costs
    plain: Costs


class Recording(BaseModel):
    space: dict[str, Any]
    hardware: str
    points: list[Point]

    @property
    def best(self) -> float:
        return max(point.curve[-1] for point in self.points)

    def point(self, values: dict[str, Any]) -> Point:
        return next(point for point in self.points if point.values == values)


def trial_planner(data: Path, space: dict[str, Any]) -> TrialPlanner:
    parsed, cores = read_space(space, {}), granted_cpus()
    catalog = read_catalog(data, cores, parsed.data)
    return TrialPlanner(parsed, Planner(catalog, Cache.open(), cores=cores))


def record(data: Path, space: dict[str, Any]) -> Recording:
    """Trains each base model of the grid, and scores all of its points after every epoch."""
    planner = trial_planner(data, space)
    by_model = defaultdict(list)
    for values in planner.space.dimensions.grid():
        [job] = planner.jobs(planner.space.dimensions.point(values))
        by_model[job.model_key].append((values, job))

    if not HAS_GPU:
        torch.set_num_threads(1)
    points = []
    for model, sharers in by_model.items():
        jobs = [job for _, job in sharers]
        curves, ours = _record_model(jobs)
        plain = _plain_costs(jobs[0], data)
        for (values, _), curve in zip(sharers, curves, strict=True):
            points.append(Point(values=values, model=model, curve=curve, ours=ours, plain=plain))
    return Recording(space=space, hardware=hardware(), points=points)


def _record_model(jobs: list[Job]) -> tuple[list[list[float]], Costs]:
    """The curves of jobs that share a base model, and what the product's steps cost."""
    curves: list[list[float]] = [[] for _ in jobs]
    embedding, sessions, epochs = [], [], []
    resumed = clock()

    def validate(job: Job, backbone: Backbone, history: object = None) -> None:
        nonlocal resumed
        paused = clock()
        epochs.append(paused - resumed)
        with backbone.evaluating():
            embeddings = compute_embeddings(job, backbone, job.digests("validation"))
        embedded = clock()
        for sharer, curve in zip(jobs, curves, strict=True):
            draws = score(sharer, "validation", embeddings, [], {}).metrics
            curve.append(sum(draw[-1][METRIC] or 0 for draw in draws) / len(draws))
        resumed = clock()
        embedding.append(embedded - paused)
        sessions.append((resumed - embedded) / len(jobs))

    jobs[0].cache.remove(jobs[0].model_name)
    train_base_model(jobs[0], Worker(DEVICE), review=validate)
    validate(jobs[0], load_base_model(jobs[0], DEVICE))
    epoch, each = sum(epochs[1:]) / len(epochs[1:]), sum(sessions) / len(sessions)
    validation = sum(embedding) / len(embedding) + each
    start = max(0, epochs[0] - epoch)
    return curves, Costs(start=start, epoch=epoch, validation=validation, sessions=each)


def _plain_costs(job: Job, data: Path) -> Costs:
    """Times the baseline's second epoch, as the first includes its warm-up."""
    began = clock()
    training = PlainTraining(job, data, PLAIN_LOADER_WORKERS)
    training.train_epoch(0)
    warm = clock()
    training.train_epoch(1)
    trained = clock()
    training.score("validation", METRIC)
    validation, epoch = clock() - trained, trained - warm
    start = max(0, warm - began - epoch)
    return Costs(start=start, epoch=epoch, validation=validation, sessions=validation)
