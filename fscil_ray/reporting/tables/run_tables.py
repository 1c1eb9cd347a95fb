"""A run's session table for each method, and its summary."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType

from fscil_ray.reporting.tables.legends import definitions, seeds_by_draws, usual_and_exceptions
from fscil_ray.reporting.tables.published import Reproduction, published_table
from fscil_ray.reporting.tables.table import spread, table
from fscil_ray.storage.run_folder import Run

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
    "average_hm": "mean HM",
    "average_gacc": "gAcc",
    "hm_base_novel": "HM base/new",
}
BREAKS_EMDS7 = "† Sessions train the backbone or replay images, which the EMDS-7 protocol forbids."
HAS_SEEN = (
    "‡ Starts from pretrained weights, where the protocol starts from random ones. They may have "
    "seen its classes, so it is not ranked with the others."
)

Rows = list[dict[str, Any]]


def run_tables(run: Run) -> Iterator[RenderableType]:
    """Yields each method's table of sessions, then the summary and any published figures."""
    titles = {name: run.title(name) for name in run.manifest.methods}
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
    summaries = run.summary.to_pylist()
    repeats = usual_and_exceptions(
        (titles[method], _repeats(run, rows))
        for (method,), rows in _grouped(summaries, "method").items()
    )
    headings = {False: f"Mean ± deviation over {repeats}", True: "With pretrained weights"}
    for has_seen, heading in headings.items():
        chosen = [row for row in summaries if run.has_seen_the_classes(row["method"]) == has_seen]
        lines = [
            [titles[name], backbone, len(rows), *(spread(r[c] for r in rows) for c in SUMMARY_ROWS)]
            for (name, backbone), rows in _grouped(chosen, "method", "backbone").items()
        ]
        if lines:
            yield table(heading, ["method", "backbone", "n", *SUMMARY_ROWS.values()], lines)
    yield definitions(SUMMARY_ROWS.values())
    yield from footnotes(titles.values())
    if published := published_table(_reproductions(run, results)):
        yield published


def footnotes(titles: Iterable[str]) -> list[str]:
    """Explains the marks that these titles have."""
    marks = "".join(titles)
    return [note for note in (BREAKS_EMDS7, HAS_SEEN) if note[0] in marks]


def _repeats(run: Run, rows: Rows) -> str:
    seeds, draws = (len(_grouped(rows, column)) for column in ("seed", "draw"))
    return seeds_by_draws(seeds, draws, run.shuffles_classes)


def _reproductions(run: Run, results: Rows) -> Iterator[Reproduction]:
    for (method,), rows in _grouped(results, "method").items():
        sessions = list(_grouped(rows, "session").values())
        first, last = (spread(row["accuracy"] for row in sessions[end]) for end in (0, -1))
        published = run.manifest.methods[method].published
        yield Reproduction(run.title(method), first, last, published)


def _grouped(rows: Rows, *columns: str) -> dict[tuple, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups
