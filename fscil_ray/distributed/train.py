"""Base training on Ray Train: one `fit()` for each group of workers, shared by its models."""

import uuid
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from fscil_ray.distributed.placement import Placement
from fscil_ray.distributed.rendezvous import LoopbackConfig
from fscil_ray.errors import JobError, describe
from fscil_ray.experiment.base_model import train_base_model
from fscil_ray.experiment.job import Job
from fscil_ray.progress import ProgressBoard
from fscil_ray.training.worker import Worker

RESTARTS = 2

Failures = dict[str, str]  # the reason, by job label


def train_group(jobs: list[Job], placement: Placement, board: ProgressBoard) -> Failures:
    """Trains the jobs one after another on one group of workers. One that fails, fails alone."""
    backend = "nccl" if placement.gpu else "gloo"
    trainer = TorchTrainer(
        _train_on_worker,
        train_loop_config={"jobs": jobs, "placement": placement, "board": board},
        torch_config=LoopbackConfig(backend=backend, folder=str(placement.scratch))
        if placement.one_node or placement.workers == 1
        else TorchConfig(backend=backend),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.gpu,
            resources_per_worker=placement.worker_resources,
        ),
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex,  # resuming is left to our own checkpoints
            storage_path=str(placement.scratch),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    try:
        return trainer.fit().return_value
    except ray.train.TrainingFailedError as error:
        if len(jobs) == 1:
            causes = list(getattr(error, "worker_failures", {}).values()) or [error]
            return {jobs[0].label: describe(causes[0])}
    # Some model brings its workers down. Apart, the others can finish.
    alone = (train_group([job], placement, board) for job in jobs if job.needs_training)
    return {label: reason for failures in alone for label, reason in failures.items()}


def _train_on_worker(config: dict[str, Any]) -> Failures:
    jobs, placement, board = config["jobs"], config["placement"], config["board"]
    context = ray.train.get_context()
    device = placement.take_device()
    if placement.gpu:  # Train shows each worker all the GPUs of its group on that node
        torch.cuda.set_device(device := get_device())
    worker = Worker(device, context.get_world_rank(), context.get_world_size())
    failures = {}
    for number, job in enumerate(jobs, 1):
        try:
            own_board = board.within(f"Model {number} of {len(jobs)}") if len(jobs) > 1 else board
            train_base_model(job, worker, own_board)
        except JobError as error:  # raised on every worker at once, so the group can go on
            failures[job.label] = describe(error)
    return failures
