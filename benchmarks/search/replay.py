"""Replays both searches on a recording, one trial at a time, with their real samplers and pruners.

Each returns the seconds until a trial has finished within `TOLERANCE` of the grid's best, or
infinity if none does.
"""

import math
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from benchmarks.search.plain import MOST_TRIALS, scheduler_for, searcher_for
from benchmarks.search.recording import METRIC, Point, Recording
from fscil_ray.search.pruning import weakness
from fscil_ray.search.space import SearchSpace, read_space
from fscil_ray.search.study import Study
from fscil_ray.storage.trial import Trial

TOLERANCE = 1.0  # points of accuracy
TRIAL_SECONDS = 0.15  # what a trial costs beyond its work, on either side


def our_space(recording: Recording, seed: int, **options: Any) -> dict[str, Any]:
    """The recorded space with default pruning, and trials enough for all of its points."""
    usual = {"pruning": True, "seed": seed, "trials": len(recording.points), "tested": 1}
    return recording.space | usual | options


def replay_ours(recording: Recording, seed: int, **options: Any) -> float:
    space = read_space(our_space(recording, seed, **options), {})
    study, ended, seconds = Study(space), list[Trial](), 0.0
    epochs_done: dict[str, int] = defaultdict(int)  # as the cache has each base model
    while trial := study.ask(len(ended)):
        point = recording.point(trial.values)
        trial, cost = _our_trial(trial, point, epochs_done, ended, space)
        seconds += TRIAL_SECONDS + cost
        if trial.objective is not None and trial.objective >= recording.best - TOLERANCE:
            return seconds
        study.tell(trial)
        ended.append(trial)
    return math.inf


def _our_trial(
    trial: Trial, point: Point, epochs_done: dict[str, int], ended: list[Trial], space: SearchSpace
) -> tuple[Trial, float]:
    epochs, pruning = len(point.curve), space.file.pruning
    finished = replace(trial, objective=point.curve[-1])
    if epochs_done[point.model] == epochs:
        return finished, point.ours.sessions
    seconds = point.ours.start
    for epoch in range(epochs_done[point.model] + 1, epochs + 1):
        seconds += point.ours.epoch
        epochs_done[point.model] = epoch
        for share in pruning.at if pruning and epoch < epochs else ():
            if pruning and math.ceil(share * epochs - 1e-9) == epoch:
                seconds += point.ours.validation
                trial.readings[f"{share:g}"] = {METRIC: point.curve[epoch - 1]}
                if reason := weakness(trial, f"{share:g}", ended, space.objectives, pruning):
                    return replace(trial, error=reason, pruned=True), seconds
    return finished, seconds + point.ours.validation


def replay_plain(recording: Recording, seed: int, grace_period: int) -> float:
    epochs, seconds = len(recording.points[0].curve), 0.0
    searcher, asha = searcher_for(recording.space, seed), scheduler_for(epochs, grace_period)
    for number in range(MOST_TRIALS):
        trial = SimpleNamespace(trial_id=str(number))
        point = recording.point(searcher.suggest(trial.trial_id))
        asha.on_trial_add(None, trial)
        seconds += TRIAL_SECONDS + point.plain.start
        for epoch, score in enumerate(point.curve, 1):
            seconds += point.plain.epoch + point.plain.validation
            result = {"training_iteration": epoch, METRIC: score}
            if asha.on_trial_result(None, trial, result) == asha.STOP:
                break
            searcher.on_trial_result(trial.trial_id, result)
        if epoch == epochs and score >= recording.best - TOLERANCE:
            return seconds
        asha.on_trial_complete(None, trial, result)
        searcher.on_trial_complete(trial.trial_id, result)
    return math.inf
