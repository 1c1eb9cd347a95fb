"""A search space file: what is searched, towards what, and for how long."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fscil_ray.common.messages import did_you_mean
from fscil_ray.config.schema import Count, DataSettings, Fraction, Seconds, Section, Whole, validate
from fscil_ray.config.sources import Settings, data_settings, flatten, read_yaml, settings_from
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import checked_config, takes_a_list
from fscil_ray.search.dimensions import Dimension, Dimensions
from fscil_ray.search.space_entries import combined, searched_setting, tied_group
from fscil_ray.storage.trial import COSTS

DEFAULT_TRIALS, MOST_TRIALS = 20, 100_000

Objective = Literal[
    "class_mean_accuracy",
    "accuracy",
    "average_accuracy",
    "novel_accuracy",
    "common_novel_accuracy",
    "hm_base_novel",
    "hm_sessions",
    "average_hm",
    "average_gacc",
    "seconds",
    "training_seconds",
    "inference_ms",
]


def _accuracies_first(objectives: list[str]) -> list[str]:
    if set(objectives) <= set(COSTS):
        raise ValueError("name an accuracy to rank on, as in [accuracy, seconds]")
    return sorted(dict.fromkeys(objectives), key=lambda name: name in COSTS)


def _switched(value: Any) -> Any:
    return {} if value is True else None if value is False else value


class Pruning(Section):
    at: Annotated[list[Fraction], Field(min_length=1)] = Field(default=[0.1, 0.25, 0.5])
    rivals: Count = 3
    keep: Fraction = 0.5


class SpaceFile(Section):
    trials: Annotated[Count, Field(le=MOST_TRIALS)] | None = None
    time_budget: Annotated[Seconds, Field(gt=0)] | None = None
    objective: Annotated[
        list[Objective],
        BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
        AfterValidator(_accuracies_first),
    ] = Field(default=["class_mean_accuracy"])
    sampler: Literal["tpe", "gp", "nsga2", "qmc", "random", "grid"] = "tpe"
    seed: Whole = 0
    pruning: Annotated[Pruning | None, BeforeValidator(_switched)] = None
    selection: Literal["validation", "strict"] = "validation"
    tested: Count | Literal["all"] = 3
    config: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    tied: dict[str, Any] | None = None


@dataclass(frozen=True)
class SearchSpace:
    file: SpaceFile
    fixed: Settings
    dimensions: Dimensions
    as_written: list[Dimension]  # before equal choices were merged
    asked_trials: int
    trials: int  # at most the number of distinct points

    @property
    def objectives(self) -> list[str]:
        return list(self.file.objective)

    @property
    def data(self) -> DataSettings:
        return data_settings(self.fixed)

    @property
    def is_timed(self) -> bool:
        return bool(set(self.objectives) & set(COSTS))


def shipped_spaces() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    folders = (parent / "search_spaces" for parent in Path(__file__).parents[1:3])
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


def find_space(given: Path) -> Path:
    """A user's file, or else the shipped space of that name."""
    if given.is_file() or given.suffix or given.parent != Path():
        return given
    if (name := given.name) not in (shipped := shipped_spaces()):
        raise UserError(
            f"Cannot read {given}: it is neither a file nor a shipped space."
            f"{did_you_mean(name, shipped)} Those are: {', '.join(shipped)}."
        )
    return shipped[name]


def read_space(
    source: Path | Mapping[str, Any], overrides: Settings, **options: Any
) -> SearchSpace:
    """An override fixes a searched key or, if it is a list or range, replaces its entry.

    `options` that are not None take the place of the file's top-level keys.
    """
    content = read_yaml(source) if isinstance(source, Path) else dict(source)
    folder = source.parent if isinstance(source, Path) else Path()
    file = validate(SpaceFile, content | {k: v for k, v in options.items() if v is not None})
    fixed, searched = settings_from(file.config or {}, folder), flatten(file.search or {})
    if not (searched or file.tied):
        raise UserError("The space searches nothing. List settings under 'search' or 'tied'.")
    if both := fixed.keys() & searched.keys():
        raise UserError(f"'{min(both)}' is under both 'config' and 'search'. Keep one.")
    entries = {k: v for k, v in overrides.items() if k in searched and _is_entry(k, v)}
    pinned = {key: value for key, value in overrides.items() if key not in entries}
    fixed |= pinned
    if len(checked_config(fixed).method.names) > 1:
        raise UserError("A trial runs one method. List several under 'search', as method.name.")

    groups = (tied_group(name, e, fixed, pinned, folder) for name, e in (file.tied or {}).items())
    found = [group for group in groups if group.keys] + [
        searched_setting(key, entry, fixed, folder)
        for key, entry in (searched | entries).items()
        if key not in pinned
    ]
    if of_data := [key for each in found for key in each.keys if key.startswith("data.")]:
        raise UserError(f"{of_data[0]} must be the same in every trial. Move it under 'config'.")
    shuffling = "protocol.shuffle_classes"
    if checked_config(fixed).protocol.shuffle_classes or any(shuffling in d.keys for d in found):
        raise UserError(
            f"A sweep's trials share one class order. Leave out {shuffling}, and set it when you "
            "run the winner."
        )
    dimensions = combined(found, fixed) if found else None
    if dimensions is None or not dimensions.choose(lambda dimension: dimension.extremes[0]):
        raise UserError("Nothing is left to search with these settings, so use 'fscil run'.")
    if file.sampler == "grid":
        _check_grid(dimensions)
    is_open_ended = file.sampler == "grid" or file.time_budget
    asked = file.trials or (MOST_TRIALS if is_open_ended else DEFAULT_TRIALS)
    return SearchSpace(file, fixed, dimensions, found, asked, int(min(asked, dimensions.size)))


def _is_entry(key: str, value: Any) -> bool:
    if isinstance(value, list):
        return key != "train.decay_at" and not takes_a_list(key)
    return isinstance(value, Mapping)


def _check_grid(dimensions: Dimensions) -> None:
    if math.isinf(dimensions.size):
        name = next(dimension.name for dimension in dimensions if dimension.listed is None)
        raise UserError(f"search.{name}: in a grid, a range needs a count such as 'steps: 5'.")
    if dimensions.size > MOST_TRIALS:
        raise UserError(
            f"The grid has {dimensions.size:,} points, and the limit is {MOST_TRIALS:,}. "
            "Give fewer choices, or leave out 'sampler: grid'."
        )
