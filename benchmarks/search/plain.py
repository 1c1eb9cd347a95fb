"""The search that a user would write without us: Tune, `OptunaSearch` and ASHA.

It trains with the baseline, validates after every epoch, and is given `reuse_actors`.
"""

import tempfile
from pathlib import Path
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.baseline import PlainTraining
from benchmarks.measure import HAS_GPU
from benchmarks.search.recording import METRIC, PLAIN_LOADER_WORKERS
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.pipeline.job import Job

MOST_TRIALS = 100


def searcher_for(space: dict[str, Any], seed: int) -> OptunaSearch:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    choices = {key: tune.choice(values) for key, values in space["search"].items()}
    return OptunaSearch(OptunaSearch.convert_search_space(choices), METRIC, "max", seed=seed)


def scheduler_for(epochs: int, grace_period: int) -> ASHAScheduler:
    return ASHAScheduler(metric=METRIC, mode="max", max_t=epochs, grace_period=grace_period)


def plain_search(
    space: dict[str, Any],
    data: Path,
    jobs: list[tuple[dict[str, Any], Job]],
    seed: int,
    grace_period: int,
    callback: tune.Callback,
) -> None:
    """Searches on the running Ray, one trial at a time. `jobs` has the job of each point."""
    recipe = jobs[0][1].recipe
    assert recipe is not None

    def train(config: dict[str, Any], jobs: list[tuple[dict[str, Any], Job]]) -> None:
        job = next(job for values, job in jobs if values == config)
        training = PlainTraining(job, data, PLAIN_LOADER_WORKERS)
        for epoch in range(training.recipe.epochs):
            training.train_epoch(epoch)
            tune.report({METRIC: training.score("validation", METRIC)})

    whole_machine = {"cpu": granted_cpus(), "gpu": int(HAS_GPU)}
    with tempfile.TemporaryDirectory() as storage:
        tune.Tuner(
            tune.with_resources(tune.with_parameters(train, jobs=jobs), whole_machine),
            tune_config=tune.TuneConfig(
                search_alg=searcher_for(space, seed),
                scheduler=scheduler_for(recipe.epochs, grace_period),
                num_samples=MOST_TRIALS,
                max_concurrent_trials=1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=storage, callbacks=[callback], verbose=0),
        ).fit()
