"""The dimensions of a search space, and the points that they span."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from fscil_ray.config.sources import Settings
from fscil_ray.errors import UserError

MOST_CHECKED = 100_000

Values = dict[str, Any]  # by dimension, for those that apply: a setting's value or a tied option


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool


@dataclass(frozen=True)
class Dimension:
    """One searched setting, or a group of tied ones whose choices name its options."""

    name: str
    domain: list[Any] | Range
    options: dict[str, Settings] = field(default_factory=dict)
    when: dict[str, list[Any]] = field(default_factory=dict)  # all of these must hold
    synonyms: dict[Any, Any] = field(default_factory=dict)  # the choice for each written one

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(k for value in self.extremes for k in self.settings(value)))

    @property
    def extremes(self) -> list[Any]:
        """The values that stand for it when it is checked."""
        domain = self.domain
        return [domain.low, domain.high] if isinstance(domain, Range) else domain

    @property
    def listed(self) -> Sequence[Any] | None:
        """Every value, unless it is continuous."""
        if not isinstance(self.domain, Range):
            return self.domain
        return range(int(self.domain.low), int(self.domain.high) + 1) if self.domain.whole else None

    def choice_for(self, written: Any) -> Any:
        """The choice that stands for a value, however a space or a stored trial spells it."""
        return self.synonyms.get(written, written)

    def settings(self, value: Any) -> Settings:
        return self.options[self.choice_for(value)] if self.options else {self.name: value}


@dataclass(frozen=True)
class Dimensions:
    """Each comes after those that its condition names."""

    ordered: list[Dimension]
    fixed: Settings = field(default_factory=dict)

    def __iter__(self) -> Iterator[Dimension]:
        return iter(self.ordered)

    @property
    def names(self) -> list[str]:
        return [dimension.name for dimension in self]

    def point(self, values: Values) -> Settings:
        chosen = (d.settings(values[d.name]) for d in self if d.name in values)
        return {key: value for settings in chosen for key, value in settings.items()}

    def tied(self, values: Values) -> dict[str, str]:
        return {d.name: values[d.name] for d in self if d.options and d.name in values}

    def as_choices(self, values: Values) -> Values:
        return {d.name: d.choice_for(values[d.name]) for d in self if d.name in values}

    def distinct(self, stored: Iterable[Values]) -> set[tuple]:
        """The points of this space among these, each as its items."""

        def is_whole(values: Values) -> bool:
            """An earlier release held conditions to one spelling, and so left settings out."""
            return values == self.choose(lambda d: values.get(d.name, d.extremes[0]))

        points = map(self.as_choices, stored)
        return {tuple(values.items()) for values in points if is_whole(values)}

    def choose(self, pick: Callable[[Dimension], Any]) -> Values:
        """Asks `pick` for each dimension that applies, given the earlier picks."""
        return next(self.combinations(lambda dimension: [pick(dimension)]))

    def combinations(self, offer: Callable[[Dimension], Sequence[Any]]) -> Iterator[Values]:
        """Every combination of the offered values. The last dimension changes fastest."""

        def extend(values: Values, rest: list[Dimension]) -> Iterator[Values]:
            if not rest:
                yield values
            elif not self._applies(rest[0], values):
                yield from extend(values, rest[1:])
            else:
                for value in offer(rest[0]):
                    yield from extend(values | {rest[0].name: value}, rest[1:])

        return extend({}, self.ordered)

    def grid(self) -> Iterator[Values]:
        return self.combinations(lambda dimension: dimension.listed or ())

    def corners(self, keys: Sequence[str]) -> list[Values]:
        """The extremes of the dimensions that set these keys, with the others at their first."""
        varied = {d.name for d in self if set(keys) & set(d.keys)}
        for dimension in reversed(self.ordered):
            if dimension.name in varied:
                varied |= self._deciders_of(dimension)
        return self._varying(varied)

    @cached_property
    def size(self) -> float:
        """The number of distinct points, without listing them."""
        deciders = {name for dimension in self for name in self._deciders_of(dimension)}
        free = {
            d.name: math.inf if d.listed is None else len(d.listed)
            for d in self
            if d.name not in deciders
        }
        branches = self._varying(deciders)
        return sum(math.prod(free.get(name, 1) for name in values) for values in branches)

    def _varying(self, names: set[str]) -> list[Values]:
        each = self.combinations(lambda d: d.extremes if d.name in names else d.extremes[:1])
        if len(found := list(islice(each, MOST_CHECKED + 1))) > MOST_CHECKED:
            raise UserError(
                f"{', '.join(sorted(names))} depend on each other, and have more than the limit "
                f"of {MOST_CHECKED:,} combinations. Give fewer choices, or ranges without steps."
            )
        return found

    def _deciders_of(self, dimension: Dimension) -> set[str]:
        return {other.name for other in self if dimension.when.keys() & {other.name, *other.keys}}

    def _applies(self, dimension: Dimension, values: Values) -> bool:
        if not dimension.when:
            return True
        known = self.fixed | self.point(values) | values
        return all(known.get(key) in allowed for key, allowed in dimension.when.items())
