"""A sweep's summary, as tables or as JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from fscil_ray.outputs.sweep_folder import Sweep, Trial
from fscil_ray.report.tables import number, table

SHOWN_TRIALS = 10


def sweep_tables(sweep: Sweep) -> Iterator[RenderableType]:
    manifest, ranked = sweep.manifest, sweep.ranked
    objective = manifest["identity"]["objective"]
    if ranked:
        title = f"Best configs, ranked by {objective} (%) on validation images"
        yield _trial_table(title, ranked[:SHOWN_TRIALS], objective)
    if sweep.best_per_base_count:
        yield _trial_table("Best for each base-class count", sweep.best_per_base_count, objective)
    if ranked:
        yield "'common new' is validation accuracy on the classes that are new in every trial."
    state = "" if manifest["finished"] else " The sweep has not ended, so nothing is tested yet."
    yield f"{len(ranked)} of {manifest['trials']} trials finished.{state}"
    for trial in sweep.trials:
        if trial.error:
            yield describe_trial(trial)
    yield from manifest["notes"]


def retrain_hint(sweep: Sweep) -> Iterator[str]:
    if sweep.best_config:
        data, config = (shlex.quote(str(p)) for p in (sweep.manifest["data"], sweep.best_config))
        yield f"Run the winner on all training images: fscil run {data} --config {config} --out DIR"


def sweep_json(sweep: Sweep) -> dict[str, Any]:
    def entry(trial: Trial) -> dict[str, Any]:
        fields = asdict(trial)
        head = {"trial": fields.pop("number"), "status": trial.status}
        return head | {"settings": fields.pop("point")} | fields

    ranked = [entry(trial) for trial in sweep.ranked]
    return {
        "objective": sweep.manifest["identity"]["objective"],
        "finished": sweep.manifest["finished"],
        "best": ranked[0] if ranked else None,
        "best_config": str(sweep.best_config) if sweep.best_config else None,
        "ranked": ranked,
        "best_per_base_count": [entry(trial) for trial in sweep.best_per_base_count],
        "failed": [entry(trial) for trial in sweep.trials if trial.error],
        "notes": sweep.manifest["notes"],
    }


def describe_trial(trial: Trial) -> str:
    settings = ", ".join(f"{key}={_setting(value)}" for key, value in trial.point.items())
    result = f"failed: {trial.error}" if trial.error else f"scored {number(trial.objective)}"
    return f"Trial {trial.number} ({settings}) {result}"


def _trial_table(title: str, trials: list[Trial], objective: str) -> Table:
    names = [key.rpartition(".")[2].replace("_", "\n") for key in trials[0].point]
    return table(
        title,
        ["trial", *names, "validation", "common\nnew", "test", "seconds"],
        (
            [
                trial.number,
                *map(_setting, trial.point.values()),
                number(trial.objective),
                number(trial.validation["common_novel_accuracy"]),
                number(trial.test.get(objective)),
                number(trial.seconds),
            ]
            for trial in trials
        ),
    )


def _setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
