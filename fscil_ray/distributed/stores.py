"""Store actors, which hold the prototypes while they run a model's sessions."""

import uuid
from typing import Any, Self, cast

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil_ray.data.split import Role
from fscil_ray.distributed.link import Link
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import Outcome, run_sessions

RESTARTS = 3


# A store reserves no CPU: its work is milliseconds, and a reservation could starve the workers.
@ray.remote(num_cpus=0, max_restarts=RESTARTS, max_task_retries=-1)
class StoreActor:
    """Serves one model at a time, and is reused, since starting one costs seconds.

    Ray reruns only the constructor and the interrupted call after a crash. The call finds the
    session snapshots or, on another node, starts over, so it neither loses nor doubles a class.
    """

    def __init__(self) -> None:
        torch.set_num_threads(1)

    def run_sessions(self, job: Job, role: Role, link: Link, keep_head: bool = False) -> Outcome:
        return run_sessions(link.adopt(job), role, keep_head)


class Stores:
    """One for each slot, started when first asked for, and spread over the nodes that compute."""

    def __init__(self) -> None:
        self._actors: dict[int, tuple[str, Any]] = {}

    def name(self, slot: int) -> str:
        if slot not in self._actors:
            nodes = [node for node in ray.nodes() if node["Alive"]]
            nodes = [node for node in nodes if node["Resources"].get("CPU")] or nodes
            node = sorted(node["NodeID"] for node in nodes)[slot % len(nodes)]
            where = NodeAffinitySchedulingStrategy(node, soft=True)
            name, actor_class = f"store-{uuid.uuid4().hex}", cast(Any, StoreActor)
            actor = actor_class.options(name=name, scheduling_strategy=where).remote()
            self._actors[slot] = name, actor
        return self._actors[slot][0]

    def actor(self, slot: int) -> Any:
        self.name(slot)
        return self._actors[slot][1]

    def renew(self, slot: int) -> None:
        """For a store that may have used up its restarts."""
        if slot in self._actors:
            ray.kill(self._actors.pop(slot)[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        for slot in list(self._actors):
            self.renew(slot)
