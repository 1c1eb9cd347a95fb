"""What is recorded of a trial, and the orders among trials."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

COSTS = ("seconds", "training_seconds", "inference_ms")  # the objectives that are minimised
BASE_COUNT = "protocol.base_classes"

Scores = dict[str, float | None]


@dataclass(frozen=True)
class Trial:
    number: int
    point: dict[str, Any]  # the searched settings that apply to it, tied ones included
    objective: float | None = None  # on validation images; None unless the trial finished
    seconds: float | None = None
    validation: Scores = field(default_factory=dict)
    test: Scores = field(default_factory=dict)  # only for the top trials
    error: str | None = None  # why it failed or was pruned
    pruned: bool = False
    tied: dict[str, str] = field(default_factory=dict)  # the option taken in each tied group
    validation_spread: Scores = field(default_factory=dict)  # deviations over seeds and draws
    test_spread: Scores = field(default_factory=dict)
    repeats: int | None = None  # seeds x draws
    training_seconds: float | None = None
    inference_ms: float | None = None
    readings: dict[str, Scores] = field(default_factory=dict)  # by share of the training done
    ended_at: float | None = None  # seconds of searching, over all the commands that resumed it

    @property
    def status(self) -> str:
        return "pruned" if self.pruned else "failed" if self.objective is None else "finished"

    @property
    def values(self) -> dict[str, Any]:
        """Returns its value of each searched setting and tied group."""
        return self.point | self.tied

    def untested(self) -> "Trial":
        return replace(self, test={}, test_spread={})

    def merits(self, objectives: Sequence[str]) -> tuple[float, ...]:
        """Returns a finished trial's objectives. More is better, so costs are negated."""
        costs = {name: getattr(self, name) for name in COSTS}
        others = objectives[1:]
        rest = (-(costs[n] or 0) if n in COSTS else self.validation.get(n) or 0 for n in others)
        return (self.objective or 0, *rest)


def searched_seconds(trials: Iterable[Trial]) -> float:
    """How long a sweep has searched, over all the commands that resumed it."""
    return max((trial.ended_at or 0 for trial in trials), default=0)


def ranked(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The finished trials, best first. Further objectives, then the earlier number, break ties."""
    finished = (trial for trial in trials if trial.status == "finished")
    return sorted(finished, key=lambda t: (t.merits(objectives), -t.number), reverse=True)


def best_per_base_count(ranking: Sequence[Trial]) -> list[Trial]:
    """Empty unless the count was searched."""
    best = {t.point[BASE_COUNT]: t for t in reversed(ranking) if BASE_COUNT in t.point}
    return [best[count] for count in sorted(best, key=int)]


def pareto_front(ranking: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The trials that no earlier one in the ranking equals or beats in every objective."""
    front: dict[tuple[float, ...], Trial] = {}
    for trial in ranking if len(objectives) > 1 else ():
        own = trial.merits(objectives)
        if not any(all(a >= b for a, b in zip(other, own, strict=True)) for other in front):
            front[own] = trial
    return list(front.values())
