"""Hands each model's epochs to the trackers as they come."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from fscil_ray.common.files import write_bytes
from fscil_ray.common.progress import Epochs
from fscil_ray.config.sources import flatten
from fscil_ray.errors import describe
from fscil_ray.pipeline.base_model import training_history
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.metrics import overall_metrics
from fscil_ray.pipeline.order import Task
from fscil_ray.pipeline.sessions import Outcome
from fscil_ray.reporting.console.trackers import FlatSettings, Tracker, Values, curves_folder
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.training.checkpoints import History

COMPLETE = ".complete"  # so that a resumed command logs no model twice

log = logging.getLogger(__name__)


@dataclass
class _OpenModel:
    trackers: list[Tracker] = field(default_factory=list)
    epochs: int = 0  # that they have had


class Curves:
    """The curves of a command's models. A tracker that fails costs only its own curves."""

    def __init__(self, folder: OutFolder, kinds: list[type[Tracker]]) -> None:
        self.folder, self.kinds = folder, list(kinds)
        self._followed: dict[str, tuple[Task, str]] = {}  # by the task's name, with its title
        self._open: dict[str, _OpenModel] = {}  # by title

    def follow(self, task: Task, title: str) -> None:
        """Logs the task's epochs under this title, and completes its curves when it ends."""
        self._followed[task.name], then = (task, title), task.on_end

        def on_end(task: Task) -> None:
            self._finish(*self._followed.pop(task.name))
            then(task)

        task.on_end = on_end

    def record(self, epochs: Epochs) -> None:
        if followed := self._followed.get(epochs.owner):
            self._add(*followed, epochs.first, epochs.terms)

    def _add(self, task: Task, title: str, first: int, terms: History) -> None:
        """Passes over epochs that the trackers have had, as a restarted worker repeats some."""
        model = self._opened(task, title)
        for number, values in enumerate(terms, first + 1):
            if number > model.epochs:
                model.epochs = number
                for tracker in model.trackers:
                    with self._forgiving(type(tracker)):
                        tracker.add(number, values)

    def _finish(self, task: Task, title: str) -> None:
        """The epochs of a model that was not trained now come from the cache."""
        marker = curves_folder(self.folder.path, title) / COMPLETE
        if not isinstance(task.result, Outcome):
            self._close(title, None)
        elif title in self._open or not marker.exists():
            self._add(task, title, 0, training_history(task.job))
            self._close(title, _scores(task, task.result))
            write_bytes(marker, b"")

    def close(self) -> None:
        for title in list(self._open):
            self._close(title, None)

    def _opened(self, task: Task, title: str) -> _OpenModel:
        if title not in self._open:
            self.folder.check_claim()
            self._open[title] = model = _OpenModel()
            for kind in list(self.kinds):
                with self._forgiving(kind):
                    model.trackers.append(kind(self.folder.path, title, _settings(task.job)))
        return self._open[title]

    def _close(self, title: str, scores: Values | None) -> None:
        for tracker in self._open.pop(title, _OpenModel()).trackers:
            with self._forgiving(type(tracker)):
                tracker.close(scores)

    @contextmanager
    def _forgiving(self, kind: type[Tracker]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a server that is down must not cost a night's training
            if kind in self.kinds:
                self.kinds.remove(kind)
                log.info(f"{kind.__name__} gets no further curves ({describe(error)}).")
            for model in self._open.values():
                model.trackers = [each for each in model.trackers if type(each) is not kind]


def _settings(job: Job) -> FlatSettings:
    protocol = job.split.protocol
    settings = {
        "method": {"name": job.method.name} | job.method.model_dump(),
        "train": job.recipe.as_facts() if job.recipe else {},
        "protocol": {
            key: getattr(protocol, key) for key in ("base_classes", "base_samples", "ways", "shots")
        },
        "backbone": job.backbone.name,
        "image_size": job.pack.size,
        "seed": job.seed,
    }
    return {
        key: value if isinstance(value, bool | int | float) else str(value)
        for key, value in flatten(settings).items()
        if value is not None
    }


def _scores(task: Task, outcome: Outcome) -> Values:
    """Each metric's mean over the draws, under the name of the images that it was taken on."""
    draws = [overall_metrics(sessions) for sessions in outcome.metrics]
    return {
        f"{task.role}/{name}": fmean(draw[name] or 0 for draw in draws)
        for name, value in draws[0].items()
        if value is not None
    }
