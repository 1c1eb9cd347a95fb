"""Protocols: which classes arrive in which session, and with how many images."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from fscil_ray.common.messages import did_you_mean, first_few
from fscil_ray.config.schema import ProtocolSettings, Resize
from fscil_ray.data.balance import balanced, taxa_of
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.feasibility import Demand, check_fit
from fscil_ray.data.holdout import Holdout, divide, shuffle_key, with_fewer_tests
from fscil_ray.data.layouts.entries import class_name
from fscil_ray.data.layouts.index_lists import lists_of_tests, read_index_list
from fscil_ray.errors import UserError

Difficulty = Callable[[str, Holdout, list[str]], dict[str, float]]  # by the named backbone


def _standard(
    classes: int, base_classes: int, base_samples: int | None, ways: int
) -> dict[str, Any]:
    counts = {"classes": classes, "base_classes": base_classes, "base_samples": base_samples}
    return counts | {"ways": ways, "shots": 5, "resize": "crop", "in_label_order": True}


NAMED: dict[str, dict[str, Any]] = {
    "emds7": {
        "classes": 41,
        "base_classes": 20,
        "base_samples": 25,
        "ways": 3,
        "shots": 3,
        "test_fraction": 0.4,
        "resize": "stretch",
        "replay": False,
    },
    "fgde": {"classes": 28, "base_classes": 16, "base_samples": 200, "ways": 3, "shots": 5},
    "cub200": _standard(200, 100, 30, ways=10),
    "cifar100": _standard(100, 60, 500, ways=5) | {"resize": "stretch"},
    "miniimagenet": _standard(100, 60, 500, ways=5) | {"resize": "trim"},
    "imagenetr": _standard(200, 100, None, ways=10) | {"test_fraction": 0.2, "uneven": True},
}
STANDARD = ("cub200", "cifar100", "miniimagenet", "imagenetr")
AS_PUBLISHED = (*STANDARD, "fgde")  # the protocols whose papers say how each method trains
DEFAULTS: dict[str, Any] = {"test_fraction": 0.25, "resize": "pad", "replay": True}
DERIVED_BASE_SHARE = 0.6
DERIVED_WAYS, DERIVED_SHOTS = 3, 5
DERIVED_MOST_SESSIONS = 10


@dataclass(frozen=True)
class Protocol:
    """A protocol with nothing left open, checked against the data."""

    classes: tuple[str, ...]  # in order of arrival; a class's number is its place here
    base_classes: int
    base_samples: int
    ways: int
    shots: int
    test_fraction: float
    resize: Resize
    replay: bool
    uneven: bool = False  # whether a base class may have fewer images than `base_samples`

    @cached_property
    def sessions(self) -> list[range]:
        """The class numbers of each session. The last may have fewer than `ways`."""
        total = len(self.classes)
        starts = range(self.base_classes, total, self.ways)
        return [range(self.base_classes), *(range(s, min(s + self.ways, total)) for s in starts)]

    def as_settings(self) -> dict[str, Any]:
        """The settings that give this protocol again, with nothing derived."""
        values = asdict(self) | {"classes": list(self.classes), "sessions": None}
        del values["uneven"]  # which goes with the protocol's name
        if len(self.sessions) == 1:
            values["sessions"] = 0
        values |= {"taxonomy": None, "difficulty": None}  # the order of the classes holds them
        return {f"protocol.{name}": value for name, value in values.items()}

    def shuffled(self, holdout: Holdout, seed: int) -> "Protocol":
        """Returns the protocol in a seed's own class order. Seed 0 keeps the order as it is."""
        if seed == 0:
            return self
        order = sorted(self.classes, key=lambda label: shuffle_key("order", seed, label))
        # A class with too few images for the shots can only stay in the base session.
        candidates = sorted(
            self.possible_base_classes(holdout),
            key=lambda label: (len(holdout.train[label]) >= self.shots, order.index(label)),
        )
        base = candidates[: self.base_classes]
        return replace(self, classes=(*base, *(label for label in order if label not in base)))

    def possible_base_classes(self, holdout: Holdout) -> list[str]:
        base, later = self.classes[: self.base_classes], self.classes[self.base_classes :]
        least = 1 if self.uneven else self.base_samples
        return [*base, *(c for c in later if len(holdout.train[c]) >= least)]

    def describe(self) -> str:
        images = f"{'up to ' * self.uneven}{self.base_samples} images"
        base = f"{self.base_classes} base classes x {images}"
        if not (later := self.sessions[1:]):
            return f"{base}, and no later session"
        short = f" (the last is {len(later[-1])}-way)" if len(later[-1]) < self.ways else ""
        return f"{base}, then {len(later)} x {self.ways}-way {self.shots}-shot{short}"


