"""Whether a stored sweep is the one that is asked for, and how much of it is left."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fscil_ray.config.schema import SPEED_ONLY
from fscil_ray.config.sources import flatten
from fscil_ray.search.dimensions import Dimension, Range
from fscil_ray.search.space import SearchSpace
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import searched_seconds


def sweep_identity(planner: TrialPlanner) -> dict[str, Any]:
    """Returns what a stored sweep must share with this one to be resumed.

    All that a trial's score depends on. How long and how thriftily to search may change.
    """

    def entry(dimension: Dimension) -> Any:
        domain = dimension.domain
        return dimension.options or (asdict(domain) if isinstance(domain, Range) else domain)

    space, file = planner.space, planner.space.file
    conditions = {
        f"{key}.when": given.get("when")
        for key, given in flatten(file.search or {}).items()
        if isinstance(given, Mapping)
    }
    return (
        flatten(planner.config(planner.first_point).model_dump(exclude=SPEED_ONLY))
        | {dimension.name: entry(dimension) for dimension in space.as_written}
        | conditions
        | {"objective": space.objectives if len(space.objectives) > 1 else space.objectives[0]}
        | {"search seed": file.seed, "selection": "strict" if planner.strict else None}
        | {"weights": planner.job_planner.weights_digests}
        | planner.job_planner.fingerprints(planner.whole_holdout, planner.method_names)
    )


def total_trials(space: SearchSpace, earlier: Sweep | None) -> int:
    """An extended sweep stays extended, but one that only time had limited takes a new count."""
    if earlier is None:
        return space.trials
    before = 0 if earlier.manifest.time_budget else earlier.manifest.trials
    # An earlier release may have spent several trials on one point, spelled in several ways.
    tried = space.dimensions.distinct(trial.values for trial in earlier.trials)
    untried = space.dimensions.size - len(tried)
    wanted = min(max(space.asked_trials, before), len(earlier.trials) + untried)
    return max([int(wanted), *(trial.number + 1 for trial in earlier.trials)])


def has_ended(earlier: Sweep, space: SearchSpace, total: int) -> bool:
    """Says whether a stored sweep has already done all that is asked for."""
    budget = space.file.time_budget
    spent = len(earlier.trials) >= total or (budget and searched_seconds(earlier.trials) >= budget)
    return bool(
        earlier.manifest.finished
        and spent
        and earlier.best_config
        and earlier.manifest.tested == space.file.tested
        and all(trial.status != "failed" for trial in earlier.trials)
    )
