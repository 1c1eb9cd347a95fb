"""A run's session table for each method, and its summary."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from fscil_ray.messages import counted
from fscil_ray.outputs.run_folder import Run
from fscil_ray.tables.table import spread, table

SESSION_COLUMNS = {
    "accuracy": "accuracy",
    "class_mean_accuracy": "class mean",
    "base_accuracy": "base",
    "novel_accuracy": "new",
    "hm_base_novel": "HM base/new",
}
SUMMARY_ROWS = {
    "accuracy": "last session",
    "average_accuracy": "AA",
    "performance_drop": "PD",
    "hm_sessions": "HM sessions",
    "hm_base_novel": "HM base/new",
}
BREAKS_EMDS7 = "† Sessions train the backbone or replay images, which the EMDS-7 protocol forbids."

Rows = list[dict[str, Any]]


def run_tables(run: Run) -> Iterator[RenderableType]:
    methods = run.manifest["methods"]
    marks = {name: " †" * facts.get("trains_in_sessions", 0) for name, facts in methods.items()}
    titles = {name: facts.get("title", name) + marks[name] for name, facts in methods.items()}
    # A seed's draws share session 0, and would give it a deviation that is too small.
    results = [row for row in run.results.to_pylist() if row["session"] or not row["draw"]]
    for (method, backbone), rows in _grouped(results, "method", "backbone").items():
        yield table(
            f"{titles[method]} on {backbone}: test accuracy (%) after each session",
            ["session", "classes", *SESSION_COLUMNS.values()],
            (
                [*key, *(spread(row[column] for row in draws) for column in SESSION_COLUMNS)]
                for key, draws in _grouped(rows, "session", "classes").items()
            ),
        )
    summaries = _grouped(run.summary.to_pylist(), "method", "backbone")
    yield table(
        f"Mean ± deviation over n draws, from {counted(run.manifest['identity']['seeds'], 'seed')}",
        ["method", "backbone", "n", *SUMMARY_ROWS.values()],
        (
            [
                titles[method],
                backbone,
                len(rows),
                *(spread(r[c] for r in rows) for c in SUMMARY_ROWS),
            ]
            for (method, backbone), rows in summaries.items()
        ),
    )
    if any(marks.values()):
        yield BREAKS_EMDS7


def _grouped(rows: Rows, *columns: str) -> dict[tuple, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups
