"""The default method, with its shortcuts, against the same method without any."""

import shutil
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import fscil_ray
from benchmarks.measure import hardware, measure, measure_run, scratch, write_settings
from benchmarks.reviewing import Assignments, Trial
from fscil_ray.config.sources import Settings, parse_assignments
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table
from fscil_ray.storage.run_folder import MODEL, Run
from fscil_ray.training.backbones.backbone import create_network

THOROUGH: Settings = {"image_size": 224, "method.views": "all", "precision": "fp32"}
SIDES = {"default": {}, "thorough": THOROUGH}
PLAIN_BATCH, PLAIN_REPEATS = 8, 5


def default(data: Path, assignments: Assignments = None) -> None:
    """Times each side's whole run on an empty cache. Then its model meets unseen classes."""
    rows, rate = [], 0.0
    for name, settings in SIDES.items():
        with scratch() as folder:
            given = parse_assignments(assignments or []) | settings
            measured, run = measure_run(data, given, folder)
            trial = Trial(data, [*(assignments or []), *(f"{k}={v}" for k, v in settings.items())])
            kept = trial.new_classes[::2]
            if name == "default":
                best, rate = _predicted(data, run, trial, kept)
            else:  # its saved model would only compute the cached embeddings again
                best = trial.with_classes(0, kept)(trial.tests).amax(1).tolist()
            is_known = trial.is_base | torch.isin(trial.truth, torch.tensor(kept))
            accuracy = np.mean([row["accuracy"] for row in run.summary.to_pylist()])
            figures = measured.seconds, accuracy, 100 * roc_auc_score(is_known, best)
            chosen = ", ".join(map(str, trial.job.chosen.values()))
            rows.append([name, chosen, *(f"{figure:.1f}" for figure in figures)])
    headers = ["", "chosen", "run, s", "last session", "AUROC"]
    pace = f"`predict` has {rate:.2f} of the rate of one plain fp32 pass at 224 pixels."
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


def _predicted(data: Path, run: Run, trial: Trial, kept: list[int]) -> tuple[list[float], float]:
    """The saved model's best scores with only these new classes, and its rate over a plain one."""
    assert isinstance(run.folder, Path)
    model = fscil_ray.Classifier(shutil.copytree(run.folder / MODEL, run.folder / "fewer"))
    for number in set(trial.new_classes) - set(kept):
        model.remove(trial.protocol.classes[number])
    files = [data / sample.path for sample in trial.job.split.queries("test").samples]
    started = time.perf_counter()
    scores = [answer.score or 0 for answer in model.predict(files)]
    seconds = (time.perf_counter() - started) / len(files)
    return scores, _plain_seconds(trial.job.backbone.name) / seconds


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
