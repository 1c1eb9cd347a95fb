"""Checkpoints at the end of an epoch. Random state is not stored: each epoch reseeds itself."""

import io
import time
from dataclasses import dataclass, field

import torch

from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.training.step import Step

INTERVAL_SECONDS = 30.0
TRAINING_PER_SAVING = 20  # so that a slow disk or network costs at most a twentieth of the time
PARTS = ("model", "optimiser", "scaler")  # of a step

History = list[dict[str, float]]  # for each finished epoch, its mean loss terms and its seconds


@dataclass
class Checkpoint:
    cache: Cache
    name: str
    at_end: bool = False  # for a stage that another follows
    _due_at: float = field(default_factory=lambda: time.monotonic() + INTERVAL_SECONDS, init=False)

    def is_due(self, is_last_epoch: bool) -> bool:
        return self.at_end if is_last_epoch else time.monotonic() >= self._due_at

    def restore(self, step: Step) -> History:
        if not self.cache.has(self.name):
            return []
        state = torch.load(self.cache.fetch(self.name), map_location="cpu", weights_only=True)
        for name in PARTS:
            getattr(step, name).load_state_dict(state[name])
        return state["history"]

    def save(self, step: Step, history: History) -> None:
        started, content = time.monotonic(), io.BytesIO()
        state = {name: getattr(step, name).state_dict() for name in PARTS}
        torch.save(state | {"history": history}, content)
        self.cache.write(self.name, content.getvalue())
        now = time.monotonic()
        self._due_at = now + max(INTERVAL_SECONDS, TRAINING_PER_SAVING * (now - started))
