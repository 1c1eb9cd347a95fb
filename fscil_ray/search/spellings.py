"""Merges the ways to write one value, such as "0.125" and 0.125, so that it gets one trial."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fscil_ray.config.sources import Settings, build_config, flatten
from fscil_ray.errors import UserError
from fscil_ray.methods.registry import METHODS, build_method
from fscil_ray.search.dimensions import Dimension, Range
from fscil_ray.training.backbones.resolve import ALIASES, published_config

METHOD = "method.name"


@dataclass(frozen=True)
class Spellings:
    fixed: Settings
    methods: list[str]  # those that a trial may run

    def merged(self, dimension: Dimension) -> Dimension:
        """The dimension, with one choice for each that differs after validation."""
        if isinstance(dimension.domain, Range):
            return dimension
        keys, written = dimension.keys, dimension.domain
        meanings = [[self._meaning(key, dimension.settings(c)) for key in keys] for c in written]
        tidied = written if dimension.options else [self._typed(dimension.name, c) for c in written]
        synonyms = dict(zip(written, _first_alike(tidied, meanings), strict=True))
        kept, options = list(dict.fromkeys(synonyms.values())), self._spelled_alike(dimension)
        return replace(
            dimension,
            domain=kept,
            options={name: options[name] for name in kept if name in options},
            synonyms=synonyms,
        )

    def matching(self, key: str, value: Any, possible: Sequence[Any]) -> list[Any]:
        """Those of a setting's `possible` values that mean `value`. Failing any, `value` itself."""
        with suppress(UserError):  # a value that is not valid matches nothing
            wanted = self._meaning(key, {key: value})
            given = (other for other in possible if other is not None)
            if found := [other for other in given if self._meaning(key, {key: other}) == wanted]:
                return found
        return [value]

    def _typed(self, key: str, choice: Any) -> Any:
        """A number or truth value takes its setting's type. A name stays as it was written."""
        values = self._meaning(key, {key: choice})
        return values[0] if values and isinstance(values[0], int | float) else choice

    def _spelled_alike(self, group: Dimension) -> dict[str, Settings]:
        """A tied group's options, in which each shared value has its first spelling."""
        options = {name: dict(option) for name, option in group.options.items()}
        for key in group.keys:
            setters = [option for option in options.values() if key in option]
            meanings = [self._meaning(key, {key: option[key]}) for option in setters]
            values = _first_alike([option[key] for option in setters], meanings)
            for option, value in zip(setters, values, strict=True):
                option[key] = value
        return options

    def _meaning(self, key: str, settings: Settings) -> list[Any]:
        """The validated value of `key`. A method's own setting has one for each method with it."""
        config = build_config(self.fixed | settings)
        methods = config.method.names if METHOD in settings else self.methods
        if key == METHOD:
            return config.method.names
        if key.startswith("method."):
            name, values = key.removeprefix("method."), []
            for method in (m for m in methods if name in METHODS[m].model_fields):
                try:
                    values.append(getattr(build_method(method, config.method), name))
                except UserError:  # a condition may keep the value from this method
                    values.append((self.fixed | settings).get(key))
            return values
        value = flatten(config.model_dump())[key]
        if key == "backbone" and value:
            return [_with_weights_tag(value)]
        if key == "pretrained" and isinstance(value, str):
            return [Path(value).resolve()]
        return [value]


def _first_alike(values: list[Any], meanings: list[Any]) -> list[Any]:
    """For each value, the first that has its meaning."""
    return [values[meanings.index(meaning)] for meaning in meanings]


def _with_weights_tag(backbone: str) -> str:
    """`resnet50` is `resnet50.a1_in1k`, which timm lists first."""
    name = ALIASES.get(backbone, backbone)
    return name if "." in name else f"{name}.{published_config(name).tag}"
