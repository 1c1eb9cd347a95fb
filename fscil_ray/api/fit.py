"""`fit`: a classifier from all the classes and images of a folder. It runs in this process."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fscil_ray.api.announcing import (
    announce_gpu_problems,
    announce_methods,
    announce_reuse,
    announce_time,
)
from fscil_ray.api.stored_defaults import GENERAL_SIZE
from fscil_ray.api.workspace import open_workspace
from fscil_ray.classifier import model_facts as stored
from fscil_ray.classifier.building import Fitted, fit_model, save_model
from fscil_ray.classifier.embedder import on_apple_gpu
from fscil_ray.classifier.model import Classifier
from fscil_ray.common.files import children
from fscil_ray.common.locations import AnyPath, Location, locate
from fscil_ray.config.schema import Config
from fscil_ray.config.sources import build_config, flatten, merged_settings, override
from fscil_ray.data.holdout import Holdout, altered_copies
from fscil_ray.data.protocol import DEFAULTS, Protocol
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import Failure, JobError, UserError
from fscil_ray.methods.presets import preset_settings
from fscil_ray.methods.registry import BUILT_IN, checked_config
from fscil_ray.pipeline.base_model import load_base_model
from fscil_ray.pipeline.fallback import plainer
from fscil_ray.pipeline.job import Job
from fscil_ray.pipeline.placement import place
from fscil_ray.pipeline.planner import Planner, first_image_size
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.storage.exclusion import sole_writer
from fscil_ray.storage.out_folder import check_writable, not_anew
from fscil_ray.training.hardware import CPU, Node

ONLY_FOR_RUNS = ("seeds", "draws", "workers", "protocol.")
PLAINLY = "--set compile=false --set cuda_graphs=false, or --set device=cpu"

log = logging.getLogger(__name__)


def fit(
    data: AnyPath,
    out: AnyPath,
    *,
    backbone: str | None = None,
    preset: str | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    cache: bool = True,
    quiet: bool = False,
) -> Classifier:
    """Learns every class of `data`, saves the model in the folder `out`, and returns it.

    Calling it again resumes, or returns the saved model with whatever has been added since.
    """
    named = {"backbone": backbone}
    asked = checked_config(merged_settings(config, preset_settings(preset), settings, named))
    if len(asked.method.names) > 1:
        raise UserError(f"A model has one method. Choose one of {', '.join(asked.method.names)}.")
    if not isinstance(folder := locate(out), Path):
        raise UserError(f"{folder}: a model must be in a local or mounted folder.")

    with open_workspace(
        data, asked.data, folder, None, None, quiet, cache, _check_usable, with_validation=True
    ) as workspace:
        planner, once = workspace.planner, _at_stored_size(_without_run_settings(asked), folder)
        [job] = planner.jobs(once, *_everything(planner, once), packs_all=True)
        if _holds(folder, job):
            if not cache:
                raise not_anew(folder, "model")
        else:
            asked_for = job
            place(job, [this_machine()])  # refuses at once what cannot fit
            announce_methods(asked, [job])
            announce_gpu_problems(job, planner.nodes())
            announce_reuse([job], "test")
            with torch.random.fork_rng(devices=[]):
                job, fitted = _fit_one_way_or_another(job, once, planner)
            if caveat := job.method.caveat(fitted.state):
                log.info(caveat)
            with sole_writer(folder):
                if not _holds(folder, asked_for):
                    origin = _identity(job), asked_for.precision
                    save_model(folder, job, fitted, *origin)
    return Classifier(folder, device=job.device)


def _fit_one_way_or_another(job: Job, config: Config, planner: Planner) -> tuple[Job, Fitted]:
    """Fits the job, again in a plainer form if it fails. Also returns the form that worked."""

    def plan(protocol: Protocol, holdout: Holdout) -> Job:
        [other] = planner.jobs(config, protocol, holdout, packs_all=True)
        other = replace(job, recipe=other.recipe, split=other.split, method=other.method)
        planner.cache.keep(other.model_key, [other.model_key])
        return other

    machine = this_machine()
    while True:
        planner.cache.keep(job.model_key, [job.model_key])
        try:
            device = _device_for(job, machine)
            announce_time([job], on_this_cpu=device == CPU)
            return job, fit_model(job, plan, device, planner.board)
        except RuntimeError as error:
            failure = Failure.of(error)
            if not (other := plainer(job, failure, [machine])):
                if failure.kind == "card":  # which outlasts a second attempt in the same process
                    raise JobError(f"{failure.reason}. Try {PLAINLY}") from error
                if failure.kind == "memory":
                    raise JobError(failure.reason) from error
                raise
        job = other


def _device_for(job: Job, machine: Node) -> torch.device:
    device = place(job, [machine]).take_device(machine.cards.first)
    only_embeds = job.device == "auto" and job.recipe is None and job.number_format != "int8"
    if device == CPU and only_embeds and torch.backends.mps.is_available():
        moved = on_apple_gpu(job.method, load_base_model(job, CPU))
        return moved.mean.device if moved else CPU
    return device


def _without_run_settings(config: Config) -> Config:
    given = flatten(config.model_dump(exclude_defaults=True))
    if unused := {key for key in given if key.startswith(ONLY_FOR_RUNS)} - {"protocol.resize"}:
        log.info(f"Not used, as fit learns from all the images once: {', '.join(sorted(unused))}.")
    return build_config({key: value for key, value in given.items() if key not in unused})


def _at_stored_size(config: Config, folder: Path) -> Config:
    """A model that was fitted at the general size with all its views stays the command's model."""
    if first_image_size(config) or not (folder / stored.FACTS).exists():
        return config
    was_chosen = stored.read_facts(folder).method.get("views") is not None
    return config if was_chosen else override(config, GENERAL_SIZE)


