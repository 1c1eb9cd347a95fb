"""One command's use of Ray, on this machine or on a cluster."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import ray
from ray import cloudpickle

from fscil_ray.common.progress import RunningTasks
from fscil_ray.distributed.context import WorkerContext
from fscil_ray.distributed.exchange import Exchange
from fscil_ray.distributed.nodes import NodeSurvey, note_if_busy, require
from fscil_ray.distributed.ray_internals import dashboard_is_running
from fscil_ray.distributed.relay import serving
from fscil_ray.distributed.runtime import ray_runtime
from fscil_ray.distributed.schedule import Schedule
from fscil_ray.pipeline.capacity import Capacity
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.order import Order, Task
from fscil_ray.pipeline.placement import Placement
from fscil_ray.plugins.carrying import CarriedCode
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.claims import Claims
from fscil_ray.storage.cache.mirror import Origin


@dataclass(frozen=True)
class Cluster:
    capacity: Capacity
    schedule: Schedule

    def require(self, alternatives: Sequence[Job], models: int) -> Placement:
        """Refuses what the nodes can never run, or waits for more if that was asked for."""
        placement = require(self.capacity, alternatives, models)
        if self.schedule.context.driver_node is None and not self.capacity.elastic:
            note_if_busy(placement)
        return placement

    def run(self, tasks: Sequence[Task]) -> None:
        """Gives each task its result."""
        self.schedule.run(tasks)


@contextmanager
def open_cluster(
    cache: Cache, tasks: RunningTasks, address: str | None = None, wait: float = 0
) -> Iterator[Cluster]:
    """Starts or joins Ray. Afterwards, nothing of the command holds any of its resources."""
    code = CarriedCode.of_this_process()
    for name in code.files.keys() & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[name])
    with ray_runtime(address), Claims(cache) as claims:
        exchange = cast(Any, Exchange).remote()
        driver_node = ray.get_runtime_context().get_node_id() if address is None else None
        try:
            with serving(exchange, Origin(cache.root, cache.tenant, cache.since_ns)):
                capacity = Capacity(NodeSurvey(driver_node), wait)
                context = WorkerContext(cache, exchange, driver_node, code, dashboard_is_running())
                yield Cluster(capacity, Schedule(Order(capacity, claims), context, tasks))
        finally:
            with suppress(ray.exceptions.RayError):
                for group in ray.get(exchange.reserved.remote()):
                    ray.util.remove_placement_group(group)
            ray.kill(exchange)
