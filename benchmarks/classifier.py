"""The saved classifier: what it costs beyond its backbone, and how well it says "none"."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from typer import Option

import fscil_ray
from benchmarks.baseline import plan
from benchmarks.measure import DEVICE, hardware, measure, scratch
from benchmarks.photos import CUB_SIZE, photos
from fscil_ray.classifier.building import cross_validated
from fscil_ray.classifier.calibration import FITTED
from fscil_ray.config.sources import parse_assignments
from fscil_ray.console.printing import show
from fscil_ray.experiment.embeddings import embed, load_embeddings
from fscil_ray.tables.table import spread, table
from fscil_ray.views.symmetries import view_count

PHONE_SIZE, REPEATS = (4032, 3024), 3


def latency() -> None:
    """`add` and `predict` after loading, against the bare backbone passes that they need."""
    with scratch() as folder:
        headers = ["preset", "photos", "predict 1, s", "x bare", "add 3, s", "x bare"]
        rows = [row for preset in (None, "fast") for row in _latencies(folder, preset)]
        show([table(f"The classifier after loading: {hardware()}", headers, rows)])
        photo = next(photos(folder, 1, 3).glob("*/*"))
        whole = measure("-m", "fscil_ray", "predict", folder / "default", photo, on_host=True)
        show([f"The command, with its imports and loading: {whole.seconds:.1f} s for one photo."])


def _latencies(folder: Path, preset: str | None) -> Iterator[list[str]]:
    name = preset or "default"
    model = fscil_ray.fit(photos(folder, 2, 5), folder / name, preset=preset, quiet=True)
    network, views = model._backbone.network, view_count(model._method.view_set)
    batch = torch.rand(views, 3, *[model._backbone.spec.image_size] * 2)
    for size in (CUB_SIZE, PHONE_SIZE):
        files = sorted(photos(folder, 1, 3, size).glob("*/*"))
        times = [
            [
                _seconds(network, batch),
                _seconds(model.predict, files[0]),
                _seconds(model.add, f"{size} {repeat}", files),
            ]
            for repeat in range(REPEATS)
        ]
        bare, predict, add = np.median(times, 0)
        figures = (predict, predict / bare, add, add / (3 * bare))
        yield [name, f"{size[0]} x {size[1]}", *(f"{figure:.2f}" for figure in figures)]


def _seconds(action: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def unknown(data: Path, assignments: Annotated[list[str] | None, Option("--set")] = None) -> None:
    """Fits the base classes, adds half of the others, and never sees the rest."""
    from sklearn.metrics import roc_auc_score

    [job] = plan(data, parse_assignments(assignments or []))
    embed(job, digests := job.digests("test"), DEVICE)
    embeddings, protocol = load_embeddings(job, digests), job.split.protocol
    fitted, tests = embeddings.of(job.base_images.digests), job.split.queries("test")
    calibration, base = cross_validated(job, fitted), job.method.make_head({})
    base.add_classes(fitted, torch.tensor(job.base_images.labels))
    queries, labels = embeddings.of(tests.digests), np.array(tests.labels)
    is_base, best = labels < protocol.base_classes, base(queries).max(1)
    right = statistics.fmean(best.indices.numpy()[is_base] == labels[is_base])
    alone = statistics.fmean(best.values.numpy()[is_base] >= calibration.threshold([FITTED]))

    results, threshold = [], calibration.threshold([FITTED, protocol.shots])
    for draw in range(job.draws):
        head, is_added = base.copy(), np.zeros(len(labels), bool)
        shots = [
            pair for s in job.supports(draw)[1:] for pair in zip(s.digests, s.labels, strict=True)
        ]
        new = np.random.default_rng(draw).permutation(np.unique(labels[~is_base]))
        for label in new[: len(new) // 2]:
            own = embeddings.of([digest for digest, of in shots if of == label])
            head.add_classes(own, torch.full((len(own),), head.classes))
            is_added |= labels == label
        scores, is_known = head(queries).amax(1).numpy(), is_base | is_added
        kept = [np.mean(scores[part] >= threshold) for part in (is_base, is_added, ~is_known)]
        results.append(100 * np.array([*kept[:2], 1 - kept[2], roc_auc_score(is_known, scores)]))
    headers = ["estimate", "accuracy", "kept", "then: fitted kept", "added kept", "unseen refused"]
    before = (f"{v:.1f}" for v in (calibration.class_mean_accuracy, 100 * right, 100 * alone))
    row = [*before, *map(spread, np.transpose(results))]
    show([table(f"{data.name} on {job.backbone.name}, in percent", [*headers, "AUROC"], [row])])