def _everything(planner: Planner, config: Config) -> tuple[Protocol, Holdout]:
    """Plans one session with all the classes, and each of their pictures once."""
    catalog, resize = planner.catalog, config.protocol.resize or DEFAULTS["resize"]
    if len(catalog.labels) < 2:
        raise UserError(
            f"The data has only the class '{catalog.labels[0]}', and at least 2 are needed. "
            "Give the folder that directly holds the class folders."
        )
    if tests := sum(sample.side == "test" for sample in catalog.samples):
        log.info(f"The {tests} images marked as test images are left out, to test on.")
    marked = planner.with_copies(first_image_size(config), resize).samples
    samples = [sample for sample in marked if sample.side != "test"]
    if copies := altered_copies(samples):
        log.info(f"Mirrored, turned or re-saved copies count as their originals: {copies}.")
    samples.sort(key=lambda sample: (not sample.original, sample.digest))  # the last one is kept
    train = defaultdict(list)
    for sample in {(s.picture, s.label): s for s in samples}.values():
        train[sample.label].append(sample)
    classes, most = tuple(catalog.labels), max(map(len, train.values()))
    protocol = Protocol(classes, len(classes), most, 1, 1, 0, resize, replay=True)
    return protocol, Holdout(dict(train), {})


def _identity(job: Job) -> str:
    images, recipe = job.base_images, job.recipe and job.recipe.as_facts()
    method = job.method.name, job.method.model_dump(), recipe
    data = job.split.protocol.classes, images.digests, images.labels
    return key_of(method, job.backbone.identity, job.pack.resize, data, *job.pack.alterations)


def _holds(folder: Path, job: Job) -> bool:
    """Tells whether the folder has this job's model, and refuses one that has another."""
    if not (folder / stored.FACTS).exists():
        return False
    facts, is_own = stored.read_facts(folder), job.method.name not in BUILT_IN
    if is_own and facts.method["version"] != job.method.version:
        raise UserError(
            f"{folder} holds a model from other code of {job.method.name}. Choose another --out."
        )
    other_precision = facts.precisions and job.precision not in facts.precisions
    if facts.fitted_from != _identity(job) or other_precision:
        raise UserError(
            f"{folder} holds a model from other images or settings. Choose another --out, or teach "
            "that model more with 'fscil add'."
        )
    log.info(f"{folder} already holds this model.")
    return True


def _check_usable(out: Location) -> None:
    """Refuses a folder with other files than a model's, or those of an interrupted `fit`."""
    check_writable(out)
    parts = {
        stored.BACKBONE,
        stored.EXTRAS,
        stored.GRAPH,
        stored.FIRST_LOOK,
        stored.EXAMPLES,
        stored.HEAD,
    }
    ours = parts if (out / stored.LOCK).exists() else set()
    names = {child.name for child in children(out)}
    if stored.FACTS not in names and names - ours:
        raise UserError(f"{out} already holds other files. Choose a new or empty folder for --out.")
