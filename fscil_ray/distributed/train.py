"""Base training on Ray Train: one `fit()` for each group of workers, shared by its models."""

import tempfile
import uuid
from dataclasses import dataclass
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer, get_device

from fscil_ray.distributed.failures import failure_of
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.rendezvous import Rendezvous
from fscil_ray.distributed.shares import work_through
from fscil_ray.errors import Failure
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


def train_group(launch: Launch) -> list[Failure | None] | Failure:
    """Trains the jobs one after another on one group of workers, as `work_through` does.

    A single failure means that the whole group went down.
    """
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
                label_selector=placement.label_selector,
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
            return _root_cause(error)


def _root_cause(error: Exception) -> Failure:
    """The other workers of a group fail too, with nothing to say but that a peer is gone."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    failures = [failure_of(getattr(cause, "health_check_failure", cause)) for cause in causes]
    return min(failures, key=lambda failure: failure.kind == "error")


def _train_on_worker(config: dict[str, Any]) -> list[Failure | None]:
    launch: Launch = config["launch"]
    link, context = launch.link, ray.train.get_context()
    # Train shows each worker all the GPUs of its group on that node.
    device = launch.placement.take_device(get_device().index if launch.placement.gpus else None)
    worker = Worker(device, context.get_world_rank(), context.get_world_size())
    if worker.leads:
        link.reservations.note(link.board.prefix, ray.util.get_current_placement_group())
    jobs = [link.adopt(job) for job in launch.jobs]

    def train(job: Job) -> None:
        number = next(number for number, other in enumerate(jobs) if other is job)
        alike = sum(other.method == job.method for other in jobs[number:])
        board = link.board
        if len(jobs) > 1:
            board = board.within(f"Model {number + 1} of {len(jobs)}")
        train_base_model(job, worker, board, launch.review, alike)
        if worker.count == 1:  # spares a task its start, and no other worker has to wait
            embed(job, launch.digests.get(job.embedding_key, []), worker.device, board)

    return work_through(jobs, train, launch.placement)
