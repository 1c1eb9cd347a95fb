"""An Optuna sampler that never repeats a point. It wraps the one that the space names."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from optuna import Study, samplers
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from fscil_ray.search.dimensions import Dimension, Range, Values
from fscil_ray.search.opening import most_informative, opening_length
from fscil_ray.search.space import SearchSpace
from fscil_ray.storage.trial import Trial

CANDIDATES = 100  # for each trial of the opening
MOST_DESIGNED = 48  # where more start before the opening has finished, the rest are random
POPULATION = 10  # of NSGA-II, whose own default of 50 would outlast most sweeps

# Each takes a seed. The opening stands in for the random start of the first two.
NAMED: dict[str, Callable[..., samplers.BaseSampler]] = {
    "tpe": partial(samplers.TPESampler, n_startup_trials=1, multivariate=True, group=True),
    "gp": partial(samplers.GPSampler, n_startup_trials=1),
    "nsga2": partial(samplers.NSGAIISampler, population_size=POPULATION),
    "qmc": samplers.QMCSampler,
    "random": samplers.RandomSampler,
}
WITH_OPENING = ("tpe", "gp")
WITH_A_SEQUENCE = ("nsga2", "qmc")  # these count generations or points in the study


class Sampler(samplers.BaseSampler):
    """It is seeded anew for each trial, so a resumed sweep proposes what an unbroken one would."""

    def __init__(self, space: SearchSpace, earlier: Sequence[Trial] = ()) -> None:
        self.name, self.seed, self.dimensions = (
            space.file.sampler,
            space.file.seed,
            space.dimensions,
        )
        self.distributions = {d.name: _distribution(d) for d in self.dimensions}
        self.grid = self.dimensions.grid()
        self.opening = opening_length(self.dimensions) if self.name in WITH_OPENING else 0
        self.tried = self.dimensions.distinct(trial.values for trial in earlier)
        self.uses = Counter(item for point in self.tried for item in point)
        self.prepare(0, None)

    def prepare(self, number: int, again: Trial | None) -> None:
        """Sets up for the study's next trial, which may have to take the values of `again`."""
        self.chance, self.again = random.Random(f"{self.seed} {number}"), again
        self.uniform = samplers.RandomSampler(self.chance.getrandbits(32))

    def note(self, values: Values) -> None:
        """Marks a point as tried."""
        self.tried.add(tuple(values.items()))
        self.uses.update(values.items())

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Any) -> Values:
        if self.again:
            if self.name in WITH_A_SEQUENCE:
                self._named_proposal(study, trial)
            return self.dimensions.as_choices(self.again.values)
        proposals = self.grid if self.name == "grid" else self._proposals(study, trial)
        return next(filter(self._is_new, proposals))

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        return self.uniform.sample_independent(study, trial, param_name, param_distribution)

    def _is_new(self, values: Values) -> bool:
        return tuple(values.items()) not in self.tried

    def _proposals(self, study: Study, trial: FrozenTrial) -> Iterator[Values]:
        """The first choice, and then points that lie ever further from it."""

        def at_random(dimension: Dimension) -> Any:
            distribution = self.distributions[dimension.name]
            return self.sample_independent(study, trial, dimension.name, distribution)

        def unused_first(dimension: Dimension) -> Any:
            choices = () if isinstance(dimension.domain, Range) else dimension.domain
            unused = [choice for choice in choices if not self.uses[dimension.name, choice]]
            return self.chance.choice(unused) if unused else at_random(dimension)

        if len(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])) >= self.opening:
            values = self._named_proposal(study, trial)
        else:
            values = self._designed(lambda: self.dimensions.choose(unused_first))
        while True:
            yield values
            kept = dict(values)
            del kept[self.chance.choice(list(kept))]
            values = self.dimensions.choose(
                lambda d, kept=kept: kept[d.name] if d.name in kept else at_random(d)  # type: ignore[misc]
            )

    def _designed(self, draw: Callable[[], Values]) -> Values:
        if len(self.tried) >= MOST_DESIGNED:
            return draw()
        candidates = [draw() for _ in range(CANDIDATES)]
        tried = [dict(point) for point in sorted(self.tried, key=repr)]
        new = list(filter(self._is_new, candidates))
        return most_informative(new or candidates, tried, self.dimensions)

    def _named_proposal(self, study: Study, trial: FrozenTrial) -> Values:
        """Asks the named sampler as Optuna would: jointly, and then for what that leaves open."""
        named = NAMED[self.name](seed=self.chance.getrandbits(32))
        joint = named.sample_relative(study, trial, named.infer_relative_search_space(study, trial))

        def pick(dimension: Dimension) -> Any:
            if dimension.name in joint:
                return joint[dimension.name]
            distribution = self.distributions[dimension.name]
            return named.sample_independent(study, trial, dimension.name, distribution)

        return self.dimensions.choose(pick)


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(domain := dimension.domain, Range):
        return CategoricalDistribution(domain)
    kind: Any = IntDistribution if domain.whole else FloatDistribution
    return kind(domain.low, domain.high, log=domain.log)
