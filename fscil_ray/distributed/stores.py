"""Store actors, which hold a model's prototypes while its sessions are added and scored."""

from typing import Any

import ray
import torch
from ray import ObjectRef

from fscil_ray.distributed.context import Assignment, WorkerContext
from fscil_ray.pipeline.placement import Placement
from fscil_ray.pipeline.sessions import JobStore, Outcome, open_store, session_steps, use_device
from fscil_ray.training.hardware import CPU


class StoreActor:
    """Holds one job's prototypes at a time, and is reused, since starting one takes seconds.

    One that dies is not restarted, as it would wake up empty. Its job goes to a new one, which
    repeats the sessions to the same numbers. Sessions that train go on from their snapshot.
    """

    def __init__(self, context: WorkerContext, placement: Placement | None) -> None:
        self.context, self.placement = context, placement
        self.store: JobStore | None = None

    def open(self, assignment: Assignment) -> None:
        """Embeds or trains what the cache still lacks, and loads the job's embeddings."""
        self.store, job, device = None, self.context.local_job(assignment), CPU
        if self.placement and (assignment.computes or job.scores_on_gpu):
            device = self.placement.take_device()
            use_device(job, device, self.context.board(assignment), role=assignment.role)
        torch.set_num_threads(1)  # so that scores round alike on any node
        self.store = open_store(job, assignment.role, device)

    def add_session(self, draw: int, session: int) -> None:
        assert self.store, "no job is open"
        self.store.add_session(draw, session)

    def score(self, keep_head: bool) -> Outcome:
        assert self.store, "no job is open"
        return self.store.score(keep_head)


class Store:
    """Starts a store actor. With a placement it holds a device, and without one nothing."""

    def __init__(self, context: WorkerContext, placement: Placement | None = None) -> None:
        # A token of memory keeps it near its caller: Ray puts an actor that asks for none anywhere.
        needs: dict[str, Any] = {"num_cpus": 0, "memory": 2**20}
        if placement:
            needs = {"num_cpus": placement.threads, "num_gpus": placement.gpus}
            needs["label_selector"] = placement.label_selector
        outside_a_trial = ray.remote(scheduling_strategy="DEFAULT", **needs)
        self.actor = outside_a_trial(StoreActor).remote(context, placement)

    def start(self, assignment: Assignment) -> list[ObjectRef]:
        """Queues the calls that take the job through its sessions. The last gives its outcome."""
        return [
            self.actor.open.remote(assignment),
            *(self.actor.add_session.remote(*step) for step in session_steps(assignment.job)),
            self.actor.score.remote(assignment.keep_head),
        ]

    def close(self) -> None:
        ray.kill(self.actor)
