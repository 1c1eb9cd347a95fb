"""A sweep's summary as tables."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table

from fscil_ray.messages import counted
from fscil_ray.outputs.sweep_folder import Sweep
from fscil_ray.outputs.trial import BASE_COUNT, COSTS, Trial
from fscil_ray.report.effects import effects
from fscil_ray.report.tables import number, setting, table

SHOWN_TRIALS, SHOWN_REASONS = 10, 20
ABLATION_COLUMNS = {
    "average_accuracy": "AA",
    "base_accuracy": "base",
    "novel_accuracy": "new",
    "hm_base_novel": "HM\nbase/new",
    "hm_sessions": "HM\nsessions",
}


def sweep_tables(sweep: Sweep, top: int | None = None) -> Iterator[RenderableType]:
    if sweep.ranked:
        yield from _result_tables(sweep, top)
    yield _progress(sweep)
    for status in ("failed", "pruned"):
        unfinished = [trial for trial in sweep.trials if trial.status == status]
        yield from (describe_trial(trial, sweep.searched) for trial in unfinished[:SHOWN_REASONS])
        if len(unfinished) > SHOWN_REASONS:
            yield f"... and {len(unfinished) - SHOWN_REASONS} more {status}; --json lists them all."
    yield from sweep.manifest["notes"]


def retrain_hint(sweep: Sweep, saved: Path | None = None) -> Iterator[str]:
    if winner := saved or sweep.best_config:
        data, config = (shlex.quote(str(path)) for path in (sweep.manifest["data"], winner))
        which = "winner" if sweep.manifest["finished"] else "best so far"
        yield f"Run the {which} on all training images:"
        yield f"  fscil run {data} --config {config} --out DIR"


def describe_trial(trial: Trial, searched: list[str]) -> str:
    values = trial.values
    settings = ", ".join(f"{key}={setting(values[key])}" for key in searched if key in values)
    result = (
        f"{trial.status}: {trial.error}" if trial.error else f"scored {number(trial.objective)}"
    )
    return f"Trial {trial.number} ({settings}) {result}"


def setting_headers(searched: list[str]) -> list[str]:
    return [key.removesuffix(".name").rpartition(".")[2].replace("_", "\n") for key in searched]


def setting_cells(trial: Trial, searched: list[str]) -> list[str]:
    return [setting(trial.values.get(key, "-")) for key in searched]


def trial_table(
    title: str, trials: list[Trial], searched: list[str], objectives: list[str]
) -> Table:
    """Columns that would say nothing are left out."""
    first = objectives[0]
    columns: dict[str, Callable[[Trial], str]] = {
        "validation": lambda t: number(t.objective, t.validation_spread.get(first)),
        "test": lambda t: number(t.test.get(first), t.test_spread.get(first)),
    }
    for name in objectives[1:]:
        if name not in COSTS:
            columns[name.replace("_", "\n")] = partial(_validation_cell, name)
    if any(BASE_COUNT in trial.point for trial in trials):
        columns["common\nnew"] = partial(_validation_cell, "common_novel_accuracy")
    columns["seconds"] = lambda t: number(t.seconds)
    if {"training_seconds", "inference_ms"} & set(objectives):
        columns["training\nseconds"] = lambda t: number(t.training_seconds)
        columns["inference\nms/image"] = lambda t: f"{t.inference_ms:.3g}"
    return table(
        title,
        ["trial", *setting_headers(searched), *columns],
        (
            [t.number, *setting_cells(t, searched), *(c(t) for c in columns.values())]
            for t in trials
        ),
    )


def _validation_cell(metric: str, trial: Trial) -> str:
    return number(trial.validation[metric])


def _result_tables(sweep: Sweep, top: int | None) -> Iterator[RenderableType]:
    ranked, columns = sweep.ranked, sweep.searched
    varies = any("backbone" in trial.point for trial in ranked)
    layout = [*columns, *["backbone"] * (varies and "backbone" not in columns)], sweep.objectives
    strict = sweep.manifest["identity"].get("selection") == "strict"
    images = "validation images" + " of mock sessions" * strict
    title = f"Best configs, ranked by {sweep.objectives[0]} (%) on {images}"
    title += "" if varies else f", all with {sweep.manifest['identity'].get('backbone')}"
    is_ablation = sweep.manifest.get("tested") == "all"
    yield trial_table(title, ranked[: top or (None if is_ablation else SHOWN_TRIALS)], *layout)
    if is_ablation and all(trial.test for trial in ranked):
        yield _ablation_table(sweep)
    if sweep.best_per_base_count:
        yield trial_table("Best for each base-class count", sweep.best_per_base_count, *layout)
    if sweep.pareto_front:
        title = f"Pareto front of {' against '.join(sweep.objectives)}"
        yield trial_table(title, sweep.pareto_front, *layout)
    if rows := list(_effect_rows(sweep)):
        headers = ["setting", "importance", "value", "trials", "mean", "effect"]
        yield table("Each setting's effect on the validation score", headers, rows)
    if any(trial.repeats and trial.repeats > 1 for trial in ranked):
        yield "± is the deviation over a trial's seeds and draws."
    if sweep.best_per_base_count:
        yield "'common new' is validation accuracy on the classes that are new in every trial."


def _ablation_table(sweep: Sweep) -> Table:
    return table(
        "Test accuracy (%) of every config",
        [*setting_headers(sweep.searched), *ABLATION_COLUMNS.values()],
        (
            setting_cells(trial, sweep.searched)
            + [number(trial.test[name], trial.test_spread.get(name)) for name in ABLATION_COLUMNS]
            for trial in sweep.trials
            if trial.test
        ),
    )


def _effect_rows(sweep: Sweep) -> Iterator[list[object]]:
    for effect in effects(sweep):
        head = [effect.setting, "-" if effect.importance is None else f"{effect.importance:.0f}%"]
        for level in effect.levels:
            yield [*head, level.value, level.trials, number(level.mean), f"{level.effect:+.1f}"]
            head = ["", ""]


def _progress(sweep: Sweep) -> str:
    manifest, counts = sweep.manifest, Counter(trial.status for trial in sweep.trials)
    others = "".join(f", {counts[s]} {s}" for s in ("pruned", "failed") if counts[s])
    if manifest.get("time_budget") and len(sweep.trials) < manifest["trials"]:
        state = "The time budget is spent." if manifest["finished"] else ""
        text = f"{counted(counts['finished'], 'trial')} finished{others}. {state}".strip()
    else:
        text = f"{counts['finished']} of {manifest['trials']} trials finished{others}."
    return text + " The sweep has not ended, so nothing is tested yet." * (not manifest["finished"])
