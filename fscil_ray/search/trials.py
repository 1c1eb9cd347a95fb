"""Turns points of a search space into jobs that can be compared, and their outcomes into scores."""

import statistics
from itertools import product

import numpy as np

from fscil_ray.config.schema import Config
from fscil_ray.config.sources import Settings, build_config
from fscil_ray.data.protocol import resolve_protocol
from fscil_ray.data.split import Role
from fscil_ray.evaluation.metrics import Metrics, accuracy, overall_metrics
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.planner import Planner
from fscil_ray.experiment.sessions import Outcome
from fscil_ray.outputs.sweep_folder import Trial
from fscil_ray.search.space import SearchSpace, extremes
from fscil_ray.search.validation import with_validation

COUNTS = ("protocol.base_classes", "protocol.base_samples", "protocol.ways", "protocol.shots")
# Keys that interact when a job is planned, so that each combination is checked.
INTERACTING = (
    ("backbone", "pretrained", "image_size", "protocol.resize", "method.crop_size"),
    ("method.name", "method.update_steps", "protocol.replay"),
    (*COUNTS, "train.batch_size"),
)


class TrialPlanner:
    """All trials have the same classes in the same order, and the same held-out images.

    These are those of the space's most demanding point, which then fit every other.
    """

    def __init__(self, space: SearchSpace, planner: Planner) -> None:
        self.space, self.job_planner = space, planner
        values = {key: extremes(dimension) for key, dimension in space.dimensions.items()}
        most = {key: max(map(int, values[key])) for key in COUNTS if key in values}
        settings = build_config(space.fixed | most).protocol
        self.protocol, division = resolve_protocol(settings, planner.catalog)
        self.division = with_validation(division, self.protocol, settings)
        self.fixed = space.fixed | self.protocol.as_settings()

        self.first_point = {key: choices[0] for key, choices in values.items()}
        for group in INTERACTING:
            keys = [key for key in group if key in values]
            for combination in product(*(values[key] for key in keys)):
                self.jobs(self.first_point | dict(zip(keys, combination, strict=True)))

    def config(self, point: Settings) -> Config:
        return build_config(self.fixed | point)

    def jobs(self, point: Settings) -> list[Job]:
        config = self.config(point)
        protocol, _ = resolve_protocol(config.protocol, self.job_planner.catalog)
        return self.job_planner.jobs(config, protocol, self.division)

    def conclude(
        self, number: int, point: Settings, jobs: list[Job], results: list[Outcome | str]
    ) -> Trial:
        outcomes = [result for result in results if isinstance(result, Outcome)]
        if reasons := [result for result in results if isinstance(result, str)]:
            return Trial(number, point, error=reasons[0])
        scores = self.scores(jobs, outcomes, "validation")
        if (objective := scores[self.space.objective]) is None:
            return Trial(number, point, error=f"no validation image gives {self.space.objective}")
        seconds = sum(outcome.seconds for outcome in outcomes)
        return Trial(number, point, objective, seconds, validation=scores)

    def scores(self, jobs: list[Job], outcomes: list[Outcome], role: Role) -> Metrics:
        """Means over the seeds and draws."""
        labels = np.array(jobs[0].split.queries(role).labels)
        common = labels >= self.protocol.base_classes  # new in every trial
        draws = [
            overall_metrics(sessions)
            | {"common_novel_accuracy": accuracy((predicted == labels)[common])}
            for outcome in outcomes
            for sessions, predicted in zip(outcome.metrics, outcome.predicted, strict=True)
        ]
        known = {name: [v for draw in draws if (v := draw[name]) is not None] for name in draws[0]}
        return {name: statistics.fmean(v) if v else None for name, v in known.items()}
