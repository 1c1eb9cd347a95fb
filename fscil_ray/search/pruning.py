"""Stops a trial that trails its like at the same share of their training."""

import math
from collections.abc import Iterable

import numpy as np

from fscil_ray.common.messages import counted
from fscil_ray.search.space import Pruning
from fscil_ray.storage.trial import BASE_COUNT, COSTS, Trial

RATE, RATE_FACTOR = "train.lr", 2


def weakness(
    trial: Trial, share: str, others: Iterable[Trial], objectives: list[str], pruning: Pruning
) -> str | None:
    """The reason to prune, if the trial's reading trails in every accuracy that is an objective.

    Its rivals are the running, pruned and finished trials that have a reading at this share. They
    have its base-class count, as fewer base classes make a harder task, and are no more costly, as
    a cheap trial may be weak and still lie on the Pareto front. Nor is their learning rate much
    lower, as a high rate trails until the schedule lowers it, and then often wins.
    """
    own = trial.readings[share]
    rivals = [
        other.readings[share]
        for other in others
        if share in other.readings
        and other.number != trial.number
        and other.point.get(BASE_COUNT) == trial.point.get(BASE_COUNT)
        and other.point.get(RATE, math.inf) * RATE_FACTOR >= trial.point.get(RATE, 0)
        and all((other.readings[share][n] or 0) <= (own[n] or 0) for n in objectives if n in COSTS)
    ]
    if len(rivals) < pruning.rivals:
        return None
    bars = {
        name: np.quantile([rival[name] or 0 for rival in rivals], 1 - pruning.keep)
        for name in objectives
        if name not in COSTS
    }
    if any((own[name] or 0) >= bar for name, bar in bars.items()):
        return None
    return (
        f"{own[objectives[0]] or 0:.1f} after {float(share):.0%} of its training, where the best "
        f"{pruning.keep:.0%} of {counted(len(rivals), 'other trial')} had "
        f"{bars[objectives[0]]:.1f} or more"
    )
