"""The table of methods by data sets, which opens a report on several."""

from collections import Counter
from collections.abc import Callable, Sequence

from fscil_ray.reporting.comparison import Comparison, Entry
from fscil_ray.reporting.comparison_tables import column, spread_note, with_legend
from fscil_ray.reporting.tables.display_names import DisplayNames, position, shown
from fscil_ray.reporting.tables.legends import usual_and_exceptions
from fscil_ray.reporting.tables.run_tables import footnotes
from fscil_ray.reporting.tables.table import Cited, Measure, Table, table


def data_names(comparisons: Sequence[Comparison], names: DisplayNames) -> dict[Comparison, Cited]:
    """Names each comparison's data set, in the order of the names file."""

    def key_of(comparison: Comparison) -> str:
        folders = [run.folder.name for run in comparison.runs]
        if listed := [folder for folder in folders if folder in names.data]:
            return listed[0]
        # Two data sets may both be called `images`.
        namesakes = {each.fingerprint for each in comparisons if each.data == comparison.data}
        return comparison.data if len(namesakes) == 1 else folders[0]

    ordered = sorted(comparisons, key=lambda each: position(names.data, key_of(each)))
    return {comparison: shown(names.data, key_of(comparison)) for comparison in ordered}


def overview(data_sets: dict[Comparison, Cited]) -> Table:
    """Tabulates last-session accuracy, with a row for each method and a column for each split."""
    columns, legend = with_legend([column(each.entries, "accuracy") for each in data_sets])
    cells: dict[Entry, Measure] = {}
    for comparison, measures in zip(data_sets, columns, strict=True):
        cells |= zip(comparison.entries, measures, strict=True)
    # Data sets often have backbones of their own, so a row names one only to tell namesakes apart.
    repeated = {
        name
        for comparison in data_sets
        for name, count in Counter(entry.name for entry in comparison.entries).items()
        if count > 1
    }

    def row_name(entry: Entry) -> Cited:
        suffix = f" on {entry.backbone_name}" if entry.name in repeated else ""
        return Cited(entry.name + suffix, entry.name.key)

    by_name = [{row_name(e): cells[e] for e in comparison.entries} for comparison in data_sets]
    rows = dict.fromkeys(map(row_name, sorted(cells, key=lambda entry: entry.position)))
    headers = _headers(data_sets)

    def described(fact: Callable[[Entry], str]) -> dict[Entry, str]:
        """Calls an entry by its column alone, if the whole column shares its fact."""
        return {
            e: header if len(set(map(fact, each.entries))) == 1 else f"{row_name(e)} on {header}"
            for each, header in zip(data_sets, headers, strict=True)
            for e in each.entries
        }

    on_backbones = described(lambda entry: entry.backbone).items()
    backbones = usual_and_exceptions((text, entry.backbone_name) for entry, text in on_backbones)
    return table(
        "Test accuracy (%) after the last session, on each data set",
        ["method", *headers],
        ([name, *(found.get(name, Measure(None)) for found in by_name)] for name in rows),
        spread_note(described(lambda entry: entry.repeats)),
        f"Backbone: {backbones}.",
        *legend,
        *footnotes(rows),
    )


def _headers(data_sets: dict[Comparison, Cited]) -> list[Cited]:
    """A data set with several splits has a column for each, numbered as their sections are."""
    counts = Counter(data_sets.values())
    return [
        name if counts[name] == 1 else Cited(f"{name}, split {number}", name.key)
        for number, name in enumerate(data_sets.values(), 1)
    ]
