"""The tables of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.statistics.intervals import Estimate, difference
from fscil_ray.reporting.statistics.metric_values import Metric, scores
from fscil_ray.reporting.statistics.ranking import Lag, lags, standings
from fscil_ray.reporting.tables.legends import definitions, usual_and_exceptions
from fscil_ray.reporting.tables.published import Reproduction, published_table
from fscil_ray.reporting.tables.run_tables import footnotes
from fscil_ray.reporting.tables.table import Measure, Standing, Table, table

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
    "average_hm": "mean HM",
    "average_gacc": "gAcc",
    "hm_base_novel": "HM base/new",
}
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


def summary(comparison: Comparison) -> Table:
    """Tabulates the last session."""
    return _ranking("Test accuracy (%) after the last session", comparison.listed, LAST_SESSION)


def sessions(comparison: Comparison) -> Table:
    """Tabulates each session's accuracy, and the metrics over all of them."""
    each: dict[Metric, str] = {number: str(number) for number in range(comparison.session_count)}
    note = "Session 0 is the same in a seed's draws, so its deviation is over seeds."
    if comparison.entries[0].spread == "seeds":
        note = ""
    title = "Test accuracy (%) after each session"
    return _ranking(title, comparison.listed, each | ALL_SESSIONS, note)


def published(comparison: Comparison) -> Table | None:
    """Sets our first and last session beside the published ones, if there are any."""
    ends = 0, comparison.session_count - 1
    rows = []
    for entry in comparison.listed:
        first, last = (entry.measure(entry.after_session(session)) for session in ends)
        rows.append(Reproduction(entry.name, first, last, entry.facts.published))
    return published_table(rows)


def behind_best(comparison: Comparison) -> list[Lag]:
    """Returns how far each of `comparison.others` lies behind in last-session accuracy."""
    best = scores(comparison.entries[0], "accuracy")
    return lags(best, [scores(entry, "accuracy") for entry in comparison.others])


def against_best(comparison: Comparison) -> Table:
    """Tabulates each method's paired difference from the best."""
    best, others = comparison.entries[0], comparison.others
    luck = "Upper ends allow for the luck of coming first among close methods."
    return table(
        f"Last-session accuracy minus that of {best.label}, on the same draws",
        ["method", "backbone", *GAP_HEADERS, "p (Holm)"],
        (
            [e.name, e.backbone_name, *_cells(lag.gap, lag.interval), Measure(lag.p, style=".2g")]
            for e, lag in zip(others, behind_best(comparison), strict=True)
        ),
        INTERVALS,
        luck if len(others) > 1 else "",
    )


def all_pairs(comparison: Comparison) -> Table:
    """Tabulates the paired difference between every two methods."""

    def row(first: Entry, second: Entry) -> list[object]:
        gap = difference(scores(first, "accuracy"), scores(second, "accuracy"))
        return [first.label, second.label, *_cells(gap, gap.interval)]

    return table(
        "Last-session accuracy of each method minus that of each later one, on the same draws",
        ["method", "minus", *GAP_HEADERS],
        (row(*pair) for pair in combinations(comparison.listed, 2)),
        INTERVALS,
        "They are not corrected for their number.",
    )


def costs(comparisons: Sequence[Comparison]) -> Table:
    """Tabulates accuracy beside running time. It keeps splits apart, and marks no best."""
    several = len(comparisons) > 1
    split_headers = ["split", "base classes", "base images", "shots"] if several else []

    def rows() -> Iterator[list[object]]:
        for number, comparison in enumerate(comparisons, 1):
            protocol = ("base_classes", "base_samples", "shots")
            sizes = (comparison.identity[f"protocol.{key}"] for key in protocol)
            split = [number, *sizes] if several else []
            for e in comparison.listed:
                values = e.after_session(0), e.overall["accuracy"], e.overall["novel_accuracy"]
                epochs = e.curves.get("seconds", np.zeros((1, 1)))
                training = epochs[~np.isnan(epochs[:, 0])].sum(1).mean()
                times = Measure(float(training)), Measure(float(np.nanmean(e.overall["seconds"])))
                yield [*split, e.name, e.backbone_name, *map(e.measure, values), *times]

    return table(
        "Test accuracy (%) and running time",
        [*split_headers, "method", "backbone", "session 0", "last", "new", "training, s", "all, s"],
        rows(),
        "Times are for one seed: its base training, and that with the sessions of all its draws.",
        "Rows of different splits are different tasks, and are not ranked." if several else "",
    )


def per_class(comparison: Comparison, entry: Entry) -> Table:
    """Tabulates one method's precision, recall and F1 on each class."""
    right, true, said = entry.confusion.diagonal(), entry.confusion.sum(1), entry.confusion.sum(0)
    shares = [right / said.clip(1), right / true.clip(1), 2 * right / (true + said).clip(1)]
    return table(
        f"Each class under {entry.name} on {entry.backbone_name}, after the last session (%)",
        ["number", "class", "kind", "test images", "precision", "recall", "F1"],
        (
            [
                number,
                name,
                comparison.kind_of(number),
                len(comparison.paths["test", name]),
                *(Measure(100 * float(share[number])) for share in shares),
            ]
            for number, name in enumerate(comparison.classes)
        ),
        "Counted over all seeds and draws, and 0 where undefined.",
    )


def spread_note(described: Mapping[Entry, str]) -> str:
    """Says what the means and deviations are over. The values name any entry that differs."""
    repeats = usual_and_exceptions((text, entry.repeats) for entry, text in described.items())
    if any(entry.spread == "seeds" for entry in described):
        return f"Mean over {repeats}, ± the deviation of the seeds' means."
    return f"Mean ± deviation over {repeats}."


def column(entries: Sequence[Entry], metric: Metric) -> list[Measure]:
    """Returns each entry's mean and deviation, with its standing among them."""
    found = standings([scores(e, metric) for e in entries], metric == "performance_drop")
    measures = (
        e.measure(e.after_session(metric) if isinstance(metric, int) else e.overall[metric])
        for e in entries
    )
    return [replace(m, standing=standing) for m, standing in zip(measures, found, strict=True)]


def with_legend(columns: list[list[Measure]]) -> tuple[list[list[Measure]], list[str]]:
    """Returns the columns as they are shown, and the sentences that explain their marks."""
    present = {cell.standing for cells in columns for cell in cells}
    if present & {Standing.NOT_SEPARATED, Standing.BEHIND}:
        return columns, [*(text for standing, text in LEGEND.items() if standing in present), TESTS]
    if Standing.UNTESTED in present:  # one sentence says it better than a mark on every cell
        columns = [[c if c.bold else replace(c, standing=None) for c in cells] for cells in columns]
        return columns, [LEGEND[Standing.BEST], NO_TESTS]
    return columns, [LEGEND[Standing.BEST]] if Standing.BEST in present else []


def _ranking(
    title: str, entries: Sequence[Entry], headers: Mapping[Metric, str], *notes: str
) -> Table:
    columns, legend = with_legend([column(entries, metric) for metric in headers])
    return table(
        title,
        ["method", "backbone", "n", *headers.values()],
        (
            [e.name, e.backbone_name, int(np.isfinite(e.overall["accuracy"]).sum()), *cells]
            for e, *cells in zip(entries, *columns, strict=True)
        ),
        spread_note({entry: entry.label for entry in entries}),
        *notes,
        definitions(headers.values()),
        *legend,
        *footnotes(entry.name for entry in entries),
    )


def _cells(gap: Estimate, interval: tuple[float | None, float | None]) -> list[object]:
    return [gap.seeds, gap.draws, *(Measure(v, style="+.1f") for v in (gap.mean, *interval))]
