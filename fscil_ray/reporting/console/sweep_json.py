"""A sweep's summary as JSON."""

from dataclasses import asdict
from typing import Any

from fscil_ray.reporting.statistics.effects import effects
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import Trial


def sweep_json(sweep: Sweep) -> dict[str, Any]:
    """Returns all that `fscil best` shows, as plain values."""
    ranked, winner = [_entry(trial) for trial in sweep.ranked], sweep.best_config
    return {
        "objective": sweep.objectives[0],
        "objectives": sweep.objectives,
        "finished": sweep.manifest.finished,
        "best": ranked[0] if ranked else None,
        "best_config": winner and str(winner),
        "ranked": ranked,
        "best_per_base_count": [_entry(trial) for trial in sweep.best_per_base_count],
        "pareto_front": [_entry(trial) for trial in sweep.pareto_front],
        "effects": [asdict(effect) for effect in effects(sweep)],
        "failed": [_entry(trial) for trial in sweep.trials if trial.status == "failed"],
        "pruned": [_entry(trial) for trial in sweep.trials if trial.status == "pruned"],
        "notes": sweep.manifest.notes,
    }


def _entry(trial: Trial) -> dict[str, Any]:
    fields = {k: v for k, v in asdict(trial).items() if k not in ("pruned", "readings", "ended_at")}
    head = {"trial": fields.pop("number"), "status": trial.status}
    return head | {"settings": fields.pop("point")} | fields
