"""Proposes each trial's point: a balanced start, then Optuna's TPE, and never a repeat."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from fscil_ray.config.sources import Settings
from fscil_ray.outputs.sweep_folder import Trial
from fscil_ray.search.space import Dimension, Range

STUDY = "sweep"
STARTUP_TRIALS = 6

Distributions = dict[str, BaseDistribution]


@dataclass(frozen=True)
class Proposal:
    number: int
    point: Settings


@dataclass(frozen=True)
class Proposer:
    """Optuna's define-by-run function. `numbers` follow the study's `finished` trials."""

    dimensions: Mapping[str, Dimension]
    numbers: list[int]
    finished: int

    def __call__(self, trial: optuna.Trial) -> dict[str, Proposal]:
        point = {key: _suggest(trial, key, values) for key, values in self.dimensions.items()}
        return {"proposal": Proposal(self.numbers[trial.number - self.finished], point)}


class TrialSampler(BaseSampler):
    """Seeded anew for each trial, so a resumed sweep proposes what an unbroken one would."""

    def __init__(self, dimensions: Mapping[str, Dimension], seed: int) -> None:
        self.space, self.seed = _distributions(dimensions), seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        return self.space

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions
    ) -> Settings:
        chance = random.Random(f"{self.seed} {trial.number}")
        tried = [other.params for other in study.get_trials(deepcopy=False) if other.params]
        uniform = RandomSampler(chance.getrandbits(32))
        tpe = TPESampler(n_startup_trials=1, multivariate=False, seed=chance.getrandbits(32))
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        informed = len(complete) >= STARTUP_TRIALS

        def sample(sampler: BaseSampler) -> Settings:
            return {
                k: sampler.sample_independent(study, trial, k, d) for k, d in self.space.items()
            }

        point = sample(tpe if informed else uniform)
        for key, distribution in self.space.items():
            if isinstance(distribution, CategoricalDistribution):
                uses = {c: sum(p.get(key) == c for p in tried) for c in distribution.choices}
                if not informed or min(uses.values()) == 0:
                    point[key] = min(uses, key=lambda choice: (uses[choice], chance.random()))
        while point in tried:  # ends, as a sweep has no more trials than its space has points
            point = sample(uniform)
        return point

    def sample_independent(self, *arguments: Any, **keywords: Any) -> Any:
        raise AssertionError("every setting is sampled jointly")


def resume(
    earlier: list[Trial], total: int, dimensions: Mapping[str, Dimension]
) -> tuple[optuna.storages.BaseStorage, Proposer]:
    """A study that knows the finished trials and retries the failed ones before it goes on."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage, space = optuna.storages.InMemoryStorage(), _distributions(dimensions)
    study = optuna.create_study(storage=storage, study_name=STUDY, direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(params=trial.point, distributions=space, value=trial.objective)
        for trial in earlier
        if trial.status == "finished"
    )
    failed = [trial for trial in earlier if trial.status == "failed"]
    for trial in failed:
        study.enqueue_trial(trial.point)
    unstarted = sorted(set(range(total)) - {trial.number for trial in earlier})
    numbers = [trial.number for trial in failed] + unstarted
    return storage, Proposer(dimensions, numbers, len(earlier) - len(failed))


def _suggest(trial: optuna.Trial, key: str, dimension: Dimension) -> Any:
    if not isinstance(dimension, Range):
        return trial.suggest_categorical(key, dimension)
    suggest: Any = trial.suggest_int if dimension.whole else trial.suggest_float
    return suggest(key, dimension.low, dimension.high, log=dimension.log)


def _distributions(dimensions: Mapping[str, Dimension]) -> Distributions:
    def distribution(dimension: Dimension) -> BaseDistribution:
        if not isinstance(dimension, Range):
            return CategoricalDistribution(dimension)
        kind: Any = IntDistribution if dimension.whole else FloatDistribution
        return kind(dimension.low, dimension.high, log=dimension.log)

    return {key: distribution(dimension) for key, dimension in dimensions.items()}
