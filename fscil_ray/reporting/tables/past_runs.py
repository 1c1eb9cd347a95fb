"""What `fscil runs` prints."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from rich.console import RenderableType

from fscil_ray.common.messages import counted, first_few
from fscil_ray.reporting.tables.table import Measure, table
from fscil_ray.storage.inventory import PastRun

NOTE = (
    "A run's result is its best mean test accuracy (%) after the last session, and a sweep's the "
    "objective of its best trial. An unfinished one is still running, or its command resumes it."
)


def past_runs_table(found: list[PastRun], folder: str) -> Iterator[RenderableType]:
    """Yields a table of the runs and sweeps, and why any of them cannot be read."""
    if not found:
        yield f"No run or sweep was found in '{folder}'."
        return
    headers = ["folder", "kind", "data", "methods", "state", "result"]
    yield table("Runs and sweeps", headers, map(_row, found), NOTE)
    yield from (past.error for past in found if past.error)


def _row(past: PastRun) -> list[object]:
    folder = past.folder.removeprefix(f"{Path.cwd()}/")
    data = PurePath(past.data or "").name
    return [folder, past.kind or "", data, first_few(past.methods), past.state, _result(past)]


def _result(past: PastRun) -> str:
    if past.accuracy:
        best = max(past.accuracy, key=past.accuracy.__getitem__)
        return f"{Measure(past.accuracy[best])} ({best})"
    if not past.trials:
        return "-"
    tested = "" if past.test is None else f", {Measure(past.test)} test"
    return f"{Measure(past.validation)} validation{tested} ({counted(past.trials, 'trial')})"
