"""Reads and checks the entries under a space's `search` and `tied`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fscil_ray.common.messages import did_you_mean
from fscil_ray.config.schema import Real, Section, Whole, validate
from fscil_ray.config.sources import SHORTHANDS, Settings, build_config, settings_from
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS, SWEPT_METHOD, checked_config, setting_keys
from fscil_ray.search.dimensions import Dimension, Dimensions, Range
from fscil_ray.search.spellings import METHOD, Spellings
from fscil_ray.storage.ledger import LEADING, TRAILING

MOST_CHOICES = 1000
LEAKS = "one trial's test images would be another's validation images"
UNLIKE = "the trials would be scored on different images"
NOT_SEARCHABLE = {
    "protocol.name": LEAKS,
    "protocol.seed": LEAKS,
    "protocol.test_fraction": LEAKS,
    "protocol.index_list": LEAKS,
    "protocol.classes": UNLIKE,
    "protocol.taxonomy": UNLIKE,
    "protocol.difficulty": UNLIKE,
    "protocol.test_samples": UNLIKE,
    "protocol.validation_fraction": UNLIKE,
}


class _Choices(Section):
    choices: Annotated[list[Any], Field(min_length=1, max_length=MOST_CHOICES)]
    when: dict[str, Any] = Field(default_factory=dict)


class _Range(Section):
    low: Real
    high: Real
    log: bool = False
    steps: Annotated[Whole, Field(ge=2, le=MOST_CHOICES)] | None = None
    when: dict[str, Any] = Field(default_factory=dict)


def searched_setting(key: str, entry: Any, fixed: Settings, folder: Path) -> Dimension:
    """Turns one entry under `search` into a dimension."""
    if isinstance(entry, list) and entry:
        entry = {"choices": entry}
    sizes = key == "image_size"  # each needs a pack, made before the search starts
    if isinstance(entry, Mapping) and "choices" in entry:
        listed = validate(_Choices, entry, f"search.{key}.")
        if any(value is None or isinstance(value, list | dict) for value in listed.choices):
            raise UserError(
                f"search.{key}: each choice must be one number, word or truth value. Lists, null "
                "and groups of settings go under 'tied'."
            )
        options = [_checked({key: value}, fixed, folder)[key] for value in listed.choices]
        return Dimension(key, list(dict.fromkeys(options)), when=_condition(listed.when))
    if not isinstance(entry, Mapping) or (sizes and "steps" not in entry):
        ranges = "" if sizes else ", or a range such as {low: 0.1, high: 0.5}"
        raise UserError(f"search.{key}: give a list of choices such as [64, 96]{ranges}.")
    bounds = validate(_Range, entry, f"search.{key}.")
    return Dimension(key, _domain(key, bounds, fixed), when=_condition(bounds.when))


def tied_group(name: str, entry: Any, fixed: Settings, pinned: Settings, folder: Path) -> Dimension:
    """Turns one entry under `tied` into a dimension.

    `pinned` keys are taken out of the options, which may leave one option or none.
    """
    if name in (*setting_keys(), *LEADING, *TRAILING):
        raise UserError(f"tied.{name}: a setting or a result has that name. Choose another.")
    labelled = isinstance(entry, Mapping)
    given = list(entry.values()) if labelled else entry
    if not (given and isinstance(given, list) and all(isinstance(o, Mapping) for o in given)):
        raise UserError(
            f"tied.{name}: give a list of options, each a group of settings, such as "
            "[{protocol.base_classes: 12, protocol.ways: 4}, {protocol.base_classes: 16}]."
        )
    if len(given) > MOST_CHOICES:
        raise UserError(f"tied.{name} has {len(given):,} options. The limit is {MOST_CHOICES:,}.")
    options: dict[str, Settings] = {}
    for number, option in enumerate(given):
        settings = {k: v for k, v in _checked(option, fixed, folder).items() if k not in pinned}
        if settings not in options.values():
            values = "/".join(map(str, settings.values())) or "defaults"
            label = str(list(entry)[number]) if labelled else values
            options[label if label not in options else f"{label} ({number + 1})"] = settings
    return Dimension(name, list(options), options)


def combined(dimensions: list[Dimension], fixed: Settings) -> Dimensions:
    """Checks the dimensions against each other, merges equal choices, and orders by condition."""
    setters = Counter(key for dimension in dimensions for key in dimension.keys)
    if twice := [key for key, count in setters.items() if count > 1]:
        raise UserError(f"'{twice[0]}' is searched twice. Keep it in one place.")
    fixed = fixed | {METHOD: build_config({METHOD: SWEPT_METHOD} | fixed).method.names[0]}
    names = _possible(METHOD, _by_key(dimensions), fixed)
    spellings = Spellings(fixed, names)
    dimensions = [spellings.merged(dimension) for dimension in dimensions]
    by_key = _by_key(dimensions)
    dimensions = [_with_checked_condition(d, by_key, spellings) for d in dimensions]
    by_name = {d.name: _only_where_it_acts(d, names) for d in dimensions}
    needs = {name: [by_key[k].name for k in d.when if k in by_key] for name, d in by_name.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise UserError(f"The conditions go in a circle: {', '.join(error.args[1])}.") from error
    return Dimensions([by_name[n] for n in (order if any(needs.values()) else by_name)], fixed)


def _checked(nested: Mapping[str, Any], fixed: Settings, folder: Path) -> Settings:
    settings = settings_from(nested, folder)
    for key in settings.keys() & NOT_SEARCHABLE:
        raise UserError(
            f"{key} must be the same in every trial, or {NOT_SEARCHABLE[key]}. Move it under "
            "'config', and run a sweep for each value: they share the cache."
        )
    if len(checked_config(fixed | settings).method.names) > 1:
        raise UserError("A trial runs one method. List several under 'search', as method.name.")
    return settings


def _domain(key: str, bounds: _Range, fixed: Settings) -> list[Any] | Range:
    low, high = bounds.low, bounds.high
    if low >= high or (bounds.log and low <= 0):
        raise UserError(f"search.{key}: low must be below high, and above 0 for a log range.")
    for value in (low, high):
        _checked({key: value}, fixed, Path())
    try:  # the setting's type decides, not whether the bounds were typed with a decimal point
        checked_config(fixed | {key: low + min(1, high - low) / 2})
        domain = Range(low, high, bounds.log, whole=False)
    except UserError:
        domain = Range(int(low), int(high), bounds.log, whole=True)
    if bounds.steps is None:
        return domain
    steps = (np.geomspace if bounds.log else np.linspace)(low, high, bounds.steps).tolist()
    return list(dict.fromkeys(round(v) if domain.whole else float(f"{v:.6g}") for v in steps))


def _condition(when: dict[str, Any]) -> dict[str, list[Any]]:
    return {SHORTHANDS.get(k, k): v if isinstance(v, list) else [v] for k, v in when.items()}


def _by_key(dimensions: list[Dimension]) -> dict[str, Dimension]:
    return {key: d for d in dimensions for key in (d.name, *d.keys)}


def _possible(key: str, by_key: dict[str, Dimension], fixed: Settings) -> list[Any]:
    if (decider := by_key.get(key)) is None:
        return [fixed[key]]
    if key == decider.name:
        return decider.extremes + ([fixed[key]] if decider.when and key in fixed else [])
    return [option.get(key, fixed.get(key)) for option in decider.options.values()]


def _with_checked_condition(
    dimension: Dimension, by_key: dict[str, Dimension], spellings: Spellings
) -> Dimension:
    """The dimension, with its condition's values spelled as the trials have them."""
    fixed, when = spellings.fixed, {}
    for key, written in dimension.when.items():
        start = f"search.{dimension.name}.when"
        if key not in by_key and key not in fixed:
            hint = did_you_mean(key, [*by_key, *fixed])
            raise UserError(f"{start} names '{key}', which is neither searched nor set.{hint}")
        if key in by_key and isinstance(by_key[key].domain, Range):
            raise UserError(f"{start} names the range '{key}'. Give that a list of choices.")
        possible = _possible(key, by_key, fixed)
        if key in by_key and key == by_key[key].name and by_key[key].options:
            allowed = [by_key[key].choice_for(str(option)) for option in written]
        else:
            allowed = [
                same for value in written for same in spellings.matching(key, value, possible)
            ]
        if key in by_key and (never := [value for value in allowed if value not in possible]):
            raise UserError(f"{start}: {key} is never {never[0]!r}. It is one of {possible}.")
        when[key] = allowed
    return replace(dimension, when=when)


def _only_where_it_acts(dimension: Dimension, methods: list[str]) -> Dimension:
    """Searching a key that a trial's method never reads would rank identical trials."""

    def reads(method: str, key: str) -> bool:
        if key.startswith("train."):
            return METHODS[method].recipe is not None
        of_methods = key.startswith("method.") and key != METHOD
        return not of_methods or key.removeprefix("method.") in METHODS[method].model_fields

    acts = [m for m in methods if any(reads(m, key) for key in dimension.keys)]
    key, allowed = dimension.keys[0], dimension.when.get(METHOD, methods)
    if not acts and key.startswith("method.") and set(allowed) & set(methods):
        value = dimension.settings(dimension.extremes[0]).get(key)
        raise UserError(
            f"{key} would be searched, but {', '.join(methods)} has no such setting. Choose "
            f"another method, or stop searching it: --set {key}={value}"
        )
    if len(acts) in (0, len(methods)):
        return dimension
    return replace(dimension, when=dimension.when | {METHOD: [m for m in allowed if m in acts]})
