"""What `fscil cache` prints."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal

from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.cache.eviction import KINDS


def cache_tables(usage: dict[str, Any]) -> Iterator[RenderableType]:
    """Yields what the cache holds, and where."""
    if "freed" in usage:
        rest = " Running commands are using the rest." if usage["bytes"] else ""
        yield f"Freed {decimal(usage['freed'])}.{rest}"
    kinds = {KINDS[kind]: found for kind, found in usage["kinds"].items() if found["entries"]}
    if kinds:
        rows = ([name, found["entries"], decimal(found["bytes"])] for name, found in kinds.items())
        yield table("Cache", ["kind", "entries", "size"], rows)
    yield (
        f"{usage['folder']} holds {decimal(usage['bytes'])} of at most {decimal(usage['limit'])}. "
        "FSCIL_CACHE moves it, and FSCIL_CACHE_LIMIT sets the limit."
    )
