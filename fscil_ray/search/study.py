"""A sweep as an Optuna study: it asks for each trial's values, and tells each result."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import TrialState

from fscil_ray.search.dimensions import Dimension, Range
from fscil_ray.search.sampler import Sampler
from fscil_ray.search.space import SearchSpace
from fscil_ray.storage.trial import COSTS, Trial

STUDY_NAME = "sweep"


class _Journal(BaseJournalBackend):
    """The lines of Optuna's journal file. They stay in memory, as `--out` may be a bucket."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += (json.dumps(entry) + "\n" for entry in logs)


class Study:
    """Starts from the trials of earlier commands, so it never disagrees with the sweep's table."""

    def __init__(self, space: SearchSpace, earlier: Sequence[Trial] = ()) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=ExperimentalWarning)
        self.space, self.dimensions, self.earlier = space, space.dimensions, list(earlier)
        self.sampler, self._journal = Sampler(space, earlier), _Journal()
        self.optuna = optuna.create_study(
            study_name=STUDY_NAME,
            storage=JournalStorage(self._journal),
            sampler=self.sampler,
            directions=["minimize" if name in COSTS else "maximize" for name in space.objectives],
        )
        self.optuna.set_metric_names(space.objectives)
        self._asked: dict[int, optuna.Trial] = {}
        # Where an earlier release stored "4", a 4 beside it would be listed as another value.
        self._stored_spelling = {
            (name, choice): trial.values[name]
            for trial in earlier
            for name, choice in self.dimensions.as_choices(trial.values).items()
            if name in trial.point
        }
        for trial in earlier:
            if trial.status != "failed":  # it is about to be tried again
                self.ask(trial.number, trial)
                self.tell(trial)

    @property
    def journal(self) -> bytes:
        """The study as a file that Optuna's `JournalFileBackend` opens."""
        return "".join(self._journal.lines).encode()

    def ask(self, number: int, again: Trial | None = None) -> Trial | None:
        """A new trial, or one with the values of `again`. None when no point is left."""
        if again is None and len(self.sampler.tried) >= self.dimensions.size:
            return None
        self.sampler.prepare(number, again)
        asked = self._asked[number] = self.optuna.ask()
        asked.set_user_attr("trial", number)
        if again:
            for dimension in self.dimensions:
                if dimension.name in again.values:
                    _suggest(asked, dimension)
            return Trial(number, again.point, tied=again.tied)
        values = self.dimensions.choose(lambda dimension: _suggest(asked, dimension))
        self.sampler.note(values)
        values = {name: self._stored_spelling.get((name, v), v) for name, v in values.items()}
        return Trial(number, self.dimensions.point(values), tied=self.dimensions.tied(values))

    def tell(self, trial: Trial) -> None:
        """A failed trial counts as pruned: samplers learn to avoid those, but ignore failures."""
        asked, objectives = self._asked.pop(trial.number), self.space.objectives
        if len(objectives) == 1:  # Optuna keeps no curve for several
            for share, scores in trial.readings.items():
                asked.report(scores[objectives[0]] or 0, step=round(100 * float(share)))
        asked.set_user_attr("status", trial.status)
        if trial.status == "finished":
            merits = zip(objectives, trial.merits(objectives), strict=True)
            self.optuna.tell(asked, [-merit if name in COSTS else merit for name, merit in merits])
        else:
            asked.set_user_attr("error", trial.error)
            self.optuna.tell(asked, state=TrialState.PRUNED)


def _suggest(asked: optuna.Trial, dimension: Dimension) -> Any:
    name, domain = dimension.name, dimension.domain
    if not isinstance(domain, Range):
        return asked.suggest_categorical(name, domain)
    if domain.whole:
        return asked.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return asked.suggest_float(name, domain.low, domain.high, log=domain.log)
