"""Base training on Ray Train: one `fit()` for each group of workers, shared by its models."""

import tempfile
import uuid
from dataclasses import dataclass, replace
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer, get_device

from fscil_ray.distributed.failures import Failures, failure_of
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.rendezvous import Rendezvous
from fscil_ray.errors import Failure, JobError
from fscil_ray.experiment.base_model import Review, train_base_model
from fscil_ray.experiment.embeddings import embed
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.training.worker import Worker

RESTARTS = 2


@dataclass(frozen=True)
class Launch:
    jobs: list[Job]
    placement: Placement
    link: Link
    digests: dict[str, list[str]]  # to embed, by embedding key
    review: Review | None = None


def train_group(launch: Launch) -> Failures:
    """Trains the jobs one after another on one group of workers. One that fails, fails alone."""
    placement = launch.placement
    # Train keeps nothing of ours there, and only this node looks: checkpoints go to the cache.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage:
        trainer = TorchTrainer(
            _train_on_worker,
            train_loop_config={"launch": launch},
            torch_config=Rendezvous(backend="nccl" if placement.gpus else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=bool(placement.gpus),
                resources_per_worker=placement.worker_resources,
            ),
            run_config=ray.train.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=storage,
                failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
            ),
        )
        try:
            return trainer.fit().return_value
        except ray.train.TrainingFailedError as error:
            failure = _root_cause(error)
    pending = [job for job in launch.jobs if launch.link.adopt(job).needs_training]
    if len(launch.jobs) == 1 or failure.kind == "disk":
        return {job.model_key: failure for job in pending}
    # Some model brings its workers down. Apart, the others can finish.
    alone = (train_group(replace(launch, jobs=[job])) for job in pending)
    return {key: failure for failures in alone for key, failure in failures.items()}


def _root_cause(error: Exception) -> Failure:
    """The other workers of a group fail too, with nothing to say but that a peer is gone."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    failures = [failure_of(getattr(cause, "health_check_failure", cause)) for cause in causes]
    return min(failures, key=lambda failure: failure.kind == "error")


def _train_on_worker(config: dict[str, Any]) -> Failures:
    launch: Launch = config["launch"]
    jobs, link, context = launch.jobs, launch.link, ray.train.get_context()
    if launch.placement.gpus:  # Train shows each worker all the GPUs of its group on that node
        torch.cuda.set_device(get_device())
    device = launch.placement.take_device()
    worker = Worker(device, context.get_world_rank(), context.get_world_size())
    if worker.leads:
        link.reservations.note(link.board.prefix, ray.util.get_current_placement_group())
    failures: Failures = {}
    for number, job in enumerate(map(link.adopt, jobs), 1):
        alike = sum(other.method == job.method for other in jobs[number - 1 :])
        board = link.board.within(f"Model {number} of {len(jobs)}") if jobs[1:] else link.board
        try:
            train_base_model(job, worker, board, launch.review, alike)
            if worker.count == 1:  # spares a task its start, and no other worker has to wait
                embed(job, launch.digests.get(job.embedding_key, []), worker.device, board)
        except Exception as error:
            # A JobError is raised on every worker at once. After any other, its peers would hang.
            if worker.count > 1 and not isinstance(error, JobError):
                raise
            failures[job.model_key] = failure = Failure.of(error)
            if failure.kind == "disk":
                return {job.model_key: failure for job in jobs}
    return failures
