"""A trial's scores: the mean and deviation of each metric over its seeds and draws."""

import statistics
from collections.abc import Iterable

import numpy as np

from fscil_ray.data.split import Role
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.metrics import accuracy, overall_metrics
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.storage.trial import Scores


def means_and_spreads(
    job: Job, outcomes: Iterable[Outcome], role: Role, always_new: int
) -> tuple[Scores, Scores]:
    """Returns each metric's mean and deviation over a trial's seeds and draws.

    `job` is any of the trial's, as they are scored on the same images.
    """
    labels = np.array(job.split.queries(role).labels)
    draws = [
        overall_metrics(sessions)
        | {"common_novel_accuracy": accuracy((predicted == labels)[labels >= always_new])}
        for outcome in outcomes
        for sessions, predicted in zip(outcome.metrics, outcome.predicted, strict=True)
    ]
    known = {name: [v for draw in draws if (v := draw[name]) is not None] for name in draws[0]}
    return (
        {name: statistics.fmean(v) if v else None for name, v in known.items()},
        {name: statistics.stdev(v) if len(v) > 1 else None for name, v in known.items()},
    )


def costs(outcomes: list[Outcome]) -> Scores:
    """Returns a trial's times: `seconds` for all of it, and the others for one model."""
    return {
        "seconds": sum(outcome.seconds for outcome in outcomes),
        "training_seconds": statistics.fmean(outcome.training_seconds for outcome in outcomes),
        "inference_ms": statistics.fmean(outcome.inference_ms for outcome in outcomes),
    }
