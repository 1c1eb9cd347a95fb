"""Keeps a running sweep's folder, cache and live view up to date as its trials end."""

import logging
import time

from fscil_ray.api.workspace import Workspace
from fscil_ray.common.files import write_bytes
from fscil_ray.config.sources import as_yaml, override
from fscil_ray.reporting.tables.sweep_tables import describe_trial, trial_table
from fscil_ray.search.study import Study
from fscil_ray.search.trials import TrialPlanner
from fscil_ray.storage.ledger import Ledger
from fscil_ray.storage.out_folder import OutFolder
from fscil_ray.storage.replacing import write_beside_edits
from fscil_ray.storage.sweep_folder import STUDY, WINNER
from fscil_ray.storage.trial import Trial, best_per_base_count, pareto_front, ranked

LIVE_ROWS = 3
SEARCHING_PER_SAVING = 50  # so that rewriting a long study costs a fiftieth of the time

log = logging.getLogger(__name__)


class Leaderboard:
    """The trials so far: their table, their Optuna study and their leaders."""

    def __init__(self, folder: OutFolder, planner: TrialPlanner, workspace: Workspace) -> None:
        self.folder, self.planner, self.workspace = folder, planner, workspace
        self.ledger = Ledger(folder.path)
        self.study = Study(planner.space, list(self.ledger.trials.values()))
        self._study_due_at = 0.0
        self.leaders: list[Trial] = []  # best first: those that would be tested if it ended now
        self._rank(list(self.ledger.trials.values()))

    def record(self, trial: Trial) -> None:
        self.folder.check_claim()
        self.ledger.record(trial)
        log.info(describe_trial(trial, self.planner.space.dimensions.names))
        self._rank([trial])
        if time.monotonic() >= self._study_due_at:
            self.save_study()

    def save_study(self) -> None:
        started = time.monotonic()
        write_bytes(self.folder.path / STUDY, self.study.journal)
        self._study_due_at = started + SEARCHING_PER_SAVING * (time.monotonic() - started)

    def _rank(self, newcomers: list[Trial]) -> None:
        """A trial that is no leader now can never become one, so only the leaders are compared."""
        space, before = self.planner.space, self.leaders
        ranking = ranked([*before, *newcomers], space.objectives)
        top = ranking if space.file.tested == "all" else ranking[: space.file.tested]
        chosen = (*top, *best_per_base_count(ranking), *pareto_front(ranking, space.objectives))
        numbers, earlier = ({trial.number for trial in trials} for trials in (chosen, before))
        self.leaders = [trial for trial in ranking if trial.number in numbers]

        for trial in ranking:  # a leader's models must stay in the cache to be tested
            if (trial.number in numbers) != (trial.number in earlier):
                jobs = self.planner.jobs(trial.point) if trial.number in numbers else []
                keys = {job.model_key for job in jobs}
                self.planner.job_planner.cache.keep(f"leader-{trial.number}", keys)
        if self.leaders[:1] != before[:1]:
            point = self.leaders[0].point
            config = override(self.planner.config(point), self.planner.jobs(point)[0].chosen)
            write_beside_edits(self.folder.path / WINNER, as_yaml(config), "config")
        if self.leaders:
            rows, searched = self.leaders[:LIVE_ROWS], space.dimensions.names
            self.workspace.header[:] = [
                trial_table("Best so far", rows, searched, space.objectives)
            ]