def given_values(settings: ProtocolSettings) -> dict[str, Any]:
    """The settings, with what they leave open filled from the named protocol."""
    if settings.name is not None and settings.name not in NAMED:
        raise UserError(
            f"Unknown protocol '{settings.name}'.{did_you_mean(settings.name, NAMED)} Choose from "
            f"{', '.join(NAMED)}, or leave it out and set protocol.base_classes, ways and shots."
        )
    return DEFAULTS | NAMED.get(settings.name or "", {}) | settings.model_dump(exclude_none=True)


def has_published_split(settings: ProtocolSettings, catalog: Catalog) -> bool:
    """Whether others' results rest on these very sides, so that no altered copy may move it."""
    has_sides = any(sample.side for sample in catalog.samples)
    if settings.index_list:
        return has_sides or bool(lists_of_tests(Path(settings.index_list)))
    return bool(catalog.publication.classes) or (has_sides and settings.name in STANDARD)


def resolve_protocol(
    settings: ProtocolSettings, catalog: Catalog, difficulty: Difficulty | None = None
) -> tuple[Protocol, Holdout]:
    """Fills what the settings leave open from the named protocol, then from the data."""
    values = given_values(settings)
    fixing = [key for key in ("index_list", "taxonomy", "difficulty") if getattr(settings, key)]
    if settings.shuffle_classes and fixing:
        raise UserError(
            f"protocol.{fixing[0]} fixes the order of the classes. Leave out either that or "
            "protocol.shuffle_classes."
        )
    if settings.index_list:
        listed = read_index_list(Path(settings.index_list), catalog)
        holdout = listed.holdout
    else:
        holdout = divide(catalog, values["test_fraction"], settings.seed)
    if settings.test_samples:
        holdout = with_fewer_tests(holdout, settings.test_samples, settings.seed)
    if settings.index_list:
        return _as_listed(settings, values, listed.settings, holdout), holdout
    sizes = {c: len(holdout.train[c]) if holdout.test[c] else 0 for c in catalog.labels}
    named_order = _named_classes(settings, catalog)
    if values.get("in_label_order") and not named_order:
        named_order = catalog.publication.classes or catalog.labels
    preferred = named_order or sorted(sizes, key=sizes.__getitem__, reverse=True)
    capacity = list(accumulate((sizes[label] for label in preferred), min))
    demand = _demand(values, capacity)
    if demand.classes == demand.base_classes and settings.sessions is None:
        _refuse_sizes_of_no_session(settings, demand.classes)

    # Classes that can be base classes come first, so the order is the same for any base count.
    order = named_order or sorted(
        sizes,
        key=lambda label: (
            sizes[label] < demand.base_samples,
            sizes[label] < demand.shots,
            not sizes[label],
            shuffle_key("class", settings.seed, label),
        ),
    )
    uneven = values.get("uneven", False)
    check_fit(demand._replace(base_samples=1) if uneven else demand, order, holdout, capacity)
    if uneven and not settings.base_samples:
        demand = demand._replace(base_samples=max(sizes[c] for c in order[: demand.classes]))
    protocol = Protocol(
        tuple(order[: demand.classes]),
        demand.base_classes,
        demand.base_samples,
        demand.ways,
        demand.shots,
        values["test_fraction"],
        values["resize"],
        values["replay"],
        uneven,
    )
    if settings.taxonomy or settings.difficulty:
        protocol = _balanced(protocol, settings, catalog, holdout, difficulty)
    return protocol, holdout


