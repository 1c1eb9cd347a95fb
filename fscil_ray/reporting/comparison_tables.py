"""The tables of a comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.inference import Difference, Metric, difference, holm, leaders
from fscil_ray.tables.run import BREAKS_EMDS7
from fscil_ray.tables.table import Measure, Table, is_bold, spread, table

LAST_SESSION = {
    "accuracy": "last",
    "class_mean_accuracy": "class mean",
    "base_accuracy": "base",
    "novel_accuracy": "new",
    "hm_base_novel": "HM base/new",
}
ALL_SESSIONS = {
    "average_accuracy": "AA",
    "performance_drop": "PD",
    "hm_sessions": "HM sessions",
    "hm_base_novel": "HM base/new",
}
SPREAD = "Mean ± deviation over n = seeds x draws."
BOLD = (
    "Bold: the best, and those not separable from it on this split (paired t-tests at 5%, with "
    "Holm's correction in each column)."
)
NO_BOLD = "Nothing is bold, as a test between these methods takes a second seed."
INTERVALS = (
    "Each 95% interval is a t-interval over the seeds' mean differences, and holds for this split "
    "alone. With one seed, two methods that train nothing get an interval over the draws, for "
    "that seed's base images, and others get none."
)
GAP_HEADERS = ["seeds", "draws", "difference", "95% from", "to"]


def last_accuracy(entry: Entry) -> np.ndarray:
    return entry.overall["accuracy"]


def measure(values: np.ndarray) -> Measure:
    return spread(values[~np.isnan(values)].tolist())


def summary(comparison: Comparison) -> Table:
    title = "Test accuracy (%) after the last session"
    return _ranking(title, comparison.entries, _overall(LAST_SESSION))


def sessions(comparison: Comparison) -> Table:
    numbers = range(comparison.session_count)
    each = {str(number): partial(Entry.after_session, number=number) for number in numbers}
    note = "Session 0 is the same in a seed's draws, so its deviation is over seeds."
    title = "Test accuracy (%) after each session"
    return _ranking(title, comparison.entries, each | _overall(ALL_SESSIONS), note)


def against_best(comparison: Comparison) -> Table:
    best, *others = comparison.entries
    gaps = [difference(entry, best, last_accuracy) for entry in others]
    return table(
        f"Last-session accuracy minus that of {best.label}, on the same draws",
        ["method", "backbone", *GAP_HEADERS, "p (Holm)"],
        (
            [entry.name, entry.backbone, *_cells(gap), Measure(p, style=".2g")]
            for entry, gap, p in zip(others, gaps, holm([gap.p for gap in gaps]), strict=True)
        ),
        INTERVALS,
    )


def all_pairs(comparison: Comparison) -> Table:
    return table(
        "Last-session accuracy of each method minus that of each later one, on the same draws",
        ["method", "minus", *GAP_HEADERS],
        (
            [a.label, b.label, *_cells(difference(a, b, last_accuracy))]
            for a, b in combinations(comparison.entries, 2)
        ),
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
                scores = e.after_session(0), last_accuracy(e), e.overall["novel_accuracy"]
                epochs = e.curves.get("seconds", np.zeros((1, 1)))
                training = epochs[~np.isnan(epochs[:, 0])].sum(1).mean()
                times = Measure(float(training)), Measure(float(np.nanmean(e.overall["seconds"])))
                yield [*split * several, e.name, e.backbone, *map(measure, scores), *times]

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


def _overall(names: Mapping[str, str]) -> dict[str, Metric]:
    def of(name: str) -> Metric:
        return lambda entry: entry.overall[name]

    return {header: of(name) for name, header in names.items()}


def _ranking(
    title: str, entries: Sequence[Entry], metrics: Mapping[str, Metric], *notes: str
) -> Table:
    columns = [list(_column(entries, metric, header == "PD")) for header, metric in metrics.items()]
    has_bold = any(is_bold(cell) for column in columns for cell in column)
    return table(
        title,
        ["method", "backbone", "n", *metrics],
        (
            [entry.name, entry.backbone, int(np.isfinite(last_accuracy(entry)).sum()), *cells]
            for entry, *cells in zip(entries, *columns, strict=True)
        ),
        SPREAD,
        *notes,
        (BOLD if has_bold else NO_BOLD) * (len(entries) > 1),
        BREAKS_EMDS7 * any(entry.trains_in_sessions for entry in entries),
    )


def _column(entries: Sequence[Entry], metric: Metric, lower_wins: bool) -> Iterable[Measure]:
    marked = leaders(entries, lambda entry: -metric(entry) if lower_wins else metric(entry))
    for entry in entries:
        cell = measure(metric(entry))
        yield Measure(cell.value, cell.deviation, bold=entry in marked)


def _cells(gap: Difference) -> list[object]:
    return [gap.seeds, gap.draws, *(Measure(v, style="+.1f") for v in (gap.mean, *gap.interval))]
