"""The nodes of the running Ray, and waiting for those that an autoscaler has yet to start."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil_ray.distributed.failures import result_of
from fscil_ray.errors import Failure, UserError
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import Lacking, Placement
from fscil_ray.training.hardware import Cards, Node, local_node, wants_gpu
from fscil_ray.version import VERSION

log = logging.getLogger(__name__)


class NodeSurvey:
    """Visits each node once, to check its install and see what it can compute on."""

    def __init__(self, own_node: str | None) -> None:
        self._seen = {own_node: local_node()} if own_node else {}

    def __call__(self) -> list[Node]:
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        visits = {key: _visit(node) for key, node in alive.items() if key not in self._seen}
        for key, visit in visits.items():
            found, host = result_of(visit), alive[key]["NodeManagerHostname"]
            if isinstance(found, Failure) and found.kind == "lost":  # the next look tries again
                continue
            if isinstance(found, Failure):
                raise UserError(f"The node {host} cannot load fscil-ray ({found.reason}).")
            if isinstance(found, str):
                raise UserError(
                    f"The node {host} has fscil-ray {found}, and this machine {VERSION}. "
                    "Install the same version on every node."
                )
            self._seen[key] = found
        return [_as_offered(self._seen[key], alive[key]) for key in alive if key in self._seen]


def _visit(node: dict[str, Any]) -> Any:
    ours, computes = VERSION, bool(node["Resources"].get("CPU"))

    def inspect() -> Any:  # travels by value, as the node may have another version
        theirs = getattr(import_module("fscil_ray"), "__version__", "0.2 or earlier")
        if theirs != ours:
            return theirs
        from fscil_ray.training.hardware import Node, local_node

        return local_node() if computes else Node(0, 0)

    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(inspect).remote()


def _as_offered(seen: Node, node: dict[str, Any]) -> Node:
    """With Ray's amounts. Ray hands out any of its GPUs, so one unusable card spoils them all."""
    has, cards = node["Resources"], seen.cards
    if (gpus := int(has.get("GPU", 0))) > len(cards.ids):
        cause = cards.problem or f"PyTorch finds {len(cards.ids)} of its {gpus}."
        if cards.ids:
            cause += f" Or start Ray there with CUDA_VISIBLE_DEVICES={','.join(cards.ids)}."
        gpus, cards = 0, Cards(problem=f"No GPU of {node['NodeManagerHostname']} is used. {cause}")
    cpus, memory = int(has.get("CPU", 0)), has.get("memory", 0)
    return replace(seen, cpus=cpus, memory=memory, gpus=gpus, cards=cards, id=node["NodeID"])


def require(capacity: Capacity, alternatives: Sequence[Job], models: int) -> Placement:
    """The placement of the first job that fits. Waits for nodes only if the user asked for that."""
    deadline, demand = time.monotonic() + capacity.wait, None
    try:
        while isinstance(found := _first_fit(capacity, alternatives, models), Lacking):
            if time.monotonic() >= deadline:
                raise (
                    Lacking(f"{found}\nWaited {capacity.wait:g} s for nodes.") if demand else found
                )
            if demand is None:
                log.info(f"Waiting up to {capacity.wait:g} s for nodes. {found}")
                job = alternatives[0]
                bundle = {"CPU": 1.0} | (
                    {"GPU": 1.0} if wants_gpu(job.device, capacity.nodes) else {}
                )
                # Unlike a request to the autoscaler, this ends with the command, even a killed one.
                demand = ray.util.placement_group([bundle] * job.workers)
            time.sleep(1)
            capacity.reshape()
    finally:
        if demand is not None:
            ray.util.remove_placement_group(demand)
    return found


def _first_fit(capacity: Capacity, jobs: Sequence[Job], models: int) -> Placement | Lacking:
    refusals = []
    for job in jobs:
        try:
            return capacity.place(job, models)
        except Lacking as error:
            refusals.append(error)
    return refusals[0]


def note_if_busy(placement: Placement) -> None:
    """Tells the user if other jobs hold the resources that this one needs."""
    free = ray.available_resources()
    asked = placement.worker_resources.items()
    if any(free.get(name, 0) < amount * placement.workers for name, amount in asked):
        log.info("Other jobs hold the resources that this one needs, so it queues behind them.")
