"""Takes jobs through training, embedding and sessions on the cluster."""

from itertools import cycle
from typing import Any

import ray

from fscil_ray.data.split import Role
from fscil_ray.distributed.placement import Placement
from fscil_ray.errors import describe
from fscil_ray.experiment.base_model import train_base_model
from fscil_ray.experiment.embeddings import embed, unembedded
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import Outcome
from fscil_ray.progress import ProgressBoard
from fscil_ray.training.worker import Worker


def run_jobs(
    jobs: list[Job], role: Role, placement: Placement, stores: list[Any], board: ProgressBoard
) -> list[Outcome | str]:
    """For each job, its outcome or the reason why it failed."""
    failures = _train_missing(jobs, placement, board)
    embed_task = ray.remote(
        num_cpus=placement.threads,
        num_gpus=int(placement.gpu),
        max_calls=0,  # keeps a GPU process for the next model
        scheduling_strategy="DEFAULT",  # outside a calling trial's own reservation
    )(_embed)
    embedding = {
        index: embed_task.remote(job, role, placement, board)
        for index, job in enumerate(jobs)
        if not job.needs_training and unembedded(job, role)
    }
    calls: list[Any] = []
    for (index, job), store in zip(enumerate(jobs), cycle(stores)):
        if job.needs_training:
            calls.append(failures.get(job.label, "its model has gone from the cache"))
        elif isinstance(reason := _result(embedding.get(index)), str):
            calls.append(reason)
        else:
            calls.append(store.run_sessions.remote(job, role))
    return [_result(call) for call in calls]


def run_job_here(
    job: Job, role: Role, placement: Placement, store: Any, board: ProgressBoard
) -> Outcome | str:
    """For a process that holds a device itself, and so saves the seconds that a `fit()` costs."""
    device = placement.take_device()
    train_base_model(job, Worker(device), board)
    embed(job, role, device, board)
    return _result(store.run_sessions.remote(job, role))


def _train_missing(jobs: list[Job], placement: Placement, board: ProgressBoard) -> dict[str, str]:
    """Returns the reason for each failure, by job label. Launches nothing for cached models."""
    pending = [job for job in jobs if job.needs_training]
    groups = min(placement.groups, len(pending))
    shares = [pending[group::groups] for group in range(groups)]
    # fit() blocks and takes over Ctrl-C, so each runs in a task of its own.
    launch = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")(_train_group)
    calls = [launch.remote(share, placement, board) for share in shares]
    failures: dict[str, str] = {}
    try:
        for share, result in zip(shares, map(_result, calls), strict=True):
            lost = isinstance(result, str)
            failures |= {job.label: result for job in share} if lost else result
    except KeyboardInterrupt:  # frees the workers of a Ray that outlives this command
        for call in calls:
            ray.cancel(call, force=True)
        raise
    return failures


def _train_group(jobs: list[Job], placement: Placement, board: ProgressBoard) -> dict[str, str]:
    from fscil_ray.distributed.train import train_group  # seconds that only this task should pay

    return train_group(jobs, placement, board)


def _embed(job: Job, role: Role, placement: Placement, board: ProgressBoard) -> None:
    embed(job, role, placement.take_device(), board)


def _result(call: Any) -> Any:
    """A remote call's value, or the reason why it failed. Anything else passes through."""
    try:
        return ray.get(call) if isinstance(call, ray.ObjectRef) else call
    except ray.exceptions.RayError as error:
        return describe(getattr(error, "cause", None) or error)
