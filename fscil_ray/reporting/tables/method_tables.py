"""What each method is, for `fscil methods`."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from fscil_ray.methods.registry import known_methods
from fscil_ray.reporting.tables.run_tables import BREAKS_EMDS7
from fscil_ray.reporting.tables.table import table


def method_facts() -> list[dict[str, Any]]:
    """Describes each known method, for JSON."""
    return [
        {
            "name": name,
            "citation": method.citation,
            "status": method.status,
            "stores": method.stores,
            "trains_base": method.recipe is not None,
            "trains_in_sessions": method.has_session_training,
            "replays_images": method.replays,
            "departures": method.departures,
            "settings": [f"method.{key}" for key in method.model_fields],
        }
        for name, method in known_methods().items()
    ]


def method_rows() -> Iterator[list[str]]:
    """Yields a table's row for each known method."""
    for facts in method_facts():
        doings = {"trains": facts["trains_in_sessions"], "replays": facts["replays_images"]}
        sessions = ", ".join(doing for doing, does in doings.items() if does)
        yield [
            f"{facts['name']} †" if sessions else facts["name"],
            facts["citation"],
            facts["status"],
            facts["stores"],
            sessions or "frozen",
            facts["departures"],
        ]


def method_table() -> Iterator[RenderableType]:
    """Yields the table of methods, and its footnote."""
    headers = ["method", "source", "status", "stores", "backbone in sessions", "departures"]
    yield table("Methods", headers, method_rows())
    yield BREAKS_EMDS7
