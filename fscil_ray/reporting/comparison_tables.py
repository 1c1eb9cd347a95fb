"""The tables of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.inference import Estimate, difference
from fscil_ray.reporting.ranking import Lag, lags, standings
from fscil_ray.reporting.scores import Metric, scores
from fscil_ray.tables.published import Reproduction, published_table
from fscil_ray.tables.run import footnotes
from fscil_ray.tables.table import Measure, Standing, Table, spread, table

LAST_SESSION: dict[Metric, str] = {
    "accuracy": "last",
    "class_mean_accuracy": "class mean",
    "base_accuracy": "base",
    "novel_accuracy": "new",
    "hm_base_novel": "HM base/new",
}
ALL_SESSIONS: dict[Metric, str] = {
    "average_accuracy": "AA",
    "performance_drop": "PD",
    "hm_sessions": "HM sessions",
    "hm_base_novel": "HM base/new",
}
SPREAD = "Mean ± deviation over n = seeds x draws."
LEGEND = {
    Standing.BEST: "Bold: the best mean.",
    Standing.NOT_SEPARATED: "≈: not separated from the best.",
    Standing.UNTESTED: "?: not tested, for want of a second seed.",
}
TESTS = (
    "Tests are paired, at 5% with Holm's correction, and allow for seeds, draws and test images."
)
NO_TESTS = "No lead is tested, for want of a second seed."
INTERVALS = (
    "Each 95% interval allows for the seeds, the draws and the finite test set. With one seed, "
    "only methods that train nothing get one, and it is for that seed's base images."
)
GAP_HEADERS = ["seeds", "draws", "difference", "95% from", "to"]


def measure(values: np.ndarray) -> Measure:
    return spread(values[~np.isnan(values)].tolist())


def summary(comparison: Comparison) -> Table:
    return _ranking("Test accuracy (%) after the last session", comparison.entries, LAST_SESSION)


def sessions(comparison: Comparison) -> Table:
    each: dict[Metric, str] = {number: str(number) for number in range(comparison.session_count)}
    note = "Session 0 is the same in a seed's draws, so its deviation is over seeds."
    title = "Test accuracy (%) after each session"
    return _ranking(title, comparison.entries, each | ALL_SESSIONS, note)


def published(comparison: Comparison) -> Table | None:
    ends = 0, comparison.session_count - 1
    rows = []
    for entry in comparison.entries:
        first, last = (measure(entry.after_session(session)) for session in ends)
        rows.append(Reproduction(entry.name, first, last, entry.facts.published))
    return published_table(rows)


def behind_best(comparison: Comparison) -> list[Lag]:
    """In last-session accuracy, for every entry but the first."""
    best, *others = (scores(entry, "accuracy") for entry in comparison.entries)
    return lags(best, others)


def against_best(comparison: Comparison) -> Table:
    best, *others = comparison.entries
    return table(
        f"Last-session accuracy minus that of {best.label}, on the same draws",
        ["method", "backbone", *GAP_HEADERS, "p (Holm)"],
        (
            [e.name, e.backbone, *_cells(lag.gap, lag.interval), Measure(lag.p, style=".2g")]
            for e, lag in zip(others, behind_best(comparison), strict=True)
        ),
        INTERVALS,
        "Upper ends allow for the luck of coming first among close methods." if others[1:] else "",
    )


def all_pairs(comparison: Comparison) -> Table:
    def row(first: Entry, second: Entry) -> list[object]:
        gap = difference(scores(first, "accuracy"), scores(second, "accuracy"))
        return [first.label, second.label, *_cells(gap, gap.interval)]

    return table(
        "Last-session accuracy of each method minus that of each later one, on the same draws",
        ["method", "minus", *GAP_HEADERS],
        (row(*pair) for pair in combinations(comparison.entries, 2)),
        INTERVALS,
        "They are not corrected for their number.",
    )


def costs(comparisons: Sequence[Comparison]) -> Table:
    """The one table that spans splits. It keeps them apart, and marks no best."""
    several = len(comparisons) > 1
    split_headers = ["split", "base classes", "base images", "shots"] * several

    def rows() -> Iterator[list[object]]:
        for number, comparison in enumerate(comparisons, 1):
            protocol = ("base_classes", "base_samples", "shots")
            split = [number, *(comparison.identity[f"protocol.{key}"] for key in protocol)]
            for e in comparison.entries:
                values = e.after_session(0), e.overall["accuracy"], e.overall["novel_accuracy"]
                epochs = e.curves.get("seconds", np.zeros((1, 1)))
                training = epochs[~np.isnan(epochs[:, 0])].sum(1).mean()
                times = Measure(float(training)), Measure(float(np.nanmean(e.overall["seconds"])))
                yield [*split * several, e.name, e.backbone, *map(measure, values), *times]

    return table(
        "Test accuracy (%) and running time",
        [*split_headers, "method", "backbone", "session 0", "last", "new", "training, s", "all, s"],
        rows(),
        "Times are for one seed: its base training, and that with the sessions of all its draws.",
        "Rows of different splits are different tasks, and are not ranked." * several,
    )


def per_class(comparison: Comparison, entry: Entry) -> Table:
    right, true, said = entry.confusion.diagonal(), entry.confusion.sum(1), entry.confusion.sum(0)
    shares = [right / said.clip(1), right / true.clip(1), 2 * right / (true + said).clip(1)]
    return table(
        f"Each class under {entry.name} on {entry.backbone}, after the last session (%)",
        ["number", "class", "kind", "test images", "precision", "recall", "F1"],
        (
            [
                number,
                name,
                "base" if number < comparison.base_classes else "new",
                len(comparison.paths["test", name]),
                *(Measure(100 * float(share[number])) for share in shares),
            ]
            for number, name in enumerate(comparison.classes)
        ),
        "Counted over all seeds and draws, and 0 where undefined.",
    )


def _ranking(
    title: str, entries: Sequence[Entry], headers: Mapping[Metric, str], *notes: str
) -> Table:
    columns = [_column(entries, metric) for metric in headers]
    present = {cell.standing for column in columns for cell in column}
    if present & {Standing.NOT_SEPARATED, Standing.BEHIND}:
        legend = [*(text for standing, text in LEGEND.items() if standing in present), TESTS]
    elif Standing.UNTESTED in present:  # one sentence says it better than a mark on every cell
        columns = [[c if c.bold else replace(c, standing=None) for c in cells] for cells in columns]
        legend = [LEGEND[Standing.BEST], NO_TESTS]
    else:
        legend = [LEGEND[Standing.BEST]] if Standing.BEST in present else []
    return table(
        title,
        ["method", "backbone", "n", *headers.values()],
        (
            [entry.name, entry.backbone, int(np.isfinite(entry.overall["accuracy"]).sum()), *cells]
            for entry, *cells in zip(entries, *columns, strict=True)
        ),
        SPREAD,
        *notes,
        *legend,
        *footnotes(entry.name for entry in entries),
    )


def _column(entries: Sequence[Entry], metric: Metric) -> list[Measure]:
    found = standings([scores(e, metric) for e in entries], metric == "performance_drop")
    values = (
        e.after_session(metric) if isinstance(metric, int) else e.overall[metric] for e in entries
    )
    return [
        replace(measure(v), standing=standing) for v, standing in zip(values, found, strict=True)
    ]


def _cells(gap: Estimate, interval: tuple[float | None, float | None]) -> list[object]:
    return [gap.seeds, gap.draws, *(Measure(v, style="+.1f") for v in (gap.mean, *interval))]
