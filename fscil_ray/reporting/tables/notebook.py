"""What a notebook shows for a table, a run, a sweep or a report."""

from collections.abc import Iterable
from html import escape

from fscil_ray.common.messages import printable
from fscil_ray.reporting.tables.table import Table


def as_html(parts: Iterable[object]) -> str:
    """Sets the tables among `parts` as HTML, and the rest as paragraphs."""
    return "\n".join(
        part._repr_html_() if isinstance(part, Table) else f"<p>{escape(printable(str(part)))}</p>"
        for part in parts
    )
