"""Proposes each trial's values: a grid in order, or a balanced start and then Optuna's TPE."""

import random
from collections import Counter
from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState, create_trial

from fscil_ray.outputs.trial import Trial
from fscil_ray.search.dimensions import Dimension, Range, Values
from fscil_ray.search.space import SearchSpace

STARTUP_TRIALS = 6
INFORMED_TRIES = 3  # TPE's proposals that may be repeats, before a uniform one is taken


class Sampler:
    """Never repeats a point. It is seeded anew for each trial, so a resumed sweep proposes what
    an unbroken one would.
    """

    def __init__(self, space: SearchSpace, earlier: Iterable[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.dimensions = space, space.dimensions
        self.study = optuna.create_study(directions=["maximize"] * len(space.objectives))
        self.distributions = {d.name: _distribution(d) for d in self.dimensions}
        self.grid = self.dimensions.grid() if space.file.sampler == "grid" else None
        self.tried: set[tuple] = set()
        self.uses: Counter[tuple[str, Any]] = Counter()
        self.finished = 0
        for trial in earlier:
            self._note(self.values_of(trial))
            if trial.status != "failed":  # it is about to be tried again
                self.learn(trial)

    def values_of(self, trial: Trial) -> Values:
        return self.dimensions.choose(lambda dimension: trial.values[dimension.name])

    def propose(self, number: int) -> Values | None:
        """None when every point has been proposed."""
        if len(self.tried) >= self.dimensions.size:
            return None
        candidates = self.grid or self._sampled(number)
        return self._note(next(v for v in candidates if tuple(v.items()) not in self.tried))

    def learn(self, trial: Trial) -> None:
        """To TPE, a failed or pruned trial is worse than any finished one."""
        if self.grid:
            return
        values, finished = self.values_of(trial), trial.status == "finished"
        self.finished += finished
        self.study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if finished else TrialState.PRUNED,
                values=trial.merits(self.space.objectives) if finished else None,
                params=values,
                distributions={name: self.distributions[name] for name in values},
            )
        )

    def _note(self, values: Values) -> Values:
        self.tried.add(tuple(values.items()))
        self.uses.update(values.items())
        return values

    def _sampled(self, number: int) -> Iterable[Values]:
        chance = random.Random(f"{self.space.file.seed} {number}")
        uniform = RandomSampler(chance.getrandbits(32))
        tpe = TPESampler(n_startup_trials=1, multivariate=False, seed=chance.getrandbits(32))
        informed, blank = self.finished >= STARTUP_TRIALS, create_trial(state=TrialState.RUNNING)

        def draw(sampler: BaseSampler, dimension: Dimension) -> Any:
            distribution = self.distributions[dimension.name]
            return sampler.sample_independent(self.study, blank, dimension.name, distribution)

        def pick(dimension: Dimension) -> Any:
            if not isinstance(dimension.domain, Range):
                uses = {choice: self.uses[dimension.name, choice] for choice in dimension.domain}
                if not informed or min(uses.values()) == 0:
                    return min(uses, key=lambda choice: (uses[choice], chance.random()))
            return draw(tpe if informed else uniform, dimension)

        for _ in range(INFORMED_TRIES):
            yield self.dimensions.choose(pick)
        while True:
            yield self.dimensions.choose(lambda dimension: draw(uniform, dimension))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(domain := dimension.domain, Range):
        return CategoricalDistribution(domain)
    kind: Any = IntDistribution if domain.whole else FloatDistribution
    return kind(domain.low, domain.high, log=domain.log)
