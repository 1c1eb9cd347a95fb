"""A run's folder: its tables, and how to read them."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.config.schema import FROM_SCRATCH
from fscil_ray.config.sources import read_yaml
from fscil_ray.storage.manifests import RunManifest, read_manifest
from fscil_ray.storage.parquet import REAL, TEXT, WHOLE, read_table

CONFIG, MODEL = "config.yaml", "model"
DRAW = {"method": TEXT, "backbone": TEXT, "seed": WHOLE, "draw": WHOLE}
SESSION_METRICS = dict.fromkeys(
    ("accuracy", "class_mean_accuracy", "base_accuracy", "novel_accuracy", "hm_base_novel", "gacc"),
    REAL,
)
OVERALL_METRICS = dict.fromkeys(
    ("average_accuracy", "performance_drop", "hm_sessions", "average_hm", "average_gacc"), REAL
)
IMAGE = {"path": TEXT, "label": TEXT}
SCHEMAS = {
    "results": pa.schema(DRAW | {"session": WHOLE, "classes": WHOLE} | SESSION_METRICS),
    "summary": pa.schema(DRAW | SESSION_METRICS | OVERALL_METRICS | {"seconds": REAL}),
    "predictions": pa.schema(DRAW | IMAGE | {"predicted": TEXT}),
    "split": pa.schema({"seed": WHOLE, "draw": WHOLE} | IMAGE | {"session": WHOLE, "role": TEXT}),
    "training": pa.schema(
        {"method": TEXT, "seed": WHOLE, "epoch": WHOLE, "term": TEXT, "value": REAL}
    ),
}

StoredDraws = dict[tuple[str, int], int]  # how many, by method and seed


@dataclass(frozen=True)
class Run:
    """A run's results. Each table is read from its Parquet file when asked for."""

    folder: Location
    manifest: RunManifest

    @property
    def results(self) -> pa.Table:
        """A row for each method, seed, draw and session."""
        return self.table("results")

    @property
    def summary(self) -> pa.Table:
        """A row for each method, seed and draw."""
        return self.table("summary")

    @property
    def has_results(self) -> bool:
        return (self.folder / "split.parquet").exists()  # the last table to be written

    @property
    def shuffles_classes(self) -> bool:
        """Whether each seed has its own class order."""
        return bool(self.manifest.identity.get("protocol.shuffle_classes"))

    def title(self, method: str, shown_as: str | None = None) -> str:
        """The method's name, with the marks of whatever sets its rows apart."""
        facts = self.manifest.methods[method]
        name = (facts.title or method).replace(method, shown_as or method, 1)
        marks = {"†": facts.trains_in_sessions, "‡": self.has_seen_the_classes(method)}
        return " ".join([name, *(m for m, applies in marks.items() if applies)])

    def is_pretrained(self, method: str) -> bool:
        facts = self.manifest.methods[method]
        if facts.pretrained is not None:
            return facts.pretrained
        # Release 0.2 recorded only whether any method was. These were those that it left random.
        randoms = ["resnet12", "resnet20"]
        if self._is_from_scratch and facts.train and method != "calibrated":
            randoms.append("resnet18.tv_in1k")
        if (weights := self.manifest.identity.get("weights")) and facts.backbone in randoms:
            return bool(read_yaml(self.folder / CONFIG).get("pretrained"))
        return bool(weights)

    def has_seen_the_classes(self, method: str) -> bool:
        """Whether it has pretrained weights under a protocol that starts from random ones."""
        return self._is_from_scratch and self.is_pretrained(method)

    @property
    def _is_from_scratch(self) -> bool:
        return self.manifest.identity.get("protocol.name") in FROM_SCRATCH

    def table(self, name: str) -> pa.Table:
        return read_run_table(self.folder, name)

    def _repr_html_(self) -> str:
        """Lets a notebook show its tables."""
        from fscil_ray.reporting.tables.notebook import as_html
        from fscil_ray.reporting.tables.run_tables import run_tables

        return as_html(run_tables(self) if self.has_results else ["It has no results yet."])


def open_run(folder: AnyPath | Location) -> Run:
    """Opens the `--out` of a run, local or remote."""
    path = locate(folder)
    return Run(path, read_manifest(path, RunManifest))


def read_run_table(folder: Location, name: str, **options: Any) -> pa.Table:
    """Reads one of a run's tables, with the columns that an earlier release did not write.

    Those are null, but for `average_hm`, which follows from the sessions' rows.
    """
    table = read_table(folder / f"{name}.parquet", **options)
    if name == "summary" and "average_hm" not in table.column_names:
        results, keys = read_table(folder / "results.parquet", **options), list(DRAW)
        means = results.group_by(keys, use_threads=False).aggregate([("hm_base_novel", "mean")])
        by_draw = {tuple(row[key] for key in keys): row for row in means.to_pylist()}
        rows = (by_draw.get(tuple(row[key] for key in keys), {}) for row in table.to_pylist())
        values = [row.get("hm_base_novel_mean") for row in rows]
        table = table.append_column("average_hm", pa.array(values, REAL))
    for column in SCHEMAS[name]:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table


def stored_draws(folder: Location) -> StoredDraws:
    """Counts the draws of each model that the folder's tables hold. Zero if one table lacks it."""
    columns, counts = ["method", "seed", "draw"], []
    for name in ("results", "summary", "predictions"):
        rows = []
        if (file := folder / f"{name}.parquet").exists():
            by_model = read_table(file, columns=columns).group_by(columns[:2])
            rows = by_model.aggregate([("draw", "max")]).to_pylist()
        counts.append({(row["method"], row["seed"]): row["draw_max"] + 1 for row in rows})
    models = {model for each in counts for model in each}
    if not (folder / "training.parquet").exists():
        return dict.fromkeys(models, 0)
    return {model: min(each.get(model, 0) for each in counts) for model in models}