def _refuse_sizes_of_no_session(settings: ProtocolSettings, classes: int) -> None:
    if asked := [key for key in ("ways", "shots") if getattr(settings, key)]:
        fewer = f"--set protocol.base_classes={max(2, classes - (settings.ways or 1))}, or "
        raise UserError(
            f"protocol.{asked[0]} describes the later sessions, but the base session takes all "
            f"{classes} classes. This fits: {fewer if classes > 2 else ''}--set protocol.sessions=0"
        )


def _as_listed(
    settings: ProtocolSettings, values: dict[str, Any], listed: dict[str, Any], holdout: Holdout
) -> Protocol:
    given = settings.model_dump(include={*listed, "sessions", "taxonomy", "difficulty"})
    if clashes := [k for k, v in given.items() if v and v != listed.get(k)]:
        raise UserError(f"protocol.index_list fixes the sessions. Leave out protocol.{clashes[0]}.")
    if untested := [label for label in listed["classes"] if not holdout.test[label]]:
        raise UserError(f"The session files leave no test image of {first_few(untested)}.")
    rules = {key: values[key] for key in ("test_fraction", "resize", "replay")}
    return replace(Protocol(**listed, **rules), classes=tuple(listed["classes"]))


def _balanced(
    protocol: Protocol,
    settings: ProtocolSettings,
    catalog: Catalog,
    holdout: Holdout,
    measure: Difficulty | None,
) -> Protocol:
    classes, difficulty = list(protocol.classes), {}
    taxa = taxa_of(catalog, settings.taxonomy) if settings.taxonomy else {}
    if settings.difficulty and measure:
        backbone = "resnet18" if settings.difficulty is True else settings.difficulty
        difficulty = measure(backbone, holdout, classes)
    large = {label for label in classes if len(holdout.train[label]) >= protocol.base_samples}
    order = balanced(classes, protocol.sessions, large, taxa, difficulty)
    return replace(protocol, classes=tuple(order))


def _named_classes(settings: ProtocolSettings, catalog: Catalog) -> list[str]:
    if not isinstance(settings.classes, list):
        return []
    names = [class_name(name) for name in settings.classes]
    for name in names:
        if name not in catalog.labels:
            hint = did_you_mean(name, catalog.labels)
            raise UserError(f"protocol.classes names '{name}', which the data lacks.{hint}")
    if len(set(names)) < max(2, len(names)):
        raise UserError("protocol.classes must name two classes or more, each once.")
    return names


def _demand(values: dict[str, Any], capacity: list[int]) -> Demand:
    """`capacity[k]` is the most training images a class that k + 1 classes can all supply."""
    total = values["classes"] if isinstance(values.get("classes"), int) else len(capacity)
    sessions, ways = values.get("sessions"), values.get("ways")
    usual = round(total * DERIVED_BASE_SHARE)
    if sessions is not None:  # the base session takes what the later ones leave
        usual = total - sessions * (ways or max(1, (total - usual) // max(1, sessions)))
    base_classes = values.get("base_classes") or max(2, usual)
    novel = max(1, total - base_classes)
    if sessions:
        ways = ways or max(1, novel // sessions)
    ways = ways or max(min(DERIVED_WAYS, novel), -(-novel // DERIVED_MOST_SESSIONS))
    if sessions is not None:
        total = base_classes + sessions * ways

    def supply(classes: int) -> int:
        return max(1, capacity[:classes][-1])

    base_samples = values.get("base_samples") or supply(base_classes)
    shots = values.get("shots") or min(DERIVED_SHOTS, supply(total))
    return Demand(total, base_classes, base_samples, ways, shots)
