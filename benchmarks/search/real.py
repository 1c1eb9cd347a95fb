"""Runs one real pair of searches, and stops each once a trial has reached the target."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from ray import tune

import fscil_ray
from benchmarks.measure import HAS_GPU, scratch
from benchmarks.search.plain import plain_search
from benchmarks.search.recording import METRIC, Recording, trial_planner
from benchmarks.search.replay import TOLERANCE, our_space
from fscil_ray.common.temporary import environment
from fscil_ray.distributed.runtime import ray_runtime

PATIENCE = 4  # the plain script is stopped after this many times our seconds


class Enough(BaseException):
    """Ends a search. Tune would wrap an ordinary exception in one of its own."""


@dataclass
class Stopwatch(tune.Callback):
    """Times a search by the clock, and by the CPU seconds of all of its processes."""

    target: float
    epochs: int
    most_seconds: float = math.inf
    best: float = 0
    trials: int = 0
    wall: float = 0
    cpu: float = 0
    _cpu_by_process: dict[int, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        """As the recording counts them."""
        return self.wall if HAS_GPU else self.cpu

    def time(self, search: Callable[[], object]) -> None:
        self._started, self._cpu_before = time.perf_counter(), self._cpu_so_far()
        with suppress(Enough):
            search()

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.wall = time.perf_counter() - self._started
        self.cpu, self.trials = self._cpu_so_far() - self._cpu_before, len(trials)
        if result.get("epoch", result["training_iteration"]) == self.epochs:
            self.best = max(self.best, result.get("validation", result).get(METRIC, 0))

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.best >= self.target or self.seconds > self.most_seconds:
            raise Enough

    def _cpu_so_far(self) -> float:
        for process in (own := psutil.Process(), *own.children(recursive=True)):
            with suppress(psutil.Error):
                self._cpu_by_process[process.pid] = sum(process.cpu_times()[:2])
        return sum(self._cpu_by_process.values())


def real_pair(
    recording: Recording, data: Path, seed: int, grace_period: int
) -> tuple[Stopwatch, Stopwatch]:
    """Ours, then the plain script. Each has a Ray that is already up, and an empty cache."""
    target, epochs = recording.best - TOLERANCE, len(recording.points[0].curve)
    one_core = {} if HAS_GPU else {"SLURM_CPUS_PER_TASK": "1"}  # as in the recording
    with environment(one_core), scratch() as folder, ray_runtime():
        ours, space = Stopwatch(target, epochs), our_space(recording, seed)
        space["config"] = space["config"] | {"share_gpus": False}
        ours.time(lambda: fscil_ray.sweep(space, data, folder / "out", callbacks=[ours]))
    with environment(one_core), scratch(), ray_runtime():
        planner = trial_planner(data, recording.space)  # untimed, as a script would not decode
        jobs = [(point.values, planner.jobs(point.values)[0]) for point in recording.points]
        plain = Stopwatch(target, epochs, most_seconds=PATIENCE * ours.seconds)
        plain.time(lambda: plain_search(recording.space, data, jobs, seed, grace_period, plain))
    return ours, plain
