"""What a sweep would do, worked out without training anything."""

from fscil_ray.pipeline.capacity import Capacity, describe_nodes
from fscil_ray.pipeline.placement import Lacking
from fscil_ray.search.space import MOST_TRIALS
from fscil_ray.search.study import Study
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.planned_trials import Forecast, PlannedTrial
from fscil_ray.storage.trial import Trial


def forecast(
    planner: TrialPlanner, earlier: list[Trial], total: int, capacity: Capacity
) -> Forecast:
    """Lists the trials that can be known beforehand, with their trainings and resources."""
    space, dimensions = planner.space, planner.space.dimensions
    study, taken = Study(space, earlier), {trial.number for trial in earlier}
    numbers = [number for number in range(total) if number not in taken]
    # Proposals after the opening depend on the results, unless every point is to be tried anyway.
    is_blind = space.file.sampler in ("qmc", "random") and total < MOST_TRIALS
    is_known = is_blind or space.file.sampler == "grid" or total >= dimensions.size
    designed = study.sampler.opening - sum(trial.status == "finished" for trial in earlier)
    listed = numbers if is_known else numbers[: max(0, designed)]
    trials = [trial for trial in earlier if trial.status == "failed"]
    trials += filter(None, map(study.ask, listed))

    planned, to_train, cached = [], set[str](), set[str]()
    for trial in trials:
        jobs = planner.jobs(trial.point)
        own = {job.model_key for job in jobs if job.needs_training} - to_train
        to_train |= own
        cached |= {job.model_key for job in jobs if job.recipe and not job.needs_training}
        try:
            placement = capacity.place(jobs[0], models=len(numbers) * len(jobs))
            resources = f"{placement.describe()}, {placement.groups(capacity.nodes)} at once"
        except Lacking as error:
            resources = f"would be refused: {error}"
        planned.append(PlannedTrial(trial, len(own), resources))
    return Forecast(
        searched=dimensions.names,
        trials=planned,
        ended=len(earlier) - sum(trial.status == "failed" for trial in earlier),
        undecided=len(numbers) - len(listed),
        seeds=max(planner.config(point).seeds for point in planner.corners(("seeds",))),
        models_to_train=len(to_train),
        models_cached=len(cached),
        retrained_to_test=planner.strict,
        nodes=describe_nodes(capacity.nodes),
    )
