"""The result of a dry run."""

from dataclasses import dataclass

from fscil_ray.storage.trial import Trial


@dataclass(frozen=True)
class PlannedTrial:
    trial: Trial
    models_to_train: int  # that neither the cache nor an earlier trial supplies
    resources: str


@dataclass(frozen=True)
class Forecast:
    searched: list[str]
    trials: list[PlannedTrial]
    ended: int  # trials that the folder already holds
    undecided: int  # further trials, whose settings depend on the results
    seeds: int
    models_to_train: int  # for the listed trials
    models_cached: int
    retrained_to_test: bool  # in strict selection, where trials train on mock sessions
    nodes: str
