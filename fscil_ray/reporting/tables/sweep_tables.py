"""A sweep's summary as tables."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import RenderableType

from fscil_ray.common.messages import counted
from fscil_ray.reporting.statistics.effects import Effect, effects
from fscil_ray.reporting.tables.display_names import NO_NAMES, DisplayNames, in_words, position
from fscil_ray.reporting.tables.legends import definitions, seeds_by_draws
from fscil_ray.reporting.tables.table import Measure, Table, setting, table
from fscil_ray.storage.sweep_folder import Sweep
from fscil_ray.storage.trial import BASE_COUNT, COSTS, Trial

SHOWN_TRIALS, SHOWN_REASONS = 10, 20
COMMON_NEW = "'common new' is validation accuracy on the classes that are new in every trial."
EFFECTS = "'mean' is that of a value's trials. Importance and effect allow for the other settings."
ABLATION_COLUMNS = {
    "average_accuracy": "AA",
    "base_accuracy": "base",
    "novel_accuracy": "new",
    "hm_base_novel": "HM\nbase/new",
    "hm_sessions": "HM\nsessions",
}


def sweep_tables(sweep: Sweep, top: int | None = None) -> Iterator[RenderableType]:
    """Yields a sweep's tables and remarks."""
    yield from result_tables(sweep, top).values()
    yield from remarks(sweep)


def remarks(sweep: Sweep) -> Iterator[str]:
    """Says how far a sweep has come, and why trials did not finish."""
    yield _progress(sweep)
    for status in ("failed", "pruned"):
        unfinished = [trial for trial in sweep.trials if trial.status == status]
        yield from (describe_trial(trial, sweep.searched) for trial in unfinished[:SHOWN_REASONS])
        if len(unfinished) > SHOWN_REASONS:
            yield f"... and {len(unfinished) - SHOWN_REASONS} more {status}; --json lists them all."
    yield from sweep.manifest.notes


def retrain_hint(sweep: Sweep, saved: Path | None = None) -> Iterator[str]:
    """Yields the command that runs the best config."""
    if winner := saved or sweep.best_config:
        data, config = (shlex.quote(str(path)) for path in (sweep.manifest.data, winner))
        which = "winner" if sweep.manifest.finished else "best so far"
        yield f"Run the {which} on all training images:"
        plugins = "".join(f" --plugin {shlex.quote(file)}" for file in sweep.manifest.plugins)
        yield f"  fscil run {data} --config {config}{plugins} --out DIR"


def describe_trial(trial: Trial, searched: list[str]) -> str:
    """Gives a trial's settings and result in one line."""
    values = trial.values
    settings = ", ".join(f"{key}={setting(values[key])}" for key in searched if key in values)
    result = (
        f"{trial.status}: {trial.error}" if trial.error else f"scored {Measure(trial.objective)}"
    )
    return f"Trial {trial.number} ({settings}) {result}"


def setting_headers(searched: list[str], names: DisplayNames = NO_NAMES) -> list[str]:
    """Returns a header for each searched setting, which a terminal may fold at each word."""
    return [names.setting(key).replace(" ", "\n") for key in searched]


def setting_cells(
    trial: Trial, searched: list[str], names: DisplayNames = NO_NAMES
) -> list[object]:
    """Returns the trial's value of each searched setting, or a dash where one does not apply."""
    values = trial.values
    return [names.value(key, values[key]) if key in values else Measure(None) for key in searched]


def trial_table(
    title: str,
    trials: list[Trial],
    searched: list[str],
    objectives: list[str],
    *notes: str,
    names: DisplayNames = NO_NAMES,
) -> Table:
    """Tabulates trials, without the columns that would say nothing."""
    first, *others = objectives
    columns: dict[str, Callable[[Trial], Measure]] = {
        "validation": lambda t: Measure(t.objective, t.validation_spread.get(first)),
        "test": lambda t: Measure(t.test.get(first), t.test_spread.get(first)),
    }
    for name in others:
        if name not in COSTS:
            columns[in_words(name).replace(" ", "\n")] = partial(_validation_cell, name)
    if any(BASE_COUNT in trial.point for trial in trials):
        columns["common\nnew"] = partial(_validation_cell, "common_novel_accuracy")
    columns["seconds"] = lambda t: Measure(t.seconds)
    if {"training_seconds", "inference_ms"} & set(objectives):
        columns["training\nseconds"] = lambda t: Measure(t.training_seconds)
        columns["inference\nms/image"] = lambda t: Measure(t.inference_ms, style=".3g")
    return table(
        title,
        ["trial", *setting_headers(searched, names), *columns],
        (
            [t.number, *setting_cells(t, searched, names), *(c(t) for c in columns.values())]
            for t in trials
        ),
        *notes,
        definitions(map(in_words, objectives)),
    )


def _validation_cell(metric: str, trial: Trial) -> Measure:
    return Measure(trial.validation[metric])


