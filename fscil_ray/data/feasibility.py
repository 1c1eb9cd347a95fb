"""Whether the data can supply a protocol and, if not, the nearest settings that it can."""

from typing import NamedTuple

from fscil_ray.common.messages import bullets
from fscil_ray.data.holdout import Holdout
from fscil_ray.errors import UserError


class Demand(NamedTuple):
    classes: int
    base_classes: int
    base_samples: int
    ways: int
    shots: int


def check_fit(demand: Demand, order: list[str], holdout: Holdout, capacity: list[int]) -> None:
    """Refuses a protocol that the data cannot supply, and names the settings that fit."""
    if len(order) < 2:
        raise UserError(
            "The data has only one class, and at least 2 are needed. "
            "Give the folder that directly holds the class folders."
        )
    if (needed := max(demand.classes, demand.base_classes)) > len(order):
        problem = f"The protocol needs {needed} classes, and the data has {len(order)}."
    elif demand.base_classes > demand.classes:
        problem = f"The protocol has {demand.classes} classes, too few for {needed} base classes."
    elif shortages := _shortages(demand, order, holdout):
        problem = f"Some classes are too small for the protocol:{bullets(shortages, limit=10)}"
    else:
        return
    raise UserError(f"{problem}\n{_advice(demand, capacity)}")


def _shortages(demand: Demand, order: list[str], holdout: Holdout) -> list[str]:
    lines = []
    for number, label in enumerate(order[: demand.classes]):
        role, key = ("base", "base_samples") if number < demand.base_classes else ("new", "shots")
        train, test = len(holdout.train[label]), len(holdout.test[label])
        if not (train and test):
            lines.append(
                f"'{label}' has {train} training and {test} test images, and needs both "
                "(copies of one image, and images of one group, stay on one side)"
            )
        elif train < getattr(demand, key):
            lines.append(
                f"'{label}' has {train} training images besides its {test} test images, and a "
                f"{role} class needs {getattr(demand, key)} (protocol.{key})"
            )
    return lines


def _advice(demand: Demand, capacity: list[int]) -> str:
    usable = sum(size > 0 for size in capacity)
    if usable < 2:
        return "Add images: two classes must each have a training and a test image."
    fits = {}
    total, base = demand.classes, demand.base_classes
    if not base <= total <= usable:
        base = base if base < usable else max(2, usable // 2)
        ways = max(1, min(demand.ways, usable - base))
        sessions = (usable - base) // ways
        total = base + sessions * ways
        fits = {"base_classes": base, "ways": ways, "sessions": sessions}
    if capacity[base - 1] < demand.base_samples:
        fits["base_samples"] = capacity[base - 1]
    if total > base and capacity[total - 1] < demand.shots:
        fits["shots"] = capacity[total - 1]
    return "This fits: " + " ".join(f"--set protocol.{key}={value}" for key, value in fits.items())
