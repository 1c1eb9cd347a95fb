"""The default method, with its shortcuts, against the same method without any."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from typer import Option

import fscil_ray
from benchmarks.measure import hardware, measure, measure_run, scratch, write_settings
from benchmarks.reviewing import Assignments, Trial
from fscil_ray.classifier.photo_reader import embeddings_of
from fscil_ray.common.progress import SILENT
from fscil_ray.config.sources import Settings, parse_assignments
from fscil_ray.data.layouts.path_lists import Leftovers
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.run_folder import MODEL, Run
from fscil_ray.training.backbones.backbone import create_network

THOROUGH: Settings = {"image_size": 224, "method.views": "all", "precision": "fp32"}
SIDES = {"default": {}, "thorough": THOROUGH}
BOTH = list(SIDES)
PLAIN_BATCH, PLAIN_REPEATS = 8, 5


def default(
    data: Path,
    assignments: Assignments = None,
    side: Annotated[list[str], Option(help="Repeatable.")] = BOTH,
) -> None:
    """Times each side's whole run on an empty cache. Then its model meets unseen classes."""
    rows, pace = [], ""
    for name, settings in ((name, SIDES[name]) for name in side):
        with scratch() as folder:
            given = parse_assignments(assignments or []) | settings
            measured, run = measure_run(data, given, folder)
            trial = Trial(data, [*(assignments or []), *(f"{k}={v}" for k, v in settings.items())])
            tests = trial.tests
            if name == "default":  # the other's saved model would only compute them again
                tests, rate = _as_predicted(data, run, trial)
                pace = f"`predict` has {rate:.2f} of the rate of one plain fp32 pass at 224 pixels."
            accuracy = np.mean([row["accuracy"] for row in run.summary.to_pylist()])
            figures = measured.seconds, accuracy, _auroc(trial, trial.tests), _auroc(trial, tests)
            chosen = ", ".join(map(str, trial.job.chosen.values()))
            rows.append([name, chosen, *(f"{figure:.1f}" for figure in figures)])
    headers = ["", "chosen", "run, s", "last session", "AUROC, all views", "as predicted"]
    show([table(f"{data.name}: {hardware()}", headers, rows, pace)])


def fitting(data: Path) -> None:
    """Times each side's `fscil fit` on an empty cache."""
    rows = []
    for name, settings in SIDES.items():
        with scratch() as folder:
            options = "--out", folder / MODEL, "--config", write_settings(settings, folder)
            seconds = measure("-m", "fscil_ray", "fit", data, *options).seconds
            accuracy = fscil_ray.Classifier(folder / MODEL).calibration.accuracy
            rows.append([name, f"{seconds:.1f}", f"{accuracy:.1f}" if accuracy else ""])
    show([table(f"{data.name}: {hardware()}", ["", "fit, s", "held-out accuracy"], rows)])


def _as_predicted(data: Path, run: Run, trial: Trial) -> tuple[Tensor, float]:
    """The test images' embeddings as the saved model takes them, and its rate over a plain one."""
    model = fscil_ray.Classifier(str(run.folder / MODEL))
    files = [data / sample.path for sample in trial.job.split.queries("test").samples]
    started = time.perf_counter()
    seen = model._query_reader().read_all(files, Leftovers(), SILENT)
    seconds = (time.perf_counter() - started) / len(files)
    return embeddings_of(seen), _plain_seconds(trial.job.backbone.name) / seconds


def _auroc(trial: Trial, tests: Tensor) -> float:
    """Of the best score, where each draw adds another half of the new classes."""
    areas = []
    for draw in range(trial.job.draws):
        added = trial.half_of_the_new_classes(draw)
        is_known = trial.is_base | torch.isin(trial.truth, torch.tensor(added))
        areas.append(roc_auc_score(is_known, trial.with_classes(draw, added)(tests).amax(1)))
    return 100 * float(np.mean(areas))


@torch.no_grad()
def _plain_seconds(name: str) -> float:
    """One image's share of a plain timm pass, at its best."""
    network, batch = create_network(name, img_size=224).eval(), torch.rand(PLAIN_BATCH, 3, 224, 224)
    times = []
    for _ in range(PLAIN_REPEATS):
        started = time.perf_counter()
        network(batch)
        times.append(time.perf_counter() - started)
    return min(times) / PLAIN_BATCH
