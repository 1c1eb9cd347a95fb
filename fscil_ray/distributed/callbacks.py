"""The hooks by which Tune's loop calls back into the search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler

from fscil_ray.pipeline.readings import Reading


class NeverPickled:
    """Tune saves its parts for a restore. A sweep resumes from its own table instead."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


@dataclass
class StepsAndResults(NeverPickled, tune.Callback):
    """Calls `step` in each turn of Tune's loop, and `result` with each trial's id and readings."""

    step: Callable[[], None]
    result: Callable[[str, Reading], None]

    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self.step()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Reading, **info: Any
    ) -> None:
        self.result(trial.trial_id, result)


class OwnResources(NeverPickled, FIFOScheduler):
    """Gives each trial the resources of its own job."""

    def __init__(self, resources: Callable[[str], tune.PlacementGroupFactory]) -> None:
        super().__init__()
        self.resources = resources

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        trial.update_resources(self.resources(trial.trial_id))
