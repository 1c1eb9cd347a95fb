"""The actor through which a command's workers and its driver reach each other."""

import asyncio
from collections import defaultdict
from typing import TYPE_CHECKING

import ray
from ray.util.placement_group import PlacementGroup

from fscil_ray.common.progress import Epochs, TaskState
from fscil_ray.distributed.ray_internals import ON_HEAD
from fscil_ray.distributed.relay import Relay

if TYPE_CHECKING:
    from fscil_ray.pipeline.readings import Reading

Post = tuple[str, TaskState | None]  # a progress bar's label and state


@ray.remote(num_cpus=0, resources=ON_HEAD)
class Exchange(Relay):
    """Keeps each thing under its task's ticket. It is also the relay, which spares a process.

    Assignments and results pass through it pickled, so that it never has to import torch.
    """

    def __init__(self) -> None:
        super().__init__()
        self._messages: list[str] = []
        self._posts: list[Post] = []
        self._epochs: list[Epochs] = []
        self._parcels: dict[str, bytes] = {}
        self._readings: dict[str, asyncio.Queue[Reading]] = defaultdict(asyncio.Queue)
        self._verdicts: dict[str, asyncio.Queue[str | None]] = defaultdict(asyncio.Queue)
        self._reserved: dict[str, list[PlacementGroup]] = defaultdict(list)

    async def say(self, message: str) -> None:
        self._messages.append(message)

    async def post(self, label: str, state: TaskState | None) -> None:
        self._posts.append((label, state))

    async def record(self, epochs: Epochs) -> None:
        self._epochs.append(epochs)

    async def collect_progress(self) -> tuple[list[str], list[Post], list[Epochs]]:
        collected = self._messages, self._posts, self._epochs
        self._messages, self._posts, self._epochs = [], [], []
        return collected

    async def leave(self, key: str, parcel: bytes) -> None:
        self._parcels[key] = parcel

    async def take(self, key: str) -> bytes | None:
        return self._parcels.pop(key, None)

    async def report(self, ticket: str, reading: "Reading") -> str | None:
        """Queues a reading for Tune, and returns any reason to stop training.

        After scores in mid-training, it waits for the driver to judge them.
        """
        self._readings[ticket].put_nowait(reading)
        is_judged = "validation" in reading and not reading.get("done")
        verdicts = self._verdicts[ticket]
        return await verdicts.get() if is_judged or verdicts.qsize() else None

    async def next_reading(self, ticket: str) -> "Reading":
        return await self._readings[ticket].get()

    async def judge(self, ticket: str, reason_to_stop: str | None) -> None:
        self._verdicts[ticket].put_nowait(reason_to_stop)

    async def reserve(self, ticket: str, group: PlacementGroup) -> None:
        """Notes a placement group of Train or Tune, which neither gives back if cut short."""
        self._reserved[ticket].append(group)

    async def close_ticket(self, ticket: str) -> list[PlacementGroup]:
        """Forgets a task that has ended, and returns its placement groups."""
        self._readings.pop(ticket, None)
        self._verdicts.pop(ticket, None)
        return self._reserved.pop(ticket, [])

    async def reserved(self) -> list[PlacementGroup]:
        return [group for groups in self._reserved.values() for group in groups]
