"""`save`: any of a run's trained models as a classifier. It runs in this process."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from fscil_ray.api.growing import check_method_unchanged
from fscil_ray.classifier.building import save_draws_model
from fscil_ray.classifier.model import Classifier
from fscil_ray.common.files import atomic
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.common.messages import did_you_mean
from fscil_ray.common.progress import ProgressBoard, RunningTasks
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import UserError
from fscil_ray.pipeline.base_model import train_base_model
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import place
from fscil_ray.pipeline.sessions import Finale, finale_of, product_keys
from fscil_ray.reporting.console.live import live_view
from fscil_ray.reporting.replanning import Replanner
from fscil_ray.reporting.run_images import RunImages
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.out_folder import check_writable
from fscil_ray.storage.run_folder import Run, open_run
from fscil_ray.training.worker import Worker

log = logging.getLogger(__name__)


def save_classifier(
    run: AnyPath | Location,
    out: AnyPath,
    *,
    method: str | None = None,
    seed: int = 0,
    draw: int = 0,
    data: AnyPath | None = None,
    quiet: bool = False,
) -> Classifier:
    """Saves one method, seed and draw of the run in the new folder `out`, and returns it.

    `data` is where the images have moved. What has left the cache is computed again.
    """
    opened, folder = open_run(run), _new_folder(out)
    method, accuracy = _chosen(opened, method, seed, draw)
    images = RunImages(Path(data or opened.manifest.data).expanduser(), opened.manifest.identity)
    board = ProgressBoard(tasks := RunningTasks())
    with ExitStack() as stack:
        cache = stack.enter_context(Cache.open().tenancy())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        if not quiet:
            stack.enter_context(live_view(tasks, list))
        job = Replanner(images, cache, board).job(opened, method, seed)
        advice = "Its model cannot be made again. Repeat the run into another --out."
        check_method_unchanged(opened.manifest.methods[method], job, advice)
        cache.keep("saved", product_keys(job, "test"))
        finale = _computed(job, draw, board)
        if abs(finale.accuracy - accuracy) > 1e-6:
            log.warning(
                f"Computed again here, this model has a test accuracy of {finale.accuracy:.1f}, "
                f"where the run's had {accuracy:.1f}."
            )
        with atomic(folder) as draft:
            save_draws_model(draft, job, draw, finale.head, finale.weights)
            _new_folder(folder)  # which someone may have filled meanwhile
    return Classifier(folder)


def _new_folder(out: AnyPath) -> Path:
    if not isinstance(folder := locate(out), Path):
        raise UserError(f"{folder}: a model must be in a local or mounted folder.")
    check_writable(folder)
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} already holds files. Choose a new or empty folder for --out.")
    return folder


def _chosen(run: Run, method: str | None, seed: int, draw: int) -> tuple[str, float]:
    """Returns the method that is meant, and the last-session accuracy that the run has for it."""
    if not run.has_results:
        raise UserError(f"{run.folder} has no results yet. The same command resumes it.")
    methods = list(run.manifest.methods)
    if method is None and len(methods) == 1:
        [method] = methods
    if method is None or method not in methods:
        problem = (
            f"no method '{method}'.{did_you_mean(method, methods)}"
            if method
            else "several methods."
        )
        raise UserError(f"{run.folder} has {problem} Give --method, from {', '.join(methods)}.")
    rows = (row for row in run.summary.to_pylist() if row["method"] == method)
    accuracies = {(row["seed"], row["draw"]): row["accuracy"] for row in rows}
    if (seed, draw) not in accuracies:
        seeds, draws = (sorted({pair[axis] for pair in accuracies}) for axis in (0, 1))
        raise UserError(
            f"{run.folder} has no seed {seed} with draw {draw} of {method}. It has the seeds "
            f"{seeds} and the draws {draws}."
        )
    return method, accuracies[seed, draw]


def _computed(job: Job, draw: int, board: ProgressBoard) -> Finale:
    if job.needs_training:
        if job.workers > 1:
            raise UserError(
                f"The model of {job.label} has left the cache, and takes {job.workers} workers to "
                "train. Repeat its run into another --out, and then save it."
            )
        log.info(f"The model of {job.label} has left the cache, so it is trained again.")
    machine = this_machine()
    device = place(replace(job, workers=1), [machine]).take_device(machine.cards.first)
    train_base_model(job, Worker(device), board)
    return finale_of(job, draw, device, board)
