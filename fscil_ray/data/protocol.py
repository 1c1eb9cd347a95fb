"""Protocols: which classes arrive in which session, and with how many images."""

from dataclasses import asdict, dataclass
from typing import Any

from fscil_ray.config.schema import ProtocolSettings, Resize
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.division import Division, divide, lot
from fscil_ray.data.listing import class_name
from fscil_ray.errors import UserError, bullets, did_you_mean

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
}
DEFAULTS = {"test_fraction": 0.25, "resize": "pad", "replay": True}
DERIVED_BASE_SHARE = 0.6
DERIVED_SHOTS = 5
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

    @property
    def sessions(self) -> list[range]:
        """The class numbers of each session. The last may have fewer than `ways`."""
        total = len(self.classes)
        starts = range(self.base_classes, total, self.ways)
        return [range(self.base_classes), *(range(s, min(s + self.ways, total)) for s in starts)]

    def as_settings(self) -> dict[str, Any]:
        """The settings that give this protocol again, with nothing derived."""
        values = asdict(self) | {"classes": list(self.classes), "sessions": None}
        return {f"protocol.{name}": value for name, value in values.items()}

    def describe(self) -> str:
        base = f"{self.base_classes} base classes x {self.base_samples} images"
        if not (later := self.sessions[1:]):
            return f"{base}, and no later session"
        short = f" (the last is {len(later[-1])}-way)" if len(later[-1]) < self.ways else ""
        return f"{base}, then {len(later)} x {self.ways}-way {self.shots}-shot{short}"


def resolve_protocol(settings: ProtocolSettings, catalog: Catalog) -> tuple[Protocol, Division]:
    """Fills what the settings leave open from the named protocol, then from the data."""
    if settings.name is not None and settings.name not in NAMED:
        raise UserError(
            f"Unknown protocol '{settings.name}'.{did_you_mean(settings.name, NAMED)} Choose from "
            f"{', '.join(NAMED)}, or leave it out and set protocol.base_classes, ways and shots."
        )
    given = settings.model_dump(exclude_none=True)
    values = DEFAULTS | NAMED.get(settings.name or "", {}) | given
    division = divide(catalog, values["test_fraction"], settings.seed)
    named_order = _named_classes(settings, catalog)
    sizes = {label: len(division.train[label]) for label in named_order or catalog.labels}
    total, base_classes, ways = _class_counts(values, len(sizes))

    largest = sorted(sizes.values(), reverse=True)
    if named_order:  # the first classes must be the base classes, whatever their size
        largest = [min(list(sizes.values())[: count + 1]) for count in range(total)]
    base_samples = values.get("base_samples") or max(1, largest[base_classes - 1])
    shots = values.get("shots") or max(1, min(DERIVED_SHOTS, largest[total - 1]))

    # Classes that can be base classes come first, so the order is the same for any base count.
    order = named_order or sorted(
        sizes,
        key=lambda label: (
            not division.test[label],
            sizes[label] < base_samples,
            sizes[label] < shots,
            lot("class", settings.seed, label),
        ),
    )
    protocol = Protocol(
        tuple(order[:total]),
        base_classes,
        base_samples,
        ways,
        shots,
        values["test_fraction"],
        values["resize"],
        values["replay"],
    )
    _check_class_sizes(protocol, division, largest)
    return protocol, division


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


def _class_counts(values: dict[str, Any], available: int) -> tuple[int, int, int]:
    """Returns (all classes, base classes, ways)."""
    if available < 2:
        raise UserError(
            "The data has only one class, and at least 2 are needed. "
            "Give the folder that directly holds the class folders."
        )
    total = values["classes"] if isinstance(values.get("classes"), int) else available
    sessions, ways = values.get("sessions"), values.get("ways")
    base_classes = values.get("base_classes")
    if base_classes is None:
        fits = round(total * DERIVED_BASE_SHARE)
        base_classes = max(2, fits if sessions is None else total - sessions * (ways or 1))
        if sessions and not ways:
            base_classes = max(2, min(base_classes, fits))
    novel = max(1, total - base_classes)
    if ways is None and sessions:
        ways = max(1, novel // sessions)
    elif ways is None:
        ways = max(min(3, novel), -(-novel // DERIVED_MOST_SESSIONS))
    if sessions is not None:
        total = base_classes + sessions * ways

    if base_classes > available or total > available:
        base_fit = base_classes if base_classes < available else max(2, available // 2)
        ways_fit = max(1, min(ways, available - base_fit))
        raise UserError(
            f"The protocol needs {max(total, base_classes)} classes, and the data has {available}. "
            f"This fits: --set protocol.base_classes={base_fit} --set protocol.ways={ways_fit} "
            f"--set protocol.sessions={(available - base_fit) // ways_fit}"
        )
    if base_classes > total:
        raise UserError(
            f"protocol.base_classes={base_classes} exceeds the protocol's {total} classes. "
            f"This fits: --set protocol.classes={available}"
        )
    return total, base_classes, ways


def _check_class_sizes(protocol: Protocol, division: Division, largest: list[int]) -> None:
    """`largest[k]` is the most images a class that k + 1 classes could all supply."""
    if one_sided := [c for c in protocol.classes if not (division.train[c] and division.test[c])]:
        usable = sum(bool(division.train[c] and division.test[c]) for c in division.train)
        lines = [
            f"'{label}' has {len(division.train[label])} training and "
            f"{len(division.test[label])} test images"
            for label in one_sided
        ]
        raise UserError(
            "Every class needs a training image and a test image (copies of one image, and images "
            f"of one group, stay on one side):{bullets(lines)}\n"
            f"Add images, or leave such classes out: --set protocol.classes={usable}"
        )
    base, novel = (
        protocol.classes[: protocol.base_classes],
        protocol.classes[protocol.base_classes :],
    )
    problems, fixes = [], []
    for role, labels, key, needed, fits in (
        ("base", base, "base_samples", protocol.base_samples, largest[len(base) - 1]),
        ("new", novel, "shots", protocol.shots, largest[len(protocol.classes) - 1]),
    ):
        if small := [label for label in labels if len(division.train[label]) < needed]:
            fixes.append(f"--set protocol.{key}={fits}")
            problems += [
                f"'{label}' has {len(division.train[label])} training images, and a {role} class "
                f"needs {needed} (protocol.{key})"
                for label in small
            ]
    if problems:
        raise UserError(
            f"Some classes are too small for the protocol:{bullets(problems, limit=10)}\n"
            f"This fits: {' '.join(fixes)}"
        )
