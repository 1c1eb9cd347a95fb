"""Store actors, which hold the prototypes while they run a model's sessions."""

import uuid
from collections import Counter
from typing import Any, NamedTuple, Self, cast

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil_ray.data.split import Role
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.shares import Work, work_on_a_device
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.experiment.sessions import Outcome, run_sessions

RESTARTS = 3


# A store reserves no CPU: its work is milliseconds, and a reservation could starve the workers.
# It asks for a token of memory, as Ray puts an actor that asks for nothing on a random node.
@ray.remote(num_cpus=0, memory=2**20, max_restarts=RESTARTS, max_task_retries=-1)
class StoreActor:
    """Serves one model at a time, and is reused, since starting one costs seconds.

    Ray reruns only the constructor and the interrupted call after a crash. The call starts its
    sessions over, or from their snapshot if they train, so it neither loses nor doubles a class.
    """

    def __init__(self) -> None:
        torch.set_num_threads(1)

    def run_sessions(self, job: Job, role: Role, link: Link, keep_head: bool = False) -> Outcome:
        return run_sessions(link.adopt(job), role, keep_head)

    def use_device(
        self, work: Work, placement: Placement, link: Link, jobs: list[Job]
    ) -> list[Any]:
        """For sessions that train the backbone, and for heavy heads."""
        return work_on_a_device(work, placement, link, jobs)


class Store(NamedTuple):
    name: str  # by which workers find it
    actor: Any
    node: str


class Stores:
    """One for each slot, started when first asked for, and spread over the nodes that compute."""

    def __init__(self) -> None:
        self._by_slot: dict[int, Store] = {}

    def __getitem__(self, slot: int) -> Store:
        if slot not in self._by_slot:
            alive = [node for node in ray.nodes() if node["Alive"]]
            computing = [node for node in alive if node["Resources"].get("CPU")] or alive
            held = Counter(store.node for store in self._by_slot.values())
            node = min((node["NodeID"] for node in computing), key=held.__getitem__)
            name = f"store-{uuid.uuid4().hex}"
            there = NodeAffinitySchedulingStrategy(node, soft=True)
            actor = cast(Any, StoreActor).options(name=name, scheduling_strategy=there).remote()
            self._by_slot[slot] = Store(name, actor, node)
        return self._by_slot[slot]

    def renew(self, slot: int) -> None:
        """For a store that may have used up its restarts."""
        if store := self._by_slot.pop(slot, None):
            ray.kill(store.actor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        for slot in list(self._by_slot):
            self.renew(slot)
