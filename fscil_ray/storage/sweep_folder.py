"""A sweep's folder, as readers see it, finished or not."""

from dataclasses import dataclass
from functools import cached_property

from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.errors import UserError
from fscil_ray.storage.ledger import TRIALS, read_trials
from fscil_ray.storage.manifests import MANIFEST, SweepManifest, read_manifest
from fscil_ray.storage.replacing import check_replaceable, write_output
from fscil_ray.storage.trial import Trial, best_per_base_count, pareto_front, ranked

WINNER, STUDY, TUNE_LOGS = "best.yaml", "optuna.journal", "tune"


@dataclass(frozen=True)
class Sweep:
    """A sweep's trials so far, and the orders among them."""

    folder: Location
    manifest: SweepManifest
    trials: list[Trial]

    @property
    def objectives(self) -> list[str]:
        """The first is the accuracy that ranks the trials."""
        objective = self.manifest.identity["objective"]
        return [objective] if isinstance(objective, str) else objective

    @property
    def searched(self) -> list[str]:
        """The searched settings and tied groups."""
        return self.manifest.searched

    @cached_property
    def ranked(self) -> list[Trial]:
        """The finished trials, best first."""
        return ranked(self.trials, self.objectives)

    @property
    def best_per_base_count(self) -> list[Trial]:
        return best_per_base_count(self.ranked)

    @property
    def pareto_front(self) -> list[Trial]:
        """Empty unless there are several objectives."""
        return pareto_front(self.ranked, self.objectives)

    @property
    def best_config(self) -> Location | None:
        """The best trial so far, as a file for `run`."""
        return self.folder / WINNER if (self.folder / WINNER).exists() else None

    def save_winner(self, path: AnyPath, *, force: bool = False) -> None:
        """Copies the best config to `path`. Only `force` replaces a file of the user's."""
        if self.best_config is None:
            raise UserError(f"{self.folder} has no winner to save yet.")
        file, content = locate(path), self.best_config.read_bytes()
        if str(file) in (
            str(self.folder / name) for name in (MANIFEST, TRIALS, STUDY, "split.parquet")
        ):
            raise UserError(f"{file} is a part of the sweep. Choose another name.")
        if not (file.exists() and file.read_bytes() == content):
            check_replaceable(file, kind="winner", force=force)
        write_output(file, content, "winner")

    def _repr_html_(self) -> str:
        """Lets a notebook show its tables."""
        from fscil_ray.reporting.tables.notebook import as_html
        from fscil_ray.reporting.tables.sweep_tables import sweep_tables

        return as_html(sweep_tables(self))


def open_sweep(folder: AnyPath | Location) -> Sweep:
    """Opens the `--out` of a sweep, finished or not."""
    path = locate(folder)
    manifest, trials = read_manifest(path, SweepManifest), read_trials(path)
    if not manifest.finished:  # an extended sweep's earlier test scores could steer its user
        trials = [trial.untested() for trial in trials]
    return Sweep(path, manifest, trials)
