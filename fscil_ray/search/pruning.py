"""Stops a trial that trails the median of finished ones at the same share of its training."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fscil_ray.backbones.backbone import Backbone
from fscil_ray.errors import Pruned
from fscil_ray.experiment.embeddings import compute_embeddings
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.sessions import score
from fscil_ray.outputs.trial import BASE_COUNT, COSTS, Scores, Trial
from fscil_ray.search.scores import costs, means_and_spreads
from fscil_ray.training.checkpoints import History

READING_DRAWS = 5


@dataclass(frozen=True)
class Review:
    """Runs on a training's leading worker. Seed 0 takes the readings; the others only listen."""

    shares: list[float]
    always_new: int
    judge: Callable[[dict[str, Scores]], str | None]  # in the driver; gives a reason to stop

    def __call__(self, job: Job, backbone: Backbone, history: History) -> None:
        assert job.recipe is not None
        epochs = job.recipe.epochs
        due = [share for share in self.shares if math.ceil(share * epochs - 1e-9) == len(history)]
        reading = self._read(job, backbone, history) if due and job.seed == 0 else None
        if reason := self.judge({f"{share:g}": reading for share in due} if reading else {}):
            raise Pruned(reason)

    def _read(self, job: Job, backbone: Backbone, history: History) -> Scores:
        job = replace(job, draws=min(job.draws, READING_DRAWS))
        with backbone.evaluating():
            embeddings = compute_embeddings(job, backbone, job.digests("validation"))
        extra, device = backbone.extra.state_dict(), backbone.mean.device
        outcomes = [score(job, "validation", embeddings, history, extra, device)]
        return means_and_spreads(job, outcomes, "validation", self.always_new)[0] | costs(outcomes)


def weakness(
    trial: Trial, share: str, others: Iterable[Trial], objectives: list[str], least_rivals: int
) -> str | None:
    """The reason to prune, if the trial's reading trails in every accuracy that is an objective.

    Its rivals have its base-class count, as fewer base classes make a harder task, and are no more
    costly, as a cheap trial may be weak and still lie on the Pareto front.
    """
    own = trial.readings[share]
    rivals = [
        other.readings[share]
        for other in others
        if other.status == "finished"
        and share in other.readings
        and other.point.get(BASE_COUNT) == trial.point.get(BASE_COUNT)
        and all((other.readings[share][n] or 0) <= (own[n] or 0) for n in objectives if n in COSTS)
    ]
    if len(rivals) < least_rivals:
        return None
    medians = {
        n: statistics.median(r[n] or 0 for r in rivals) for n in objectives if n not in COSTS
    }
    if any((own[name] or 0) >= median for name, median in medians.items()):
        return None
    return (
        f"{own[objectives[0]] or 0:.1f} after {float(share):.0%} of its training, where the median "
        f"of {len(rivals)} finished trial(s) was {medians[objectives[0]]:.1f}"
    )
