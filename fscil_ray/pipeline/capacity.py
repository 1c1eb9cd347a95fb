"""The nodes that a command has, as they come and go."""

import time
from collections.abc import Callable, Iterable

from fscil_ray.errors import JobError
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import Lacking, Placement, place
from fscil_ray.training.hardware import Node

LOOK_SECONDS = 2.0
GRACE_SECONDS = 20.0  # for a lost node to come back, where no wait was asked for


class Capacity:
    """Jobs are shaped by the nodes that were there first, so that losing one changes no number."""

    def __init__(self, look: Callable[[], list[Node]], wait: float = 0) -> None:
        self._look, self.wait = look, wait
        self._lacking_since: float | None = None
        self._looked_at = 0.0
        self.reshape()

    @property
    def elastic(self) -> bool:
        return self.wait > 0

    @property
    def nodes(self) -> list[Node]:
        if time.monotonic() - self._looked_at > LOOK_SECONDS:
            self._nodes, self._looked_at = self._look(), time.monotonic()
        return self._nodes

    def reshape(self) -> None:
        self.first_nodes = self._nodes = self._look()
        self._looked_at = time.monotonic()

    def place(self, job: Job, models: int = 1) -> Placement:
        try:
            return place(job, self.first_nodes, models)
        except Lacking:
            return place(job, self.nodes, models)

    def groups(self, placement: Placement) -> int:
        """Returns how many groups of workers fit at once.

        At least one, so that work is queued for the nodes that `insist_on` waits for.
        """
        return max(1, placement.groups(self.nodes))

    def share(self, placement: Placement) -> float:
        return 1 / self.groups(placement)

    def insist_on(self, placements: Iterable[Placement]) -> None:
        """Raises JobError if needed nodes stay away, for which Ray would wait for ever."""
        lacking = next((p for p in placements if not p.groups(self.nodes)), None)
        now = time.monotonic()
        self._lacking_since = (self._lacking_since or now) if lacking else None
        if lacking and now - (self._lacking_since or now) > max(self.wait, GRACE_SECONDS):
            raise JobError(
                f"The cluster has lost nodes. Asked for {lacking.describe()}; "
                f"{describe_nodes(self.nodes)} available. The same command resumes, and --wait "
                "gives nodes longer to come back."
            )


def describe_nodes(nodes: list[Node]) -> str:
    """Sums up the nodes' resources in words."""
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{cpus} CPU(s) and {gpus} GPU(s) on {len(nodes)} node(s)"
