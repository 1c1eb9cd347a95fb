"""Times a training's epochs at their steady rate."""

import time

import torch

from fscil_ray.training.hardware import wait_for

TIMED_STEPS = 4  # one more than those that compile, choose kernels and record a graph


class Stopwatch:
    """Leaves the warm-up out, as it depends on what the process has trained before."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._first_steps: list[tuple[int, float]] = []  # each one's epoch and seconds
        self._epochs: dict[int, float] = {}

    def start_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._epoch_began = self._step_began = time.perf_counter()

    def end_step(self) -> None:
        if len(self._first_steps) < TIMED_STEPS:
            wait_for(self.device)
            now = time.perf_counter()
            self._first_steps.append((self._epoch, now - self._step_began))
            self._step_began = now

    def end_epoch(self) -> dict[int, float]:
        """The seconds of this epoch, and of any earlier one whose warm-up is only now known."""
        self._epochs[self._epoch] = time.perf_counter() - self._epoch_began
        steady = min(seconds for _, seconds in self._first_steps)
        known = {self._epoch: self._epochs[self._epoch]}
        for epoch, seconds in self._first_steps:
            known[epoch] = known.get(epoch, self._epochs[epoch]) - (seconds - steady)
        return known
