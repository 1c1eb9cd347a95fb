"""Our accuracies beside the published ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fscil_ray.reporting.tables.table import Measure, Table, table

CAUTION = (
    "Most official codes keep the epoch that is best on the test images, and we keep the last. "
    "Ours are means over seeds and draws."
)


@dataclass(frozen=True)
class Reproduction:
    name: str
    first: Measure
    last: Measure
    published: dict[str, Any] | None  # from the manifest


def published_table(rows: Iterable[Reproduction]) -> Table | None:
    """Tabulates the methods that have published figures, or returns None if none has."""
    known = [(row, row.published) for row in rows if row.published]
    if not known:
        return None

    def pair(ours: Measure, theirs: float | None) -> list[Measure]:
        gap = None if ours.value is None or theirs is None else ours.value - theirs
        return [ours, Measure(theirs, style=".2f"), Measure(gap, style="+.1f")]

    return table(
        "Test accuracy (%) beside the published figures",
        ["method", "first\nsession", "published", "gap", "last\nsession", "published", "gap"],
        (
            [row.name, *pair(row.first, theirs["first"]), *pair(row.last, theirs["last"])]
            for row, theirs in known
        ),
        *(_note(row.name, theirs) for row, theirs in known),
        CAUTION,
    )


def _note(name: str, published: dict[str, Any]) -> str:
    departures = "; ".join(published["departures"]) or "none"
    return f"{name}: from {published['source']}. Departures from its recipe: {departures}."