def result_tables(
    sweep: Sweep, top: int | None = None, names: DisplayNames | None = None
) -> dict[str, Table]:
    """Builds the summary's tables, by name. `top` is how many of the best trials to list.

    Without `names`, the table of effects gives each setting's key, as `--set` takes it.
    """
    if not (ranked := sweep.ranked):
        return {}
    searched, identity, shown_as = sweep.searched, sweep.manifest.identity, names or NO_NAMES
    varies = any("backbone" in trial.point for trial in ranked)
    columns = [*searched, "backbone"] if varies and "backbone" not in searched else searched
    tabulated = partial(trial_table, names=shown_as)
    is_strict = identity.get("selection") == "strict"
    images = "validation images of mock sessions" if is_strict else "validation images"
    backbone = "" if varies else f", all with {shown_as.backbone(str(identity.get('backbone')))}"
    title = f"Best configs, ranked by {in_words(sweep.objectives[0])} (%) on {images}{backbone}"
    is_ablation = sweep.manifest.tested == "all"
    shown = ranked[: top or (None if is_ablation else SHOWN_TRIALS)]
    notes = [_spread_note(sweep), COMMON_NEW if sweep.best_per_base_count else ""]
    tables = {"trials": tabulated(title, shown, columns, sweep.objectives, *notes)}
    if is_ablation and all(trial.test for trial in ranked):
        tables["ablation"] = _ablation_table(sweep, columns, backbone, shown_as)
    if leaders := sweep.best_per_base_count:
        title = "Best for each base-class count"
        tables["base-counts"] = tabulated(title, leaders, columns, sweep.objectives)
    if sweep.pareto_front:
        title = f"Pareto front of {' against '.join(map(in_words, sweep.objectives))}"
        tables["pareto"] = tabulated(title, sweep.pareto_front, columns, sweep.objectives)
    if rows := list(_effect_rows(sweep, names)):
        headers = ["setting", "importance, %", "value", "trials", "mean", "effect"]
        title = "Each setting's effect on the validation score"
        tables["effects"] = table(title, headers, rows, EFFECTS)
    return tables


def _spread_note(sweep: Sweep) -> str:
    repeats = {trial.repeats or 1 for trial in sweep.ranked}
    seeds, draws = (sweep.manifest.identity.get(key) for key in ("seeds", "draws"))
    if repeats == {1}:
        return ""
    if isinstance(seeds, int) and isinstance(draws, int) and repeats == {seeds * draws}:
        return f"± is the deviation over {seeds_by_draws(seeds, draws)}."
    return "± is the deviation over a trial's seeds and draws."


def _ablation_table(sweep: Sweep, columns: list[str], backbone: str, names: DisplayNames) -> Table:
    def row(trial: Trial) -> list[object]:
        test = trial.test
        first = Measure((test["accuracy"] or 0) + (test["performance_drop"] or 0))
        scores = (Measure(test[name], trial.test_spread.get(name)) for name in ABLATION_COLUMNS)
        return [*setting_cells(trial, columns, names), first, *scores, Measure(trial.seconds)]

    tested = [trial for trial in sweep.trials if trial.test]
    tested.sort(key=lambda trial: position(names.methods, trial.point.get("method.name", "")))
    return table(
        f"Test accuracy (%) of every config{backbone}",
        [*setting_headers(columns, names), "session\n0", *ABLATION_COLUMNS.values(), "seconds"],
        map(row, tested),
        _spread_note(sweep),
        definitions(ABLATION_COLUMNS.values()),
    )


def named_effects(sweep: Sweep, names: DisplayNames) -> list[Effect]:
    """Returns each setting's effect, with display names for the keys and values in it."""

    def named_if_a_key(word: re.Match) -> str:
        return names.setting(word[0]) if word[0] in sweep.searched else word[0]

    def named(effect: Effect) -> Effect:
        levels = [replace(v, value=names.value(effect.setting, v.value)) for v in effect.levels]
        reason = effect.reason and re.sub(r"[\w.]+", named_if_a_key, effect.reason)
        return Effect(names.setting(effect.setting), effect.importance, levels, reason)

    return [named(effect) for effect in effects(sweep)]


def _effect_rows(sweep: Sweep, names: DisplayNames | None) -> Iterator[list[object]]:
    for effect in named_effects(sweep, names) if names else effects(sweep):
        head = [effect.setting, effect.reason or Measure(effect.importance, style=".0f")]
        for level in effect.levels:
            scores = Measure(level.mean), Measure(level.effect, style="+.1f")
            yield [*head, level.value, level.trials, *scores]
            head = ["", ""]


def _progress(sweep: Sweep) -> str:
    manifest, counts = sweep.manifest, Counter(trial.status for trial in sweep.trials)
    others = "".join(f", {counts[s]} {s}" for s in ("pruned", "failed") if counts[s])
    if manifest.time_budget and len(sweep.trials) < manifest.trials:
        state = "The time budget is spent." if manifest.finished else ""
        text = f"{counted(counts['finished'], 'trial')} finished{others}. {state}".strip()
    else:
        text = f"{counts['finished']} of {manifest.trials} trials finished{others}."
    if manifest.finished:
        return text
    return f"{text} The sweep has not ended, so nothing is tested yet."
