"""Takes jobs through training, embedding and sessions on the cluster."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import torch

from fscil_ray.cache.claims import Claims
from fscil_ray.cache.upkeep import size_limit, trim
from fscil_ray.data.split import Role
from fscil_ray.distributed.cluster import Cluster
from fscil_ray.distributed.devices import in_a_store, on_a_device, on_train
from fscil_ray.distributed.failures import result_of
from fscil_ray.errors import Failure, disk_full
from fscil_ray.experiment.embeddings import embed, unembedded
from fscil_ray.experiment.fallback import plainer
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement, most_demanding
from fscil_ray.experiment.sessions import Result, needs_device, score_on_device, use_device
from fscil_ray.progress import ProgressBoard

MOST_CLAIMS = 200  # each is an open file

Digests = dict[str, list[str]]  # by embedding key
Failures = dict[str, Failure]  # by model key
Start = Callable[[list[Job]], AbstractContextManager[Any]]  # starts a call on a share of the jobs

log = logging.getLogger(__name__)


def run_jobs(
    jobs: list[Job], role: Role, cluster: Cluster, keep_head: bool = False
) -> list[tuple[Job, Result]]:
    """Each job as it last ran, with its result. One that fails runs again in a plainer form.

    With `keep_head`, the first job's outcome holds its head.
    """
    jobs, results, pending = list(jobs), dict[int, Result](), list(range(len(jobs)))
    while pending:
        cluster.link.cache.keep("jobs", {job.model_key for job in jobs})
        trim(cluster.link.cache, size_limit())
        attempted = _attempt([jobs[n] for n in pending], role, cluster, keep_head and 0 in pending)
        results |= zip(pending, attempted, strict=True)
        again = {
            n: other
            for n, result in zip(pending, attempted, strict=True)
            if isinstance(result, Failure)
            and (other := plainer(jobs[n], result, cluster.capacity.first_nodes))
        }
        jobs, pending = [again.get(n, job) for n, job in enumerate(jobs)], list(again)
    return [(job, results[n]) for n, job in enumerate(jobs)]


def _attempt(jobs: list[Job], role: Role, cluster: Cluster, keep_head: bool) -> list[Result]:
    placement = cluster.capacity.place(jobs[0], len(jobs))
    slots = min(len(jobs), cluster.capacity.groups(placement) * placement.workers)
    stores = [cluster.stores[slot].actor for slot in range(slots)]  # they start meanwhile
    failures = _fill_cache(jobs, role, cluster)
    ready = {n: job for n, job in enumerate(jobs) if job.model_key not in failures}
    calls = {
        n: stores[n % slots].run_sessions.remote(job, role, cluster.link, keep_head and n == 0)
        for n, job in ready.items()
        if not job.scores_on_gpu
    }
    results: dict[int, Result] = {}
    if heavy := {n: job for n, job in ready.items() if n not in calls}:
        single = replace(_placement(list(heavy.values()), cluster), workers=1)
        kept = (jobs[0].method.name, jobs[0].seed) if keep_head else None
        start = partial(in_a_store, partial(_score, role, kept), single, cluster.link)
        results |= zip(heavy, _share_out([*heavy.values()], start, single, cluster), strict=True)
    results |= zip(calls, _gather(list(calls.values()), cluster, []), strict=True)
    return [results.get(n) or failures[job.model_key] for n, job in enumerate(jobs)]


def _score(
    role: Role, kept: tuple[str, int] | None, job: Job, device: torch.device, board: ProgressBoard
) -> Result:
    """`kept` is the method and seed whose outcome is to hold its head."""
    keep_head = (job.method.name, job.seed) == kept
    return score_on_device(job, device, board, role=role, keep_head=keep_head)


def _embed(digests: Digests, job: Job, device: torch.device, board: ProgressBoard) -> None:
    embed(job, digests[job.embedding_key], device, board)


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
                    alike[job.workers, job.on_gpu].append(job)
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
    """Trains the base models, then embeds their images or trains their sessions."""
    models = list({job.model_key: job for job in jobs}.values())
    placement, link = _placement(models, cluster), cluster.link
    wanted = defaultdict(set)  # several seeds of an untrained method share their embeddings
    for job in jobs:
        if not job.method.learns_in_sessions:
            wanted[job.embedding_key].update(job.digests(role))
    needed = {key: sorted(digests) for key, digests in wanted.items()}
    failures: Failures = {}

    def do(chosen: Iterable[Job], start: Start, where: Placement) -> None:
        left = [job for job in chosen if job.model_key not in failures]
        results = zip(left, _share_out(left, start, where, cluster), strict=True)
        failures.update({job.model_key: failure for job, failure in results if failure})

    untrained = (job for job in models if job.needs_training)
    do(untrained, partial(on_train, placement, link, needed), placement)

    single = replace(placement, workers=1, memory=0)
    embedders = {job.embedding_key: job for job in jobs if job.embedding_key in needed}
    trained = ((key, job) for key, job in embedders.items() if not job.needs_training)
    lacking = (job for key, job in trained if unembedded(job, needed[key]))
    do(lacking, partial(on_a_device, partial(_embed, needed), single, link), single)

    single = replace(placement, workers=1)
    learners = (job for job in jobs if job.method.learns_in_sessions)
    do(learners, partial(in_a_store, partial(use_device, role=role), single, link), single)
    return failures


def _placement(jobs: list[Job], cluster: Cluster) -> Placement:
    placements = [cluster.capacity.place(job, len(jobs)) for job in jobs]
    return most_demanding(placements, cluster.capacity.nodes)


def _share_out(jobs: list[Job], start: Start, placement: Placement, cluster: Cluster) -> list[Any]:
    """Each job's value or failure, from as many calls at once as the nodes hold.

    A call that stops early leaves the rest of its share to a new one. If a call dies, one of its
    jobs has brought it down, and so each gets a call of its own.
    """
    results: dict[int, Any] = {}
    groups = min(len(jobs), cluster.capacity.groups(placement))
    shares = [list(range(group, len(jobs), groups)) for group in range(groups)]
    while shares:
        running, shares = shares[:groups], shares[groups:]
        with ExitStack() as stack:
            calls = [stack.enter_context(start([jobs[n] for n in share])) for share in running]
            answers = _gather(calls, cluster, [placement])
        cluster.tidy_after(cluster.link)
        for share, answer in zip(running, answers, strict=True):
            if isinstance(answer, Failure) and len(share) > 1:
                shares += [[number] for number in share]
                continue
            values = [answer] if isinstance(answer, Failure) else answer
            _check(values)
            results |= zip(share, values, strict=False)
            if left := share[len(values) :]:
                shares.append(left)
    return [results[number] for number in range(len(jobs))]


def _gather(calls: list[Any], cluster: Cluster, placements: list[Placement]) -> list[Any]:
    """Each call's value or failure. Raises if the nodes that the calls wait for are gone."""
    pending = calls
    while pending:
        _, pending = ray.wait(pending, num_returns=len(pending), timeout=1)
        cluster.capacity.insist_on(placements)
    _check(results := [result_of(call) for call in calls])
    return results


def _check(results: Iterable[Any]) -> None:
    """Logs the failures. A full disk ends the command, as the next job would fail too."""
    for failure in (result for result in results if isinstance(result, Failure)):
        log.debug(failure.details or failure.reason)
        if failure.kind == "disk":
            raise disk_full(failure.reason)
