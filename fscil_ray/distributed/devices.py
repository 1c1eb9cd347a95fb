"""Starts remote work that needs a device. Each GPU gets a process that has used no other.

A process that has once used CUDA ignores the card that Ray gives it later.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import ray

from fscil_ray.distributed.link import Link
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.distributed.shares import Work, work_on_a_device
from fscil_ray.distributed.stores import StoreActor
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement


@contextmanager
def on_a_device(work: Work, placement: Placement, link: Link, jobs: list[Job]) -> Iterator[Any]:
    """Yields a call that does the work for each job, in a task."""
    uses = 1 if placement.gpus else 0  # 0 keeps a CPU's process, with its imports, for the next
    task = ray.remote(max_calls=uses, **_holding(placement))(work_on_a_device)
    with _cancelled_at_exit(task.remote(work, placement, link, jobs)) as call:
        yield call


@contextmanager
def in_a_store(work: Work, placement: Placement, link: Link, jobs: list[Job]) -> Iterator[Any]:
    """The same in a store actor, which holds the device for as long as the block lasts."""
    store = cast(Any, StoreActor).options(**_holding(placement)).remote()
    try:
        yield store.use_device.remote(work, placement, link, jobs)
    finally:
        ray.kill(store)


@contextmanager
def on_train(
    placement: Placement, link: Link, digests: dict[str, list[str]], jobs: list[Job]
) -> Iterator[Any]:
    """Yields a call that trains the jobs. Train's `fit` blocks and takes over Ctrl-C."""
    uses = 1 if placement.gpus else 0
    task = ray.remote(num_cpus=0, resources=ON_HEAD, max_retries=0, max_calls=uses)(_launch)
    with _cancelled_at_exit(task.remote(jobs, placement, link, digests)) as call:
        yield call


def _holding(placement: Placement) -> dict[str, Any]:
    return {
        "num_cpus": placement.threads,
        "num_gpus": placement.gpus,
        "label_selector": placement.label_selector,
        "scheduling_strategy": "DEFAULT",  # outside a calling trial's own reservation
    }


@contextmanager
def _cancelled_at_exit(call: Any) -> Iterator[Any]:
    """Frees the workers of a Ray that outlives this command."""
    try:
        yield call
    finally:
        if not ray.wait([call], timeout=0)[0]:
            ray.cancel(call, force=True)


def _launch(jobs: list[Job], placement: Placement, link: Link, digests: Any) -> Any:
    from fscil_ray.distributed.train import Launch, train_group  # seconds that only this task pays

    return train_group(Launch(jobs, placement, link, digests))
