"""What every worker needs from its driver: the cache, and somewhere to post progress."""

from dataclasses import dataclass, replace
from typing import Any

import ray

from fscil_ray.cache.folder import Cache
from fscil_ray.cache.mirror import Mirror, Origin
from fscil_ray.experiment.job import Job
from fscil_ray.progress import ProgressBoard


@dataclass(frozen=True)
class Link:
    cache: Cache  # the driver's
    origin: Origin
    board: ProgressBoard
    reservations: Any  # the driver's record of placement groups
    own_node: str | None  # the driver's node, unless someone else started it

    def within(self, name: str) -> "Link":
        return replace(self, board=self.board.within(name))

    def adopt(self, job: Job) -> Job:
        """The job with the cache as this process can reach it."""
        if ray.get_runtime_context().get_node_id() == self.own_node:
            return replace(job, cache=self.cache)
        own = Cache.open()
        if own.scratch(self.cache.tenant).exists():  # the driver's, on a shared disk
            return replace(job, cache=replace(own, since_ns=self.cache.since_ns))
        return replace(job, cache=Mirror(own.root, origin=self.origin))
