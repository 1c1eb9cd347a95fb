"""Takes jobs through training, embedding and sessions on the cluster."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import cycle
from typing import Any

import ray

from fscil_ray.cache.claims import Claims
from fscil_ray.cache.upkeep import size_limit, trim
from fscil_ray.data.split import Role
from fscil_ray.distributed.cluster import Cluster
from fscil_ray.distributed.failures import Failures, result_of
from fscil_ray.distributed.hub import ON_HEAD
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.stores import stores_with_devices
from fscil_ray.errors import Failure, disk_full
from fscil_ray.experiment.embeddings import embed, unembedded
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.experiment.sessions import Result, needs_device, use_device

MOST_CLAIMS = 200  # each is an open file

Digests = dict[str, list[str]]  # by embedding key

log = logging.getLogger(__name__)


def run_jobs(
    jobs: list[Job], role: Role, cluster: Cluster, keep_head: bool = False
) -> list[Result]:
    """`keep_head` is for the first job's outcome."""
    cluster.link.cache.keep("jobs", {job.model_key for job in jobs})
    trim(cluster.link.cache, size_limit())
    placement = cluster.capacity.place(jobs[0], len(jobs))
    slots = min(len(jobs), cluster.capacity.groups(placement) * placement.workers)
    stores = [cluster.stores[slot].actor for slot in range(slots)]  # they start meanwhile
    failures = _fill_cache(jobs, role, cluster)
    calls = {
        n: stores[n % slots].run_sessions.remote(job, role, cluster.link, keep_head and n == 0)
        for n, job in enumerate(jobs)
        if job.model_key not in failures
    }
    results = dict(zip(calls, _gather(list(calls.values()), cluster, [], False), strict=True))
    return [results.get(n) or failures[job.model_key] for n, job in enumerate(jobs)]


def use_device_remotely(job: Job, role: Role, placement: Placement, link: Link) -> Any:
    return _on_a_device(_use_device, placement).remote(job, role, placement, link)


def _on_a_device(function: Callable, placement: Placement) -> Any:
    return ray.remote(
        num_cpus=placement.threads,
        num_gpus=placement.gpus,
        max_calls=0,  # keeps a GPU process for the next model
        scheduling_strategy="DEFAULT",  # outside a calling trial's own reservation
    )(function)


def _use_device(job: Job, role: Role, placement: Placement, link: Link) -> None:
    use_device(link.adopt(job), role, placement.take_device(), link.board)


def _embed(job: Job, digests: list[str], placement: Placement, link: Link) -> None:
    embed(link.adopt(job), digests, placement.take_device(), link.board)


def _fill_cache(jobs: list[Job], role: Role, cluster: Cluster) -> Failures:
    """Computes what it can claim, and then waits for what another command is computing."""
    failures: Failures = {}
    unseen, announced = jobs, False
    while unseen := [job for job in unseen if needs_device(job, role)]:
        with Claims(cluster.link.cache) as claims:
            for job in unseen:
                if len(claims.held) < MOST_CLAIMS:
                    claims.take(job.model_key)
            alike = defaultdict(list)
            for job in unseen:
                if job.model_key in claims.held:
                    alike[job.workers, job.device].append(job)
            unseen = [job for job in unseen if job.model_key not in claims.held]
            for group in alike.values():
                failures |= _compute(group, role, cluster)
        if not alike:
            if not announced:
                log.info("Waiting for another command, which is computing the same model.")
            announced = True
            time.sleep(1)
    return failures


def _compute(jobs: list[Job], role: Role, cluster: Cluster) -> Failures:
    models = {job.model_key: job for job in jobs}
    placements = (cluster.capacity.place(job, len(models)) for job in models.values())
    placement = min(placements, key=cluster.capacity.groups)
    wanted = defaultdict(set)  # several seeds of an untrained method share their embeddings
    for job in jobs:
        if not job.method.learns_in_sessions:
            wanted[job.embedding_key].update(job.digests(role))
    needed = {key: sorted(digests) for key, digests in wanted.items()}
    untrained = [job for job in models.values() if job.needs_training]
    failures = _train(untrained, needed, placement, cluster)

    single = replace(placement, workers=1, memory=0)
    trained = [job for job in jobs if job.model_key not in failures]
    embedders = {job.embedding_key: job for job in trained if job.embedding_key in needed}
    task = _on_a_device(_embed, single)
    calls = [
        (job, task.remote(job, missing, single, cluster.link))
        for key, job in embedders.items()
        if (missing := unembedded(job, needed[key]))
    ]
    failures |= _failures(calls, cluster, single)
    learners = [job for job in trained if job.method.learns_in_sessions]
    failures |= _learn(learners, role, replace(single, memory=placement.memory), cluster)

    cramped = {key for key, failure in failures.items() if failure.kind == "memory"}
    if placement.shares_gpu and cramped:
        whole = [replace(job, shares_gpu=False) for job in jobs if job.model_key in cramped]
        others = {key: failure for key, failure in failures.items() if key not in cramped}
        return others | _compute(whole, role, cluster)
    return failures


def _learn(jobs: list[Job], role: Role, placement: Placement, cluster: Cluster) -> Failures:
    count = min(len(jobs), cluster.capacity.groups(placement))
    with stores_with_devices(count, placement) as stores:
        calls = [
            (job, store.learn_sessions.remote(job, role, placement, cluster.link))
            for job, store in zip(jobs, cycle(stores))
        ]
        return _failures(calls, cluster, placement, are_tasks=False)


def _failures(
    calls: list[tuple[Job, Any]], cluster: Cluster, placement: Placement, are_tasks: bool = True
) -> Failures:
    results = _gather([call for _, call in calls], cluster, [placement], are_tasks)
    return {job.model_key: r for (job, _), r in zip(calls, results, strict=True) if r}


def _train(jobs: list[Job], digests: Digests, placement: Placement, cluster: Cluster) -> Failures:
    groups = min(cluster.capacity.groups(placement), len(jobs))
    shares = [jobs[group::groups] for group in range(groups)]
    # fit() blocks and takes over Ctrl-C, so each runs in a task of its own.
    launcher = ray.remote(num_cpus=0, resources=ON_HEAD, max_retries=0)(_launch)
    calls = [launcher.remote(share, placement, cluster.link, digests) for share in shares]
    failures: Failures = {}
    for share, result in zip(shares, _gather(calls, cluster, [placement]), strict=True):
        if isinstance(result, Failure):
            result = {job.model_key: result for job in share if job.needs_training}
        failures |= result
    _check(failures.values())
    cluster.tidy_after(cluster.link)
    return failures


def _launch(jobs: list[Job], placement: Placement, link: Link, digests: Digests) -> Failures:
    from fscil_ray.distributed.train import Launch, train_group  # seconds that only this task pays

    return train_group(Launch(jobs, placement, link, digests))


def _gather(
    calls: list[Any], cluster: Cluster, placements: list[Placement], are_tasks: bool = True
) -> list[Any]:
    """Each call's value or failure. Ends the calls if the command cannot go on."""
    pending = calls
    try:
        while pending:
            _, pending = ray.wait(pending, num_returns=len(pending), timeout=1)
            cluster.capacity.insist_on(placements)
    finally:
        for call in pending:  # frees the workers of a Ray that outlives this command
            ray.cancel(call, force=are_tasks)
    results = [result_of(call) for call in calls]
    _check(result for result in results if isinstance(result, Failure))
    return results


def _check(failures: Iterable[Failure]) -> None:
    for failure in failures:
        log.debug(failure.details or failure.reason)
        if failure.kind == "disk":
            raise disk_full(failure.reason)
