"""The nodes of the running Ray, and waiting for those that an autoscaler has yet to start."""

import logging
import time
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fscil_ray.distributed.failures import result_of
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import Failure, UserError
from fscil_ray.experiment.capacity import Capacity
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Lacking, Node, Placement, wants_gpu

log = logging.getLogger(__name__)


class NodeSurvey:
    """Visits each node once, to check its install and measure its cards."""

    def __init__(self, own_node: str | None) -> None:
        self._gpu_memory = {own_node: this_machine().gpu_memory}

    def __call__(self) -> list[Node]:
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        new = [node for key, node in alive.items() if key not in self._gpu_memory]
        for node, visit in [(node, _visit(node)) for node in new]:
            found = result_of(visit)
            installed, memory = (version("fscil-ray"), 0) if isinstance(found, Failure) else found
            if installed != version("fscil-ray"):
                raise UserError(
                    f"The node {node['NodeManagerHostname']} has fscil-ray {installed}, and this "
                    f"machine {version('fscil-ray')}. Install the same version on every node."
                )
            self._gpu_memory[node["NodeID"]] = memory
        return [
            Node(int(has.get("CPU", 0)), has.get("memory", 0), int(has.get("GPU", 0)), card)
            for has, card in ((n["Resources"], self._gpu_memory[key]) for key, n in alive.items())
        ]


def _visit(node: dict[str, Any]) -> Any:
    has_gpus = bool(node["Resources"].get("GPU"))

    def inspect() -> tuple[str, float]:  # travels by value, as the node may lack this package
        from importlib.metadata import distributions

        installed = next((d.version for d in distributions(name="fscil-ray")), "not installed")
        if not has_gpus:
            return installed, 0
        from torch import cuda

        cards = map(cuda.get_device_properties, range(cuda.device_count()))
        return installed, min((card.total_memory for card in cards), default=0)

    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, max_calls=1, scheduling_strategy=there)(inspect).remote()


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
                bundle = {"CPU": 1.0} | ({"GPU": 1.0} if wants_gpu(job, capacity.nodes) else {})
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
    free = ray.available_resources()
    asked = placement.worker_resources.items()
    if any(free.get(name, 0) < amount * placement.workers for name, amount in asked):
        log.info("Other jobs hold the resources that this one needs, so it queues behind them.")
