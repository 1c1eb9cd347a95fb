"""A process's place among the workers that train one model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from fscil_ray.storage.cache.keys import key_of

Value = TypeVar("Value")


@dataclass(frozen=True)
class Worker:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def rows_of(self, batch_size: int) -> slice:
        start, stop = (batch_size * rank // self.count for rank in (self.rank, self.rank + 1))
        return slice(start, stop)

    def add_up(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def adopt_leaders(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor, 0)

    def follow_leader(self, value: Value) -> Value:
        """Waits for the leading worker, and returns the value that it passed."""
        shared = [value]
        if self.count > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]


def derive_seed(*parts: object) -> int:
    """Returns a seed that depends on these parts alone."""
    return int(key_of(*parts)[:15], 16)
