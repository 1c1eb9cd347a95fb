"""`fit`: a classifier from all the classes and images of a folder. It runs in this process."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from fscil_ray.cache.keys import key_of
from fscil_ray.classifier import folder as stored
from fscil_ray.classifier.building import fit_model, save_model
from fscil_ray.classifier.model import Classifier
from fscil_ray.config.schema import Config
from fscil_ray.config.sources import build_config, flatten, merged_settings
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.division import Division
from fscil_ray.data.protocol import DEFAULTS, Protocol
from fscil_ray.distributed.machine import this_machine
from fscil_ray.errors import UserError
from fscil_ray.experiment.base_model import load_base_model
from fscil_ray.experiment.job import Job
from fscil_ray.experiment.placement import place
from fscil_ray.files import children
from fscil_ray.locations import AnyPath, Location, locate
from fscil_ray.methods.registry import checked_config
from fscil_ray.outputs.exclusion import sole_writer
from fscil_ray.outputs.folder import check_writable
from fscil_ray.workflows.announcing import announce_methods, announce_time
from fscil_ray.workflows.workspace import open_workspace

ONLY_FOR_RUNS = ("seeds", "draws", "workers", "protocol.")

log = logging.getLogger(__name__)


def fit(
    data: AnyPath,
    out: AnyPath,
    *,
    backbone: str | None = None,
    preset: str | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Classifier:
    """Learns every class of `data`, saves the model in the folder `out`, and returns it.

    Calling it again resumes, or returns the saved model with whatever has been added since.
    """
    asked = checked_config(merged_settings(config, preset, settings, {"backbone": backbone}))
    if asked.method.names[1:]:
        raise UserError(f"A model has one method. Choose one of {', '.join(asked.method.names)}.")
    if not isinstance(folder := locate(out), Path):
        raise UserError(f"{folder}: a model must be in a local or mounted folder.")

    with open_workspace(data, folder, None, None, quiet, _check_usable) as workspace:
        planner = workspace.planner

        def plan(protocol: Protocol, division: Division) -> Job:
            [job] = planner.jobs(once, protocol, division)
            planner.cache.keep(job.model_key, [job.model_key])
            return job

        once = _without_run_settings(asked)
        job = plan(*_everything(planner.catalog, once))
        identity = _identity(job)
        if not _holds(folder, identity):
            device = place(job, [this_machine()]).take_device()
            announce_methods(asked, [job])
            announce_time([job], device.type == "cpu")
            with torch.random.fork_rng(devices=[]):
                state, calibration = fit_model(job, plan, device, planner.board)
                network = load_base_model(job, torch.device("cpu"))
            if job.method.head == "calibrated" and "whitening" not in state:
                log.info(
                    "Too few images to learn how a class varies, so it goes without whitening."
                )
            with sole_writer(folder):
                if not _holds(folder, identity):
                    save_model(folder, job, network, state, calibration, identity)
    return Classifier(folder)


def _without_run_settings(config: Config) -> Config:
    given = flatten(config.model_dump(exclude_defaults=True))
    if unused := {key for key in given if key.startswith(ONLY_FOR_RUNS)} - {"protocol.resize"}:
        log.info(f"Not used, as fit learns from all the images once: {', '.join(sorted(unused))}.")
    return build_config({key: value for key, value in given.items() if key not in unused})


def _everything(catalog: Catalog, config: Config) -> tuple[Protocol, Division]:
    if len(catalog.labels) < 2:
        raise UserError(
            f"The data has only the class '{catalog.labels[0]}', and at least 2 are needed. "
            "Give the folder that directly holds the class folders."
        )
    if tests := sum(sample.side == "test" for sample in catalog.samples):
        log.info(f"The {tests} images marked as test images are left out, to test on.")
    train = defaultdict(list)
    for sample in {(s.digest, s.label): s for s in catalog.samples if s.side != "test"}.values():
        train[sample.label].append(sample)
    classes, most = tuple(catalog.labels), max(map(len, train.values()))
    resize = config.protocol.resize or DEFAULTS["resize"]
    protocol = Protocol(classes, len(classes), most, 1, 1, 0, resize, replay=True)
    return protocol, Division(dict(train), {})


def _identity(job: Job) -> str:
    images, recipe = job.base_images, job.recipe and asdict(job.recipe)
    method = job.method.name, job.method.model_dump(), recipe
    data = job.split.protocol.classes, images.digests, images.labels
    return key_of(method, job.backbone.identity, job.pack.resize, data)


def _holds(folder: Path, identity: str) -> bool:
    if not (folder / stored.FACTS).exists():
        return False
    if stored.read_facts(folder).fitted_from != identity:
        raise UserError(
            f"{folder} holds a model from other images or settings. Choose another --out, or teach "
            "that model more with 'fscil add'."
        )
    log.info(f"{folder} already holds this model.")
    return True


def _check_usable(out: Location) -> None:
    """An interrupted `fit` leaves its lock, and perhaps some of the model's files."""
    check_writable(out)
    ours = {stored.BACKBONE, stored.EXTRAS, stored.HEAD} if (out / stored.LOCK).exists() else set()
    names = {child.name for child in children(out)}
    if stored.FACTS not in names and names - ours:
        raise UserError(f"{out} already holds other files. Choose a new or empty folder for --out.")
