"""Checkpoints at the end of an epoch. Random state is not stored: each epoch reseeds itself."""

import io
import time
from dataclasses import dataclass, field

import torch
from torch import nn

from fscil_ray.cache.folder import Cache

INTERVAL_SECONDS = 30.0
TRAINING_PER_SAVING = 20  # so that a slow disk or network costs at most a twentieth of the time

History = list[dict[str, float]]  # for each finished epoch, its mean loss terms and its seconds


@dataclass
class Checkpoint:
    cache: Cache
    name: str
    at_end: bool = False  # for a stage that another follows
    _due_at: float = field(default_factory=lambda: time.monotonic() + INTERVAL_SECONDS, init=False)

    def is_due(self, is_last_epoch: bool) -> bool:
        return self.at_end if is_last_epoch else time.monotonic() >= self._due_at

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        if not self.cache.has(self.name):
            return []
        state = torch.load(self.cache.fetch(self.name), map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        return state["history"]

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
        started, content = time.monotonic(), io.BytesIO()
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
        torch.save(state | {"history": history}, content)
        self.cache.write(self.name, content.getvalue())
        now = time.monotonic()
        self._due_at = now + max(INTERVAL_SECONDS, TRAINING_PER_SAVING * (now - started))
