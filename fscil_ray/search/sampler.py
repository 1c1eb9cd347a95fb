"""Proposes each trial's values: a grid in order, or a designed opening and then Optuna's TPE."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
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
from fscil_ray.search.opening import most_informative, opening_length
from fscil_ray.search.space import SearchSpace

CANDIDATES = 100  # for each trial of the opening
MOST_DESIGNED = 48  # where more start before the opening has finished, the rest are random
INFORMED_TRIES = 3  # TPE's proposals that may be repeats, before a uniform one is taken


class Sampler:
    """Never repeats a point. It is seeded anew for each trial, so a resumed sweep proposes what
    an unbroken one would.
    """

    def __init__(self, space: SearchSpace, earlier: Sequence[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.dimensions = space, space.dimensions
        self.study = optuna.create_study(directions=["maximize"] * len(space.objectives))
        self.distributions = {d.name: _distribution(d) for d in self.dimensions}
        self.grid = self.dimensions.grid() if space.file.sampler == "grid" else None
        self.opening = opening_length(self.dimensions)
        self.tried = self.dimensions.distinct(trial.values for trial in earlier)
        self.uses = Counter(item for point in self.tried for item in point)
        self.finished = 0
        self._stored_spelling = {
            (d.name, d.choice_for(trial.values[d.name])): trial.values[d.name]
            for trial in earlier
            for d in self.dimensions
            if d.name in trial.point
        }
        for trial in earlier:
            if trial.status != "failed":  # it is about to be tried again
                self.learn(trial)

    def values_of(self, trial: Trial) -> Values:
        return {name: trial.values[name] for name in self.dimensions.names if name in trial.values}

    def propose(self, number: int) -> Values | None:
        """None when every point has been proposed."""
        if len(self.tried) >= self.dimensions.size:
            return None
        values = next(filter(self._is_new, self.grid or self._sampled(number)))
        self.tried.add(tuple(values.items()))
        self.uses.update(values.items())
        # Where an earlier release stored "4", a 4 beside it would be listed as another value.
        return {name: self._stored_spelling.get((name, v), v) for name, v in values.items()}

    def learn(self, trial: Trial) -> None:
        """To TPE, a failed or pruned trial is worse than any finished one."""
        if self.grid:
            return
        values, finished = self.dimensions.as_choices(trial.values), trial.status == "finished"
        self.finished += finished
        self.study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if finished else TrialState.PRUNED,
                values=trial.merits(self.space.objectives) if finished else None,
                params=values,
                distributions={name: self.distributions[name] for name in values},
            )
        )

    def _is_new(self, values: Values) -> bool:
        return tuple(values.items()) not in self.tried

    def _sampled(self, number: int) -> Iterable[Values]:
        chance = random.Random(f"{self.space.file.seed} {number}")
        uniform = RandomSampler(chance.getrandbits(32))
        tpe = TPESampler(n_startup_trials=1, multivariate=False, seed=chance.getrandbits(32))
        informed, blank = self.finished >= self.opening, create_trial(state=TrialState.RUNNING)

        def draw(sampler: BaseSampler, dimension: Dimension) -> Any:
            distribution = self.distributions[dimension.name]
            return sampler.sample_independent(self.study, blank, dimension.name, distribution)

        def pick(dimension: Dimension) -> Any:
            if not isinstance(dimension.domain, Range):
                unused = [c for c in dimension.domain if not self.uses[dimension.name, c]]
                if unused or not informed:
                    return chance.choice(unused or dimension.domain)
            return draw(tpe if informed else uniform, dimension)

        if not informed and len(self.tried) < MOST_DESIGNED:
            drawn = (self.dimensions.choose(pick) for _ in range(CANDIDATES))
            if candidates := list(filter(self._is_new, drawn)):
                tried = [dict(point) for point in sorted(self.tried, key=repr)]
                yield most_informative(candidates, tried, self.dimensions)
        for _ in range(INFORMED_TRIES):
            yield self.dimensions.choose(pick)
        while True:
            yield self.dimensions.choose(lambda dimension: draw(uniform, dimension))


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(domain := dimension.domain, Range):
        return CategoricalDistribution(domain)
    kind: Any = IntDistribution if domain.whole else FloatDistribution
    return kind(domain.low, domain.high, log=domain.log)
