"""One command's use of Ray, on this machine or on a cluster."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle

from fscil_ray.cache.folder import Cache
from fscil_ray.cache.mirror import Origin
from fscil_ray.distributed.hub import Hub
from fscil_ray.distributed.link import Link
from fscil_ray.distributed.nodes import NodeSurvey, note_if_busy, require
from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.distributed.stores import Stores
from fscil_ray.experiment.capacity import Capacity
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import Placement
from fscil_ray.methods.own_code import own_modules
from fscil_ray.methods.registry import BUILT_IN, METHODS
from fscil_ray.progress import ProgressBoard, RunningTasks


class Reservations:
    """Placement groups of Train and Tune, which neither gives back if it is cut short."""

    def __init__(self) -> None:
        self._groups: dict[str, list[Any]] = defaultdict(list)

    def note(self, prefix: str, placement_group: Any) -> None:
        self._groups[prefix].append(placement_group)

    def clear(self, prefix: str = "") -> None:
        for key in [key for key in list(self._groups) if key.startswith(prefix)]:
            for group in self._groups.pop(key):
                ray.util.remove_placement_group(group)


@dataclass(frozen=True)
class Cluster:
    hub: Hub
    link: Link
    capacity: Capacity
    stores: Stores
    tasks: RunningTasks
    reservations: Reservations

    def require(self, alternatives: Sequence[Job], models: int) -> Placement:
        """Refuses what the nodes can never run, or waits for more if that was asked for."""
        placement = require(self.capacity, alternatives, models)
        if self.link.own_node is None and not self.capacity.elastic:
            note_if_busy(placement)
        return placement

    def tidy_after(self, link: Link) -> None:
        """Clears what the work under this link's name may have left, had it been killed."""
        self.tasks.forget(link.board.prefix)
        self.reservations.clear(link.board.prefix)


@contextmanager
def open_cluster(
    cache: Cache, tasks: RunningTasks, address: str | None = None, wait: float = 0
) -> Iterator[Cluster]:
    for name in METHODS.keys() - BUILT_IN:  # so that no node needs the user's file or package
        if module := sys.modules.get(METHODS[name].__module__):
            for own in own_modules(module):
                cloudpickle.register_pickle_by_value(own)
    with ray_runtime(address), Hub() as hub, Stores() as stores:
        own_node = ray.get_runtime_context().get_node_id() if address is None else None
        capacity, reservations = Capacity(NodeSurvey(own_node), wait), Reservations()
        origin = hub.serve(Origin(cache.root, cache.tenant, cache.since_ns))
        board = ProgressBoard(hub.serve(tasks))
        link = Link(cache, origin, board, hub.serve(reservations), own_node)
        try:
            yield Cluster(hub, link, capacity, stores, tasks, reservations)
        finally:
            reservations.clear()
