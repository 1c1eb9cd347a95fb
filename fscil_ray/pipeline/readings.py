"""What a trial's job reports as it goes: each epoch's losses, and its validation scores."""

import math
from dataclasses import dataclass, replace
from typing import TypedDict

from fscil_ray.errors import Failure
from fscil_ray.pipeline.base_model import training_history
from fscil_ray.pipeline.embeddings import compute_embeddings
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.sessions import Outcome, Result, score
from fscil_ray.pipeline.trial_scores import costs, means_and_spreads
from fscil_ray.storage.trial import Scores
from fscil_ray.training.backbones.backbone import Backbone
from fscil_ray.training.checkpoints import History

READING_DRAWS = 5


class Reading(TypedDict, total=False):
    """One result, as Tune and its callbacks see it."""

    epoch: int  # how many are done
    training: dict[str, float]  # that epoch's loss terms, accuracy and seconds
    validation: Scores
    error: str
    done: bool


@dataclass(frozen=True)
class Reader:
    """Takes a job's readings. Only seed 0 is validated in mid-training."""

    shares: list[float]  # of the epochs, after which to validate
    always_new: int  # the first class that is new in every trial

    def shares_due(self, job: Job, epoch: int) -> list[float]:
        epochs = job.recipe.epochs if job.recipe and job.seed == 0 else 0
        return [share for share in self.shares if math.ceil(share * epochs - 1e-9) == epoch]

    def between_epochs(self, job: Job, backbone: Backbone, history: History) -> Reading:
        reading = Reading(epoch=len(history), training=history[-1])
        if self.shares_due(job, len(history)):
            job = replace(job, draws=min(job.draws, READING_DRAWS))
            with backbone.evaluating():
                embeddings = compute_embeddings(job, backbone, job.digests("validation"))
            extra, device = backbone.extra.state_dict(), backbone.mean.device
            outcome = score(job, "validation", embeddings, history, extra, device)
            reading["validation"] = self._scores(job, outcome)
        return reading

    def at_end(self, job: Job, result: Result) -> Reading:
        if isinstance(result, Failure):
            return Reading(error=result.reason, done=True)
        reading = Reading(validation=self._scores(job, result), done=True)
        if history := training_history(job):
            reading.update({"epoch": len(history), "training": history[-1]})
        return reading

    def _scores(self, job: Job, outcome: Outcome) -> Scores:
        means, _ = means_and_spreads(job, [outcome], "validation", self.always_new)
        return means | costs([outcome])
