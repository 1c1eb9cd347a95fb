"""Checkpoints at the end of an epoch. Random state is not stored: each epoch reseeds itself."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from fscil_ray.files import atomic

INTERVAL_SECONDS = 30.0

History = list[dict[str, float]]  # for each finished epoch, its mean loss terms and its seconds


@dataclass
class Checkpoint:
    path: Path
    interval_seconds: float = INTERVAL_SECONDS
    _saved_at: float = field(default_factory=time.monotonic, init=False)

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        if not self.path.exists():
            return []
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        return state["history"]

    def save_if_due(
        self, model: nn.Module, optimiser: torch.optim.Optimizer, history: History
    ) -> None:
        if time.monotonic() - self._saved_at < self.interval_seconds:
            return
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
        with atomic(self.path) as draft, draft.open("wb") as file:
            torch.save(state | {"history": history}, file)
        self._saved_at = time.monotonic()
