"""Finds the runs and sweeps below a folder, and sums each one up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from fscil_ray.common.files import children
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.errors import UserError
from fscil_ray.storage.manifests import MANIFEST, RunManifest, SweepManifest, read_manifest
from fscil_ray.storage.out_folder import LOG
from fscil_ray.storage.run_folder import Run
from fscil_ray.storage.sweep_folder import Sweep, open_sweep

DEPTH = 4  # of folders; a home folder has too many to look through them all


@dataclass(frozen=True)
class PastRun:
    """A run or a sweep. Scores are in percent."""

    folder: str
    state: Literal["finished", "unfinished", "unreadable"]
    kind: str | None = None  # "run" or "sweep"
    data: str | None = None
    methods: list[str] = field(default_factory=list)
    accuracy: dict[str, float] = field(default_factory=dict)  # of a run's last session, by method
    trials: int | None = None  # a sweep's finished ones
    objective: str | None = None  # which ranks them
    validation: float | None = None  # the best trial's objective
    test: float | None = None  # and that on test images, once the sweep has ended
    error: str | None = None  # why it is unreadable


def list_runs(folder: AnyPath | Location = ".") -> list[PastRun]:
    """Lists the runs and sweeps in `folder`, and up to four levels below it, by path."""
    if not (root := locate(folder)).exists():
        raise UserError(f"{root} does not exist.")
    return list(_found(root, DEPTH))


def _found(folder: Location, depth: int) -> Iterator[PastRun]:
    try:
        if (folder / MANIFEST).exists() and (found := _summed_up(folder)):
            yield found
            return
        inner = children(folder) if depth else []
        inner = [child for child in inner if not isinstance(child, Path) or child.is_dir()]
    except OSError:  # someone else's folder, or a file in a bucket
        return
    for child in sorted(inner, key=lambda child: child.name):
        yield from _found(child, depth - 1)


def _summed_up(folder: Location) -> PastRun | None:
    """Returns None for another program's manifest."""
    try:
        manifest = read_manifest(folder, RunManifest, SweepManifest)
        if isinstance(manifest, RunManifest):
            return _of_run(Run(folder, manifest))
        return _of_sweep(open_sweep(folder))
    except UserError as error:
        is_ours = any((folder / name).exists() for name in (LOG, "split.parquet"))
        return PastRun(str(folder), "unreadable", error=str(error)) if is_ours else None


def _of_run(run: Run) -> PastRun:
    manifest = run.manifest
    rows = run.summary.to_pylist() if run.has_results else []
    return PastRun(
        str(run.folder),
        "finished" if manifest.finished else "unfinished",
        manifest.kind,
        manifest.data,
        list(manifest.methods),
        accuracy={
            method: fmean(row["accuracy"] for row in rows if row["method"] == method)
            for method in dict.fromkeys(row["method"] for row in rows)
        },
    )


def _of_sweep(sweep: Sweep) -> PastRun:
    manifest, objective = sweep.manifest, sweep.objectives[0]
    named = manifest.identity["method.name"]
    methods = [named] if isinstance(named, str) else named
    methods = methods + [t.point["method.name"] for t in sweep.trials if "method.name" in t.point]
    best = next(iter(sweep.ranked), None)
    return PastRun(
        str(sweep.folder),
        "finished" if manifest.finished else "unfinished",
        manifest.kind,
        manifest.data,
        list(dict.fromkeys(methods)),
        trials=len(sweep.ranked),
        objective=objective,
        validation=best.objective if best else None,
        test=best.test.get(objective) if best else None,
    )
