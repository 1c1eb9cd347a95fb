"""A search space file: fixed settings, and the choices or range of each searched one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fscil_ray.config.schema import Count, Real, Section, Whole, validate
from fscil_ray.config.sources import Settings, build_config, read_yaml, settings_from
from fscil_ray.errors import UserError
from fscil_ray.methods import checked_config, unused_keys

# These decide which images a trial is scored on, how often, or where it runs.
NOT_SEARCHABLE = {"seeds", "draws", "workers", "device"} | {
    f"protocol.{name}"
    for name in ("name", "seed", "classes", "sessions", "test_fraction", "validation_fraction")
}


class SpaceFile(Section):
    trials: Annotated[Count, Field(le=100_000)] = 20
    objective: Literal[
        "class_mean_accuracy",
        "accuracy",
        "average_accuracy",
        "novel_accuracy",
        "common_novel_accuracy",
        "hm_base_novel",
        "hm_sessions",
    ] = "class_mean_accuracy"
    seed: Whole = 0
    config: dict[str, Any] | None = None
    search: Annotated[dict[str, Any], Field(min_length=1)]


class _RangeEntry(Section):
    low: Real
    high: Real
    log: bool = False


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool


Dimension = list[Any] | Range


@dataclass(frozen=True)
class SearchSpace:
    fixed: Settings
    dimensions: dict[str, Dimension]
    trials: int  # at most the number of distinct points
    objective: str
    seed: int


def extremes(dimension: Dimension) -> list[Any]:
    """The values that stand for a dimension when it is checked."""
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def read_space(
    source: Path | Mapping[str, Any], overrides: Settings, trials: int | None = None
) -> SearchSpace:
    """An override of a searched key fixes it."""
    content = read_yaml(source) if isinstance(source, Path) else dict(source)
    folder = source.parent if isinstance(source, Path) else Path()
    file = validate(SpaceFile, content | ({} if trials is None else {"trials": trials}))
    fixed = settings_from(file.config or {}, folder)
    searched = settings_from(file.search, folder)
    if both := fixed.keys() & searched.keys():
        raise UserError(f"'{min(both)}' is under both 'config' and 'search'. Keep one.")
    fixed |= overrides
    if len(checked_config(fixed).method.names) > 1:
        raise UserError("A trial runs one method. List several under 'search', as method.name.")

    searched = {key: entry for key, entry in searched.items() if key not in overrides}
    if not searched:
        raise UserError("--set fixes every searched key, so use 'fscil run' instead.")
    dimensions = {key: _dimension(key, entry, fixed) for key, entry in searched.items()}
    _check_effect(dimensions, fixed)
    points = math.prod(map(_size, dimensions.values()))
    return SearchSpace(fixed, dimensions, int(min(file.trials, points)), file.objective, file.seed)


def _dimension(key: str, entry: Any, fixed: Settings) -> Dimension:
    def check(value: Any) -> None:
        checked_config(fixed | {key: value})

    if key in NOT_SEARCHABLE:
        raise UserError(f"{key} must be the same in every trial. Move it under 'config'.")
    if isinstance(entry, list) and entry:
        if any(value is None or isinstance(value, list | dict) for value in entry):
            raise UserError(f"search.{key}: each choice must be one number, word or truth value.")
        for value in entry:
            check(value)
        return list(dict.fromkeys(entry))
    if not isinstance(entry, Mapping) or key == "image_size":  # each size needs a pack
        ranges = "" if key == "image_size" else ", or a range such as {low: 0.1, high: 0.5}"
        raise UserError(f"search.{key}: give a list of choices such as [64, 96]{ranges}.")

    bounds = validate(_RangeEntry, entry, f"search.{key}.")
    if bounds.low >= bounds.high or (bounds.log and bounds.low <= 0):
        raise UserError(f"search.{key}: low must be below high, and above 0 for a log range.")
    check(bounds.low)
    check(bounds.high)
    try:  # the setting's type decides, not whether the bounds were typed with a decimal point
        check(bounds.low + min(1, bounds.high - bounds.low) / 2)
    except UserError:
        return Range(int(bounds.low), int(bounds.high), bounds.log, whole=True)
    return Range(bounds.low, bounds.high, bounds.log, whole=False)


def _check_effect(dimensions: dict[str, Dimension], fixed: Settings) -> None:
    """Searching a key that no method reads would rank identical trials."""
    settings = fixed | {key: extremes(dimension)[0] for key, dimension in dimensions.items()}
    if "method.name" in dimensions:
        settings["method.name"] = dimensions["method.name"]
    method = build_config(settings).method
    if idle := [key for key in unused_keys(method) if key in dimensions]:
        fixes = " ".join(f"--set {key}={settings[key]}" for key in idle)
        raise UserError(
            f"{' and '.join(idle)} would be searched, but {', '.join(method.names)} has no such "
            f"setting. Choose another method, or stop searching it: {fixes}"
        )


def _size(dimension: Dimension) -> float:
    if isinstance(dimension, Range):
        return dimension.high - dimension.low + 1 if dimension.whole else math.inf
    return len(dimension)
